"""`apply` and `check`, as seen from a terminal."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from headrace.cli import DONE, FAILED, WRONG_CONFIGURATION
from headrace.cli.terminal import say, show
from headrace.control.apply import Proposal
from headrace.control.checks import Result
from headrace.control.config_file import ConfigFile
from headrace.engine.choices import Rule

Printer = Callable[[str, str], None]

_COLOURS = {"+": "green", "~": "yellow", "-": "red"}


class Refused(Exception):
    """Nothing was stored, and the user has been told why."""

    def __init__(self, connections: Sequence[str], reason: str, exit_code: int) -> None:
        self.connections = connections
        self.reason = reason
        self.exit_code = exit_code


def apply_file(
    path: Path,
    *,
    dry_run: bool = False,
    prune: bool = False,
    checks: bool = True,
    yes: bool = False,
    before_sync: bool = False,
) -> None:
    file = ConfigFile(path)
    proposal = Proposal(file.read(), file.mistakes, prune=prune)
    difference = proposal.difference()
    for line in difference or ["No changes."] * (not before_sync):
        (say if before_sync else show)(line, _COLOURS.get(line[0], ""))
    if not difference:
        return

    if checks and (failed := show_checks(proposal.check(), say, warnings=not before_sync)):
        say("Nothing was changed.")
        reason = "\n".join(error for result in failed for error in result.errors)
        raise Refused(proposal.connections, reason, exit_code(failed))

    if clearances := proposal.clearances():
        say(
            "The next sync will clear these landed values, in deleted rows too, for good:", "yellow"
        )
        for each in clearances:
            fate = "replaced by hashes" if each.rule is Rule.HASH else "set to null"
            say(f"  {each.table}.{each.column}: {fate}")
        if not (dry_run or yes or _confirmed()):
            say(reason := "Nothing was changed. To go ahead without being asked, add --yes.")
            raise Refused(proposal.connections, reason, WRONG_CONFIGURATION)

    if dry_run:
        say("This was a dry run: nothing was changed.")
    else:
        proposal.commit()


def show_checks(results: Iterable[Result], put: Printer, *, warnings: bool = True) -> list[Result]:
    """Each as it finishes. Returns those that failed."""
    failed = []
    for result in results:
        if result.errors:
            failed.append(result)
        mark, colour = ("✗", "red") if result.errors else ("✓", "green")
        put(f"{mark} {result.subject}: {result.title}", colour)
        for error in result.errors:
            put(f"    {error}", "")
        for warning in result.warnings if warnings else ():
            put(f"    {warning}", "yellow")
    return failed


def exit_code(failed: Sequence[Result]) -> int:
    if not failed:
        return DONE
    return WRONG_CONFIGURATION if any(result.misconfigured for result in failed) else FAILED


def _confirmed() -> bool:
    try:
        return click.confirm("Go ahead?", err=True, prompt_suffix="")
    except click.Abort:
        say("")
        return False

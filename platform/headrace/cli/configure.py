"""`apply` and `check`, as seen from a terminal."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headrace.cli.command import DONE, FAILED, WRONG_CONFIGURATION
from headrace.cli.terminal import say, show
from headrace.control.config_file import ConfigFile
from headrace.results import ApplyResult, CheckResult

if TYPE_CHECKING:
    from headrace.cli import Place

Printer = Callable[[str, str], None]

_COLOURS = {"+": "green", "~": "yellow", "-": "red"}


def apply_file(
    place: "Place", path: Path, *, before_sync: bool = False, **options: bool
) -> ApplyResult:
    file = ConfigFile(path)
    wanted = file.read(place.meet)
    result = place.apply(wanted, file.mistakes, **options)
    for line in result.difference or ["No changes."] * (not (before_sync or result.conflicts)):
        (say if before_sync else show)(line, _COLOURS.get(line[0], ""))
    _list("Kept, as it was changed by other means since the last apply:", result.kept)
    _list("The file differs from what was set by other means:", result.conflicts)
    show_checks(result.checks, say, warnings=not before_sync)
    _list(
        "The next sync will clear these landed values, in deleted rows too, for good:",
        result.clearances,
    )
    _list("To be tried again, by the server or the next apply:", result.unfinished)

    if result.conflicts:
        say("Nothing was changed. Make the file agree, or let it win with --overwrite.")
    elif options.get("dry_run"):
        say("This was a dry run: nothing was changed.")
    elif result.clearances and not result.stored:
        if confirmed():
            agreed = options | {"checks": False, "clear_landed_values": True}
            return place.apply(wanted, file.mistakes, **agreed)
        say("Nothing was changed. To go ahead without being asked, add --yes.")
    elif not result.stored:
        say("A check failed, so nothing was changed. `apply --no-checks` stores it all the same.")
    return result


def verdict(result: ApplyResult, *, dry_run: bool = False) -> int:
    if failed := [check for check in result.checks if check.errors]:
        return exit_code(failed)
    return DONE if result.stored or (dry_run and not result.conflicts) else WRONG_CONFIGURATION


def _list(heading: str, lines: Sequence[str]) -> None:
    if lines:
        say(heading, "yellow")
        say("\n".join(f"  {line}" for line in lines))


def show_checks(
    results: Iterable[CheckResult], put: Printer, *, warnings: bool = True
) -> list[CheckResult]:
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


def exit_code(failed: Sequence[CheckResult]) -> int:
    if not failed:
        return DONE
    return WRONG_CONFIGURATION if any(result.misconfigured for result in failed) else FAILED


def confirmed() -> bool:
    try:
        return click.confirm("Go ahead?", err=True, prompt_suffix="")
    except click.Abort:
        say("")
        return False

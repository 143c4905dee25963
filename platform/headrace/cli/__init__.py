"""The commands. Each imports what it needs only when it runs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import Any

import click

DONE, FAILED, WRONG_CONFIGURATION, INTERRUPTED = 0, 1, 2, 130

_file = click.Path(dir_okay=False, path_type=Path)
_yes = click.option(
    "--yes", is_flag=True, help="Let new privacy rules clear landed values without asking."
)


class _Command(click.Command):
    """Opens the home first, and turns a failure into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        from django.db import Error as DatabaseError

        from headrace.cli.terminal import say
        from headrace.contract import HeadraceError, Misconfigured
        from headrace.control.home import start

        try:
            start(say)
            ctx.exit(super().invoke(ctx))
        except (HeadraceError, OSError) as error:
            say(HeadraceError.of(error).explain(()), "red")
            ctx.exit(WRONG_CONFIGURATION if isinstance(error, Misconfigured) else FAILED)
        except DatabaseError as error:
            say(f"The control database cannot be used: {error}".strip(), "red")
            ctx.exit(FAILED)
        except KeyboardInterrupt:
            say("Stopped. The next sync takes up from the last checkpoint.")
            sys.stdout.flush()
            os._exit(INTERRUPTED)  # a reader may be waiting on its source


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace", prog_name="headrace")
def main() -> None:
    """Keep a warehouse's copy of your databases and files right.

    Headrace's own state is in HEADRACE_HOME, by default ./.headrace.
    """


@main.command(cls=_Command)
@click.argument("file", type=_file)
@click.option("--dry-run", is_flag=True, help="Show and check the difference, and store nothing.")
@click.option("--prune", is_flag=True, help="Also remove what FILE does not mention.")
@click.option("--no-checks", is_flag=True, help="Store it without running the setup checks.")
@_yes
def apply(file: Path, dry_run: bool, prune: bool, no_checks: bool, yes: bool) -> int:
    """Make the stored configuration match a YAML or JSON file."""
    from headrace.cli.configure import Refused, apply_file

    try:
        apply_file(file, dry_run=dry_run, prune=prune, checks=not no_checks, yes=yes)
    except Refused as refusal:
        return refusal.exit_code
    return DONE


@main.command(cls=_Command)
def export() -> int:
    """Print the stored configuration, with secrets as ${VARIABLES}."""
    from headrace.control.export import export

    click.echo(export(), nl=False)
    return DONE


@main.command(cls=_Command)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-f", "--file", type=_file, help="Apply this file first.")
@click.option("--full", is_flag=True, help="Read everything again, and write what differs.")
@click.option("--allow-deletes", is_flag=True, help="Approve the deletions that are held.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@_yes
def sync(
    names: tuple[str, ...],
    file: Path | None,
    full: bool,
    allow_deletes: bool,
    as_json: bool,
    yes: bool,
) -> int:
    """Sync the named connections now, or all of them."""
    from headrace.cli.run import sync_now

    return sync_now(names, file, full=full, allow_deletes=allow_deletes, as_json=as_json, yes=yes)


@main.command(cls=_Command)
@click.argument("name")
def check(name: str) -> int:
    """Run the setup checks of a connection or a destination."""
    from headrace.cli.configure import exit_code, show_checks
    from headrace.cli.terminal import show
    from headrace.control.checks import check

    return exit_code(show_checks(check(name), show))

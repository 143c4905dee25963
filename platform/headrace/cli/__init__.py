"""The commands. Each imports what it needs only when it runs, so that `--help` is quick."""

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headrace.cli.administration import administration
from headrace.cli.command import FILE, ID, Group, anywhere, json_option
from headrace.cli.watching import watching

if TYPE_CHECKING:
    from headrace.cli.local import Local
    from headrace.cli.remote import Remote

    Place = Local | Remote

_yes = click.option(
    "--yes", is_flag=True, help="Let new privacy rules clear landed values without asking."
)
_unasked = click.option("--yes", is_flag=True, help="Go ahead without asking.")
_host = click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen.")
_port = click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
_slots = click.option(
    "--slots", type=click.IntRange(1), default=3, show_default=True, help="Syncs to run at once."
)


_SECTIONS = {
    "Run": "serve web worker scheduler",
    "Configure": "apply export check tables upload schema source",
    "Sync": "sync status history logs rows pause resume cancel",
    "Prove and take back": "verify undo erase tasks",
    "Administer": "people apikey alerts audit backup restore keys",
}


class _InSections(Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name, self.commands[name].get_short_help_str(100)) for name in names.split()]
                )


@click.group(
    cls=_InSections,
    commands={**administration.commands, **watching.commands},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="headrace", prog_name="headrace")
def main() -> None:
    """Keep a warehouse's copy of your databases and files right.

    Headrace's own state is in HEADRACE_HOME, by default ./.headrace.
    """


@main.command()
@_host
@_port
@_slots
@click.option("--demo", is_flag=True, help="Add a generated shop, files and a warehouse.")
def serve(host: str, port: int, slots: int, demo: bool) -> None:
    """Run the web server, a worker and the scheduler."""
    from headrace.cli import services

    services.serve(host, port, slots, demo=demo)


@main.command()
@_host
@_port
def web(host: str, port: int) -> None:
    """Run the web server alone."""
    from headrace.cli import services

    services.run(services.web(host, port))


@main.command()
@_slots
@click.option("--queue", default="", help="Take only the connections that name this queue.")
def worker(slots: int, queue: str) -> None:
    """Run a worker alone."""
    from headrace.cli import services

    services.run(services.worker(slots, queue))


@main.command()
def scheduler() -> None:
    """Run the scheduler alone."""
    from headrace.cli import services

    services.run(services.scheduler())


@main.command()
@click.argument("file", type=FILE)
@click.option("-f", is_flag=True, hidden=True, expose_value=False)  # as `sync` has it
@click.option("--dry-run", is_flag=True, help="Show and check the difference, and store nothing.")
@click.option("--prune", is_flag=True, help="Also remove what FILE does not mention.")
@click.option("--no-checks", is_flag=True, help="Store it without running the setup checks.")
@click.option("--overwrite", is_flag=True, help="Also undo what was changed by other means.")
@_yes
@anywhere
def apply(place: "Place", file: Path, no_checks: bool, yes: bool, **options: bool) -> int:
    """Make the stored configuration match a YAML or JSON file."""
    from headrace.cli.configure import apply_file, verdict

    result = apply_file(place, file, checks=not no_checks, clear_landed_values=yes, **options)
    return verdict(result, dry_run=options["dry_run"])


@main.command()
@click.option("--dbt-sources", is_flag=True, help="Print what has landed, as dbt's sources.yml.")
@anywhere
def export(place: "Place", dbt_sources: bool) -> None:
    """Print the stored configuration, with secrets as ${VARIABLES}."""
    from headrace.control.home import home

    click.echo(exported := place.export(dbt_sources=dbt_sources), nl=False)
    if f"{home()}/" in exported:
        click.echo(
            f"It names files in {home()}. Another home would use those same files.", err=True
        )


@main.command()
@click.argument("name")
@click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
@click.option("--destination", default="", help="Make the connection if need be, landing here.")
@click.option("--remove", is_flag=True, help="Remove the uploads of these names instead.")
@anywhere
def upload(
    place: "Place", name: str, files: tuple[Path, ...], destination: str, remove: bool
) -> None:
    """Give a connection files to read. With no FILE, print those that it has."""
    from headrace.cli import uploading

    if remove and destination:
        raise click.UsageError("--destination does not go with --remove.")
    if (remove or destination) and not files:
        raise click.UsageError("Name at least one FILE.")
    if remove:
        uploading.remove(place, name, files)
    elif files:
        uploading.upload(place, name, files, destination)
    else:
        uploading.show_files(place, name)


@main.command(cls=click.Command)
def schema() -> None:
    """Print the configuration file's JSON Schema, for an editor."""
    import json

    from headrace.control.json_schema import json_schema

    click.echo(json.dumps(json_schema(), indent=1))


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-f", "--file", type=FILE, help="Apply this file first.")
@click.option("--full", is_flag=True, help="Read everything again, and write what differs.")
@click.option("--table", "tables", multiple=True, help="With --full: read only this one again.")
@click.option("--allow-deletes", is_flag=True, help="Approve the deletions that are held.")
@click.option("--dry-run", is_flag=True, help="Show what it would change, and change nothing.")
@json_option
@_yes
@anywhere
def sync(
    place: "Place",
    names: tuple[str, ...],
    file: Path | None,
    tables: tuple[str, ...],
    dry_run: bool,
    **options: bool,
) -> int:
    """Sync the named connections now, or all of them."""
    from headrace.cli import run, tasks

    if tables and (dry_run or not options["full"] or len(names) != 1):
        raise click.UsageError("--table goes with one NAME and --full, and not with --dry-run.")
    if dry_run:
        return tasks.dry_run(place, names, file, full=options["full"], as_json=options["as_json"])
    return run.sync_now(place, names, file, tables=tables, **options)


@main.command()
@click.argument("name")
@click.option("--repair", is_flag=True, help="Rewrite the rows that differ, and compare again.")
@click.option("--sync-first", is_flag=True, help="Sync too, so that rows only behind do not count.")
@json_option
@anywhere
def verify(place: "Place", name: str, **options: bool) -> int:
    """Compare the destination with the source, value by value."""
    from headrace.cli import tasks

    return tasks.verify(place, name, **options)


@main.command()
@click.argument("name")
@click.option("--to", type=ID, metavar="SYNC", help="Go back to before this one.")
@_unasked
@anywhere
def undo(place: "Place", name: str, to: int | None, yes: bool) -> int:
    """Put the tables back as they were before the last sync that changed them."""
    from headrace.cli import tasks

    return tasks.undo(place, name, to, yes=yes)


@main.command()
@click.argument("name")
@click.argument("table")
@click.argument("more", nargs=-1, metavar="")
@click.option(
    "--key", "values", multiple=True, required=True, metavar="VALUE...", help="Of the rows."
)
@click.option("--column", "columns", multiple=True, help="Go by this, and not by the table's key.")
@_unasked
@click.option("--url", help="Act on this server, with HEADRACE_API_KEY and HEADRACE_API_SECRET.")
def erase(
    place: "Place",
    name: str,
    table: str,
    more: tuple[str, ...],
    values: tuple[str, ...],
    columns: tuple[str, ...],
    yes: bool,
) -> int:
    """Remove rows for good, with their history, and keep them from coming back."""
    from headrace.cli import tasks

    if more and values[1:]:  # their order would be lost
        raise click.UsageError("Write --key once before all the values, or before each.")
    return tasks.erase(place, name, table, [*values, *more], columns, yes=yes)


@main.command()
@click.argument("name", required=False)
@click.option("--deploy", is_flag=True, help="Run Django's deployment checks instead.")
@anywhere
def check(place: "Place", name: str | None, deploy: bool) -> int:
    """Run the setup checks of a connection or a destination."""
    from headrace.cli.configure import exit_code, show_checks
    from headrace.cli.terminal import show

    if deploy:
        from headrace.cli.services import check_deployment

        return check_deployment()
    if name is None:
        raise click.UsageError("Name a connection or a destination.")
    return exit_code(show_checks(place.check(name), show))


def program() -> None:
    """The libraries' many objects last as long as the process. Searching them for garbage, as
    they are imported and again at the end, would be a quarter of a short command's time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()

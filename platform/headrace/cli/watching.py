"""The commands for looking at connections, and for holding them up."""

from typing import TYPE_CHECKING

import click

from headrace.cli.command import ID, Group, anywhere, json_option

if TYPE_CHECKING:
    from headrace.cli import Place

watching = Group()
_limit = click.option("--limit", type=click.IntRange(1, 1_000), default=20, show_default=True)


@watching.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@json_option
@anywhere
def status(place: "Place", names: tuple[str, ...], as_json: bool) -> None:
    """Print how the named connections are doing, or all of them."""
    from headrace.cli import reports

    reports.status(place, names, as_json=as_json)


@watching.command()
@click.argument("name")
@_limit
@json_option
@anywhere
def history(place: "Place", name: str, limit: int, as_json: bool) -> None:
    """Print a connection's syncs, the newest first."""
    from headrace.cli import reports

    reports.history(place, name, limit, as_json=as_json)


@watching.command()
@click.argument("name")
@click.option("--sync", type=ID, metavar="SYNC", help="Of this one, and not of the latest.")
@anywhere
def logs(place: "Place", name: str, sync: int | None) -> None:
    """Print the log of a connection's latest sync."""
    from headrace.cli import reports

    reports.logs(place, name, sync)


@watching.command()
@click.argument("name")
@json_option
@anywhere
def tables(place: "Place", name: str, as_json: bool) -> None:
    """Print the tables that a connection's source has."""
    from headrace.cli import reports

    reports.tables(place, name, as_json=as_json)


@watching.command()
@click.argument("name")
@click.argument("table")
@json_option
@anywhere
def rows(place: "Place", name: str, table: str, as_json: bool) -> None:
    """Print the first rows of a landed table."""
    from headrace.cli import reports

    reports.rows(place, name, table, as_json=as_json)


@watching.command()
@click.argument("name")
@_limit
@click.option("--task", type=ID, metavar="TASK", help="Print what this one found or did.")
@json_option
@anywhere
def tasks(place: "Place", name: str, limit: int, task: int | None, as_json: bool) -> None:
    """Print a connection's verifications, dry runs, undos and erasures."""
    from headrace.cli import reports

    if task:
        reports.one_task(place, name, task, as_json=as_json)
    else:
        reports.tasks(place, name, limit, as_json=as_json)


@watching.command()
@click.argument("name")
@anywhere
def pause(place: "Place", name: str) -> None:
    """Have the server start no sync of a connection."""
    place.set_paused(name, True)
    click.echo(f"{name} is paused.", err=True)


@watching.command()
@click.argument("name")
@anywhere
def resume(place: "Place", name: str) -> None:
    """Let a paused connection sync again."""
    place.set_paused(name, False)
    click.echo(f"{name} is resumed.", err=True)


@watching.command()
@click.argument("name")
@anywhere
def cancel(place: "Place", name: str) -> None:
    """Stop a connection's sync. What it has committed stays."""
    place.cancel(name)
    click.echo("It stops at its next commit.", err=True)

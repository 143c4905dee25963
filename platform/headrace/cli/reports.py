"""`status`, `history`, `logs`, `tables`, `rows` and `tasks`, as seen from a terminal."""

import json
from typing import TYPE_CHECKING

import click
from pydantic_core import to_jsonable_python

from headrace.cli.run import ALWAYS_COUNTED, chosen
from headrace.cli.tasks import show_result
from headrace.cli.terminal import fits, local_time, say, show, show_table, text
from headrace.contract import Misconfigured

if TYPE_CHECKING:
    from headrace.cli import Place


def status(place: "Place", names: tuple[str, ...], *, as_json: bool) -> None:
    found = place.status()
    if names or not (found or as_json):
        wanted = chosen(names, [each.connection for each in found])
        found = [each for each in found if each.connection in wanted]
    if as_json:
        return _print_json(connections=found)
    show_table(
        ("Status", "Connection", "From", "To", "Last success", "Next run"),
        (
            (
                *(each.status.capitalize(), each.connection, each.service, each.destination),
                *(
                    local_time(each.succeeded_at) or "never",
                    local_time(each.next_run_at) or each.waits,
                ),
            )
            for each in found
        ),
    )
    for each in found:
        for problem in each.problems:
            show(f"{each.connection}: {problem}", "red")
    return None


def history(place: "Place", name: str, limit: int, *, as_json: bool) -> None:
    found = place.syncs(name, limit)
    if as_json:
        return _print_json(syncs=found)
    if not found:
        return say(f"`{name}` has not been synced yet.")
    return show_table(
        ("Sync", "Status", "Started", "By", "Seconds", *map(str.capitalize, ALWAYS_COUNTED)),
        (
            (
                *(
                    str(each.id),
                    each.status + ", undone" * each.undone,
                    local_time(each.started_at),
                ),
                *(each.trigger, round(each.seconds, 1)),
                *(
                    sum(getattr(counts, key) for counts in each.tables.values())
                    for key in ALWAYS_COUNTED
                ),
            )
            for each in found
        ),
    )


def logs(place: "Place", name: str, sync: int | None) -> None:
    if sync and (owner := place.sync_numbered(sync).connection) != name:
        raise Misconfigured(f"Sync {sync} is of `{owner}`, and not of `{name}`.")
    sync_id = sync or next((each.id for each in place.syncs(name, 10) if each.started_at), None)
    if not sync_id:
        raise Misconfigured(f"`{name}` has no sync yet.")
    for line in (lines := place.logs(sync_id)):
        colour = {"error": "red", "warning": "yellow"}.get(line.level, "")
        show(f"{local_time(line.at)}  {line.level:7}  {line.message}", colour)
    if not lines:
        say(f"Sync {sync_id} logged nothing.")


def tables(place: "Place", name: str, *, as_json: bool) -> None:
    found = place.tables(name)
    if as_json:
        return _print_json(tables=found)
    show_table(
        ("Table", "Lands as", "Key", "Columns"),
        (
            (
                *(each.table, each.lands_as or "left out", ", ".join(each.key)),
                ", ".join(
                    n if rule == "keep" else f"{n} ({rule})" for n, rule in each.columns.items()
                ),
            )
            for each in found
        ),
    )
    for each in (each for each in found if each.problem):
        show(f"{each.table}: {each.problem}", "red")
    return None


def rows(place: "Place", name: str, table: str, *, as_json: bool) -> None:
    found = place.rows(name, table)
    if as_json:
        return _print_json(**vars(found))
    columns = list(found.types)
    cells = [
        [
            text("null", "dim italic") if row[each] is None else text(row[each] or "")
            for each in columns
        ]
        for row in found.rows
    ]
    if not cells:
        say(f"There are no rows in {found.landed_as}.")
    elif fits(columns, cells):
        show_table(columns, cells)
    else:
        for number, row in enumerate(cells, 1):
            show_table((f"Row {number}", ""), zip(columns, row, strict=True))
    if found.withheld:
        withheld = ", ".join(found.withheld)
        say(f"Left out until a sync has applied their new privacy rules: {withheld}", "yellow")
    return None


def tasks(place: "Place", name: str, limit: int, *, as_json: bool) -> None:
    found = place.tasks(name, limit)
    if as_json:
        return _print_json(tasks=found)
    if not found:
        return say(f"`{name}` has had no verification, dry run, undo or erasure in 30 days.")
    return show_table(
        ("Task", "Kind", "Status", "Ended", "Seconds"),
        (
            (
                *(str(each.id), each.kind.replace("_", " "), each.status),
                *(local_time(each.finished_at), round(each.seconds, 1)),
            )
            for each in found
        ),
    )


def one_task(place: "Place", name: str, task: int, *, as_json: bool) -> None:
    found = place.task_numbered(task)
    if found.connection != name:
        raise Misconfigured(f"Task {task} is of `{found.connection}`, and not of `{name}`.")
    if as_json:
        return _print_json(tasks=[found])
    show_result(found)
    for warning in found.warnings:
        show(warning, "yellow")
    if found.error:
        show(found.error, "red")
    return show(f"{name}: {found.kind.replace('_', ' ')}, {found.status} ({found.seconds:.1f} s)")


def _print_json(**found: object) -> None:
    click.echo(json.dumps(to_jsonable_python(found)))

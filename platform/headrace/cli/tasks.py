"""`verify`, `sync --dry-run`, `undo` and `erase`, as seen from a terminal."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from pydantic_core import to_jsonable_python

from headrace.cli.command import DONE, FAILED, WRONG_CONFIGURATION
from headrace.cli.configure import confirmed
from headrace.cli.progress import watching
from headrace.cli.run import ALWAYS_COUNTED, chosen
from headrace.cli.terminal import say, show, show_table
from headrace.control.config_file import ConfigFile
from headrace.results import FOUND, TO_DO, Example, Findings, TaskResult

if TYPE_CHECKING:
    from headrace.cli import Place

_VERDICTS = {
    "success": ("equal to its source", "green"),
    "differs": ("differs from its source", "red"),
    "unproven": ("cannot be proven equal", "yellow"),
    "failed": ("failed", "red"),
}
_WRITTEN = {
    "verify": "repaired {in_all:,} rows",
    "undo": "took out {deleted:,} rows, and put back {inserted:,}",
    "erase": "erased {deleted:,} rows",
}


def verify(place: "Place", name: str, *, as_json: bool, **options: bool) -> int:
    result = _run(place, name, "verify", **options)
    if as_json:
        click.echo(json.dumps(_as_json(result, list(FOUND.values()))))
        return _exit_code(result)
    show_result(result)
    verdict, colour = _VERDICTS[result.status]
    show(f"{name}: {verdict} ({result.seconds:.1f} s)", colour)
    if result.status == "differs" and not options["repair"]:
        if any(found.schema_changes for found in result.tables.values()):
            say(f"It is behind its source. To bring it up to date: headrace sync {name}")
        else:
            say(f"To rewrite those rows: headrace verify {name} --repair")
    return _exit_code(result)


def dry_run(
    place: "Place", names: tuple[str, ...], file: Path | None, *, full: bool, as_json: bool
) -> int:
    if file:
        ran = _of_a_file(place, names, ConfigFile(file))
    else:
        names_known = chosen(names, place.connection_names())
        ran = [_run(place, name, "dry_run", full=full) for name in names_known]
    if as_json:
        syncs = [_as_json(each, ALWAYS_COUNTED) for each in ran]
        click.echo(json.dumps({"syncs": syncs}))
    for each in () if as_json else ran:
        show_result(each)
    say("This was a dry run: nothing was changed.")
    return max(map(_exit_code, ran))


def undo(place: "Place", name: str, to: int | None, *, yes: bool) -> int:
    sync = place.sync_to_undo(name, to)
    rows = sum(each.inserted + each.updated + each.deleted for each in sync.tables.values())
    say(
        f"This pauses `{name}`, and puts its tables back as they were before sync {sync.id}, "
        f"which began at {sync.started_at:%Y-%m-%d %H:%M:%S} UTC and changed {rows:,} rows."
    )
    if not (yes or confirmed()):
        return _declined()
    result = _run(place, name, "undo", to=sync.id)
    show_result(result)
    if result.status == "success":
        say("It is paused. Its next sync applies the undone changes again, and then reads on.")
    return _exit_code(result)


def erase(
    place: "Place", name: str, table: str, values: list[str], columns: Sequence[str], *, yes: bool
) -> int:
    say(
        f"This removes those rows from `{table}` and its history, and keeps them from ever landing "
        "again. It cannot be undone."
    )
    if not (yes or confirmed()):
        return _declined()
    result = _run(place, name, "erase", table=table, values=values, columns=columns)
    show_result(result)
    return _exit_code(result)


def show_result(result: TaskResult) -> None:
    for table, counts in result.written.items():
        in_all = counts.inserted + counts.updated + counts.deleted
        show(f"{table}: {_WRITTEN[result.kind].format(**vars(counts), in_all=in_all)}")
    words, with_values = (TO_DO, True) if result.kind == "dry_run" else (FOUND, False)
    if tables := sorted(result.tables.items()):
        show_table(
            ("Table", "Read", *map(str.capitalize, words.values())),
            ((f"{result.connection}.{t}", f.rows, f.new, f.changed, f.gone) for t, f in tables),
        )
    for table, found in tables:
        for remark in _remarks(found):
            show(f"{table}: {remark}", "yellow")
        for example in found.examples:
            show(f"{table}: {words[example.change]} {_described(example, with_values)}")


def _of_a_file(place: "Place", names: tuple[str, ...], file: ConfigFile) -> list[TaskResult]:
    from headrace.cli.remote import Remote

    if isinstance(place, Remote):
        raise click.UsageError("A server can dry-run only what it has stored. Leave out --file.")
    unstored, ran = place.as_if_applied(file.read(place.meet), file.mistakes), []
    for name in chosen(names, list(unstored.connections)):
        with watching(name) as watcher:
            ran.append(place.dry_run(unstored, name, watcher))
    return ran


def _run(place: "Place", name: str, kind: str, **arguments: Any) -> TaskResult:
    with watching(name) as watcher:
        return place.task(name, kind, watcher, **arguments)


def _declined() -> int:
    say("Nothing was changed. To go ahead without being asked, add --yes.")
    return WRONG_CONFIGURATION


def _exit_code(result: TaskResult) -> int:
    if result.misconfigured:
        return WRONG_CONFIGURATION
    return DONE if result.status == "success" else FAILED


def _as_json(result: TaskResult, words: Sequence[str]) -> dict[str, Any]:
    """With the three kinds of change under the command's own names for them."""
    plain: dict[str, Any] = to_jsonable_python(result)
    names = dict(zip(FOUND, words, strict=True))
    for table, found in plain["tables"].items():
        plain["tables"][table] = {names.get(key, key): value for key, value in found.items()}
        for example in found["examples"]:
            example["change"] = names[example["change"]]
    return plain


def _remarks(found: Findings) -> list[str]:
    changing = found.changing and f"{found.changing:,} rows changed during the check."
    to_come = (f"a sync would have {change}" for change in found.schema_changes)
    return list(filter(None, (found.unprovable, changing or "", *to_come)))


def _described(example: Example, with_values: bool) -> str:
    def listed(cells: dict[str, str | None]) -> str:
        return ", ".join(
            f"{name}={json.dumps(cell, ensure_ascii=False)}" for name, cell in cells.items()
        )

    detail = listed(example.shown) * with_values or ", ".join(example.columns)
    return f"{listed(example.key)}{detail and f' ({detail})'}"

"""`sync`, as seen from a terminal."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from headrace.cli.command import DONE, FAILED, WRONG_CONFIGURATION
from headrace.cli.configure import apply_file, verdict
from headrace.cli.progress import watching
from headrace.cli.terminal import show, show_table, text
from headrace.contract import Misconfigured, did_you_mean
from headrace.results import Counts, SyncResult

if TYPE_CHECKING:
    from headrace.cli import Place

ALWAYS_COUNTED = ("inserted", "updated", "deleted")
_COLOURS = {"success": "green", "held": "yellow"}
_IDLE_TABLES_SHOWN = 10


def sync_now(
    place: "Place",
    names: tuple[str, ...],
    file: Path | None,
    *,
    full: bool,
    tables: tuple[str, ...],
    allow_deletes: bool,
    as_json: bool,
    yes: bool,
) -> int:
    applied = apply_file(place, file, before_sync=True, clear_landed_values=yes) if file else None
    if applied and not applied.stored:
        if as_json:
            failures = [error for check in applied.checks for error in check.errors]
            reason = "\n".join(failures or applied.conflicts) or "Clearing was not agreed to."
            _print_json(
                [SyncResult(0, n, "failed", error=reason) for n in names or applied.connections]
            )
        return verdict(applied)

    finished = []
    for name in chosen(names, place.connection_names()):
        with watching(name) as watcher:
            asked = {"full": full, "allow_deletes": allow_deletes}
            finished.append(place.sync(name, watcher, tables, **asked))
    (_print_json if as_json else _print_summary)(finished)

    if any(each.misconfigured for each in finished):
        return WRONG_CONFIGURATION
    return DONE if all(each.status == "success" for each in finished) else FAILED


def chosen(names: tuple[str, ...], known: list[str]) -> list[str]:
    if files := [name for name in names if name.endswith((".yaml", ".yml", ".json"))]:
        raise Misconfigured(
            f"{files[0]} is a file, not a connection.", "`sync` takes one after -f."
        )
    if not known:
        raise Misconfigured("There are no connections yet.", "Add some with: headrace apply FILE")
    for name in names:
        if name not in known:
            raise Misconfigured(f"There is no connection `{name}`.{did_you_mean(name, known)}")
    return list(dict.fromkeys(names)) or known


def _print_json(finished: Sequence[SyncResult]) -> None:
    def counted(counts: Counts) -> dict[str, Any]:
        return {key: n for key, n in asdict(counts).items() if n or key in ALWAYS_COUNTED}

    syncs = [
        {
            "connection": each.connection,
            "status": each.status,
            "seconds": round(each.seconds, 3),
            "error": each.error,
            "warnings": each.warnings,
            "tables": {table: counted(counts) for table, counts in each.tables.items()},
        }
        for each in finished
    ]
    click.echo(json.dumps({"syncs": syncs}))


def _print_summary(finished: Sequence[SyncResult]) -> None:
    rows: list[Sequence[str | Text | int]] = []
    for each in finished:
        tables, failed = each.tables, each.failed_tables
        idle = {table for table in tables if tables[table] == Counts() and table not in failed}
        folded = idle if len(idle) > _IDLE_TABLES_SHOWN else set()
        for table, counts in sorted(tables.items()):
            if table not in folded:
                numbers = [getattr(counts, key) for key in ALWAYS_COUNTED]
                held = text(f"{counts.held:,} held" if counts.held else "", "yellow")
                remark = text("failed", "red") if table in failed else held
                rows.append((each.connection, table, *numbers, remark))
        if folded:
            rows.append((each.connection, f"{len(folded):,} unchanged", 0, 0, 0, ""))
    if rows:
        show_table(("Connection", "Table", *map(str.capitalize, ALWAYS_COUNTED), ""), rows)
    for each in finished:
        status = each.status
        show(f"{each.connection}: {status} ({each.seconds:.1f} s)", _COLOURS.get(status, "red"))

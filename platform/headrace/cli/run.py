"""`sync`, as seen from a terminal."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.table import Table

from headrace.cli import DONE, FAILED, WRONG_CONFIGURATION
from headrace.cli.configure import Refused, apply_file
from headrace.cli.progress import watching
from headrace.cli.terminal import results, show, text
from headrace.control.jobs import connections_named
from headrace.control.syncs import run_sync
from headrace.engine.job import Counts, Outcome, Status

_ALWAYS_COUNTED = ("inserted", "updated", "deleted")
_COLOURS = {Status.SUCCESS: "green", Status.HELD: "yellow", Status.FAILED: "red"}
_IDLE_TABLES_SHOWN = 10


@dataclass(frozen=True)
class Finished:
    connection: str
    seconds: float
    outcome: Outcome


def sync_now(
    names: tuple[str, ...],
    file: Path | None,
    *,
    full: bool,
    allow_deletes: bool,
    as_json: bool,
    yes: bool,
) -> int:
    try:
        if file:
            apply_file(file, yes=yes, before_sync=True)
    except Refused as refusal:
        if as_json:
            outcome = Outcome(errors=[refusal.reason])
            _print_json([Finished(name, 0, outcome) for name in names or refusal.connections])
        return refusal.exit_code

    finished = []
    for name in connections_named(names):
        with watching(name) as watcher:
            record, outcome = run_sync(name, watcher, full=full, allow_deletes=allow_deletes)
        finished.append(Finished(name, record.seconds, outcome))
    (_print_json if as_json else _print_summary)(finished)

    if any(each.outcome.misconfigured for each in finished):
        return WRONG_CONFIGURATION
    return DONE if all(each.outcome.status is Status.SUCCESS for each in finished) else FAILED


def _print_json(finished: Sequence[Finished]) -> None:
    def counted(counts: Counts) -> dict[str, Any]:
        return {key: n for key, n in asdict(counts).items() if n or key in _ALWAYS_COUNTED}

    syncs = [
        {
            "connection": each.connection,
            "status": each.outcome.status,
            "seconds": round(each.seconds, 3),
            "error": "\n".join(each.outcome.errors) or None,
            "warnings": each.outcome.warnings,
            "tables": {table: counted(counts) for table, counts in each.outcome.tables.items()},
        }
        for each in finished
    ]
    click.echo(json.dumps({"syncs": syncs}))


def _print_summary(finished: Sequence[Finished]) -> None:
    summary = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    summary.add_column("Connection", overflow="fold")
    summary.add_column("Table", overflow="fold")
    for heading in _ALWAYS_COUNTED:
        summary.add_column(heading.capitalize(), justify="right", no_wrap=True)
    summary.add_column("")
    for each in finished:
        tables, failed = each.outcome.tables, each.outcome.failed_tables
        idle = {table for table in tables if tables[table] == Counts() and table not in failed}
        folded = idle if len(idle) > _IDLE_TABLES_SHOWN else set()
        for table, counts in sorted(tables.items()):
            if table not in folded:
                numbers = [f"{getattr(counts, key):,}" for key in _ALWAYS_COUNTED]
                held = text(f"{counts.held:,} held" if counts.held else "", "yellow")
                remark = text("failed", "red") if table in failed else held
                summary.add_row(text(each.connection), text(table), *numbers, remark)
        if folded:
            summary.add_row(text(each.connection), f"{len(folded):,} unchanged", "0", "0", "0")
    if summary.row_count:
        results.print(summary)
    for each in finished:
        status = each.outcome.status
        show(f"{each.connection}: {status} ({each.seconds:.1f} s)", _COLOURS[status])

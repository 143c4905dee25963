"""The first rows of a landed table, read from the destination."""

from dataclasses import dataclass, field

from headrace.contract import types
from headrace.contract.destination import DELETED, RESCUED, ROW_ID, SYNCED_AT
from headrace.engine import clearing
from headrace.engine.access import opened
from headrace.engine.holdings import Holdings
from headrace.engine.job import Job

ROWS = 50
CELL_CHARACTERS = 200


@dataclass(frozen=True)
class Preview:
    tables: list[str]
    """All that have landed, by the source's names."""
    table: str = ""
    landed_as: str = ""
    types: dict[str, str] = field(default_factory=dict)
    rows: list[list[str | None]] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """Columns whose new privacy rule no sync has applied yet."""


def preview(job: Job, table: str) -> Preview:
    """Of `table`, or of the first if that has not landed."""
    with opened(job.destination) as warehouse:
        present = Holdings(job, warehouse).existing()
        own = {landed.source: (record.target, landed) for record, landed in present}
        if not own:
            return Preview([])
        target, landed = own.get(table) or own[min(own)]
        withheld = [landed.names[source] for source in clearing.overdue(job, landed)]
        if clearing.overdue_within(job, landed):
            withheld = [*landed.names.values(), *landed.bundles]
        # These two are made from the other columns' values.
        hidden = (*withheld, ROW_ID, RESCUED) if withheld else ()
        there = warehouse.tables([target.schema])[target]
        columns = {**landed.shape.columns, SYNCED_AT: types.TIMESTAMPTZ, DELETED: types.BOOLEAN}
        shown = {name: t for name, t in columns.items() if name in there and name not in hidden}
        rows = warehouse.first_rows(target, shown, ROWS, CELL_CHARACTERS + 1)
    return Preview(
        sorted(own),
        landed.source,
        str(target),
        {name: str(type_) for name, type_ in shown.items()},
        [[cut(cell) for cell in row] for row in rows],
        withheld,
    )


def cut(cell: str | None) -> str | None:
    return f"{cell[:CELL_CHARACTERS]}…" if cell and len(cell) > CELL_CHARACTERS else cell

"""All that a source has, chosen or not, with where it has landed or would."""

import time
from dataclasses import dataclass

from headrace.contract import HeadraceError, Table
from headrace.contract.events import EventSource
from headrace.engine import names
from headrace.engine.access import opened
from headrace.engine.job import Job, Observer, Report
from headrace.engine.landed import Landed
from headrace.engine.peeking import first_columns
from headrace.engine.personal import looks_personal
from headrace.engine.planner import Planner

_PEEK_SECONDS = 20
"""For tables whose columns are known only by reading. The rest wait for their first sync."""


@dataclass(frozen=True)
class CatalogColumn:
    name: str
    type: str
    landed_name: str
    landed_type: str
    admitted: bool
    """False if its table has landed without it."""


@dataclass(frozen=True)
class CatalogTable:
    id: str
    qualified: str
    schema: str
    name: str
    landed_schema: str
    landed_name: str
    key: list[str]
    has_landed: bool
    methods: list[str]
    estimated_rows: int | None
    personal: list[str]
    """The columns that look like personal data."""
    problem: str
    columns: list[CatalogColumn]
    not_by_log: str = ""


def catalog(job: Job) -> list[CatalogTable]:
    discovered = job.source.discover()
    with opened(job.destination) as warehouse:
        planner = Planner(job, Report(job, Observer()), warehouse)
    targets, stop_peeking = planner.targets(discovered), time.monotonic() + _PEEK_SECONDS

    def described(table: Table) -> CatalogTable:
        blank = Landed(source=table.id, qualified_source=table.qualified, base_schema=job.schema)
        _, landed = planner.holdings.own.get(table.id, (None, blank))
        types = {c.name: str(c.type) for c in table.columns} or dict.fromkeys(landed.rules, "")
        problem = table.unreadable
        if isinstance(job.source, EventSource):
            # Sorted, so that each nested field follows the one that it is in.
            types = dict(sorted((types | job.source.fields(table.id)).items()))
        elif not (types or problem) and time.monotonic() < stop_peeking:
            try:
                types = dict.fromkeys(first_columns(job, table), "")
            except HeadraceError as error:
                problem = error
        return CatalogTable(
            id=table.id,
            qualified=table.qualified,
            schema=table.schema or job.schema,
            name=table.name,
            landed_schema=targets[table.id].schema,
            landed_name=targets[table.id].table,
            key=list(table.key),
            has_landed=landed is not blank,
            methods=list(table.methods),
            estimated_rows=table.estimated_rows,
            personal=[name for name in types if looks_personal(table.name, name)],
            problem=str(problem or ""),
            columns=_columns(job, table, types, landed),
            not_by_log=table.not_by_log,
        )

    return [described(table) for table in discovered]


def _columns(job: Job, table: Table, types: dict[str, str], landed: Landed) -> list[CatalogColumn]:
    inner = {
        name: name for name in types.keys() - landed.names.keys() if job.of_events and "." in name
    }
    unnamed = types.keys() - landed.names.keys() - inner.keys()
    taken, limit = landed.taken_names(job.destination), job.destination.capabilities.name_bytes
    given = landed.names | inner | names.assign(unnamed, taken, limit, job.spelling(table))
    admitted = {*landed.admitted, *inner} if landed.rules else types.keys()
    held = {name: str(column.type) for name, column in landed.columns.items()}
    return [
        CatalogColumn(name, type_ or lands_as, given[name], lands_as, name in admitted)
        for name, type_ in types.items()
        for lands_as in [held.get(given[name], type_)]
    ]

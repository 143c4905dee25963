"""What a sync would find, refuse or clear, found out without writing anything."""

from dataclasses import dataclass

from headrace.contract import HeadraceError
from headrace.engine import clearing, names
from headrace.engine.choices import Rule
from headrace.engine.job import Job, Observer, Outcome, Report
from headrace.engine.landed import Landed
from headrace.engine.plan import Planner


@dataclass(frozen=True)
class Clearance:
    table: str
    column: str
    rule: Rule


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
    key: tuple[str, ...]
    columns: list[CatalogColumn]
    has_landed: bool


def catalog(job: Job) -> list[CatalogTable]:
    """All that the source has, chosen or not, with where it has landed or would."""
    discovered, limits = job.source.discover(), job.destination.capabilities
    with job.destination.open(create=False) as warehouse:
        planner = Planner(job, Report(job, Observer()), warehouse)
    targets, tables = planner.targets(discovered), []
    for table in discovered:
        blank = Landed(source=table.id, qualified_source=table.qualified, base_schema=job.schema)
        _, landed = planner.own.get(table.id, (None, blank))
        types = {c.name: str(c.type) for c in table.columns} or dict.fromkeys(landed.rules, "")
        unnamed = types.keys() - landed.names.keys()
        given = landed.names | names.assign(unnamed, landed.taken_names(limits), limits.name_bytes)
        admitted = landed.admitted if landed.rules else types.keys()
        held = {name: str(column.type) for name, column in landed.columns.items()}
        columns = [
            CatalogColumn(name, type_ or lands_as, given[name], lands_as, name in admitted)
            for name, type_ in types.items()
            for lands_as in [held.get(given[name], type_)]
        ]
        where = (table.id, table.qualified, table.schema or job.schema, table.name)
        tables.append(
            CatalogTable(*where, *targets[table.id], table.key, columns, landed is not blank)
        )
    return tables


def rehearse(job: Job) -> Outcome:
    """The errors and warnings of planning a sync."""
    report = Report(job, Observer())
    try:
        discovered = job.source.discover()
        with job.destination.open(create=False) as warehouse:
            plans = Planner(job, report, warehouse).plan(discovered)
        report.outcome.finished_tables = {plan.id for plan in plans}
    except HeadraceError as error:
        report.fail(error, private=False)
    return report.outcome


def clearances(job: Job) -> list[Clearance]:
    """The landed values that the next sync would clear for good."""
    if not job.choices.protects:
        return []
    with job.destination.open(create=False) as warehouse:
        return [
            Clearance(str(record.target), landed.names[source], rule)
            for record, landed in Planner(job, Report(job, Observer()), warehouse).clearable()
            for source, rule in clearing.overdue(job, landed).items()
        ]

"""A table's first rows as they would land, made without writing anything."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow.compute as pc

from headrace.contract import (
    Action,
    Events,
    Failed,
    HeadraceError,
    Method,
    Misconfigured,
    Rows,
    Table,
    as_text,
)
from headrace.contract.destination import ACTION
from headrace.contract.events import EventSource
from headrace.engine.access import opened
from headrace.engine.erasure import Sieve
from headrace.engine.job import Job, Observer, Report
from headrace.engine.names import SYSTEM_COLUMNS
from headrace.engine.peeking import first_messages
from headrace.engine.plan import Plan
from headrace.engine.planner import Planner
from headrace.engine.prepare import Preparer
from headrace.engine.prepare_events import EventPreparer
from headrace.engine.preview import cut
from headrace.engine.privacy import Rules
from headrace.engine.remembered import Remembered
from headrace.engine.spool import Role
from headrace.engine.transforms.fields import OURS

_TRIED, _SHOWN = 1_000, 10


@dataclass
class Sample:
    types: dict[str, str] = field(default_factory=dict)
    rows: list[list[str | None]] = field(default_factory=list)
    tried: int = 0
    """How many of the source's rows these came from."""
    reply: str = ""
    reply_withheld: bool = False
    error: str = ""
    warnings: list[str] = field(default_factory=list)


def sample(job: Job, table_id: str) -> Sample:
    job.source.log_name = ""  # only a sync may touch what the source keeps for it
    report, found = Report(job, Observer()), Sample()
    protects = job.choices.protects
    try:
        if not (table := next((t for t in job.source.discover() if t.id == table_id), None)):
            raise Misconfigured("The source has no such table with these settings.")
        entries = job.choices.matching(table.id, table.qualified)
        protects = Rules.of(job.choices, entries).protects
        if not entries:
            raise Misconfigured("No entry takes this table.", "Tick it first.")
        _fill(found, job, report, table, entries)
    except Exception as error:
        report.fail(HeadraceError.of(error), private=protects)
    found.error = "".join(report.outcome.errors)
    found.warnings += report.outcome.warnings
    found.reply_withheld = protects and bool(job.source.first_reply)
    found.reply = "" if protects else job.source.first_reply
    for secret in filter(None, job.secrets):
        found.reply = found.reply.replace(secret, "******")
    return found


def _fill(found: Sample, job: Job, report: Report, table: Table, entries: list[str]) -> None:
    goes_by_the_past = job.erasures or not job.choices.new_columns
    with opened(job.destination) if goes_by_the_past else nullcontext() as warehouse:
        plan = Planner(job, report, warehouse or Remembered(())).alone(table, entries)
    selection = replace(plan.selection, method=Method.COMPARE, cursor=None)
    source = job.source
    posted = source.recent(selection) if isinstance(source, EventSource) else None
    # A service's second page shows whether its paging is understood.
    for message in islice(posted or first_messages(job, selection), 1 if table.methods else 2):
        if isinstance(message, Failed):
            raise message.error
        if not found.tried:
            _show(found, job, plan, message)


def _show(found: Sample, job: Job, plan: Plan, message: Rows) -> None:
    batch = message.batch if isinstance(message, Events) else message.batch.slice(0, _TRIED)
    with ThreadPoolExecutor(1) as pool:
        if isinstance(message, Events):
            preparer: Preparer = (of_events := EventPreparer(job, plan, pool))
            rows, seen = of_events.events(message)
            if ACTION in rows.schema.names:
                rows = rows.filter(pc.not_equal(rows[ACTION], int(Action.DELETE)))
            found.warnings += map(str, filter(None, [of_events.doubt()]))
        else:
            prepared = (preparer := Preparer(job, plan, pool)).rows(Rows(plan.id, batch))
            [(rows, seen)] = [(rows, seen) for role, rows, seen in prepared if role is Role.ROWS]
    rows = Sieve(plan.erasures, plan.landed, job.hash_key)(rows, preparer.names, preparer.rules)
    names = [
        name for name in seen if name in rows.schema.names and name not in {*SYSTEM_COLUMNS, *OURS}
    ]
    columns = (as_text(rows[name].slice(0, _SHOWN)).to_pylist() for name in names)
    found.types = {name: str(seen[name].type or "") for name in names}
    found.rows = [list(map(cut, row)) for row in zip(*columns, strict=True)]
    found.tried = batch.num_rows

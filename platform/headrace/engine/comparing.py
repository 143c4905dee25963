"""Verifying, and dry runs: a sync's reading and classifying, with nothing applied."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from headrace.contract import FixData, HeadraceError, Method, ReadAgain, State
from headrace.contract.comparison import Differences, Key
from headrace.contract.destination import RepeatedKeys, Warehouse
from headrace.contract.events import EventSource
from headrace.engine import clearing, pending
from headrace.engine.access import Access, opened
from headrace.engine.casts import cells_of
from headrace.engine.holdings import Holdings
from headrace.engine.into import landing as into
from headrace.engine.job import Job, Observer, Outcome, Report, Step, Stop
from headrace.engine.landing import compare
from headrace.engine.plan import Plan, resume
from headrace.engine.planner import Planner
from headrace.engine.reading import End, Reading
from headrace.engine.spool import Role, Unit
from headrace.engine.waiting import Waiting, spool_folder
from headrace.results import Example, Findings

_EXAMPLES_OF_A_KIND = 5


@dataclass
class Compared:
    plan: Plan
    differences: Differences = field(default_factory=lambda: Differences({}))
    key: Sequence[str] = ()
    schema_changes: list[str] = field(default_factory=list)
    rows: int = 0
    changing: int = 0
    unprovable: str = ""

    def excuse(self, keys: set[Key]) -> None:
        """These rows have changed since the check began."""
        excused = Counter(row.change for row in self.differences.rows if row.key in keys)
        self.differences.rows = [row for row in self.differences.rows if row.key not in keys]
        self.differences.counts = Counter(self.differences.counts) - excused
        self.changing += excused.total()

    def excuse_rows(self, batch: pa.RecordBatch) -> None:
        texts = (cells_of(batch, name).text.to_pylist() for name in self.key)
        self.excuse(set(zip(*texts, strict=True)))

    @property
    def differs(self) -> bool:
        return any(self.differences.counts.values())

    def findings(self) -> Findings:
        found, shown, examples = self.differences, Counter[str](), []
        for row in sorted(found.rows, key=lambda row: row.key not in found.values):
            shown[row.change] += 1
            if shown[row.change] <= _EXAMPLES_OF_A_KIND:
                key = dict(zip(self.key, row.key, strict=True))
                examples.append(
                    Example(row.change, key, list(row.columns), found.values.get(row.key, {}))
                )
        new, changed, gone = (found.counts.get(each, 0) for each in ("new", "changed", "gone"))
        return Findings(
            self.rows,
            new,
            changed,
            gone,
            self.changing,
            examples,
            self.schema_changes,
            self.unprovable,
        )


def verify(job: Job, observer: Observer) -> tuple[dict[str, Compared], Outcome]:
    """All of the source against what the destination holds. The caller holds the lease."""
    report, compared = Report(job, observer), dict[str, Compared]()
    with _reporting(report, job):
        behind = pending.count(job, observer)
        with _session(job, report, compared) as session:
            session.verify()
        if any(each.differs for each in compared.values()):
            for table, batch in pending.changes(job, observer, behind):
                if table in compared:
                    compared[table].excuse_rows(batch)
    return compared, report.outcome


def dry_run(job: Job, observer: Observer) -> tuple[dict[str, Compared], Outcome]:
    """What a sync would read, against what the destination holds."""
    report, compared = Report(job, observer), dict[str, Compared]()
    with _reporting(report, job), _session(job, report, compared) as session:
        session.dry_run()
    return compared, report.outcome


def excuse_behind(job: Job, compared: Mapping[str, Compared], sync: Callable[[], object]) -> None:
    """A row that the next sync writes was only behind."""
    with opened(job.destination) as warehouse:
        since = warehouse.clock()
    sync()
    with opened(job.destination) as warehouse:
        own = Holdings(job, warehouse).own
        for table, each in compared.items():
            if each.differs and table in own:
                record, landed = own[table]
                each.excuse(warehouse.keys_written(record.target, landed.shape, since))


@contextmanager
def _reporting(report: Report, job: Job) -> Iterator[None]:
    try:
        yield
    except Stop:
        report.outcome.stopped = True
    except Exception as error:
        report.fail(HeadraceError.of(error), private=job.choices.protects and report.reading)


@contextmanager
def _session(job: Job, report: Report, compared: dict[str, Compared]) -> Iterator["_Session"]:
    access, log_name = Access(job.destination, create=False), job.source.log_name
    job.source.log_name = ""  # or reading a table whole would join it to the log
    with closing(job.source), closing(access), spool_folder(job) as folder:
        waiting = Waiting(job, report.observer, access)
        yield _Session(job, report, access, folder, waiting, compared)
    job.source.log_name = log_name


@dataclass
class _Session:
    _job: Job
    report: Report
    _access: Access
    _folder: Path
    _waiting: Waiting
    compared: dict[str, Compared]

    def dry_run(self) -> None:
        for plan, unit in self._read(self._plan()):
            self._compare(plan, unit)

    def verify(self) -> None:
        plans = self._plan()
        if isinstance(self._job.source, EventSource):
            for each in self.compared.values():
                each.unprovable = "Its events are gone from the inbox once they have landed."
            return
        # Where each table stands as the check begins, by which what changes later is told.
        tracked = [plan for plan in plans if plan.selection.table.methods and plan.key]
        starts = {plan.id: plan.state for plan in tracked if plan.state is not None}
        for plan, unit in self._read([plan for plan in tracked if plan.id in starts]):
            starts[plan.id] = unit.checkpoint.state if unit.checkpoint else starts[plan.id]
        for plan, unit in self._read([replace(plan, state=None) for plan in plans]):
            self._compare(plan, unit)
            if unit.checkpoint:
                starts.setdefault(plan.id, unit.checkpoint.state)
            outlasts_its_source = plan.choice.mode == "append" and not self._job.of_events
            if (lost := self.compared[plan.id].differences.unmatched) and not outlasts_its_source:
                expired = (
                    f"{lost:,} of its rows are no longer in the source, and cannot be checked."
                )
                self.compared[plan.id].unprovable = expired
        self._look_again([plan for plan in tracked if self.compared[plan.id].differs], starts)

    def _look_again(self, plans: Sequence[Plan], starts: Mapping[str, State]) -> None:
        again = [replace(plan, state=starts[plan.id]) for plan in plans if plan.id in starts]
        for plan, unit in self._read(again):
            for role in () if unit.complete else (Role.ROWS, Role.MISSING):
                for batch in unit.spool.batches(role):
                    self.compared[plan.id].excuse_rows(batch)

    def _plan(self) -> list[Plan]:
        job, plans = self._job, []
        tables = self._waiting.for_tables()
        for plan in Planner(job, self.report, self._access.warehouse()).plan(tables):
            self.compared[plan.id] = compared = Compared(plan, unprovable=_unready(job, plan))
            if not compared.unprovable:
                landed = plan.landed
                whole = job.rereads(plan.id) or landed.follows or landed.mid_pass or landed.held > 0
                resume(job, plan, from_start=whole or bool(plan.choice.into), may_drain=False)
                selection = replace(plan.selection, method=Method.COMPARE, cursor=None)
                plans.append(replace(plan, selection=selection, at_once=True))
        return plans

    def _read(self, plans: Sequence[Plan]) -> Iterator[tuple[Plan, Unit]]:
        by_id, self.report.reading = {plan.id: plan for plan in plans}, True
        if not plans:
            return
        for plan in plans:
            self.report.observer.started(plan.id, plan.selection.table.estimated_rows)
        blobs, again = self._folder / "blobs", []
        reading = Reading(self._job, plans, self._folder, self.report, (), {}, 0, blobs)
        try:
            while not isinstance(
                event := self._waiting.for_next(reading.events, reading.last_heard), End
            ):
                plan = by_id[event.table]
                if isinstance(event, Unit):
                    yield plan, event
                    event.spool.remove()
                elif isinstance(event.error, ReadAgain) and plan.state is not None:
                    again.append(replace(plan, state=None))
                else:
                    self.report.fail(event.error, plan.id, private=plan.rules.protects)
        finally:
            reading.stop()
        if event.error:
            raise event.error
        yield from self._read(again)

    def _compare(self, plan: Plan, unit: Unit) -> None:
        compared = self.compared[plan.id]
        compared.rows = unit.spool.rows(Role.ROWS)

        def attempt(warehouse: Warehouse) -> None:
            found = compare(self._job, plan, unit, self.report, warehouse)
            compared.differences, compared.key, compared.schema_changes = found

        try:
            if plan.choice.into:
                compared.differences = into.compare(self._job, plan, plan.choice.into, unit)
            else:
                self._access.write(attempt)
        except RepeatedKeys as repeats:
            error = FixData("Two rows have the same key.").about(min(repeats.lines))
            self.report.fail(error, plan.id, private=False)
        except HeadraceError as error:
            self.report.fail(error, plan.id, private=False)
            self._access.close()
        else:
            self.report.outcome.finished_tables.add(plan.id)
        self.report.observer.step(plan.id, Step.FINISHED, 0)


def _unready(job: Job, plan: Plan) -> str:
    """What a sync must do to the table before it can be compared."""
    landed = plan.landed
    if landed.undone_at:
        return "It has been undone, and the next sync first puts those rows back."
    if plan.adopts:
        return "The next sync first adopts it."
    if clearing.is_overdue(job, landed):
        return "The next sync first clears its landed values, for a new privacy rule."
    if landed.mode != plan.choice.mode:
        return f"The next sync first changes it from {landed.mode} to {plan.choice.mode}."
    return ""

"""One sync: discover, plan, then read and load side by side."""

import queue
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from headrace.contract import Failed, FixData, FixSettings, HeadraceError, ReadAgain, TryAgain
from headrace.contract.destination import RESCUED, Superseded
from headrace.engine import clearing
from headrace.engine.access import Access
from headrace.engine.blobs import BlobFolder
from headrace.engine.brake import Held
from headrace.engine.job import Job, Observer, Outcome, Report, Step
from headrace.engine.landing import Landing
from headrace.engine.plan import Plan, Planner, resume
from headrace.engine.reading import End, Event, Reading
from headrace.engine.spool import Unit

_ROUNDS = 4
_IDLE_SECONDS = 0.5


def sync(job: Job, observer: Observer) -> Outcome:
    """The caller holds the connection's lease. Failures are in the outcome, not raised."""
    report = Report(job, observer)
    try:
        with closing(job.source), closing(Access(job.destination)) as access, _spool(job) as folder:
            _Sync(job, report, access, folder).run()
    except Exception as error:
        report.fail(HeadraceError.of(error), private=job.choices.protects and report.reading)
    for table, counts in report.outcome.tables.items():
        if counts.rescued:
            report.warn(
                f"{table}: {counts.rescued:,} of its values did not fit the destination's types. "
                f"Those cells are null, and the exact values are in `{RESCUED}`."
            )
        if counts.held:
            report.warn(
                f"{table}: {counts.held:,} rows are gone from the source, too many to mark deleted "
                f"unasked. If that is right, run: headrace sync {job.connection} --allow-deletes"
            )
    return report.outcome


class _Sync:
    def __init__(self, job: Job, report: Report, access: Access, folder: Path) -> None:
        self._job = job
        self._report = report
        self._access = access
        self._folder = folder

    def run(self) -> None:
        again = self._transfer(self._plan())
        for _ in range(_ROUNDS - 1):
            if again:
                again = self._transfer(self._plan(again))
        for table in again:
            error = TryAgain("It kept changing shape while it was read.", "Sync again.")
            self._report.fail(error, table, private=False)

    def _plan(self, again: Collection[str] = ()) -> list[Plan]:
        job = self._job
        discovered = job.source.discover()
        warehouse = self._access.warehouse()
        warehouse.claim(job.connection)
        planner = Planner(job, self._report, warehouse)
        plans = planner.plan(discovered)
        if job.choices.protects and self._clear(planner):
            plans = Planner(job, self._report, self._access.warehouse()).plan(discovered)
            plans = [plan for plan in plans if not clearing.overdue(job, plan.landed)]
        plans = [plan for plan in plans if not again or plan.id in again]
        for plan in plans:
            resume(job, plan, from_start=job.full or bool(again))
        return plans

    def _clear(self, planner: Planner) -> bool:
        """Apply late privacy rules, also to tables no longer read. Returns whether any were due."""
        any_due = False
        for record, landed in planner.clearable():
            if not (due := clearing.overdue(self._job, landed)):
                continue
            any_due = True
            try:
                clearing.clear(self._job, self._access.warehouse(), record, landed, self._folder)
            except (FixData, FixSettings) as error:
                self._report.fail(error, landed.source, private=True)
            else:
                self._report.note(landed.source, f"cleared the landed values of {', '.join(due)}")
        return any_due

    def _transfer(self, plans: Sequence[Plan]) -> set[str]:
        """Returns the tables that have to be read again from their start."""
        by_id, again = {plan.id: plan for plan in plans}, set()
        for plan in plans:
            whole = plan.state is None or plan.landed.mid_pass
            self._report.outcome.tables[plan.id].held = plan.landed.held
            rows = plan.selection.table.estimated_rows if whole else None
            self._report.observer.started(plan.id, rows)

        self._report.reading = True
        reading, broken = Reading(self._job, plans, self._folder, self._report.observer), set()
        try:
            while not isinstance(event := self._next(reading), End):
                plan = by_id[event.table]
                if isinstance(event, Failed):
                    if isinstance(event.error, ReadAgain):
                        self._report.note(plan.id, f"{event.error} Reading it again.")
                        again.add(plan.id)
                    else:
                        self._report.fail(event.error, plan.id, private=plan.rules.protects)
                    continue
                if plan.id not in broken and not self._land(plan, event):
                    broken.add(plan.id)
                    reading.abandon(plan.id)
                event.spool.remove()
        finally:
            reading.stop()
        for plan in plans:
            BlobFolder(self._job, plan.id).keep_only(plan.landed.blobs)
        if event.error:
            raise event.error
        return (again | {plan.id for plan in plans if plan.commits and plan.landed.stale}) - broken

    def _next(self, reading: Reading) -> Event:
        try:
            return reading.events.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            self._access.close()
            return reading.events.get()

    def _land(self, plan: Plan, unit: Unit) -> bool:
        landing = Landing(self._job, plan, unit, self._report)
        if landing.needed:
            warehouse = self._access.warehouse()  # failing to open it ends the whole sync
            try:
                landing.commit(warehouse)
            except Held as held:
                self._report.outcome.tables[plan.id].held = held.rows
                return False
            except Superseded:
                raise
            except Exception as error:
                # What is loaded has been through the privacy rules, so its errors can be shown.
                self._report.fail(HeadraceError.of(error), plan.id, private=False)
                self._access.close()
                return False
        if unit.final:
            self._report.observer.step(plan.id, Step.FINISHED, 0)
        return True


@contextmanager
def _spool(job: Job) -> Iterator[Path]:
    shutil.rmtree(job.folder / "spool", ignore_errors=True)  # left by a sync that was killed
    folder = job.folder / "spool" / secrets.token_hex(8)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)

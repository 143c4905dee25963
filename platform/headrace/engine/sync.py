"""One sync: discover, plan, then read and load side by side."""

import queue
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from headrace.contract import Failed, FixData, FixSettings, HeadraceError, ReadAgain, TryAgain
from headrace.contract.destination import RESCUED, RepeatedKeys, Superseded
from headrace.engine import clearing
from headrace.engine.access import Access
from headrace.engine.blobs import BlobFolder
from headrace.engine.brake import Held
from headrace.engine.job import Job, Observer, Outcome, Report, Step
from headrace.engine.landing import Landing, has_news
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
        self._again: dict[str, bool] = {}
        """The tables that need another round, and whether it is from their start."""
        self._refused: set[tuple[str, str]] = set()

    def run(self) -> None:
        self._transfer(self._plan())
        for _ in range(_ROUNDS - 1):
            if again := self._again:
                self._again = {}
                self._transfer(self._plan(again))
        for table in self._again:
            error = TryAgain("It kept changing while it was read.", "Sync again.")
            self._report.fail(error, table, private=False)

    def _plan(self, again: Mapping[str, bool] | None = None) -> list[Plan]:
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
            resume(job, plan, from_start=job.full or bool(again and again[plan.id]))
        return plans

    def _clear(self, planner: Planner) -> bool:
        """Apply late privacy rules, also to tables no longer read. Returns whether any were due."""
        any_due = False
        for record, landed in planner.clearable():
            if not (due := clearing.overdue(self._job, landed)):
                continue
            any_due = True
            try:
                self._access.write(partial(clearing.clear, self._job, record, self._folder))
            except (FixData, FixSettings) as error:
                self._report.fail(error, landed.source, private=True)
            else:
                self._report.note(landed.source, f"cleared the landed values of {', '.join(due)}")
        return any_due

    def _transfer(self, plans: Sequence[Plan]) -> None:
        by_id = {plan.id: plan for plan in plans}
        for plan in plans:
            whole = plan.state is None or plan.landed.mid_pass
            self._report.outcome.tables[plan.id].held = plan.landed.held
            rows = plan.selection.table.estimated_rows if whole else None
            self._report.observer.started(plan.id, rows)

        self._report.reading = True
        refused = [(table, file) for table, file in self._refused if table in by_id]
        reading = Reading(self._job, plans, self._folder, self._report.observer, refused)
        broken = set()
        try:
            while not isinstance(event := self._next(reading), End):
                plan = by_id[event.table]
                if isinstance(event, Failed):
                    if isinstance(event.error, ReadAgain):
                        self._report.note(plan.id, f"{event.error} Reading it again.")
                        self._again[plan.id] = True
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
        stale = [plan.id for plan in plans if plan.commits and plan.landed.stale]
        self._again |= {table: True for table in stale if table not in broken}

    def _next(self, reading: Reading) -> Event:
        try:
            return reading.events.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            self._access.close()
            return reading.events.get()

    def _land(self, plan: Plan, unit: Unit) -> bool:
        if has_news(plan, unit):
            self._access.warehouse()  # failing to open it ends the whole sync
            try:
                self._access.write(lambda w: Landing(self._job, plan, unit, self._report).commit(w))
            except Held as held:
                self._report.outcome.tables[plan.id].held = held.rows
                return False
            except RepeatedKeys as repeats:
                self._refuse_files(plan, repeats)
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

    def _refuse_files(self, plan: Plan, repeats: RepeatedKeys) -> None:
        """The other files of the unit land in the next round."""
        self._again.setdefault(plan.id, False)
        for file, (first, last) in repeats.lines.items():
            self._refused.add((plan.id, file))
            error = FixData(
                f"Rows {first:,} and {last:,} have the same key, so one would be lost.",
                "Remove one of them, or change `primary_key`.",
            )
            self._report.fail(error.about(file), plan.id, private=False)


@contextmanager
def _spool(job: Job) -> Iterator[Path]:
    shutil.rmtree(job.folder / "spool", ignore_errors=True)  # left by a sync that was killed
    folder = job.folder / "spool" / secrets.token_hex(8)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)

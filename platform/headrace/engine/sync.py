"""One sync: discover, plan, then read and load side by side."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from headrace.contract import (
    Failed,
    FixData,
    HeadraceError,
    Interrupted,
    Method,
    ReadAgain,
    State,
    Table,
    TryAgain,
)
from headrace.contract.destination import RESCUED, SYNCED, Record, RepeatedKeys, Superseded
from headrace.engine.access import Access
from headrace.engine.blobs import BlobFolder
from headrace.engine.brake import Held
from headrace.engine.into import landing as into
from headrace.engine.job import Job, Observer, Outcome, Report, Step, Stop
from headrace.engine.landed import Landed
from headrace.engine.landing import has_news, land
from headrace.engine.plan import Plan, resume
from headrace.engine.planner import Planner
from headrace.engine.reading import End, Reading
from headrace.engine.remembered import Remembered
from headrace.engine.spool import Unit
from headrace.engine.upkeep import Upkeep
from headrace.engine.waiting import Waiting, spool_folder

_ROUNDS = 30
_REREADS = 5
_STALLS = 8
"""How often in a row a read may be interrupted before it has come to a checkpoint."""
_STALL_SECONDS = 0.2


def sync(job: Job, observer: Observer) -> Outcome:
    """The caller holds the connection's lease. Failures are in the outcome, not raised."""
    report = Report(job, observer)
    try:
        with (
            closing(job.source),
            closing(Access(job.destination)) as access,
            spool_folder(job) as folder,
        ):
            _Sync(job, report, access, folder).run()
    except Stop:
        report.outcome.stopped = True
    except Exception as error:
        report.fail(HeadraceError.of(error), private=job.choices.protects and report.reading)
    for table, counts in report.outcome.tables.items():
        if counts.rescued and job.of_events and job.source.streams:
            report.warn(
                f"{table}: {counts.rescued:,} of its messages or values could not be decoded, or "
                f"did not fit the destination's types. See `{RESCUED}`, and check `format`."
            )
        elif counts.rescued:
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
        self._upkeep = Upkeep(job, report, access, folder)
        self._waiting = Waiting(job, report.observer, access)
        self._again: dict[str, bool] = {}
        """The tables that need another round, and whether it is from their start."""
        self._interrupted: dict[str, HeadraceError] = {}
        self._own: Mapping[str, tuple[Record, Landed]] = {}
        self._unplanned: dict[str, State] = {}
        self._refused: set[tuple[str, str]] = set()
        self._asleep = job.remembered is not None
        self._discovered: list[Table] = []
        self._stay_until = time.monotonic() + job.stay_seconds

    def run(self) -> None:
        again: dict[str, bool] = {}
        rereads = stalls = 0
        for _ in range(_ROUNDS):
            with self._report.timing("discover"):
                plans = self._plan(again)
            self._again, self._interrupted = {}, {}
            self._transfer(plans)
            self._note_synced(plans)
            self._stay_until = 0  # a later round has only some of the tables
            if not (again := self._again):
                break
            rereads += again.keys() != self._interrupted.keys()
            moved = any(plan.commits for plan in plans if plan.id in self._interrupted)
            stalls = 0 if moved else stalls + 1
            if rereads == _REREADS or stalls == _STALLS:
                break
            time.sleep(_STALL_SECONDS * stalls if self._interrupted else 0)
        for table in self._again:
            error = TryAgain("It kept changing while it was read.", "Sync again.")
            self._report.fail(self._interrupted.get(table, error), table, private=True)
        if self._asleep:
            return
        self._upkeep.tidy([*(p.landed for p in plans), *(each for _, each in self._own.values())])
        if self._job.destination.capabilities.bills_for_waking:
            records = self._access.warehouse().records()
            ours = [record for record in records if record.connection == self._job.connection]
            self._report.outcome.remembered = ours

    def _note_synced(self, plans: Sequence[Plan]) -> None:
        outcome = self._report.outcome
        current = outcome.finished_tables - outcome.failed_tables - self._again.keys()
        landed = [plan.record.target for plan in plans if plan.id in current and plan.exists]
        if landed and not self._asleep:
            try:
                self._access.warehouse().note_synced(landed)
            except HeadraceError as error:  # the data is safe, and merely looks older than it is
                self._report.warn(f"The time of this sync is not in {SYNCED}. {error}")

    def _plan(self, again: Mapping[str, bool]) -> list[Plan]:
        job, self._discovered = self._job, self._waiting.for_tables()
        if self._asleep:
            planner = Planner(job, self._report, Remembered(job.remembered or ()))
            plans, self._own = planner.plan(self._discovered), planner.holdings.own
        else:
            plans = self._claim_and_plan()
        failed = self._report.outcome.failed_tables - {plan.id for plan in plans}
        self._unplanned = {
            table: state
            for table in failed & self._own.keys()
            if (state := self._own[table][1].read_position(job.cipher))
        }
        plans = [plan for plan in plans if not again or plan.id in again]
        plans = [plan for plan in plans if not plan.choice.into or job.is_due(plan.selection.table)]
        for plan in plans:
            from_start = job.rereads(plan.id) or again.get(plan.id, False)
            if plan.choice.into:
                into.resume(job, plan, plan.choice.into, from_start=from_start)
            else:
                resume(job, plan, from_start=from_start, may_drain=not again)
            if plan.drains:
                self._stay_until = 0
            if plan.not_by_log and not plan.exists:
                self._report.warn(plan.not_by_log)
        return [
            plan
            for plan in plans
            if plan.state is None
            or plan.selection.method is Method.LOG  # or the log would go on without it
            or job.is_due(plan.selection.table)
        ]

    def _claim_and_plan(self) -> list[Plan]:
        plans, self._own = self._upkeep.claim_and_plan(self._discovered)
        return plans

    def _wake(self, plans: Sequence[Plan]) -> set[str]:
        """Returns the tables that are not as remembered, which are left for another round."""
        self._asleep, otherwise = False, set()
        actual = {plan.id: plan for plan in self._claim_and_plan()}
        for plan in plans:
            real = actual.get(plan.id)
            remembered = plan.landed, plan.exists, plan.empty
            if real and (real.landed, real.exists, real.empty) == remembered:
                plan.record = real.record
            else:
                otherwise.add(plan.id)
                self._again[plan.id] = False
        return otherwise

    def _transfer(self, plans: Sequence[Plan]) -> None:
        by_id = {plan.id: plan for plan in plans}
        for plan in plans:
            whole = plan.state is None or plan.landed.mid_pass
            self._report.outcome.tables[plan.id].held = plan.landed.held
            compares = bool(plan.selection.table.methods) and plan.selection.method != Method.LOG
            self._report.outcome.only_compared &= compares and not whole
            rows = plan.selection.table.estimated_rows if whole else None
            self._report.observer.started(plan.id, rows)

        self._report.reading = True
        refused = [(table, file) for table, file in self._refused if table in by_id]
        reading = Reading(
            self._job, plans, self._folder, self._report, refused, self._unplanned, self._stay_until
        )
        broken: set[str] = set()
        for_existing: dict[str, Unit] = {}
        try:
            while not isinstance(
                event := self._waiting.for_next(reading.events, reading.last_heard), End
            ):
                plan = by_id[event.table]
                if isinstance(event, Failed):
                    if isinstance(event.error, ReadAgain):
                        self._read_again(plan, event.error)
                    elif isinstance(event.error, Interrupted) and event.file is None:
                        self._report.note(plan.id, f"{event.error.cause} Going on.")
                        self._again[plan.id], self._interrupted[plan.id] = False, event.error
                    else:
                        self._report.fail(event.error, plan.id, private=plan.rules.protects)
                    continue
                if plan.choice.into:
                    for_existing[plan.id] = event
                    continue
                if self._asleep:
                    quiet = replace(event, checkpoint=None)
                    if has_news(plan, quiet) or (event.checkpoint and event.checkpoint.pressing):
                        broken = self._wake(plans)
                    else:
                        event = quiet  # the earlier position is still good
                if plan.id in broken or not self._land(plan, event):
                    broken.add(plan.id)
                    reading.abandon(plan.id)
                if self._again:
                    reading.hurry()
                event.spool.remove()
        finally:
            reading.stop()
        self._land_in_order(by_id, for_existing)
        for plan in plans:
            if plan.id not in self._again:
                self._discard_blobs(plan)
        outcome = self._report.outcome
        streams = self._job.source.streams
        logged = {plan.id for plan in plans if streams or plan.selection.method is Method.LOG}
        outcome.followed |= bool(logged & outcome.finished_tables - outcome.failed_tables)
        if event.error:
            raise event.error
        stale = [plan.id for plan in plans if plan.drains or (plan.commits and plan.landed.stale)]
        self._again |= {
            table: True for table in stale if table not in outcome.failed_tables | broken
        }

    def _discard_blobs(self, plan: Plan) -> None:
        idle = not (
            plan.commits or plan.choice.into or plan.id in self._report.outcome.failed_tables
        )
        try:
            if not (idle and self._job.bucket):  # where it would take a request for each table
                BlobFolder(self._job, plan.id).keep_only(plan.landed.blobs)
        except HeadraceError as error:
            self._report.warn(f"Blobs that are no longer needed stay in the bucket. {error}")

    def _land_in_order(self, plans: Mapping[str, Plan], units: Mapping[str, Unit]) -> None:
        """That of their entries, since existing tables may refer to each other."""
        choices = self._job.choices
        places = {entry: place for place, entry in enumerate(choices.entries)}
        names = {id_: choices.matching(id_, plans[id_].selection.table.qualified) for id_ in units}
        for table in sorted(units, key=lambda table: places[names[table][-1]]):
            self._land(plans[table], units[table])

    def _land(self, plan: Plan, unit: Unit) -> bool:
        if plan.choice.into or has_news(plan, unit):
            self._access.warehouse()  # failing to open it ends the whole sync
            try:
                with self._report.timing("load", plan.id):
                    if plan.choice.into:
                        into.land(self._job, plan, plan.choice.into, unit, self._report)
                    else:
                        self._access.write(
                            partial(land, self._job, plan, unit, self._report, self._upkeep.moment)
                        )
            except Held as held:
                self._report.outcome.tables[plan.id].held = held.rows
                return False
            except RepeatedKeys as repeats:
                self._refuse_files(plan, repeats)
                return False
            except ReadAgain as error:
                self._read_again(plan, error)
                return False
            except (Superseded, Stop):
                raise
            except Exception as error:
                # What is loaded has been through the privacy rules, so its errors can be shown.
                self._report.fail(HeadraceError.of(error), plan.id, private=False)
                self._access.close()
                return False
        if unit.final:
            self._report.outcome.finished_tables.add(plan.id)
            self._report.observer.step(plan.id, Step.FINISHED, 0)
        return True

    def _read_again(self, plan: Plan, why: HeadraceError) -> None:
        self._report.note(plan.id, f"{why} Reading it again.")
        self._again[plan.id] = True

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

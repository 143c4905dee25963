"""What a sync does to its landed tables as a whole, before it reads and after."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from headrace.contract import FixData, FixSettings, Table
from headrace.contract.destination import Record, Warehouse
from headrace.engine import adoption, clearing, modes, past
from headrace.engine.access import Access
from headrace.engine.holdings import Holdings
from headrace.engine.job import Job, Report
from headrace.engine.landed import Landed
from headrace.engine.plan import Plan
from headrace.engine.planner import Planner


class Upkeep:
    def __init__(self, job: Job, report: Report, access: Access, folder: Path) -> None:
        self._job = job
        self._report = report
        self._access = access
        self._folder = folder

    @cached_property
    def moment(self) -> str:
        """Asked for just before the first write."""
        moment = self._access.warehouse().clock()
        if self._job.undo_for:
            self._report.observer.writes_from(moment)
        return moment

    def claim_and_plan(
        self, discovered: Sequence[Table]
    ) -> tuple[list[Plan], Mapping[str, tuple[Record, Landed]]]:
        """Takes back an undo, adopts, clears and changes modes. Returns the plans of the tables
        that are then ready, and the connection's landed tables."""
        job, warehouse = self._job, self._access.warehouse()
        stateless = job.choices.only_into  # unless it has landed tables before
        if not stateless or any(r.connection == job.connection for r in warehouse.records()):
            warehouse.claim(job.connection)
        planner = self._planner()
        if any(landed.undone_at for _, landed in planner.holdings.own.values()):
            self._redo(planner.holdings)
            planner = self._planner()
        plans = planner.plan(discovered)
        if [plan for plan in plans if plan.adopts and self._adopt(plan)]:
            planner = self._planner()
            plans = planner.plan(discovered)
        if job.choices.protects and self._clear(planner):
            plans = self._planner().plan(discovered)
            plans = [plan for plan in plans if not clearing.is_overdue(job, plan.landed)]
        ready = [plan for plan in plans if not plan.adopts and self._bring_into_its_mode(plan)]
        return ready, planner.holdings.own

    def tidy(self, known: Iterable[Landed]) -> None:
        """Tables that are no longer read too."""
        job = self._job

        def is_due(landed: Landed) -> bool:
            return not landed.archive and past.needs_tidying(job, landed)

        if any(map(is_due, known)):
            for record, landed in Holdings(job, self._access.warehouse()).standing():
                if is_due(landed):
                    self._access.write(partial(past.tidy, job, record, landed, self._report))

    def _planner(self) -> Planner:
        return Planner(self._job, self._report, self._access.warehouse())

    def _redo(self, holdings: Holdings) -> None:
        for record, landed in holdings.standing():
            if landed.undone_at and self.moment:
                self._access.write(partial(past.redo, record, landed, self._report))

    def _adopt(self, plan: Plan) -> bool:
        try:
            sources = adoption.source_columns(self._job, plan)  # once, though a write may repeat
        except (FixData, FixSettings) as error:
            self._report.fail(error, plan.id, private=plan.rules.protects)
            return False
        adopt = partial(adoption.adopt, self._job, plan, sources, self._report)
        return self._write(plan.id, adopt, private=plan.rules.protects)

    def _clear(self, planner: Planner) -> bool:
        """Apply late privacy rules, also to tables no longer read. Returns whether any were due."""
        job, any_due = self._job, False
        for record, landed in planner.holdings.existing():
            if landed.source in planner.misconfigured:
                continue
            if due := clearing.overdue(job, landed) | clearing.overdue_within(job, landed):
                any_due = True
                clear = partial(clearing.clear, job, record, self._folder)
                if self._write(landed.source, clear, private=True):
                    change = f"cleared the landed values of {', '.join(due)}"
                    self._report.changed(landed.source, change)
        return any_due

    def _bring_into_its_mode(self, plan: Plan) -> bool:
        switch = partial(modes.switch, self._job, plan, self._report)
        return plan.landed.mode == plan.choice.mode or self._write(plan.id, switch, private=False)

    def _write(self, table: str, write: Callable[[Warehouse], None], *, private: bool) -> bool:
        """A table that cannot be put right fails alone."""
        try:
            self._access.write(write)
        except (FixData, FixSettings) as error:
            self._report.fail(error, table, private=private)
            return False
        return True

"""What a sync would find, refuse or clear, found out without writing anything."""

from dataclasses import dataclass

from headrace.contract import HeadraceError
from headrace.engine import clearing
from headrace.engine.access import opened
from headrace.engine.choices import Rule
from headrace.engine.holdings import Holdings
from headrace.engine.job import Job, Observer, Outcome, Report
from headrace.engine.planner import Planner

_UNPROVEN = "Nothing has been read with this login. A preview or the first sync will try it."


@dataclass(frozen=True)
class Clearance:
    table: str
    column: str
    rule: Rule


def rehearse(job: Job) -> Outcome:
    """The errors and warnings of planning a sync."""
    report = Report(job, Observer())
    try:
        discovered = job.source.discover()
        with opened(job.destination) as warehouse:
            plans = Planner(job, report, warehouse).plan(discovered, needs_a_table=True)
        landing = (plan for plan in plans if not (plan.exists or plan.choice.into))
        for schema in sorted({plan.record.target.schema for plan in landing}):
            try:
                job.destination.check_schema(schema)
            except HeadraceError as error:  # it is shown among the source's checks
                raise error.about("The destination") from None
        if plans and not job.source.checks_prove_login:
            report.warn(_UNPROVEN)
        report.outcome.finished_tables = {plan.id for plan in plans}
        report.outcome.warnings += filter(None, (plan.not_by_log for plan in plans))
    except HeadraceError as error:
        report.fail(error, private=False)
    return report.outcome


def clearances(job: Job) -> list[Clearance]:
    """The landed values that the next sync would clear for good."""
    if not job.choices.protects:
        return []
    with opened(job.destination) as warehouse:
        return [
            Clearance(str(record.target), landed.names.get(source, source), rule)
            for record, landed in Holdings(job, warehouse).existing()
            for source, rule in (
                clearing.overdue(job, landed) | clearing.overdue_within(job, landed)
            ).items()
        ]

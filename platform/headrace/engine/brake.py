"""The brake: inferred deletions that would take much of a table wait for approval."""

from headrace.contract.destination import TableWriter
from headrace.engine.landed import Landed
from headrace.engine.plan import Plan


class Held(Exception):
    """A rebuild cannot land in part, so all of it waits."""

    def __init__(self, rows: int) -> None:
        self.rows = rows


def stops(plan: Plan, missing: int, inserted: int, live_before: int) -> bool:
    # Without a key an edit is a deletion and an insertion, so only the net loss counts.
    lost = missing if plan.selection.key else missing - inserted
    return plan.choice.brake.trips(lost, live_before)


def settle_missing(writer: TableWriter, plan: Plan, landed: Landed, *, approved: bool) -> int:
    """Mark the missing rows deleted, or hold them. Returns how many were marked."""
    deleted = 0
    if approved and landed.held:
        # The approval is for the set that was shown. What has gone since stands on its own.
        deleted = writer.delete_missing(only_held=True)
        landed.missing, landed.held = writer.count_missing()
        approved = False
    if not landed.missing:
        return deleted

    suspicious = landed.held > 0 or (
        landed.missing >= plan.choice.brake.rows
        and stops(plan, landed.missing, landed.inserted, writer.count_live() - landed.inserted)
    )
    if suspicious and not approved:
        writer.hold_missing()
    else:
        deleted += writer.delete_missing()
    landed.missing, landed.held = writer.count_missing()
    return deleted

"""How each connection is doing, in one word."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from headrace.control.models import Connection, Standing, Sync
from headrace.control.schedules import MANUAL
from headrace.results import StatusResult

_GRACE = timedelta(minutes=5)


class Status(NamedTuple):
    word: str
    tone: str
    icon: str


BROKEN = Status("Broken", "bad", "circle-x")
FAILED = Status("Failed", "bad", "circle-x")
HELD = Status("Held", "warn", "hand")
RETRYING = Status("Retrying", "warn", "rotate-cw")
LATE = Status("Late", "warn", "clock")
UNFINISHED = Status("Not set up", "idle", "circle-dashed")
RUNNING = Status("Syncing", "busy", "loader-circle")
QUEUED = Status("Queued", "busy", "clock")
SYNCED = Status("Synced", "good", "circle-check")
CANCELLED = Status("Cancelled", "idle", "circle-slash")
UNSYNCED = Status("Not synced", "idle", "circle-dashed")
PAUSED = Status("Paused", "idle", "circle-pause")

OF_SYNC = {
    "queued": QUEUED,
    "running": RUNNING,
    "success": SYNCED,
    "held": HELD,
    "failed": FAILED,
    "cancelled": CANCELLED,
}
_URGENCY = {BROKEN: -5, FAILED: -4, HELD: -3, RETRYING: -2, LATE: -2, UNFINISHED: -1, PAUSED: 1}


@dataclass(frozen=True)
class Glance:
    """A connection, as much as a list shows of it."""

    id: int
    name: str
    service: str
    destination: str
    problem: str
    last_status: str
    last_words: list[str]
    succeeded_at: datetime | None
    paused: bool
    api_controlled: bool
    every: str
    timezone: str
    due_at: datetime | None
    active: Sync | None

    @property
    def problems(self) -> list[str]:
        """Of a failed sync only the first, since warnings follow its errors."""
        held = ["Deletions are held until someone approves them."] * (self.last_status == "held")
        failed = self.last_words[:1] * (self.last_status == "failed")
        return self.problem.splitlines() or failed or held

    @property
    def scheduled(self) -> bool:
        return not (self.paused or self.api_controlled or self.every == MANUAL or self.problem)

    @property
    def scheduled_at(self) -> datetime | None:
        return (self.due_at or timezone.now()) if self.scheduled else None

    @property
    def next_run_at(self) -> datetime | None:
        if self.active and self.status == RETRYING:
            return self.active.not_before
        return self.scheduled_at

    @property
    def unscheduled(self) -> str:
        """What it waits for, if not for a time."""
        if self.paused:
            return "once set up" if self.unfinished else "once resumed"
        return (
            "once fixed" if self.problem else "by the API" if self.api_controlled else "when asked"
        )

    @property
    def unfinished(self) -> bool:
        return self.paused and not (self.last_status or self.active)

    @property
    def health(self) -> Status:
        """Whether or not a sync is under way, so that the list keeps its order."""
        if self.paused:
            return UNFINISHED if self.unfinished else PAUSED
        if self.problem:
            return BROKEN
        last = OF_SYNC.get(self.last_status, UNSYNCED)
        if last in (FAILED, HELD):
            return last
        if self.active and self.active.attempt > 1:
            return RETRYING
        waiting = self.active.not_before if self.active else self.scheduled_at
        running = self.active and self.active.status == Sync.RUNNING
        return LATE if waiting and not running and waiting < timezone.now() - _GRACE else last

    @property
    def status(self) -> Status:
        if self.active and self.active.status == Sync.RUNNING:
            return RUNNING
        health = self.health
        if not self.active or health in (PAUSED, LATE):
            return health
        return RETRYING if self.active.attempt > 1 else QUEUED

    @property
    def busy(self) -> bool:
        return self.active is not None and self.status != PAUSED


def glances(**which: Any) -> list[Glance]:
    """In two queries, with what needs attention first."""
    connections = Connection.objects.filter(**which)
    active = Sync.objects.filter(status__in=Sync.ACTIVE).order_by("-id")
    active = active.filter(connection__in=connections) if which else active
    by_connection = {
        sync.connection_id: sync
        for sync in active.only("connection", "status", "attempt", "not_before")
    }
    rows = connections.values_list(
        *("id", "name", "service", "destination__name"),
        *(f"standing__{name}" for name in ("problem", "last_status", "warnings", "succeeded_at")),
        *(f"schedule__{name}" for name in ("paused", "api_controlled", "every", "timezone")),
        "schedule__next_run_at",
    )
    found = [Glance(*row, active=by_connection.get(row[0])) for row in rows]  # type: ignore[misc]
    return sorted(found, key=lambda each: (_URGENCY.get(each.health, 0), each.name.casefold()))


def statuses() -> list[StatusResult]:
    return [
        StatusResult(
            connection=each.name,
            service=each.service,
            destination=each.destination,
            status=each.status.word.lower(),
            succeeded_at=each.succeeded_at,
            next_run_at=each.next_run_at,
            waits="" if each.next_run_at else each.unscheduled,
            problems=each.problems,
        )
        for each in glances()
    ]


def failing_count() -> int:
    unpaused = Standing.objects.filter(connection__schedule__paused=False)
    return unpaused.filter(~Q(problem="") | Q(last_status="failed")).count()

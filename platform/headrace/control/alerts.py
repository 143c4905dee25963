"""Which trouble there is to tell of. Each incident is told of once, and so is its end."""

import secrets
from collections import defaultdict
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.encoding import iri_to_uri

from headrace.contract.errors import without_detail
from headrace.control import queue, schedules
from headrace.control.audit import HEADRACE
from headrace.control.models import (
    Channel,
    Connection,
    Incident,
    Notice,
    SetupState,
    Standing,
    Sync,
    Task,
    storable,
)
from headrace.control.source_logs import MUCH_LOG
from headrace.engine.job import Outcome, Status

TITLES = {
    "failed": "{} has failed",
    "broken": "{} is broken",
    "late": "{} is late",
    "held": "{} has deletions held",
    "differs": "{} differs from its source",
    "unverified": "{} could not be verified",
    "log_growing": "{}'s source keeps much log for it",
    "schema_changed": "{}'s schema has changed",
    "rescued": "{} has values that did not fit",
    "recovered": "{} has recovered",
}
_ENDS = {
    "failed": "Its syncs succeed again.",
    "late": "It is no longer late.",
    "held": "No deletions are held any more.",
    "differs": "Its tables are proven equal again.",
    "log_growing": "Its source has let go of the log.",
}
_LINES = 10
_QUIET_ENDS_RESCUES = timedelta(days=1)


def review(now: datetime) -> None:
    """By how each connection stands, so that it does not matter what brought that about."""
    Incident.objects.filter(kind="rescued", seen_at__lt=now - _QUIET_ENDS_RESCUES).delete()
    told = defaultdict(set)
    for connection_id, kind in Incident.objects.filter(kind__in=_ENDS).values_list(
        "connection", "kind"
    ):
        told[connection_id].add(kind)
    troubled = Standing.objects.filter(
        Q(last_status__in=(Status.FAILED, Status.HELD))
        | Q(setup_state=SetupState.BROKEN)
        | Q(retained_bytes__gt=MUCH_LOG)
        | ~Q(differing=[])
        | ~Q(connection__schedule__fresh_within="")
        | Q(connection__in=Incident.objects.values("connection"))
    )
    standings = troubled.select_related("connection__schedule").defer("table_times", "proven_times")
    for standing in standings:
        known = told[standing.connection_id]
        if _incidents(standing, known, now).keys() != known:  # locking each would be slow
            _reconcile(standing.connection_id, now)


def note_sync(sync: Sync, outcome: Outcome) -> None:
    """Inside the transaction that records it."""
    connection = sync.connection
    earlier = connection.syncs.filter(id__lt=sync.id, status=Status.SUCCESS)
    if outcome.schema_changes and earlier.exists():  # that the first sync makes tables is no news
        _tell(
            connection, "schema_changed", [f"{t}: {change}" for t, change in outcome.schema_changes]
        )
    if rescued := {table: each.rescued for table, each in outcome.tables.items() if each.rescued}:
        _, is_new = connection.incidents.update_or_create(
            kind="rescued", defaults={"seen_at": timezone.now()}
        )
        if is_new:
            lines = [
                f"{t}: the exact values of {n:,} cells are in `_rescued`."
                for t, n in rescued.items()
            ]
            _tell(connection, "rescued", lines)
    if sync.finished_at:  # the next sync may end before the next review
        _reconcile(sync.connection_id, timezone.now())


@transaction.atomic
def note_verification(task: Task, error: str | None) -> None:
    """Whoever asks for one sees how it ends, so only a scheduled one's error is told of."""
    if not (standing := queue.standing_of(task.connection_id)):
        return
    connection = standing.connection
    if not error:
        if connection.incidents.filter(kind="unverified").delete()[0]:
            _tell(connection, "recovered", ["It can be verified again."])
        return
    # While its syncs fail too, that is most likely the same incident.
    told = connection.incidents.filter(kind__in=("unverified", "failed"))
    if task.actor == HEADRACE.name and not told.exists():
        connection.incidents.create(kind="unverified")
        _tell(connection, "unverified", error.splitlines())


@transaction.atomic
def _reconcile(connection_id: int, now: datetime) -> None:
    if not (standing := queue.standing_of(connection_id)):
        return
    connection = standing.connection
    told = set(connection.incidents.filter(kind__in=_ENDS).values_list("kind", flat=True))
    incidents = _incidents(standing, told, now)
    for kind in incidents.keys() - told:
        connection.incidents.create(kind=kind)
        _tell(
            connection, "broken" if kind == "failed" and standing.problem else kind, incidents[kind]
        )
    if over := told - incidents.keys():
        connection.incidents.filter(kind__in=over).delete()
        _tell(connection, "recovered", [end for kind, end in _ENDS.items() if kind in over])


def _incidents(standing: Standing, told: set[str], now: datetime) -> dict[str, list[str]]:
    """With their causes. What is not known to be over goes on."""
    schedule, status, found = standing.connection.schedule, standing.last_status, {}
    in_setup = schedule.paused and not status
    if standing.setup_state == SetupState.BROKEN and not in_setup:
        found["failed"] = standing.problem.splitlines()
    elif status == Status.FAILED or ("failed" in told and status in ("", Sync.CANCELLED)):
        found["failed"] = standing.warnings
    if status == Status.HELD or ("held" in told and status != Status.SUCCESS):
        found["held"] = standing.warnings
    if target := schedules.interval(schedule.fresh_within):
        since = standing.succeeded_at or standing.connection.created_at
        if now - since > target and ("late" in told or not schedule.paused):
            found["late"] = [
                f"No sync has succeeded since {since:%Y-%m-%d %H:%M} UTC, and its target is "
                f"{schedule.fresh_within}."
            ]
    if standing.differing:
        found["differs"] = [
            f"Verifying found differences in {table}." for table in standing.differing
        ]
    if (kept := standing.retained_bytes or 0) > MUCH_LOG / (2 if "log_growing" in told else 1):
        found["log_growing"] = [
            f"It keeps {kept / 10**9:.1f} GB, which can fill its disk. A good sync frees it."
        ]
    return found


def _tell(connection: Connection, kind: str, lines: list[str]) -> None:
    """What a server said may quote a row, and is left to the page that the link leads to."""
    more = [f"And {len(lines) - _LINES:,} more."] * (len(lines) > _LINES)
    page = f"/connections/{connection.name}{'/verify' * (kind in ('differs', 'unverified'))}"
    alert = {
        "name": secrets.token_hex(16),
        "kind": kind,
        "connection": connection.name,
        "title": TITLES[kind].format(connection.name),
        "cause": storable(without_detail("\n".join([*lines[:_LINES], *more]))),
        "link": settings.PUBLIC_URL and settings.PUBLIC_URL + iri_to_uri(page),
        "due_at": timezone.now(),
    }
    takers = (each for each in Channel.objects.all() if kind in (each.kinds or TITLES))
    Notice.objects.bulk_create(Notice(channel=channel, **alert) for channel in takers)

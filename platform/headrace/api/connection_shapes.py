"""A connection, as Fivetran's clients read it."""

from datetime import timedelta
from typing import Any, Literal

from django.db.models import Exists, OuterRef, QuerySet, Subquery
from django.utils import timezone
from pydantic import BaseModel, Field

from headrace.api.services import masked
from headrace.api.wire import SetupTests, Time
from headrace.control import models, queue, schedules


class Notice(BaseModel):
    code: str
    message: str


class ConnectionStatus(BaseModel):
    setup_state: str
    sync_state: Literal["scheduled", "syncing", "paused"]
    update_state: Literal["on_schedule", "delayed"]
    is_historical_sync: bool
    retained_log_bytes: int | None
    tasks: list[Notice]
    warnings: list[Notice]


class Connection(BaseModel):
    id: str
    group_id: str
    service: str
    landing: str = Field(serialization_alias="schema")
    paused: bool
    schedule_type: Literal["auto", "manual"]
    sync_frequency: int
    daily_sync_time: str | None
    every: str
    method: str
    timezone: str
    owner: str
    fresh_within: str
    verify_every: str
    undo_days: int
    adopt: bool
    queue: str
    max_reads: int
    next_sync_at: Time | None
    succeeded_at: Time | None
    failed_at: Time | None
    created_at: Time
    status: ConnectionStatus
    config: dict[str, Any]
    setup_tests: SetupTests = None
    connected_by: str = "headrace"
    service_version: int = 1
    pause_after_trial: bool = False
    networking_method: str = "Directly"
    data_delay_sensitivity: str = "NORMAL"
    data_delay_threshold: int = 0


def connections() -> QuerySet[Any]:
    """With all that `shown` needs, and the state and the times from one and the same moment."""
    active = models.Sync.objects.filter(connection=OuterRef("pk"), status__in=models.Sync.ACTIVE)
    retry = queue.retries().filter(connection=OuterRef("pk"), connection__schedule__paused=False)
    return (
        models.Connection.objects.select_related("destination", "schedule", "standing")
        .defer("standing__table_times")
        .prefetch_related("credentials")
        .annotate(active=Exists(active), running=Exists(active.filter(status=models.Sync.RUNNING)))
        .annotate(retry_at=Subquery(retry.values("not_before")[:1]))
    )


def shown(row: Any) -> Connection:
    schedule, standing = row.schedule, row.standing
    manual = schedule.api_controlled or schedule.every == schedules.MANUAL
    next_sync_at = None if manual or schedule.paused else schedule.next_run_at
    gap = schedules.usual_gap(schedule.every)
    syncing = row.running or (row.active and not schedule.paused)
    late = next_sync_at is not None and timezone.now() - next_sync_at > gap
    landing = row.schema or row.name
    daily = schedules.DAILY.fullmatch(schedule.every)
    return Connection(
        id=row.name,
        group_id=row.destination.name,
        service=row.service,
        landing=".".join(filter(None, (landing, row.config.get("table")))),
        paused=schedule.paused,
        schedule_type="manual" if manual else "auto",
        sync_frequency=min(
            schedules.FREQUENCIES, key=lambda each: abs(timedelta(minutes=each) - gap)
        ),
        daily_sync_time=f"{daily[2]:0>2}:{daily[1]:0>2}" if daily else None,
        every=schedule.every,
        method=row.method,
        timezone=schedule.timezone,
        owner=row.owner,
        fresh_within=schedule.fresh_within,
        verify_every=schedule.verify_every,
        undo_days=row.undo_days,
        adopt=row.adopt,
        queue=row.queue,
        max_reads=row.max_reads,
        next_sync_at=row.retry_at or next_sync_at,
        succeeded_at=standing.succeeded_at,
        failed_at=standing.failed_at,
        created_at=row.created_at,
        status=ConnectionStatus(
            setup_state=standing.setup_state,
            sync_state="syncing" if syncing else "paused" if schedule.paused else "scheduled",
            update_state="delayed" if late else "on_schedule",
            is_historical_sync=standing.succeeded_at is None,
            retained_log_bytes=standing.retained_bytes,
            tasks=[Notice(code="setup", message=line) for line in standing.problem.splitlines()],
            warnings=[Notice(code="last_sync", message=line) for line in standing.warnings],
        ),
        config=masked(row) | {"schema_prefix" if row.prefix_schemas else "schema": landing},
        **row.echoed,
    )

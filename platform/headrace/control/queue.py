"""A sync's life in the control database: asked for, run, put back, ended."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from headrace.contract import Misconfigured, did_you_mean
from headrace.control import broker, limits
from headrace.control.audit import Actor
from headrace.control.models import Connection, Standing, Sync, Task
from headrace.control.refusals import Conflict, NotFound
from headrace.control.schedules import CONTINUOUS
from headrace.engine.job import Status

SCHEDULE, API, DASHBOARD, RECOVERY = "schedule", "api", "dashboard", "recovery"
BACKOFF = tuple(timedelta(seconds=seconds) for seconds in (5, 20, 80))
_RESEND = timedelta(seconds=15)
_WOKEN = 8
_waiters = threading.Semaphore(8)


def request(
    actor: Actor,
    connection: Connection,
    trigger: str,
    *,
    reread: Sequence[str] = (),
    approved: Sequence[str] = (),
    restart: bool = False,
) -> Sync:
    """The sync that will serve: a new one, or the one that is queued or running already."""
    if connection.schedule.paused and not reread:
        raise Conflict(f"`{connection.name}` is paused.", "Resume it first.")
    with transaction.atomic():
        standing_of(connection.id)
        active = connection.syncs.select_for_update().filter(status__in=Sync.ACTIVE)
        if (reread or approved) and connection.schedule.every == CONTINUOUS:
            active = active.filter(status=Sync.QUEUED)  # one is always running, and ends soon
        sync = active.exclude(stop_as=Sync.CANCELLED).order_by("id").first() or Sync(
            connection=connection
        )
        if sync.status == Sync.QUEUED:
            sync.trigger, sync.not_before = trigger, timezone.now()
            sync.reread, sync.approved = [*sync.reread, *reread], [*sync.approved, *approved]
            sync.restarted = [] if reread else sync.restarted
            sync.save()
        elif reread or approved:
            raise Conflict("A sync is running.", "Wait for it to end, or cancel it.")
        elif restart and not sync.attended:
            active.filter(id=sync.id).update(stop_as=Sync.QUEUED)
        detail = "approved held deletions" if approved else ", ".join(reread)
        actor.did("re-sync" if reread else "sync", f"connection {connection.name}", detail)
    dispatch(due().filter(id=sync.id))
    return sync


def numbered(sync_id: int) -> Sync:
    if sync := Sync.objects.select_related("connection").filter(id=sync_id).first():
        return sync
    raise NotFound("Sync", "There is no such sync. Old ones are removed.")


def to_reread(connection: Connection, tables: Sequence[str]) -> list[str]:
    """These, or with none every table. One that has never been synced is read whole anyway."""
    synced = connection.standing.table_times
    for table in (each for each in tables if each not in synced):
        hint = did_you_mean(table, synced)
        raise Misconfigured(f"`{connection.name}` has synced no table `{table}`.{hint}")
    return list(tables) or [Sync.EVERY_TABLE]


@transaction.atomic
def cancel(actor: Actor, connection: Connection) -> None:
    """A running sync stops between two transactions. What it has committed stays."""
    standing_of(connection.id)
    active = list(connection.syncs.select_for_update().filter(status__in=Sync.ACTIVE))
    if not active:
        raise Conflict("No sync is queued or running.")
    for sync in active:
        sync.stop_as = Sync.CANCELLED
        if sync.status == Sync.QUEUED:
            end(sync, Sync.CANCELLED)
        sync.save()
    actor.did("cancel", f"connection {connection.name}")


def await_end(sync_id: int) -> None:
    """For a moment. Only a few callers may wait at once, since each holds a web thread."""
    if _waiters.acquire(blocking=False):
        try:
            active = Sync.objects.filter(id=sync_id, status__in=Sync.ACTIVE)
            give_up = time.monotonic() + 0.5
            while active.exists() and time.monotonic() < give_up:
                time.sleep(0.015)
        finally:
            _waiters.release()


def restart(names: Sequence[str]) -> None:
    """These connections' settings have changed, so nothing more may commit under the old ones."""
    running = Sync.objects.filter(connection__name__in=names, status=Sync.RUNNING, stop_as="")
    running.update(stop_as=Sync.QUEUED)
    retry_now(names)


def retry_now(names: Sequence[str]) -> None:
    """What their last attempts failed on may have been put right."""
    now = timezone.now()
    retries().filter(connection__name__in=names, not_before__gt=now).update(not_before=now)


def retries() -> QuerySet[Sync]:
    return Sync.objects.filter(status=Sync.QUEUED, attempt__gt=1)


def note_pause(name: str) -> None:
    """A sync under way goes on only when it is resumed, and no client should wait for that."""
    if sync := Sync.objects.filter(connection__name=name, status__in=Sync.ACTIVE).first():
        Standing.objects.filter(connection_id=sync.connection_id).update(failed_at=timezone.now())


def due() -> QuerySet[Sync]:
    """A task goes first, or a continuous connection would never leave it a turn."""
    return Sync.objects.filter(
        status=Sync.QUEUED, not_before__lte=timezone.now(), connection__schedule__paused=False
    ).exclude(connection__in=Task.objects.filter(status=Sync.QUEUED).values("connection"))


def unclaimed() -> QuerySet[Sync]:
    return due().filter(Q(sent_at=None) | Q(sent_at__lt=timezone.now() - _RESEND))


def dispatch(syncs: QuerySet[Sync]) -> None:
    queues = dict(syncs.order_by("not_before").values_list("id", "connection__queue"))
    if queues and broker.send_to(broker.SYNC, queues.items()):
        Sync.objects.filter(id__in=queues, status=Sync.QUEUED).update(sent_at=timezone.now())


def dispatch_tasks(which: Q | None = None) -> None:
    """By default, those of which no worker has been told lately."""
    unsent = Q(sent_at=None) | Q(sent_at__lt=timezone.now() - _RESEND)
    waiting = Task.objects.filter(which or unsent, status=Sync.QUEUED)
    queues = dict(waiting.order_by("id").values_list("id", "connection__queue"))
    if queues and broker.send_to(broker.TASK, queues.items()):
        Task.objects.filter(id__in=queues).update(sent_at=timezone.now())


def hand_over(connection: Connection) -> None:
    """What was asked for while its lease or its place was taken has had its message dropped."""
    rivals = limits.rivals_of(connection)
    dispatch_tasks(Q(connection=connection) | rivals)
    next_up = list(
        due().filter(rivals).order_by("not_before").values_list("id", flat=True)[:_WOKEN]
    )
    dispatch(due().filter(Q(connection=connection) | Q(id__in=next_up)))


def recover(orphans: Iterable[Sync]) -> None:
    """Running syncs whose lease is gone are tried again; but not those that a command ran."""
    for orphan in orphans:
        with transaction.atomic():
            if not (sync := locked(orphan)):
                continue
            sync.error = "It was interrupted."
            sync.lines.create(level="warning", message="Its process stopped before it had ended.")
            if sync.stop_as == Sync.CANCELLED:
                end(sync, Sync.CANCELLED)
            elif sync.attended or sync.attempt > len(BACKOFF):
                end(sync, Status.FAILED)
            else:
                sync.attempt += 1
                put_back(sync, timezone.now())
            sync.save()


def locked(sync: Sync) -> Sync | None:
    """The sync's row, if it is still running under the same lease."""
    if not standing_of(sync.connection_id):
        return None  # its connection has been removed
    same = Sync.objects.select_for_update().filter(
        id=sync.id, status=Sync.RUNNING, token=sync.token
    )
    return same.first()


def put_back(sync: Sync, not_before: datetime) -> None:
    sync.status, sync.not_before = Sync.QUEUED, not_before
    sync.sent_at, sync.token, sync.stop_as = None, "", ""


def end(sync: Sync, status: str) -> None:
    """Clients have no id for a sync: they wait for one of two times to move. So one always does,
    in the same transaction as the status, and past both."""
    standing = Standing.objects.get(connection_id=sync.connection_id)
    earlier = filter(None, (standing.succeeded_at, standing.failed_at))
    ended = max([timezone.now(), *(at + timedelta(microseconds=1) for at in earlier)])
    sync.status, sync.finished_at, sync.progress = status, ended, {}
    if status == Status.SUCCESS:
        standing.succeeded_at = ended
    else:
        standing.failed_at = ended
    standing.warnings = [*sync.error.splitlines(), *sync.warnings][:20]
    rows = Counter(inserted=sync.inserted, updated=sync.updated, deleted=sync.deleted)
    standing.totals = Counter(standing.totals) + Counter({status: 1}) + rows
    standing.last_status = status
    standing.save(update_fields=["succeeded_at", "failed_at", "warnings", "totals", "last_status"])


def standing_of(connection_id: int) -> Standing | None:
    """Locked until the transaction ends. Whatever changes a connection's syncs takes this first."""
    return Standing.objects.select_for_update().filter(connection_id=connection_id).first()

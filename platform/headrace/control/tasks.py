"""Verifications, dry runs, undos and erasures: asking for one, running it, and its result."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import transaction
from django.db.models import DurationField, ExpressionWrapper, F, Q, QuerySet
from django.utils import timezone
from pydantic import TypeAdapter

from headrace.contract import HeadraceError, Misconfigured
from headrace.control import alerts, edits, limits, queue, schedules, store
from headrace.control.audit import HEADRACE, Actor
from headrace.control.config import Configuration
from headrace.control.home import home
from headrace.control.jobs import job_for
from headrace.control.lease import Holding, lease, live_tokens
from headrace.control.models import Connection, Role, Schedule, SetupState, Sync, Task, storable
from headrace.control.recorder import Logged
from headrace.control.refusals import Conflict, NotFound
from headrace.control.syncs import its_turn
from headrace.control.task_work import Work, dry_run
from headrace.control.watchdog import watchdog
from headrace.engine.job import Level, Observer, Status, Stop
from headrace.results import TaskResult

_RESULT = TypeAdapter(TaskResult)
_INTERRUPTED = "It was interrupted. Run it again."


def run_now(actor: Actor, name: str, kind: str, watcher: Observer, **arguments: Any) -> TaskResult:
    """In this process, after waiting for any sync that is running."""
    task = _prepare(actor, edits.connection_named(name), kind, arguments)
    with its_turn(task.connection, watcher) as holding:
        task.status, task.token = Sync.RUNNING, holding.token
        task.save()
        return _run(task, holding, watcher)


def dry_run_unstored(wanted: Configuration, name: str, watcher: Observer) -> TaskResult:
    """Reads it whole, in a folder of its own and with no lease: it may not exist yet."""
    result, job = TaskResult(0, name, Task.DRY_RUN, Status.SUCCESS), job_for(wanted, name)
    with TemporaryDirectory(dir=home()) as folder:
        dry_run(replace(job, folder=Path(folder)), watcher, result, full=True)
    return result


def request(actor: Actor, connection: Connection, kind: str, **arguments: Any) -> Task:
    """Of a worker."""
    with transaction.atomic():
        task = _prepare(actor, connection, kind, arguments)
        queue.standing_of(connection.id)
        same = connection.tasks.filter(kind=kind, status__in=Sync.ACTIVE)
        if kind != Task.ERASE and same.exists():
            raise Conflict("One is under way already.", "Wait for it to end.")
        task.save()
    queue.dispatch_tasks(Q(connection=connection))
    return task


def run_queued(task_id: int, stopping: Callable[[], bool] | None = None, named: str = "") -> None:
    """In the order of asking, or the sync of an earlier verification could reverse an undo."""
    waiting = Task.objects.filter(id=task_id, status=Sync.QUEUED, connection__queue=named)
    if not (task := waiting.select_related("connection").first()):
        return
    if task.connection.tasks.filter(status=Sync.QUEUED, id__lt=task_id).exists():
        return
    with lease(task.connection, None) as holding:
        with store.locked():
            if not (holding and limits.has_room(task.connection)):
                return
            if not waiting.update(status=Sync.RUNNING, token=holding.token):
                return
        logged = Logged(task, stopping or (lambda: False))
        watched = stopping and task.kind in (Task.VERIFY, Task.DRY_RUN)  # the others have no pulse
        with watchdog(task, holding, logged) if watched else nullcontext():
            result = _run(task, holding, logged)
    logged.log(Level.INFO, f"The task `{task.kind}` has ended as {result.status}.")
    queue.hand_over(task.connection)


def numbered(task_id: int) -> Task:
    if task := Task.objects.select_related("connection").filter(id=task_id).first():
        return task
    raise NotFound("Task", "There is no such task. They are kept for 30 days.")


def result_of(task: Task, reader: Actor) -> TaskResult:
    """A viewer sees no keys and no values."""
    shown = store.unseal(task.examples) if task.examples and reader.has(Role.EDITOR) else {}
    tables = task.result.get("tables", {})
    facts = {"id": task.id, "connection": task.connection.name, "kind": task.kind}
    facts |= {"status": task.status, "finished_at": task.finished_at}
    facts["tables"] = {t: found | {"examples": shown.get(t, [])} for t, found in tables.items()}
    return _RESULT.validate_python(task.result | facts)


def undoable(now: datetime) -> QuerySet[Sync]:
    """The syncs that changed data and can still be undone, the newest first."""
    days = ExpressionWrapper(F("connection__undo_days") * timedelta(days=1), DurationField())
    kept = Sync.objects.exclude(undo_point="").filter(undone=False, started_at__gt=now - days)
    return kept.order_by("-id")


def sync_to_undo(connection: Connection, sync_id: int | None) -> Sync:
    syncs = undoable(timezone.now()).filter(connection=connection)
    if sync := (syncs.filter(id=sync_id) if sync_id else syncs).first():
        return sync
    if sync_id and not connection.syncs.filter(id=sync_id).exists():
        raise NotFound("Sync", f"`{connection.name}` has no sync {sync_id}.")
    if not connection.undo_days:
        raise Conflict(f"`{connection.name}` has `undo_days: 0`, so nothing is kept to undo with.")
    if not sync_id:
        raise Conflict(f"No sync of the last {connection.undo_days} days is left to undo.")
    others = ", ".join(map(str, syncs.values_list("id", flat=True)[:5]))
    raise Conflict(
        f"Sync {sync_id} changed nothing, has been undone, or is too old.",
        others and f"The latest that can be undone: {others}.",
    )


def queue_scheduled(now: datetime) -> None:
    due = Schedule.objects.filter(next_verify_at__lte=now, paused=False)
    for schedule in due.exclude(connection__standing__setup_state=SetupState.BROKEN):
        following = schedules.following(schedule.verify_every, schedule.timezone, now)
        if due.filter(id=schedule.id).update(next_verify_at=following):
            # Who syncs only on purpose has not asked for a sync.
            syncs = not (schedule.api_controlled or schedule.every == schedules.MANUAL)
            with suppress(HeadraceError):
                request(HEADRACE, schedule.connection, Task.VERIFY, sync_first=syncs)


def recover() -> None:
    running = Task.objects.filter(status=Sync.RUNNING)
    if tokens := set(running.values_list("token", flat=True)):
        orphans = running.filter(token__in=tokens - live_tokens())
        for task in orphans.filter(kind=Task.VERIFY):
            alerts.note_verification(task, "Its process stopped before it had ended.")
        interrupt(orphans)


def interrupt(tasks: QuerySet[Task]) -> None:
    ended = {"status": Status.FAILED, "finished_at": timezone.now(), "arguments": b""}
    tasks.update(result={"error": _INTERRUPTED}, **ended)


def _prepare(actor: Actor, connection: Connection, kind: str, arguments: dict[str, Any]) -> Task:
    actor.require(Role.ADMIN if kind == Task.ERASE else Role.EDITOR)
    if kind == Task.UNDO:
        arguments["to"] = sync_to_undo(connection, arguments.get("to")).id
        edits.set_paused(actor, connection.name, True)  # which stops a sync that is running
    return Task(connection=connection, kind=kind, actor=actor.name, arguments=store.seal(arguments))


def _run(task: Task, holding: Holding, watcher: Observer) -> TaskResult:
    result, began = (
        TaskResult(task.id, task.connection.name, task.kind, Status.SUCCESS),
        timezone.now(),
    )
    work = Work(task.connection, Actor(task.actor, Role.ADMIN), holding, watcher, result)
    try:
        getattr(work, task.kind)(**store.unseal(task.arguments))
    except Stop:
        result.status, result.error = Status.FAILED, _INTERRUPTED
    except Exception as raised:
        error = HeadraceError.of(raised)
        result.status, result.misconfigured = Status.FAILED, isinstance(error, Misconfigured)
        # What a server says of an erasure may quote what was to be erased.
        result.error = storable(
            str(error) if task.kind == Task.ERASE else error.explain(work.secrets)
        )
        watcher.log(Level.ERROR, result.error)
    result.finished_at = timezone.now()
    result.seconds = (result.finished_at - began).total_seconds()
    stored = _RESULT.dump_python(result, mode="json")
    examples = {table: found.pop("examples") for table, found in stored["tables"].items()}
    Task.objects.filter(id=task.id).update(
        status=result.status,
        finished_at=result.finished_at,
        arguments=b"",
        result=stored,
        examples=store.seal(examples) if any(examples.values()) else b"",
    )
    if task.kind == Task.VERIFY and result.error != _INTERRUPTED:  # as by a restart
        alerts.note_verification(task, result.error)
    return result

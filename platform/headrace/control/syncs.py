"""Running a sync, in a command's process or a worker's, and deciding what comes of it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from headrace.contract import HeadraceError, Misconfigured, Table
from headrace.control import alerts, limits, queue, schedules, sleeping, source_logs, store
from headrace.control.after_sync import AfterSync
from headrace.control.audit import Actor
from headrace.control.config import ConnectionConfig
from headrace.control.jobs import job_for
from headrace.control.lease import POLL_SECONDS, Holding, lease
from headrace.control.models import Connection, Schedule, SetupState, Standing, Sync, storable
from headrace.control.recorder import Logged, Recorder
from headrace.control.watchdog import watchdog
from headrace.engine.job import Level, Observer, Outcome, Status
from headrace.engine.sync import sync as run_engine

_EARLY = timedelta(seconds=30)  # or a table due hourly would miss the hour's sync by a moment
_SPANS_KEPT = 50
_SHORTEST_STREAM = timedelta(seconds=2)
_REST_PER_SCAN = 9
_LONGEST_REST = timedelta(days=1)


def run_sync(
    name: str,
    watcher: Observer,
    *,
    full: bool = False,
    tables: Sequence[str] = (),
    allow_deletes: bool = False,
) -> tuple[Sync, Outcome]:
    """Now and in this process, after any sync that is running. `tables` limits `full`."""
    connection = Connection.objects.get(name=name)
    reread = queue.to_reread(connection, tables) if full else []
    if reread:
        Actor.shell().did("re-sync", f"connection {name}", ", ".join(reread))
    if allow_deletes:
        Actor.shell().did("sync", f"connection {name}", "approved held deletions")
    with its_turn(connection, watcher) as holding:
        asked = {"reread": reread, "approved": [Sync.EVERY_TABLE] * allow_deletes}
        return run_holding(connection, holding, watcher, Sync.COMMAND, **asked)


@contextmanager
def its_turn(connection: Connection, watcher: Observer) -> Iterator[Holding]:
    def waiting(holder: str) -> None:
        watcher.log(Level.INFO, f"Waiting for the sync that {holder} is running.")

    with lease(connection, waiting) as holding:
        assert holding
        queue.recover(connection.syncs.filter(status=Sync.RUNNING))
        yield holding


def run_holding(
    connection: Connection, holding: Holding, watcher: Observer, trigger: str, **asked: list[str]
) -> tuple[Sync, Outcome]:
    running = {"status": Sync.RUNNING, "token": holding.token, "started_at": timezone.now()}
    return _attempt(connection.syncs.create(trigger=trigger, **running, **asked), holding, watcher)


def run_queued(sync_id: int, stopping: Callable[[], bool] | None = None, named: str = "") -> None:
    """Does nothing unless the sync is due, and its connection free and still of the queue
    `named`. A worker gives `stopping`: once that is true, the sync goes back in the queue."""
    due = queue.due().filter(id=sync_id, connection__queue=named)
    if not (sync := due.select_related("connection").first()):
        return
    with lease(sync.connection, None) as holding:
        if not (holding and _begin(sync, holding)):
            return
        sync.refresh_from_db()
        logged = Logged(sync, stopping or (lambda: False))
        with watchdog(sync, holding, logged) if stopping else nullcontext():
            sync, _ = _attempt(sync, holding, logged)
    logged.log(Level.INFO, f"The sync's status is now `{sync.status}`.")
    if _is_continuous(sync):  # a command that waits for the lease must get to see it free
        time.sleep(2 * POLL_SECONDS)
    queue.hand_over(sync.connection)


@store.locked()
def _begin(sync: Sync, holding: Holding) -> bool:
    if not limits.has_room(sync.connection):
        return False
    started_at = Coalesce("started_at", Value(timezone.now()))
    still_queued = Sync.objects.filter(id=sync.id, status=Sync.QUEUED)
    return still_queued.update(status=Sync.RUNNING, token=holding.token, started_at=started_at) > 0


def _attempt(sync: Sync, holding: Holding, watcher: Observer) -> tuple[Sync, Outcome]:
    name, recorder, began = sync.connection.name, Recorder(sync, holding, watcher), timezone.now()

    def rereads(table: str) -> bool:
        asked = _among(sync.reread, table)
        return asked and table not in sync.restarted and table not in recorder.committed

    copy = sleeping.take(sync.connection_id)
    try:
        stored = store.load([name])  # only now, so that a rule added during the wait counts
        approved = partial(_among, sync.approved)
        job = replace(job_for(stored, name), rereads=rereads, allows_deletes=approved)
    except HeadraceError as error:
        recorder.log(Level.ERROR, str(error))
        wrong = isinstance(error, Misconfigured)
        outcome = Outcome(errors=[str(error)], misconfigured=wrong, needs_settings=True)
    else:
        if sync.trigger == queue.SCHEDULE:
            config, times = stored.connections[name], sync.connection.standing.table_times
            job = replace(job, is_due=lambda table: _is_due(config, table, times))
            job = replace(job, remembered=sleeping.records_in(copy))
            if config.entry.every == schedules.CONTINUOUS:
                job = replace(job, stay_seconds=schedules.STREAM_SECONDS)
        destination = stored.destinations[stored.connections[name].entry.destination]
        after_sync = AfterSync(name, destination)
        outcome = run_engine(job, recorder)
        after_sync.run(outcome, recorder)
        if not (outcome.stopped or outcome.may_pass):  # else the source may not be answering
            source_logs.record_size(name, job.source)

    with transaction.atomic():
        if current := queue.locked(sync):  # else another worker has it now
            if not (sync.undo_point or outcome.changed or outcome.may_pass):
                current.undo_point = ""  # no earlier attempt wrote, nor can a commit be in doubt
            sync = current
            _add_to_history(sync, outcome, recorder.committed)
            _update_standing(sync, outcome, began)
            if outcome.status is Status.SUCCESS and not (outcome.stopped or sync.stop_as):
                sleeping.keep(sync.connection_id, copy, outcome.remembered)
            streams = outcome.followed and _is_continuous(sync)
            outcome.may_pass &= not streams  # the others must not wait for one table's retries
            _decide(sync, outcome)
            sync.save()
            alerts.note_sync(sync, outcome)
            if streams:
                _go_on_streaming(sync, began)
    return sync, outcome


def _is_continuous(sync: Sync) -> bool:
    running = Schedule.objects.filter(paused=False, api_controlled=False)
    continuous = running.filter(connection=sync.connection_id, every=schedules.CONTINUOUS)
    return not sync.attended and continuous.exists()


def _go_on_streaming(sync: Sync, began: datetime) -> None:
    """Otherwise the schedule starts it again within the minute."""
    waiting = sync.connection.syncs.filter(status__in=Sync.ACTIVE)
    if sync.status != Sync.CANCELLED and not waiting.exists():
        soonest = max(timezone.now(), began + _SHORTEST_STREAM)
        sync.connection.syncs.create(trigger=queue.SCHEDULE, not_before=soonest)


def _among(tables: list[str], table: str) -> bool:
    return table in tables or Sync.EVERY_TABLE in tables


def _is_due(config: ConnectionConfig, table: Table, times: dict[str, str]) -> bool:
    every = config.choice_of(table.id, table.qualified).every
    if every is None or table.id not in times:
        return True
    last = datetime.fromisoformat(times[table.id])
    early = _EARLY if schedules.interval(every) else timedelta()
    return schedules.following(every, config.entry.timezone, last) - early <= timezone.now()


def _add_to_history(sync: Sync, outcome: Outcome, committed: set[str]) -> None:
    """Counts and times add up over the attempts; errors and warnings are the last one's."""
    for table, counts in outcome.tables.items():
        total = Counter(sync.tables.get(table, {}) | {"held": 0})
        total.update(asdict(counts))
        sync.tables[table] = total
        sync.inserted += counts.inserted
        sync.updated += counts.updated
        sync.deleted += counts.deleted
    sync.spans = _longest_spans(sync, outcome)
    for phase, seconds in outcome.seconds.items():
        sync.phases[phase] = round(sync.phases.get(phase, 0) + seconds, 3)
    sync.schema_changes += outcome.schema_changes
    sync.error = storable("\n".join(outcome.errors))
    sync.warnings = [storable(warning) for warning in outcome.warnings]
    sync.failed_tables, sync.misconfigured = sorted(outcome.failed_tables), outcome.misconfigured
    if sync.reread:
        sync.restarted = sorted({*sync.restarted, *committed})
    if committed:
        sync.attempt = 1  # retries are counted from the last progress


def _longest_spans(sync: Sync, outcome: Outcome) -> dict[str, dict[str, list[float]]]:
    """In seconds from the sync's start."""
    start, spans = (sync.started_at or timezone.now()).timestamp(), sync.spans
    for table, phases in outcome.spans.items():
        for phase, (began, ended) in phases.items():
            span = spans.setdefault(table, {}).setdefault(phase, [round(began - start, 3), 0])
            span[1] = round(ended - start, 3)
    lengths = {table: sum(b - a for a, b in phases.values()) for table, phases in spans.items()}
    return {table: spans[table] for table in sorted(spans, key=lambda t: -lengths[t])[:_SPANS_KEPT]}


def _update_standing(sync: Sync, outcome: Outcome, began: datetime) -> None:
    standing = Standing.objects.filter(connection_id=sync.connection_id)
    times = standing.values_list("table_times", flat=True).get()
    standing.update(table_times=times | dict.fromkeys(outcome.finished_tables, began.isoformat()))
    if outcome.schema_changes:
        standing.update(discovered_at=None)
    # One table's missing grant must not stop the others' schedule.
    if outcome.finished_tables or not (outcome.errors or outcome.stopped):
        standing.update(setup_state=SetupState.CONNECTED, problem="")
    elif outcome.needs_settings:
        standing.update(
            setup_state=SetupState.BROKEN, problem=sync.error, checked_at=timezone.now()
        )


def _decide(sync: Sync, outcome: Outcome) -> None:
    now, unattended = timezone.now(), not sync.attended
    if sync.stop_as == Sync.CANCELLED and (outcome.stopped or outcome.errors):
        sync.error = "It was cancelled."
        queue.end(sync, Sync.CANCELLED)
    elif outcome.stopped and unattended:
        queue.put_back(sync, now)
    elif outcome.stopped and sync.trigger == Sync.VERIFICATION:  # as when its worker is stopped
        sync.error = "Its verification was interrupted."
        queue.end(sync, Sync.CANCELLED)
    elif outcome.stopped:
        sync.error = "Its settings were changed while it ran. Sync again."
        sync.lines.create(level=Level.ERROR, message=sync.error)
        queue.end(sync, Status.FAILED)
    elif outcome.may_pass and unattended and sync.attempt <= len(queue.BACKOFF):
        wait = queue.BACKOFF[sync.attempt - 1]
        sync.lines.create(level=Level.WARNING, message=f"Trying again in {wait.seconds} s.")
        sync.attempt += 1
        queue.put_back(sync, now + wait)
    else:
        queue.end(sync, outcome.status)
        if (
            sync.trigger == queue.SCHEDULE
            and outcome.only_compared
            and outcome.status is Status.SUCCESS
        ):
            # Comparing scans the source, which must not be kept busy for over a tenth of its time.
            rest = min(timedelta(seconds=_REST_PER_SCAN * outcome.seconds["read"]), _LONGEST_REST)
            too_soon = Schedule.objects.filter(
                connection=sync.connection_id, next_run_at__lt=now + rest
            )
            too_soon.update(next_run_at=now + rest)

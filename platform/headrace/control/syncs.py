"""Running a sync, and keeping its history."""

import threading
from dataclasses import asdict, replace

from django.utils import timezone

from headrace.contract.destination import Superseded
from headrace.control import store
from headrace.control.jobs import job_for
from headrace.control.lease import lease
from headrace.control.models import Connection, Sync
from headrace.engine.job import Level, Observer, Outcome, Status, Step
from headrace.engine.sync import sync


def run_sync(
    name: str, watcher: Observer, *, full: bool = False, allow_deletes: bool = False
) -> tuple[Sync, Outcome]:
    connection = Connection.objects.get(name=name)

    def waiting(holder: str) -> None:
        watcher.log(Level.INFO, f"Waiting for the sync that {holder} is running.")

    with lease(connection, waiting) as lost:
        connection.syncs.filter(status=Sync.RUNNING).update(
            status=Status.FAILED, finished_at=timezone.now(), error="It was interrupted."
        )
        # Read only now, so that a rule added during the wait counts.
        job = replace(job_for(store.load(name), name), full=full, allow_deletes=allow_deletes)
        record = connection.syncs.create()
        outcome = sync(job, _Recorder(record, watcher, lost))
        record.status, record.finished_at = outcome.status, timezone.now()
        record.error, record.warnings = _storable("\n".join(outcome.errors)), outcome.warnings
        record.tables = {table: asdict(counts) for table, counts in outcome.tables.items()}
        record.save()
    return record, outcome


class _Recorder(Observer):
    def __init__(self, record: Sync, watcher: Observer, lease_lost: threading.Event) -> None:
        self._record = record
        self._watcher = watcher
        self._lease_lost = lease_lost

    def started(self, table: str, estimated_rows: int | None) -> None:
        self._watcher.started(table, estimated_rows)

    def step(self, table: str, step: Step, rows: int) -> None:
        if self._lease_lost.is_set():
            raise Superseded
        self._watcher.step(table, step, rows)

    def log(self, level: Level, message: str) -> None:
        self._record.lines.create(level=level, message=_storable(message))
        self._watcher.log(level, message)


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd")  # a file's header can have one, and Postgres text cannot

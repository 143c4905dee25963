"""The commands' work, done in this process."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
from django.utils import timezone

from headrace.control import (
    added_sources,
    alerts,
    channels,
    checks,
    connection_uploads,
    edits,
    questions,
    queue,
    tasks,
)
from headrace.control.apply import ApplyOptions, apply, as_if_applied
from headrace.control.audit import Actor
from headrace.control.config import Configuration
from headrace.control.export import export
from headrace.control.mistakes import Mistakes
from headrace.control.models import Connection, LogLine
from headrace.control.status import statuses
from headrace.control.syncs import run_sync
from headrace.engine.job import Observer
from headrace.results import (
    ApplyResult,
    CheckResult,
    LogResult,
    RowsResult,
    StatusResult,
    SyncResult,
    TableResult,
    TaskResult,
    UploadResult,
)


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Users' own code may print, and stdout is for results."""
    with redirect_stdout(sys.stderr):
        yield


@contextmanager
def _alerting() -> Iterator[None]:
    """There may be no server to send them."""
    yield
    alerts.review(timezone.now())
    for channel in channels.due():
        channels.deliver(channel)


class Local:
    @_prints_to_stderr()
    def meet(self, service: str) -> None:
        added_sources.meet(Actor.shell(), service)

    @_prints_to_stderr()
    def apply(self, wanted: Configuration, mistakes: Mistakes, **options: Any) -> ApplyResult:
        return apply(wanted, mistakes, Actor.shell(), ApplyOptions(**options))

    def as_if_applied(self, wanted: Configuration, mistakes: Mistakes) -> Configuration:
        return as_if_applied(wanted, mistakes)

    def export(self, *, dbt_sources: bool) -> str:
        return questions.sources_for_dbt() if dbt_sources else export()

    def check(self, name: str) -> Iterable[CheckResult]:
        return checks.check(name)

    def connection_names(self) -> list[str]:
        return list(Connection.objects.values_list("name", flat=True))

    def status(self) -> list[StatusResult]:
        return statuses()

    def syncs(self, name: str, limit: int) -> list[SyncResult]:
        return [
            each.result() for each in edits.connection_named(name).syncs.order_by("-id")[:limit]
        ]

    def sync_numbered(self, sync_id: int) -> SyncResult:
        return queue.numbered(sync_id).result()

    def logs(self, sync_id: int) -> list[LogResult]:
        return [line.result() for line in LogLine.objects.filter(sync=sync_id)]

    @_prints_to_stderr()
    def tables(self, name: str) -> list[TableResult]:
        return questions.tables(edits.connection_named(name).name)

    @_prints_to_stderr()
    def rows(self, name: str, table: str) -> RowsResult:
        return questions.rows_of(edits.connection_named(name).name, table)

    def upload(self, name: str, file: Path, destination: str) -> UploadResult:
        as_text, size = click.format_filename(file.name), file.stat().st_size
        with file.open("rb") as opened:
            return connection_uploads.put(
                Actor.shell(), name, as_text, opened.read, size, destination
            )

    def uploads(self, name: str) -> list[UploadResult]:
        return connection_uploads.listed(name)

    def remove_upload(self, name: str, file: str) -> None:
        connection_uploads.remove(Actor.shell(), name, file)

    def set_paused(self, name: str, paused: bool) -> None:
        edits.set_paused(Actor.shell(), edits.connection_named(name).name, paused)

    def cancel(self, name: str) -> None:
        queue.cancel(Actor.shell(), edits.connection_named(name))

    @_prints_to_stderr()
    def sync(
        self,
        name: str,
        watcher: Observer,
        tables: Sequence[str],
        *,
        full: bool,
        allow_deletes: bool,
    ) -> SyncResult:
        with _alerting():
            sync, _ = run_sync(name, watcher, full=full, tables=tables, allow_deletes=allow_deletes)
            return sync.result()

    @_prints_to_stderr()
    def task(self, name: str, kind: str, watcher: Observer, **arguments: Any) -> TaskResult:
        with _alerting():
            return tasks.run_now(Actor.shell(), name, kind, watcher, **arguments)

    def tasks(self, name: str, limit: int) -> list[TaskResult]:
        latest = edits.connection_named(name).tasks.all()[:limit]
        return [tasks.result_of(task, Actor.shell()) for task in latest]

    def task_numbered(self, task_id: int) -> TaskResult:
        return tasks.result_of(tasks.numbered(task_id), Actor.shell())

    def sync_to_undo(self, name: str, to: int | None) -> SyncResult:
        return tasks.sync_to_undo(edits.connection_named(name), to).result()

    @_prints_to_stderr()
    def dry_run(self, unstored: Configuration, name: str, watcher: Observer) -> TaskResult:
        return tasks.dry_run_unstored(unstored, name, watcher)

"""The commands' work, done by a server."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.client import ApiError, Client, NotApplied
from headrace.contract import Misconfigured, TryAgain
from headrace.control.config import Configuration
from headrace.control.mistakes import Mistakes
from headrace.engine.job import Level, Observer, Step
from headrace.results import (
    ApplyResult,
    CheckResult,
    LogResult,
    Progress,
    RowsResult,
    StatusResult,
    SyncResult,
    TableResult,
    TaskResult,
    UploadResult,
)


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise (Misconfigured if 400 <= error.status < 500 else TryAgain)(str(error)) from None


class Remote:
    def __init__(self, url: str, key: str, secret: str) -> None:
        self._client = Client(url, key, secret)

    def meet(self, service: str) -> None:
        """The server adds it."""

    @_translated_errors()
    def apply(self, wanted: Configuration, mistakes: Mistakes, **options: bool) -> ApplyResult:
        try:
            return self._client.apply(wanted.in_full(), **options)
        except NotApplied as refusal:
            return refusal.result

    @_translated_errors()
    def export(self, *, dbt_sources: bool) -> str:
        return self._client.export(dbt_sources=dbt_sources)

    @_translated_errors()
    def check(self, name: str) -> Iterable[CheckResult]:
        return self._client.check(name)

    @_translated_errors()
    def connection_names(self) -> list[str]:
        return [connection["id"] for connection in self._client.connections()]

    @_translated_errors()
    def status(self) -> list[StatusResult]:
        return self._client.status()

    @_translated_errors()
    def syncs(self, name: str, limit: int) -> list[SyncResult]:
        return self._client.syncs(name, limit)

    @_translated_errors()
    def sync_numbered(self, sync_id: int) -> SyncResult:
        return self._client.sync_numbered(sync_id)

    @_translated_errors()
    def logs(self, sync_id: int) -> list[LogResult]:
        return self._client.logs(sync_id)

    @_translated_errors()
    def tables(self, name: str) -> list[TableResult]:
        return self._client.tables(name)

    @_translated_errors()
    def rows(self, name: str, table: str) -> RowsResult:
        return self._client.rows(name, table)

    @_translated_errors()
    def upload(self, name: str, file: Path, destination: str) -> UploadResult:
        return self._client.upload(name, file, destination=destination)

    @_translated_errors()
    def uploads(self, name: str) -> list[UploadResult]:
        return self._client.uploads(name)

    @_translated_errors()
    def remove_upload(self, name: str, file: str) -> None:
        self._client.remove_upload(name, file)

    @_translated_errors()
    def set_paused(self, name: str, paused: bool) -> None:
        (self._client.pause if paused else self._client.resume)(name)

    @_translated_errors()
    def cancel(self, name: str) -> None:
        self._client.cancel(name)

    @_translated_errors()
    def sync(
        self,
        name: str,
        watcher: Observer,
        tables: Sequence[str],
        *,
        full: bool,
        allow_deletes: bool,
    ) -> SyncResult:
        if self._client.request("GET", f"connections/{name}")["paused"]:
            watcher.log(
                Level.ERROR, said := f"It is paused. Resume it first: headrace resume {name}"
            )
            return SyncResult(0, name, "failed", error=said)
        started = self._client.sync(name, full=full, tables=tables, allow_deletes=allow_deletes)
        shown: dict[str, Progress] = {}
        for result in self._client.watch(started.id):
            for table, now in result.progress.items():
                if table not in shown:
                    watcher.started(table, now.expected)
                before, shown[table] = shown.get(table, Progress(0, 0, None, False)), now
                watcher.step(table, Step.READ, now.read - before.read)
                last = Step.FINISHED if now.finished else Step.COMMITTED
                watcher.step(table, last, now.landed - before.landed)
        for line in self._client.logs(started.id):
            watcher.log(Level(line.level), line.message)
        return result

    @_translated_errors()
    def task(self, name: str, kind: str, watcher: Observer, **arguments: Any) -> TaskResult:
        result = self._client.task(name, kind, **arguments)
        for warning in result.warnings:
            watcher.log(Level.WARNING, warning)
        for line in (result.error or "").splitlines():
            watcher.log(Level.ERROR, line)
        return result

    @_translated_errors()
    def tasks(self, name: str, limit: int) -> list[TaskResult]:
        return self._client.tasks(name, limit)

    @_translated_errors()
    def task_numbered(self, task_id: int) -> TaskResult:
        return self._client.task_numbered(task_id)

    @_translated_errors()
    def sync_to_undo(self, name: str, to: int | None) -> SyncResult:
        return self._client.sync_to_undo(name, to=to)

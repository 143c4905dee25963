"""The Python client of a Headrace server."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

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

Result = TypeVar("Result")
Watched = TypeVar("Watched", SyncResult, TaskResult)

_TIMEOUT_SECONDS = 180  # checks and `apply` answer only when they are done
_OUTAGE_SECONDS = 60


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        """`status` is 0 if the server was not reached."""
        super().__init__(message)
        self.status = status
        self.code = code


class NotApplied(Exception):
    """Nothing was stored, because of a conflict, a failed check or a clearing not agreed to."""

    def __init__(self, result: ApplyResult) -> None:
        failures = [error for check in result.checks for error in check.errors]
        clearing = [f"It would clear {each}." for each in result.clearances]
        super().__init__(" ".join([*result.conflicts, *failures, *clearing]))
        self.result = result


class SyncFailed(Exception):
    """A sync that was waited for ended as failed, held or cancelled."""

    def __init__(self, result: SyncResult) -> None:
        super().__init__(f"{result.connection}: {result.error or ' '.join(result.warnings)}")
        self.result = result


class Client:
    def __init__(self, url: str, key: str, secret: str) -> None:
        self._url = url.rstrip("/")
        self._http = httpx.Client(auth=(key, secret), timeout=_TIMEOUT_SECONDS)

    def apply(
        self,
        configuration: Mapping[str, Any],
        *,
        dry_run: bool = False,
        prune: bool = False,
        checks: bool = True,
        overwrite: bool = False,
        clear_landed_values: bool = False,
    ) -> ApplyResult:
        """A file's content, with secrets in place. Raises `NotApplied` unless it is a dry run."""
        body = {
            "configuration": configuration,
            "dry_run": dry_run,
            "prune": prune,
            "checks": checks,
            "overwrite": overwrite,
            "clear_landed_values": clear_landed_values,
        }
        result = _as(ApplyResult, self.request("POST", "apply", body))
        if not (result.stored or dry_run):
            raise NotApplied(result)
        return result

    def export(self, *, dbt_sources: bool = False) -> str:
        return str(self.request("GET", f"export?dbt_sources={dbt_sources}")["yaml"])

    def check(self, name: str) -> list[CheckResult]:
        return _as(list[CheckResult], self.request("POST", f"checks/{quote(name, '')}")["checks"])

    def connections(self) -> list[dict[str, Any]]:
        return list(self._all("connections"))

    def status(self) -> list[StatusResult]:
        return _as(list[StatusResult], list(self._all("status")))

    def tables(self, name: str) -> list[TableResult]:
        """All that the connection's source has."""
        found = self.request("POST", f"{_connection(name)}/discover")
        return _as(list[TableResult], found["tables"])

    def rows(self, name: str, table: str) -> RowsResult:
        """The first 50 that have landed."""
        path = f"{_connection(name)}/rows?table={quote(table, '')}"
        return _as(RowsResult, self.request("GET", path))

    def upload(
        self, name: str, file: os.PathLike[str] | str, *, destination: str = ""
    ) -> UploadResult:
        """In place of any of that name. Given a `destination`, it makes the connection if there is
        none, paused."""
        url = f"{self._url}/v1/{_upload(name, Path(file).name)}"
        with Path(file).open("rb") as content:
            sent = self._send("PUT", url, content=content, params={"destination": destination})
        return _as(UploadResult, sent)

    def uploads(self, name: str) -> list[UploadResult]:
        return _as(list[UploadResult], list(self._all(f"{_connection(name)}/uploads")))

    def remove_upload(self, name: str, file: str) -> None:
        self.request("DELETE", _upload(name, file))

    def sync(
        self,
        name: str,
        *,
        wait: bool = False,
        full: bool = False,
        tables: Sequence[str] = (),
        allow_deletes: bool = False,
    ) -> SyncResult:
        """Starts a sync, or joins the one that is under way. `tables` limits `full` to those."""
        path = f"{_connection(name)}/{'resync' if full else 'sync'}"
        if tables and not full:
            raise ValueError("`tables` goes with `full=True`.")
        body = {"allow_deletes": allow_deletes, **({"tables": list(tables)} if tables else {})}
        started = _as(SyncResult, self.request("POST", path, body))
        return self.wait(started.id) if wait else started

    def wait(self, sync_id: int) -> SyncResult:
        """Until the sync has ended. Raises `SyncFailed` unless it succeeded."""
        *_, last = self.watch(sync_id)
        if last.status != "success":
            raise SyncFailed(last)
        return last

    def watch(self, sync_id: int) -> Iterator[SyncResult]:
        """The sync as it is, again and again until it has ended. Outlasts a server's restart."""
        return self._watch(SyncResult, f"syncs/{sync_id}?wait=true")

    def verify(self, name: str, *, repair: bool = False, sync_first: bool = False) -> TaskResult:
        """Like the next three, it waits, and leaves it to the caller to look at `status`."""
        return self.task(name, "verify", repair=repair, sync_first=sync_first)

    def dry_run(self, name: str, *, full: bool = False) -> TaskResult:
        return self.task(name, "dry_run", full=full)

    def undo(self, name: str, *, to: int | None = None) -> TaskResult:
        return self.task(name, "undo", to=to)

    def erase(
        self, name: str, table: str, *values: object, columns: Sequence[str] = ()
    ) -> TaskResult:
        return self.task(name, "erase", table=table, values=list(map(str, values)), columns=columns)

    def task(self, name: str, kind: str, **arguments: object) -> TaskResult:
        started = self.request("POST", f"{_connection(name)}/{kind.replace('_', '-')}", arguments)
        *_, last = self._watch(TaskResult, f"tasks/{started['id']}")
        return last

    def tasks(self, name: str, limit: int = 20) -> list[TaskResult]:
        """The newest first."""
        found = self.request("GET", f"{_connection(name)}/tasks?limit={limit}")
        return _as(list[TaskResult], found["items"])

    def task_numbered(self, task_id: int) -> TaskResult:
        return _as(TaskResult, self.request("GET", f"tasks/{task_id}"))

    def sync_to_undo(self, name: str, *, to: int | None = None) -> SyncResult:
        """The earliest of those that `undo` would take back."""
        return _as(SyncResult, self.request("GET", f"{_connection(name)}/undo?to={to or 0}"))

    def syncs(self, name: str, limit: int = 20) -> list[SyncResult]:
        """The newest first."""
        found = self.request("GET", f"{_connection(name)}/syncs?limit={limit}")
        return _as(list[SyncResult], found["items"])

    def sync_numbered(self, sync_id: int) -> SyncResult:
        return _as(SyncResult, self.request("GET", f"syncs/{sync_id}"))

    def logs(self, sync_id: int) -> list[LogResult]:
        return _as(list[LogResult], list(self._all(f"syncs/{sync_id}/logs")))

    def pause(self, name: str) -> None:
        self.request("PATCH", _connection(name), {"paused": True})

    def resume(self, name: str) -> None:
        self.request("PATCH", _connection(name), {"paused": False})

    def cancel(self, name: str) -> None:
        self.request("POST", f"{_connection(name)}/cancel")

    def log(self, connection: str, endpoint: str, frame: Any, *, idempotency_key: str = "") -> int:
        """Sends a pandas, Polars or Arrow table, or a list of dicts, to a webhooks connection, and
        returns the number of rows. A batch that gets no answer is sent again, and stored once.

        To repeat the whole call safely, give the same `idempotency_key` and the same rows.
        """
        from headrace.contract.events import FRAME  # only now, as they load Arrow
        from headrace.logged import bodies

        url = f"{self._url}/webhooks/{quote(connection, '')}/{quote(endpoint, '')}"
        key, rows = quote(idempotency_key) or secrets.token_hex(16), 0
        for number, body in enumerate(bodies(frame)):
            headers = {"Content-Type": FRAME, "Idempotency-Key": f"{key}/{number}"}
            give_up = time.monotonic() + _OUTAGE_SECONDS
            while True:
                try:
                    rows += self._send("POST", url, content=body, headers=headers)["events"]
                    break
                except ApiError as error:
                    if 0 < error.status < 500 or time.monotonic() > give_up:
                        raise
                time.sleep(0.5)
        return rows

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Any endpoint under /v1. Returns the answer's `data`."""
        return self._send(method, f"{self._url}/v1/{path}", json=body)

    def close(self) -> None:
        self._http.close()

    def _watch(self, kind: type[Watched], path: str) -> Iterator[Watched]:
        began = answered = time.monotonic()
        while True:
            asked = time.monotonic()
            try:
                yield (result := _as(kind, self.request("GET", path)))
                if result.finished_at:
                    return
                answered = time.monotonic()
            except ApiError as error:
                if 0 < error.status < 500 or time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            time.sleep(max(0, asked + min(1, 0.02 + (asked - began) / 20) - time.monotonic()))

    def _send(self, method: str, url: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, url, **request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ApiError(0, "Unreachable", f"The server was not reached: {error}") from None
        if not response.headers.get("Content-Type", "").startswith("application/json"):
            said = f"The server answered {response.status_code}, and not as Headrace does."
            raise ApiError(response.status_code, "Unexpected", said)
        answer = response.json()
        if not response.is_success:
            raise ApiError(response.status_code, answer.get("code", ""), answer.get("message", ""))
        return answer.get("data")

    def _all(self, path: str) -> Iterator[Any]:
        cursor: str | None = ""
        while cursor is not None:
            found = self.request("GET", f"{path}?limit=1000&cursor={cursor}")
            yield from found["items"]
            cursor = found.get("next_cursor")


def _connection(name: str) -> str:
    return f"connections/{quote(name, '')}"


def _upload(name: str, file: str) -> str:
    """Its dots are quoted too, or to remove the file `..` would be to delete the connection."""
    return f"{_connection(name)}/uploads/{quote(os.fsencode(file), '').replace('.', '%2E')}"


def _as(kind: type[Result], data: object) -> Result:
    return TypeAdapter(kind).validate_python(data)

"""The source's two read-only connections, each opened when first needed.

psycopg2 asks short questions; ADBC fetches rows as Arrow.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa
from adbc_driver_manager._reader import AdbcRecordBatchReader
from psycopg2.extensions import Column, connection, cursor

from headrace.contract.servers.postgres import (
    SESSION,
    PostgresServer,
    failure,
    literal,
    translated_errors,
)

_READ_ONLY = "SET default_transaction_read_only = on"
_MODE = "ISOLATION LEVEL REPEATABLE READ, READ ONLY"  # each time, as a user's SQL may SET things
_BATCH_BYTES = {adbc_driver_postgresql.StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(4 << 20)}

# Every value is cast to one of these, so the driver need not first read the whole catalog.
_BUILT_IN_TYPES = {"adbc.postgresql.type_resolver_mode": "builtin"}


class Session:
    def __init__(self, server: PostgresServer) -> None:
        self.server = server
        self._questions: connection | None = None
        self._rows: adbc.AdbcConnection | None = None
        self._rows_cleanup = ExitStack()
        self._in_use = threading.RLock()

    def query(self, sql: str, snapshot: str = "") -> list[tuple[Any, ...]]:
        with self._answer(sql, snapshot) as answer:
            return answer.fetchall()

    def describe(self, sql: str) -> list[Column]:
        with self._answer(sql, "") as answer:
            return list(answer.description or ())

    @contextmanager
    def snapshot(self, name: str = "") -> Iterator[None]:
        with self._in_use:
            try:
                self._execute(f"BEGIN {_MODE}")
                if name:
                    self._execute(f"SET TRANSACTION SNAPSHOT {literal(name)}")
                yield
                self._execute("COMMIT")
            except BaseException:
                self._close_rows()  # it may be in the middle of a COPY
                raise

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        with self._statement(sql) as statement:
            statement.set_options(**_BATCH_BYTES)
            stream, _ = statement.execute_query()
            # Unlike a bare pyarrow reader, this one keeps the SQLSTATE of a failure.
            with closing(AdbcRecordBatchReader._import_from_c(stream.address)) as reader:
                yield from reader

    def close(self) -> None:
        # Closing a connection under the thread that is reading from it would hang or crash.
        if self._in_use.acquire(blocking=False):
            self._close_rows()
            if self._questions:
                self._questions.close()
            self._in_use.release()

    @contextmanager
    def _answer(self, sql: str, snapshot: str) -> Iterator[cursor]:
        imported = f"SET TRANSACTION SNAPSHOT {literal(snapshot)};" if snapshot else ""
        with self._in_use, translated_errors():
            if self._questions is None or self._questions.closed:
                self._questions = self.server.connect(_READ_ONLY)
            with self._questions.cursor() as answer:
                answer.execute(f"SET TRANSACTION {_MODE}; {imported} {sql}")
                yield answer

    def _execute(self, sql: str) -> None:
        with self._statement(sql) as statement:
            statement.execute_update()

    @contextmanager
    def _statement(self, sql: str) -> Iterator[adbc.AdbcStatement]:
        if self._rows is None:
            self._open_rows()
        try:
            with adbc.AdbcStatement(self._rows) as statement:
                statement.set_sql_query(sql)
                yield statement
        except adbc.Error as error:
            said = str(error).partition("ERROR:")[2] or str(error)
            raise failure(error.sqlstate, said.strip().splitlines()[0]) from None

    def _open_rows(self) -> None:
        with self.server.dsn() as dsn:
            try:
                database = adbc_driver_postgresql.connect(dsn, _BUILT_IN_TYPES)
                self._rows_cleanup.enter_context(database)
                self._rows = self._rows_cleanup.enter_context(adbc.AdbcConnection(database))
            except adbc.Error as error:
                raise self.server.refusal(str(error)) from None
        for setting in (*SESSION, _READ_ONLY):
            self._execute(setting)

    def _close_rows(self) -> None:
        self._rows = None
        with suppress(adbc.Error, RuntimeError):
            self._rows_cleanup.close()

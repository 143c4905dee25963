"""A DuckDB file as a destination."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import ClassVar

import duckdb
import pyarrow as pa
from pydantic import Field

from headrace.contract import (
    Check,
    FixData,
    FixSettings,
    Kind,
    LocalPath,
    Settings,
    TryAgain,
    Type,
    checked,
    types,
)
from headrace.contract.destination import Capabilities, Destination, Target
from headrace_destinations.sql import Dialect, SqlWarehouse
from headrace_destinations.sql.dialect import Row


class DuckDBSettings(Settings):
    path: LocalPath = Field(description="The database file. It is made if it is not there.")
    memory_mb: int = Field(
        256, ge=64, description="The memory DuckDB may use before it spills to disk."
    )
    wait_seconds: float = Field(
        60, ge=0, description="How long to wait while another program has the file open."
    )


class DuckDB(Destination):
    settings_class = DuckDBSettings
    settings: DuckDBSettings
    capabilities = Capabilities(
        name_bytes=255,
        decimal_digits=38,
        rare_values=dict.fromkeys((Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ), "-?infinity"),
        exclusive=True,
    )

    def check(self) -> Iterator[Check]:
        def rehearse() -> None:
            with self.open(create=False) as warehouse:
                warehouse.rehearse()

        return checked({"Write in the folder": self._check_folder, "Write a table": rehearse})

    @contextmanager
    def open(self, *, create: bool = True) -> Iterator[SqlWarehouse]:
        path = self.settings.path
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        connection = self._connect(str(path) if create or path.exists() else ":memory:")
        with _translated_errors(), closing(connection):
            yield SqlWarehouse(DuckDBDialect(connection))

    def _check_folder(self) -> None:
        folder = next(parent for parent in self.settings.path.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise FixSettings(f"Headrace cannot write in {folder}.", "Choose another `path`.")

    def _connect(self, database: str) -> duckdb.DuckDBPyConnection:
        give_up = time.monotonic() + self.settings.wait_seconds
        while True:
            try:
                connection = duckdb.connect(database)
                break
            except duckdb.Error as error:
                if "Conflicting lock" not in str(error):
                    raise FixSettings(
                        f"DuckDB cannot open {database}.", "Check `path`.", detail=str(error)
                    ) from None
                if time.monotonic() > give_up:
                    holder = re.search(r"held in (.*?PID \d+\)?)", str(error))
                    raise TryAgain(
                        f"{database} is open in {holder[1] if holder else 'another program'}.",
                        "DuckDB allows one program at a time: close it there, and sync again.",
                    ) from None
            time.sleep(0.05)
        connection.execute(
            f"SET memory_limit = '{self.settings.memory_mb}MB'; SET TimeZone = 'UTC';"
            "SET preserve_insertion_order = false; SET autoinstall_known_extensions = false;"
            "SET enable_progress_bar = false; SET python_enable_replacements = false"
        )
        return connection


class DuckDBDialect(Dialect):
    type_names: ClassVar = {kind: kind.upper() for kind in Kind} | {
        Kind.INTEGER: "BIGINT",
        Kind.FLOAT: "DOUBLE",
        Kind.TEXT: "VARCHAR",
        Kind.BINARY: "BLOB",
    }

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._database: str = self.query("SELECT current_database()")[0][0]

    def query(self, sql: str) -> list[Row]:
        with _translated_errors():
            return self._connection.execute(sql).fetchall()

    def execute(self, sql: str) -> int:
        rows = self.query(sql)
        return int(rows[0][0]) if rows else 0

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        with _translated_errors():
            result = self._connection.execute(sql)
            while page := result.fetchmany(size):
                yield page

    def load(self, table: str, rows: pa.RecordBatchReader) -> int:
        described = self.query(f"DESCRIBE {table}")
        blobs = {name for name, type_name, *_ in described if type_name == "BLOB"}
        values = [
            f"{self.cast(self.quote(column.name), types.BINARY)} AS {self.quote(column.name)}"
            if column.name in blobs and pa.types.is_string(column.type)
            else self.quote(column.name)
            for column in rows.schema
        ]
        self._connection.register("#arrow", _OnePass(rows))
        return self.execute(f'INSERT INTO {table} BY NAME SELECT {", ".join(values)} FROM "#arrow"')

    def columns(self, schemas: Collection[str]) -> list[Row]:
        return self.query(
            "SELECT lower(schema_name), lower(table_name), lower(column_name) "
            "FROM duckdb_columns() WHERE database_name = current_database() "
            f"AND lower(schema_name) IN ({', '.join(map(self.literal, schemas))})"
        )

    def exists(self, target: Target) -> bool:
        schema, table = map(self.literal, target)
        return bool(
            self.query(
                "SELECT 1 FROM duckdb_tables() WHERE database_name = current_database() "
                f"AND schema_name = {schema} AND table_name = {table}"
            )
        )

    def create_schema(self, schema: str) -> None:
        name = f"{self.quote(self._database)}.{self.quote(schema)}"
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")

    def table(self, target: Target) -> str:
        # Two parts would be ambiguous where a schema is named like the file.
        return f"{self.quote(self._database)}.{super().table(target)}"

    def canonical(self, value: str, type_: Type) -> str:
        text = f"CAST({value} AS VARCHAR)"
        match type_.kind:
            case Kind.DECIMAL if type_.scale:
                with_zero = f"regexp_replace({text}, '^(-?)[.]', '\\10.')"  # else 0.5 may be .5
                return f"rtrim(rtrim({with_zero}, '0'), '.')"
            case Kind.FLOAT:
                return f"regexp_replace({text}, '\\.0$', '')"
            case Kind.BINARY:
                return f"'\\x' || lower(hex({value}))"
            case Kind.INTERVAL:
                months, days = f"year({value}) * 12 + month({value})", f"day({value})"
                clock = f"CAST({value} - to_months({months}) - to_days({days}) AS VARCHAR)"
                return f"({months}) || ' months ' || {days} || ' days ' || {clock}"
        return text

    def cast(self, value: str, type_: Type) -> str:
        binary = type_.kind is Kind.BINARY
        return f"unhex(substr({value}, 3))" if binary else super().cast(value, type_)

    def try_cast(self, value: str, type_: Type) -> str:
        return f"TRY({self.cast(value, type_)})"

    def finds_none(self, sql: str) -> bool:
        return not self.query(sql)


class _OnePass:
    """Hides that this is a pyarrow reader, which DuckDB would read ahead without limit."""

    def __init__(self, rows: pa.RecordBatchReader) -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__()


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise FixSettings(
            "DuckDB needed more memory than it is allowed.", "Raise the destination's `memory_mb`."
        ) from None
    except duckdb.Error as error:
        kind = TryAgain if isinstance(error, duckdb.OperationalError) else FixData
        raise kind("DuckDB failed.", detail=str(error).partition("\n")[0]) from None

"""How the loader speaks to Snowflake."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from headrace.contract import HeadraceError, Kind, Type, as_text
from headrace.contract.destination import BOOKKEEPING_SCHEMA, Target
from headrace.contract.servers.snowflake import STATEMENT_SECONDS, literal, translated_errors
from headrace.contract.types import BOOLEAN, FLOAT, INTEGER, TEXT
from headrace_destinations.snowflake.grammar import LOWER, UPPER, SnowflakeGrammar
from headrace_destinations.sql.deferring import DeferringDialect
from headrace_destinations.sql.dialect import Row, standard_types
from headrace_destinations.sql.grammar import with_options
from headrace_destinations.sql.parquet import parquet_files

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

_COPY_OPTIONS = (
    "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE NULL_IF = ()) "
    "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
)


class SnowflakeDialect(SnowflakeGrammar, DeferringDialect):
    def __init__(
        self, opened: "SnowflakeConnection", database: str, scratch_schema: str = BOOKKEEPING_SCHEMA
    ) -> None:
        """`database` is quoted."""
        super().__init__(scratch_schema)
        self._cursor = opened.cursor()
        self.within = f"{database}."

    def run(self, sql: str) -> list[Row]:
        with translated_errors():
            self._cursor.execute(sql, timeout=STATEMENT_SECONDS)
            return list(map(tuple, self._cursor.fetchall()))

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        if self._changes:
            self.begin()
        with translated_errors():
            self._cursor.execute(sql, timeout=STATEMENT_SECONDS)
            while page := self._cursor.fetchmany(size):
                yield list(map(tuple, page))

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        """Numbers travel as they are and the rest as canonical text, so that nothing hangs on how
        an account reads Parquet's times and bytes."""
        sent = {f"c{n}": _travelling_type(type_) for n, type_ in enumerate(rows.schema.types)}
        raw = self.scratch(0, f"({', '.join(map(self.column, sent, sent.values()))})")
        schema, _, name = raw.rpartition(".")
        stage = f"@{schema}.%{name[1:-1]}"  # the table's own; its name needs no quotes
        values = ", ".join(
            self.cast(self.quote(c), types[column]) if sent[c] == TEXT else self.quote(c)
            for c, column in zip(sent, rows.schema.names, strict=True)
        )
        try:
            for file in parquet_files(map(_travelling, rows)):
                self.run(f"PUT {literal(f'file://{file}')} {stage} AUTO_COMPRESS = FALSE")
            self.run(f"COPY INTO {raw} FROM {stage} {_COPY_OPTIONS}")
            columns = self.listed(rows.schema.names)
            return self.execute(f"INSERT INTO {table} ({columns}) SELECT {values} FROM {raw}")
        finally:
            with suppress(HeadraceError):
                self.define(f"DROP TABLE {raw}")  # and its stage with it

    def scratch_statement(self, name: str, definition: str) -> str:
        options = f"DATA_RETENTION_TIME_IN_DAYS = 0{self.table_options}"
        return f"CREATE TRANSIENT TABLE {name} {with_options(definition, options)}"

    def columns(self, schemas: Collection[str]) -> list[Row]:
        named = ", ".join(literal(schema.translate(UPPER)) for schema in sorted(schemas))
        rows = self.run(
            f"SELECT table_schema, table_name, column_name FROM {self.within}"
            f"information_schema.columns WHERE table_schema IN ({named})"
        )
        ours = (row for row in rows if row[1] == row[1].translate(UPPER))
        return [tuple(name.translate(LOWER) for name in row) for row in ours]

    def types(self, target: Target) -> list[Row]:
        return standard_types(self, target, self.within)


def _travelling_type(storage: pa.DataType) -> Type:
    if pa.types.is_decimal(storage):
        return Type(Kind.DECIMAL, storage.precision, storage.scale)
    native = {pa.bool_(): BOOLEAN, pa.int64(): INTEGER, pa.float64(): FLOAT}
    return native.get(storage, TEXT)


def _travelling(batch: pa.RecordBatch) -> list[pa.Array]:
    return [as_text(c) if _travelling_type(c.type) == TEXT else c for c in batch.columns]

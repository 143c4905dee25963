"""How the loader speaks to Postgres."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from psycopg2.extensions import connection, cursor

from headrace.contract import FixData, Kind, Type, as_text
from headrace.contract.destination import DELETED, Target
from headrace.contract.overlap import read_ahead
from headrace.contract.servers.postgres import interval_text, translated_errors
from headrace.contract.values import concat
from headrace_destinations.postgres.views import views_set_aside
from headrace_destinations.sql.cells import escaped
from headrace_destinations.sql.dialect import KEY_INDEX, CursorDialect, Row, standard_types

_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


class PostgresDialect(CursorDialect):
    type_names: ClassVar = {kind: str(kind) for kind in Kind} | {
        Kind.INTEGER: "bigint",
        Kind.DECIMAL: "numeric",
        Kind.FLOAT: "double precision",
        Kind.BINARY: "bytea",
        Kind.JSON: "jsonb",
    }

    def __init__(self, opened: connection) -> None:
        self._cursor = opened.cursor()

    @contextmanager
    def executed(self, sql: str) -> Iterator[cursor]:
        with translated_errors():
            self._cursor.execute(sql)
            yield self._cursor

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        self.execute(f"DECLARE pages CURSOR FOR {sql}")
        while page := self.query(f"FETCH {size} FROM pages"):
            yield page
        self.execute("CLOSE pages")

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        copy, loaded = f"COPY {table} ({self.listed(rows.schema.names)}) FROM STDIN", 0
        for text in read_ahead(map(_as_lines, rows)):
            with translated_errors():
                self._cursor.copy_expert(copy, pa.BufferReader(text), size=1 << 20)
            loaded += self._cursor.rowcount
        return loaded

    def columns(self, schemas: Collection[str]) -> list[Row]:
        return self.query(f"""
            SELECT nspname, relname, attname
            FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
                LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
                AND nspname IN ({", ".join(map(self.literal, schemas))})""")

    def exists(self, target: Target) -> bool:
        return self.query(f"SELECT to_regclass({self._regclass(target)})") != [(None,)]

    def types(self, target: Target) -> list[Row]:
        return standard_types(self, target)

    def create_schema(self, schema: str) -> None:
        exists = f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(schema)}"
        if self.query(exists):
            return
        # IF NOT EXISTS still fails when two sessions create the same thing at once.
        self.execute(f"SELECT pg_advisory_xact_lock(hashtext({self.literal(schema)}))")
        if not self.query(exists):
            self.execute(f"CREATE SCHEMA {self.quote(schema)}")

    def type_name(self, type_: Type) -> str:
        return "json" if type_.verbatim else super().type_name(type_)

    def canonical(self, value: str, type_: Type) -> str:
        match type_.kind:
            case Kind.DECIMAL:
                return f"CAST(trim_scale({value}) AS text)"
            case Kind.FLOAT:
                return f"replace(lower(CAST({value} AS text)), 'infinity', 'inf')"
            case Kind.INTERVAL:
                return interval_text(value)
        return f"CAST({value} AS text)"

    def finds_none(self, sql: str) -> bool:
        self.execute("SAVEPOINT probe")
        try:
            return not self.query(sql)
        except FixData:
            self.execute("ROLLBACK TO probe")
            return False

    def same_or_both_null(self, one: str, other: str) -> str:
        return f"ARRAY[{one}] = ARRAY[{other}]"  # IS NOT DISTINCT FROM rules out a hash join

    def retype(self, target: Target, column: str, type_: Type, value: str) -> None:
        with views_set_aside(self, target, self.stored(column)):
            super().retype(target, column, type_, value)

    def index(self, target: Target, key: Sequence[str]) -> None:
        indexes = self.query(f"""
            SELECT indexrelid::regclass::text, ARRAY(
                SELECT attname::text FROM pg_attribute
                WHERE attrelid = indrelid AND attnum = ANY(indkey)
            ) FROM pg_index WHERE indrelid = {self._regclass(target)}::regclass AND indisvalid""")
        if any(set(columns) == set(map(self.stored, key)) for _, columns in indexes):
            return
        for name, _ in indexes:
            if KEY_INDEX in name:  # ours, of an earlier key
                self.execute(f"DROP INDEX {name}")
        table, name = self.table(target), KEY_INDEX + secrets.token_hex(6)
        self.execute(f"CREATE INDEX {name} ON {table} ({self.listed(key)})")
        self.analyze(table, [*key, DELETED])

    def analyze(self, table: str, columns: Collection[str]) -> None:
        if columns:
            self.execute(f"ANALYZE {table} ({self.listed(columns)})")

    def _regclass(self, target: Target) -> str:
        return self.literal(self.table(target))


def _as_lines(batch: pa.RecordBatch) -> pa.Buffer:
    """COPY's own format, which Postgres reads far more quickly than CSV."""
    *cells, last = (_spelled(values).fill_null(r"\N") for values in batch.columns)
    lines = concat(*cells, concat(last, "\n"), separator="\t")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py() or 0]


def _spelled(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us")).cast(pa.string())  # the session is in UTC
    is_free = pa.types.is_string(values.type) or pa.types.is_binary(values.type)
    return escaped(as_text(values), _ESCAPES) if is_free else as_text(values)

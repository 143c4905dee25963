"""How the loader speaks to DuckDB."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

import duckdb
import pyarrow as pa

from headrace.contract import FixData, Kind, TryAgain, Type
from headrace.contract.destination import BOOKKEEPING_SCHEMA, Cramped, Target
from headrace_destinations.sql import Dialect
from headrace_destinations.sql.dialect import Row, standard_types

DATABASE = "warehouse"


class DuckDBDialect(Dialect):
    type_names: ClassVar = {kind: kind.upper() for kind in Kind} | {
        Kind.INTEGER: "BIGINT",
        Kind.FLOAT: "DOUBLE",
        Kind.TEXT: "VARCHAR",
        Kind.BINARY: "BLOB",
    }
    within = f"{DATABASE}."

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def query(self, sql: str) -> list[Row]:
        with translated_errors():
            try:
                return self._connection.execute(sql).fetchall()
            except duckdb.Error as error:
                if sql == "COMMIT" and "succeeded and is durable" in str(error):
                    return []  # only the checkpoint after it failed; the next statement says so
                raise

    def execute(self, sql: str) -> int:
        rows = self.query(sql)
        return rows[0][0] if rows and isinstance(rows[0][0], int) else 0

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        with translated_errors():
            result = self._connection.execute(sql)
            while page := result.fetchmany(size):
                yield page

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        values = []
        for column in rows.schema:
            value, type_ = self.quoted(column.name), types[column.name]
            is_spelled = type_.kind is Kind.BINARY and pa.types.is_string(column.type)
            values.append(
                f"{self.cast(value, type_) if is_spelled else value} AS {self.quote(column.name)}"
            )
        self._connection.register("#arrow", _OnePass(rows))
        return self.execute(f'INSERT INTO {table} BY NAME SELECT {", ".join(values)} FROM "#arrow"')

    def columns(self, schemas: Collection[str]) -> list[Row]:
        return self.query(
            "SELECT lower(schema_name), lower(table_name), lower(column_name) "
            f"FROM duckdb_columns() WHERE database_name = '{DATABASE}' "
            f"AND lower(schema_name) IN ({', '.join(map(self.literal, schemas))})"
        )

    def exists(self, target: Target) -> bool:
        schema, table = map(self.literal, target)
        return bool(
            self.query(
                f"SELECT 1 FROM duckdb_tables() WHERE database_name = '{DATABASE}' "
                f"AND schema_name = {schema} AND table_name = {table}"
            )
        )

    def loosen(self, target: Target) -> None:
        """A key can be neither retyped nor dropped."""
        table = self.table(target)
        self.execute(f"CREATE OR REPLACE TABLE {table} AS FROM {table}")

    def types(self, target: Target) -> list[Row]:
        return standard_types(self, target)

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

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        read = super().reading(text, type_, leniently=leniently)
        if type_.kind is Kind.BINARY:
            read = f"unhex(substr({text}, 3))"
        return f"TRY({read})" if leniently else read

    def update(self, table: str, values: Mapping[str, str], source: str, matched: str) -> None:
        """An UPDATE keeps its changes in memory, and then rewrites every column that it touched."""
        replaced = ", ".join(f"{value} AS {column}" for column, value in values.items())
        self.execute(f"""
            CREATE TEMPORARY TABLE "#updated" AS
                SELECT t.* REPLACE ({replaced}) FROM {table} t, {source} s WHERE {matched};
            DELETE FROM {table} AS t USING {source} s WHERE {matched};
            INSERT INTO {table} FROM "#updated";
            DROP TABLE "#updated" """)

    def scrub(self) -> None:
        """Freed blocks keep their bytes until they are used again, so use them."""
        self.execute(f"CHECKPOINT {DATABASE}")
        [(free_bytes,)] = self.query(
            "SELECT free_blocks * block_size FROM pragma_database_size() "
            f"WHERE database_name = '{DATABASE}'"
        )
        filler = self.table(Target(BOOKKEEPING_SCHEMA, "filler"))
        noise = f"SELECT hash(range) FROM range({free_bytes // 6})"  # 8 bytes each, and to spare
        for statement in (f"CREATE OR REPLACE TABLE {filler} AS {noise}", f"DROP TABLE {filler}"):
            self.execute(f"{statement}; CHECKPOINT {DATABASE}")


class _OnePass:
    """Hides that this is a pyarrow reader, which DuckDB would read ahead without limit."""

    def __init__(self, rows: pa.RecordBatchReader) -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__()


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        # By its text, since running out during a commit is reported as a transaction error.
        if re.search("Out of Memory|could not allocate block|failed to (pin|allocate)", str(error)):
            raise Cramped("DuckDB ran out of memory.", "Sync on a machine with more.") from None
        kind = TryAgain if isinstance(error, duckdb.OperationalError) else FixData
        raise kind("DuckDB failed.", detail=str(error).partition("\n")[0]) from None

"""An open SQL destination: its bookkeeping, and the fence around every write."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from headrace.contract import Type, types
from headrace.contract.comparison import Key
from headrace.contract.destination import (
    BOOKKEEPING_SCHEMA,
    FIVETRAN_NAMES,
    SYNCED,
    SYNCED_AT,
    Record,
    Shape,
    Superseded,
    Target,
)
from headrace_destinations.sql.comparison import SqlComparison
from headrace_destinations.sql.dialect import Dialect
from headrace_destinations.sql.grammar import ONE_ROW
from headrace_destinations.sql.writer import SqlWriter

RECORDS = Target(BOOKKEEPING_SCHEMA, "tables")
_COLUMNS = ("schema_name", "table_name", "connection_name", "state", "version")
_TABLES_PER_QUERY = 200
_MOST_KEYS = 1_000_000


class SqlWarehouse:
    def __init__(self, sql: Dialect, *, like_fivetran: bool = False) -> None:
        self.sql, sql.system_names = sql, FIVETRAN_NAMES if like_fivetran else {}
        self._records = sql.table(RECORDS)

    def records(self) -> list[Record]:
        if not self.sql.exists(RECORDS):
            return []
        rows = self.sql.query(f"SELECT {', '.join(_COLUMNS)} FROM {self._records}")
        return [Record(Target(schema, table), *rest) for schema, table, *rest in rows]

    def claim(self, connection: str) -> None:
        with self.sql.transaction():
            self._create_bookkeeping()
            self.sql.execute(
                f"UPDATE {self._records} SET version = version + 1 "
                f"WHERE connection_name = {self.sql.literal(connection)}"
            )

    def tables(self, schemas: Collection[str]) -> dict[Target, set[str]]:
        found, names = defaultdict(set), self.sql.system_names
        ours = {name: f"#{name}" for name in names} | {theirs: n for n, theirs in names.items()}
        for schema, table, column in self.sql.columns(schemas) if schemas else ():
            found[Target(schema, table)].add(ours.get(column) or column)
        return dict(found)

    def empty(self, targets: Sequence[Target]) -> set[Target]:
        probes = [
            f"SELECT {number} FROM {ONE_ROW} WHERE NOT EXISTS (SELECT 1 FROM {table})"
            for number, table in enumerate(map(self.sql.table, targets))
        ]
        return {
            targets[number]
            for start in range(0, len(probes), _TABLES_PER_QUERY)
            for (number,) in self.sql.query(
                " UNION ALL ".join(probes[start : start + _TABLES_PER_QUERY])
            )
        }

    def first_rows(
        self, target: Target, columns: Mapping[str, Type], count: int, characters: int
    ) -> list[tuple[str | None, ...]]:
        texts = (self.sql.canonical(self.sql.quote(name), t) for name, t in columns.items())
        cells = ", ".join(self.sql.beginning(text, characters) for text in texts)
        rows = f"SELECT {cells} FROM {self.sql.table(target)}"
        return self.sql.query(self.sql.first(count, rows))

    @contextmanager
    def write(self, record: Record) -> Iterator[SqlWriter]:
        with self.sql.transaction():
            record = self._advance(record)
            writer = SqlWriter(self.sql, record.target, lambda state: self._save(record, state))
            yield writer
            writer.drop_scratch()

    def clock(self) -> str:
        return str(
            self.sql.query(f"SELECT {self.sql.canonical(self.sql.now, types.TIMESTAMPTZ)}")[0][0]
        )

    @contextmanager
    def compare(self, record: Record) -> Iterator[SqlComparison]:
        with self.sql.transaction(keep=False):
            yield SqlComparison(self.sql, record.target)

    def keys_written(self, target: Target, shape: Shape, since: str) -> set[Key]:
        sql = self.sql
        texts = ", ".join(sql.canonical(sql.quote(key), shape.columns[key]) for key in shape.key)
        written = f"{sql.quote(SYNCED_AT)} >= {sql.instant(since)}"
        query = f"SELECT {texts} FROM {sql.table(target)} WHERE {written}"
        return set(sql.query(sql.first(_MOST_KEYS, query)))

    def note_synced(self, targets: Collection[Target]) -> None:
        sql, by_schema = self.sql, defaultdict(list)
        for schema, table in sorted(targets):
            by_schema[sql.literal(schema)].append(sql.literal(table))
        chosen = " OR ".join(
            f"schema_name = {schema} AND table_name IN ({', '.join(tables)})"
            for schema, tables in by_schema.items()
        )
        synced, name = sql.table(SYNCED), sql.name_type or sql.type_name(types.TEXT)
        with sql.transaction():
            if not sql.exists(SYNCED):
                moment = sql.type_name(types.TIMESTAMPTZ)
                sql.create(SYNCED, f"schema_name {name}, table_name {name}, synced_at {moment}")
            sql.change(synced, f"DELETE FROM {synced} WHERE {chosen}")
            now = f"SELECT schema_name, table_name, {sql.now} FROM {self._records} WHERE {chosen}"
            sql.change(synced, f"INSERT INTO {synced} {now}")

    def split(self, script: str) -> list[str]:
        import sqlparse

        # It takes a backslash for an escape, which to some warehouses it is not.
        stand_in = "\0" if self.sql.literal("\\") == "'\\'" else "\\"
        statements = sqlparse.split(script.replace("\\", stand_in))
        return [statement.replace(stand_in, "\\") for statement in statements]

    def run(self, statement: str) -> int:
        return self.sql.execute(statement)

    def scrub(self) -> None:
        self.sql.scrub()

    def rehearse(self) -> None:
        """Do all that a sync does, to a table of no one's, and take it back."""
        target = Target(rehearsal_schema(), "check")
        with self.sql.transaction(keep=False):
            self._create_bookkeeping()
            self._advance(Record(target, "check", ""))
            writer = SqlWriter(self.sql, target, lambda state: Record(target, "check", state))
            writer.shape = Shape({"id": types.INTEGER}, ("id",))
            writer.create(writer.shape.columns)
            writer.merge(pa.table({"id": [1]}).to_reader, distinct=True)

    def _create_bookkeeping(self) -> None:
        if self.sql.exists(RECORDS):
            return
        text, integer = self.sql.type_name(types.TEXT), self.sql.type_name(types.INTEGER)
        name = self.sql.name_type or text
        self.sql.create_schema(BOOKKEEPING_SCHEMA)
        self.sql.create(
            RECORDS,
            f"schema_name {name}, table_name {name}, connection_name {name} NOT NULL, "
            f"version {integer} NOT NULL, state {text} NOT NULL, "
            f"PRIMARY KEY (schema_name, table_name){self.sql.key_options}",
        )

    def _advance(self, record: Record) -> Record:
        """Raise the version first of all: the row's lock then keeps rivals out until commit."""
        if record.version is None:
            # Starting from the clock keeps a remade record from repeating an old version.
            version = time.time_ns() // 1000
            names = map(self.sql.literal, (*record.target, record.connection))
            row = dict(zip(_COLUMNS, (*names, "''", str(version)), strict=True))
            written = self.sql.insert_once(self._records, row, _COLUMNS[:2])
        else:
            version = record.version + 1
            written = self.sql.execute(
                f"UPDATE {self._records} SET version = {version} WHERE {self._is(record)}"
            )
        if written != 1:
            raise Superseded
        return replace(record, version=version)

    def _save(self, record: Record, state: str) -> Record:
        values = {"state": state, "connection_name": record.connection}
        spelled = {name: self.sql.literal(value) for name, value in values.items()}
        self.sql.fence(self._records, spelled, self._is(record))
        return replace(record, state=state)

    def _is(self, record: Record) -> str:
        schema, table = map(self.sql.literal, record.target)
        return f"schema_name = {schema} AND table_name = {table} AND version = {record.version}"


def rehearsal_schema() -> str:
    """A new name, which a grant on all that begins as the bookkeeping's does will cover."""
    return f"{BOOKKEEPING_SCHEMA}_check_{time.time_ns()}"

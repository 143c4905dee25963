"""How the loader speaks to SQLite."""

import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa

from headrace.contract import FixData, FixSettings, TryAgain, Type, fingerprint
from headrace.contract.destination import Target
from headrace_destinations.sql.dialect import KEY_INDEX, CursorDialect, Row
from headrace_destinations.sqlite import values
from headrace_destinations.sqlite.grammar import SQLiteGrammar, name_of

_ROWS_AT_ONCE = 5_000
_SESSION = (
    "synchronous = FULL",
    "cache_size = -64000",
    "legacy_alter_table = ON",  # a user's script can then replace a table that a view reads
    "main.secure_delete = ON",  # a sync may be killed before it can `scrub`
)


class SQLiteDialect(SQLiteGrammar, CursorDialect):
    joins_by_hash = False
    opening = "BEGIN IMMEDIATE"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        for function in (values.canonical, values.cast, values.try_cast, values.earlier):
            name = f"headrace_{function.__name__}"
            connection.create_function(name, 2, function, deterministic=True)
        for pragma in _SESSION:
            self.execute(f"PRAGMA {pragma}")

    @contextmanager
    def executed(self, sql: str) -> Iterator[sqlite3.Cursor]:
        with translated_errors():
            yield self._connection.execute(sql)

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        names, loaded = rows.schema.names, 0
        places = ", ".join("?" * len(names))
        insert = f"INSERT INTO {table} ({self.listed(names)}) VALUES ({places})"
        for batch in rows:
            for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
                part = batch.slice(start, _ROWS_AT_ONCE)
                cells = zip(*(values.stored(part[n], types[n]) for n in names), strict=True)
                with translated_errors():
                    loaded += self._connection.executemany(insert, cells).rowcount
        return loaded

    def columns(self, schemas: Collection[str]) -> list[Row]:
        """Table by table, since to ask for the columns of a broken view is an error."""
        listed = "SELECT name, type, lower(name) FROM sqlite_schema WHERE type IN ('table', 'view')"
        return [
            (schema, lowered.removeprefix(prefix), column)
            for name, type_, lowered in self.query(listed)
            for schema in schemas
            if lowered.startswith(prefix := name_of(Target(schema, "")))
            for column in (self._column_names(name) if type_ == "table" else [None])
        ]

    def exists(self, target: Target) -> bool:
        return bool(self._column_names(name_of(target)))

    def create_schema(self, schema: str) -> None:
        """A schema is only the beginning of its tables' names."""

    def retype(self, target: Target, column: str, type_: Type, value: str) -> None:
        """The table is made again by its own statements, which alone have all that a user has
        added to it. Views find it by name."""
        table, name, copy = self.table(target), self.literal(name_of(target)), self.quote("#copy")
        (creation,), *attached = self.query(
            f"SELECT sql FROM sqlite_schema WHERE tbl_name = {name} COLLATE NOCASE "
            "AND sql IS NOT NULL ORDER BY type <> 'table'"
        )
        # This leaves out generated columns, which take no values.
        declared = {each: kind for _, each, kind, *_ in self.query(f"PRAGMA table_info({name})")}
        column = self.stored(column)
        cells = (f"{value} AS " * (each == column) + self.quoted(each) for each in declared)
        for statement in (  # a RENAME fails on a check or an index that names the table
            f"CREATE TABLE {copy} AS SELECT {', '.join(cells)} FROM {table}",
            f"DROP TABLE {table}",
            _retyped(creation, column, declared[column], self.type_name(type_)),
            f"INSERT INTO {table} SELECT * FROM {copy}",
            f"DROP TABLE {copy}",
            *(statement for (statement,) in attached),
        ):
            self.execute(statement)

    def index(self, target: Target, key: Sequence[str]) -> None:
        table = self.table(target)
        for _, name, *_ in self.query(f"PRAGMA index_list({table})"):
            if name.startswith(KEY_INDEX) and name != _index_name(table, key):  # of an earlier key
                self.execute(f"DROP INDEX {name}")
        self.look_up(table, key)

    def look_up(self, table: str, columns: Sequence[str]) -> None:
        name, listed = _index_name(table, columns), self.listed(columns)
        self.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {table} ({listed})")

    def scrub(self) -> None:
        self.execute("VACUUM")
        self.empty_log()

    def empty_log(self) -> None:
        """Until then the file and its log keep the pages as they were."""
        [(busy, *_)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise TryAgain(
                "The cleared values stay in the SQLite file while another program is reading it.",
                "Let it finish, and sync again.",
            )

    def _column_names(self, table: str) -> list[str]:
        return [name for _, name, *_ in self.query(f"PRAGMA table_info({self.literal(table)})")]


def _retyped(creation: str, column: str, old: str, new: str) -> str:
    name = rf"""[(,](?:\s|--.*\n)*[`"\[]?{re.escape(column)}(?!\w)[`"\]]?"""
    if not (found := re.search(rf"({name})\s*(?i:{re.escape(old)})", creation)):
        raise FixSettings(
            f"Column `{column}` has to change type, and its definition cannot be made out.",
            "Move its table away, to have it read again.",
        )
    return f"{creation[: found.end(1)]} {new} {creation[found.end() :].lstrip()}"


def _index_name(table: str, columns: Sequence[str]) -> str:
    return KEY_INDEX + fingerprint(table, *columns)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                cure = "Let it finish, or raise `wait_seconds`."
                raise TryAgain("Another program has the SQLite file locked.", cure) from None
            case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                cause, cure = "SQLite cannot write to the file.", "Check `path`."
                raise FixSettings(cause, cure, detail=str(error)) from None
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_NOMEM:
                cure = "Check that there is room for the file and for temporary files."
                raise TryAgain("SQLite could not write.", cure, detail=str(error)) from None
        raise FixData("SQLite failed.", detail=str(error)) from None

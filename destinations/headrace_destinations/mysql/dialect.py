"""How the loader speaks to MySQL and MariaDB, where every CREATE, ALTER and DROP commits."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
from pymysql.cursors import SSCursor

from headrace.contract import FixData, FixSettings, Type, fingerprint
from headrace.contract.destination import BOOKKEEPING_SCHEMA, Superseded, Target
from headrace.contract.overlap import read_ahead
from headrace.contract.servers.mysql import Link, translated_errors
from headrace_destinations.mysql.grammar import MySQLGrammar
from headrace_destinations.mysql.inserts import value_lists
from headrace_destinations.sql.deferring import DeferringDialect
from headrace_destinations.sql.dialect import KEY_INDEX, Merge, Row, insert_unless_there

PRIVILEGES = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP"
_SERVERS_OWN = ("information_schema", "mysql", "performance_schema", "sys")
_INDEX_COLUMNS = 16
_INDEX_CHARACTERS = 768  # of four bytes each
_FIXED_CHARACTERS = 36  # a UUID is the widest
_SESSION = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",  # no gap locks between connections
    # The time-out frees the locks of a worker that froze in the middle of a transaction.
    "SET sql_mode = 'TRADITIONAL', sql_notes = 1, wait_timeout = 120",
)


class MySQLDialect(MySQLGrammar, DeferringDialect):
    """A temporary table would not do for scratch: MySQL cannot join one with itself."""

    joins_by_hash = False

    def __init__(self, link: Link, scratch_schema: str = BOOKKEEPING_SCHEMA) -> None:
        super().__init__(scratch_schema)
        self._link = link
        self._cursor = link.cursor()
        # The others take `a` for `A`, or for `a ` at the least.
        exact = self.run(
            "SHOW COLLATION WHERE `Collation` IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin')"
        )
        if not exact:
            raise FixSettings("The server is too old.", "Use MySQL 8.0.21, MariaDB 10.5 or later.")
        self._collation = f"utf8mb4 COLLATE {max(name for name, *_ in exact)}"
        self.table_options = f" ENGINE InnoDB ROW_FORMAT DYNAMIC CHARACTER SET {self._collation}"
        for statement in (f"SET NAMES {self._collation}", *_SESSION):
            self.run(statement)
        with suppress(FixSettings):  # else a table is refused whose rows merely could be too long
            self.run("SET innodb_strict_mode = 0")

    def run(self, sql: str) -> list[Row]:
        try:
            with translated_errors():
                count = self._cursor.execute(sql)
                return list(self._cursor.fetchall()) if self._cursor.description else [(count,)]
        except FixSettings as error:
            named = re.search(r"(?:DATABASE(?: IF NOT EXISTS)? `|`(?=[^`]+`\.`))([^`]+)", sql)
            if named and "denied" in error.cause:
                error.cure = self._grant(named[1])
            raise

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        if self._changes:
            self.begin()
        with translated_errors(), self._link.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while page := cursor.fetchmany(size):
                yield list(page)
            if cursor.warning_count:  # a text that comes out too long is only null
                raise FixSettings("A value is too long for MySQL.", "Raise `max_allowed_packet`.")

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        columns, loaded = self.listed(rows.schema.names), 0
        for values in read_ahead(value_lists(rows, types)):
            # Not by `execute`, which would take a table's name among the values for a read of it.
            loaded += self.run(f"INSERT INTO {table} ({columns}) VALUES {values.decode()}")[0][0]
            if self._cursor.warning_count:  # even in strict mode, to round is only worth a note
                said = self.run("SHOW WARNINGS LIMIT 1")
                raise FixData("MySQL would have changed a value.", detail=str(said))
        return loaded

    def merge(self, merge: Merge) -> None:
        if merge.updates:
            update = self.updating(merge.table, merge.updates, merge.matched, merge.source)
            self.change(merge.table, update)
        if merge.inserts:
            self.change(merge.table, merge.insertion)

    def fence(self, table: str, values: Mapping[str, str], where: str) -> None:
        """An UPDATE does not count a row that it leaves as it was."""
        self.begin()
        if not self.run(f"SELECT 1 FROM {table} WHERE {where} FOR UPDATE"):
            raise Superseded
        self.run(self.updating(table, values, where))

    def insert_once(self, table: str, row: Mapping[str, str], key: Sequence[str]) -> int:
        return self.execute(insert_unless_there(table, row, key))

    def columns(self, schemas: Collection[str]) -> list[Row]:
        return [
            (schema, table, column)
            for schema in sorted(schemas)  # one at a time, or MariaDB opens every table it has
            for table, column in self.run(
                "SELECT table_name, column_name FROM information_schema.columns "
                f"WHERE table_schema = {self.literal(schema)}"
            )
        ]

    def create_schema(self, schema: str) -> None:
        if schema in _SERVERS_OWN:
            raise FixSettings(
                f"The database `{schema}` is the server's own.",
                "Give this connection another `schema`.",
            )
        name = self.quote(schema)
        self.define(f"CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET {self._collation}")

    def retype(self, target: Target, column: str, type_: Type, value: str) -> None:
        """Readers see the old column until, in one statement, the new one takes its place."""
        table, old, name = self.table(target), self.quote(column), f"#new_{secrets.token_hex(4)}"
        new = self.quote(name)
        self.alter(target, f"{self.adding(table, name, type_)} AFTER {old}", makes=name)
        self.alter(target, f"UPDATE {table} SET {new} = {value}")
        swap = f"ALTER TABLE {table} DROP COLUMN {old}, CHANGE {new} {self.column(column, type_)}"
        self.alter(target, swap, makes=f"!{name}")

    def index(self, target: Target, key: Sequence[str]) -> None:
        self.look_up(self.table(target), key, only=True)

    def look_up(self, table: str, columns: Sequence[str], *, only: bool = False) -> None:
        """With `only`, our indexes on other columns go. Long text is indexed by its beginning."""
        if self._begun:  # it would commit, so it is left for the next write
            return
        columns, indexes = list(map(self.stored, columns[:_INDEX_COLUMNS])), defaultdict(list)
        for _, _, index, _, column, *_ in self.run(f"SHOW INDEX FROM {table}"):
            indexes[index].append(column)
        name = KEY_INDEX + fingerprint(*columns)
        if indexes.get(name) == columns:
            return
        described = self.run(f"SHOW COLUMNS FROM {table}")
        long = {c for c, type_, *_ in described if c in columns and "long" in str(type_)}
        room = _INDEX_CHARACTERS - _FIXED_CHARACTERS * len(columns)
        prefix = f"({room // max(len(long), 1)})"
        parts = ", ".join(self.quote(column) + prefix * (column in long) for column in columns)
        stale = (i for i in indexes if i == name or (only and i.startswith(KEY_INDEX)))
        changes = [*(f"DROP INDEX {index}" for index in stale), f"ADD INDEX {name} ({parts})"]
        self.define(f"ALTER TABLE {table} {', '.join(changes)}")

    def _grant(self, schema: str) -> str:
        [(account,)] = self.run("SELECT CURRENT_USER()")
        user, _, host = account.rpartition("@")
        ours = schema.startswith(BOOKKEEPING_SCHEMA)
        pattern = f"{BOOKKEEPING_SCHEMA}%" if ours else schema
        databases = self.quote(pattern.replace("_", "\\_"))
        return (
            f"Run: GRANT {PRIVILEGES} ON {databases}.* "
            f"TO {self.literal(user)}@{self.literal(host)};"
        )

"""What differs from one SQL warehouse to the next."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from headrace.contract import HeadraceError, Misconfigured, Type
from headrace.contract.destination import Superseded, Target
from headrace_destinations.sql.grammar import ALWAYS, ONE_ROW, Grammar, assignments

Row = tuple[Any, ...]
KEY_INDEX = "_headrace_key_"
"""How the names of our own indexes begin."""


@dataclass(frozen=True)
class Merge:
    """Of `source s` into `table t`. Columns are quoted."""

    table: str
    source: str
    matched: str
    updates: Mapping[str, str]
    """What the matched rows' columns are set to; empty if none match."""
    new: str = ""
    inserts: Sequence[str] = ()
    """The columns taken from the source's rows that are `new`; empty if none are."""
    stamps: Mapping[str, str] = field(default_factory=dict)
    """What more of their columns are set to."""

    @property
    def insertion(self) -> str:
        columns, new = ", ".join([*self.inserts, *self.stamps]), f"{self.source} s WHERE {self.new}"
        values = ", ".join([*self.inserts, *self.stamps.values()])
        return f"INSERT INTO {self.table} ({columns}) SELECT {values} FROM {new}"

    @property
    def statement(self) -> str:
        clauses = [f"MERGE INTO {self.table} AS t USING {self.source} AS s ON {self.matched}"]
        if self.updates:
            clauses.append(f"WHEN MATCHED THEN UPDATE SET {assignments(self.updates)}")
        if self.inserts:
            columns = ", ".join([*self.inserts, *self.stamps])
            values = ", ".join([*(f"s.{c}" for c in self.inserts), *self.stamps.values()])
            clauses.append(
                f"WHEN NOT MATCHED AND {self.new} THEN INSERT ({columns}) VALUES ({values})"
            )
        return " ".join(clauses)


class Dialect(Grammar):
    """An open connection and its way of speaking. It raises only `HeadraceError`s."""

    joins_by_hash: ClassVar = True
    """If not, a join is quadratic unless one side has been given to `look_up`."""
    opening: ClassVar = "BEGIN"

    @abstractmethod
    def query(self, sql: str) -> list[Row]: ...

    @abstractmethod
    def execute(self, sql: str) -> int:
        """Returns the number of rows written."""

    @abstractmethod
    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        """A long result, `size` rows at a time."""

    @abstractmethod
    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        """Append `rows` by column name, casting text to each column's type. Returns how many."""

    @abstractmethod
    def columns(self, schemas: Collection[str]) -> list[Row]:
        """(schema, table, column) for every table and view in `schemas`."""

    @abstractmethod
    def exists(self, target: Target) -> bool: ...

    def create_schema(self, schema: str) -> None:
        """Unless it exists."""
        self.define(f"CREATE SCHEMA IF NOT EXISTS {self.schema(schema)}")

    def types(self, target: Target) -> list[Row]:
        """Each column's name, type name, precision, scale and length, for adopting its table."""
        raise Misconfigured("Only Postgres, Snowflake, BigQuery and DuckDB can `adopt` tables.")

    def loosen(self, target: Target) -> None:
        """For a warehouse in which an adopted table's constraints would stand in the way."""

    def count(self, rows: str) -> int:
        """`rows` is what follows FROM."""
        return int(self.query(f"SELECT count(*) FROM {rows}")[0][0])

    def finds_none(self, sql: str) -> bool:
        """Whether `sql` gives no row, and no `try_cast` in it raised."""
        return not self.query(sql)

    def fence(self, table: str, values: Mapping[str, str], where: str) -> None:
        """Update the row that meets `where`. If there is none, nothing of the write is kept."""
        if self.execute(f"UPDATE {table} SET {assignments(values)} WHERE {where}") != 1:
            raise Superseded

    def change(self, table: str, sql: str) -> None:
        """Write to a table that outlasts the transaction, where the count is of no interest."""
        self.execute(sql)

    def define(self, sql: str) -> None:
        """Make or drop something, at once."""
        self.execute(sql)

    def alter(self, target: Target, sql: str, *, makes: str = "") -> None:
        """Change a table's columns. `makes` is a column that exists once that has been done."""
        self.execute(sql)

    def scratch(self, number: int, definition: str) -> str:
        """Make a table that no other sync uses, and return its name."""
        name = self.quote(f"#scratch{number}")
        self.execute(f"CREATE TEMPORARY TABLE {name} {definition}")
        return name

    def create(self, target: Target, definitions: str) -> None:
        """A table of Headrace's own, unless it exists."""
        table = f"{self.table(target)} ({definitions}){self.table_options}"
        self.define(f"CREATE TABLE IF NOT EXISTS {table}")

    def drop(self, target: Target) -> None:
        self.execute(f"DROP TABLE IF EXISTS {self.table(target)}")

    def insert_once(self, table: str, row: Mapping[str, str], key: Sequence[str]) -> int:
        """Unless a row has that key, or is being given it. Returns how many were inserted."""
        return self.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())}) "
            "ON CONFLICT DO NOTHING"
        )

    def merge(self, merge: Merge) -> None:
        if merge.updates:
            self.update(merge.table, merge.updates, merge.source, merge.matched)
        if merge.inserts:
            self.execute(merge.insertion)

    def update(self, table: str, values: Mapping[str, str], source: str, matched: str) -> None:
        self.execute(self.updating(table, values, matched, source))

    def retype(self, target: Target, column: str, type_: Type, value: str) -> None:
        """Change a column's type in place, setting it to the expression `value`."""
        self.execute(
            f"ALTER TABLE {self.table(target)} ALTER {self.quote(column)} "
            f"TYPE {self.type_name(type_)} USING {value}"
        )

    def index(self, target: Target, key: Sequence[str]) -> None:
        """For a warehouse that needs an index to find rows by key."""

    def look_up(self, table: str, columns: Sequence[str]) -> None:
        """A scratch or side table is about to be joined on these columns."""

    def analyze(self, table: str, columns: Collection[str]) -> None:
        """For a warehouse that has to be told to refresh its statistics."""

    def scrub(self) -> None:
        """For a warehouse whose files keep the bytes of rows that were replaced."""

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        self.execute(self.opening)
        try:
            yield
        except BaseException:
            with suppress(HeadraceError):  # the connection may be what failed
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT" if keep else "ROLLBACK")


class CursorDialect(Dialect):
    """For a driver that keeps to the DB-API."""

    @abstractmethod
    def executed(self, sql: str) -> AbstractContextManager[Any]:
        """A cursor that has run `sql`. The driver's errors are translated until it is left."""

    def query(self, sql: str) -> list[Row]:
        with self.executed(sql) as cursor:
            return list(cursor.fetchall())

    def execute(self, sql: str) -> int:
        with self.executed(sql) as cursor:
            return int(cursor.rowcount)

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        with self.executed(sql) as cursor:
            while page := cursor.fetchmany(size):
                yield page


def insert_unless_there(table: str, row: Mapping[str, str], key: Sequence[str]) -> str:
    """For an `insert_once` where a primary key stops the rare rival that gets past this."""
    there = " AND ".join(f"{name} = {row[name]}" for name in key)
    return (
        f"INSERT INTO {table} ({', '.join(row)}) SELECT {', '.join(row.values())} FROM {ONE_ROW} "
        f"WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {there})"
    )


def merge_unless_there(table: str, row: Mapping[str, str], key: Sequence[str]) -> str:
    """For an `insert_once` where a primary key is not enforced, but two MERGEs take turns."""
    given = ", ".join(f"{value} AS {name}" for name, value in row.items())
    matched = " AND ".join(f"t.{name} = s.{name}" for name in key)
    return Merge(table, f"(SELECT {given})", matched, {}, ALWAYS, list(row)).statement


def standard_types(sql: Dialect, target: Target, within: str = "") -> list[Row]:
    """For a `types` where there is an `information_schema`."""
    schema, table = map(sql.literal, target)
    return sql.query(f"""
        SELECT lower(column_name), data_type, numeric_precision, numeric_scale,
            character_maximum_length
        FROM {within}information_schema.columns
        WHERE lower(table_schema) = {schema} AND lower(table_name) = {table}
        ORDER BY ordinal_position""")

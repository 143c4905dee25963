"""Reads what landed, through each database's own client."""

import threading
from functools import cache
from itertools import cycle

import duckdb
import pytest

from tests.rig.service import until

OURS = ("_synced_at", "_deleted", "_file", "_line", "_id")


class Warehouse:
    def rows(self, table, columns, where="NOT _deleted"):
        found = self.sql(f"SELECT {columns} FROM shop.{table} WHERE {where}")
        return sorted(found, key=lambda row: [(cell is None, cell) for cell in row])

    def values(self, table, column, where="NOT _deleted"):
        return [value for (value,) in self.rows(table, column, where)]

    def deleted(self, table, columns="id"):
        return self.rows(table, columns, "_deleted")

    def columns(self, table):
        """The data columns, with their types in Headrace's words."""
        found = self.sql(f"""
            SELECT column_name, lower(data_type) FROM information_schema.columns
            WHERE table_schema = 'shop' AND table_name = '{table}' ORDER BY ordinal_position""")
        return {
            name: TYPES.get(type_.partition("(")[0], type_)
            for name, type_ in found
            if name not in OURS
        }

    def tables(self, schema="shop"):
        listed = f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'"
        return {name for (name,) in self.sql(listed)}


TYPES = {
    "bigint": "integer",
    "numeric": "decimal",
    "decimal": "decimal",
    "double": "float",
    "double precision": "float",
    "varchar": "text",
    "jsonb": "json",
    "blob": "binary",
    "bytea": "binary",
    "time without time zone": "time",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}


_ATTACHING = threading.Lock()


@cache
def _duckdb():
    """To start one takes ten times as long as to attach a file."""
    return duckdb.connect().execute("SET GLOBAL TimeZone = 'UTC'")


class DuckDBWarehouse(Warehouse):
    service = "duckdb"

    def __init__(self, path):
        self.path = path
        self.config = {"path": str(path)}

    def sql(self, statement):
        with _ATTACHING, _duckdb().cursor() as cursor:
            until(lambda: self._attached(cursor))
            try:
                return cursor.execute("USE warehouse").execute(statement).fetchall()
            finally:
                _duckdb().execute("DETACH warehouse")

    def _attached(self, cursor):
        """Not while a server's sync or check has the file."""
        try:
            return cursor.execute(f"ATTACH '{self.path}' AS warehouse")
        except duckdb.IOException as error:
            if "Conflicting lock" not in str(error):
                raise

    def dump(self):
        tables = self.sql("SELECT table_schema, table_name FROM information_schema.tables")
        return str([self.sql(f'SELECT t::text FROM "{s}"."{t}" t') for s, t in tables])


class PostgresWarehouse(Warehouse):
    service = "postgres"

    def __init__(self, database):
        self.database = database
        self.config = database.config()
        self.sql = database.sql

    def dump(self):
        tables = self.sql("SELECT schemaname, relname FROM pg_stat_user_tables")
        statistics = self.sql("SELECT s::text FROM pg_stats s WHERE schemaname !~ '^(pg_|info)'")
        return str(
            [statistics, *(self.sql(f'SELECT t::text FROM "{s}"."{t}" t') for s, t in tables)]
        )


def in_turn(names, *cases):
    """Gives the cases to DuckDB and Postgres by turns, where they differ on the source's side."""
    rows = [
        (*(case if "," in names else [case]), warehouse)
        for case, warehouse in zip(cases, cycle(("duck", "pg")))
    ]
    return pytest.mark.parametrize(f"{names}, warehouse", rows, indirect=["warehouse"])

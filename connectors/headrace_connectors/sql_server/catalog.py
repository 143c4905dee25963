"""What tables there are, in three queries however many."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from headrace.contract import (
    Column,
    FixData,
    FixSettings,
    HeadraceError,
    Method,
    Table,
    fingerprint,
)
from headrace.contract.servers.sql_server import literal, quote
from headrace_connectors.sql.source import require_schemas
from headrace_connectors.sql_server import types
from headrace_connectors.sql_server.session import Session

# An alias type, numbered from 256, goes by its base type. But the CLR types, such as geography,
# share the base 240, and vector's is varbinary.
_TYPE = """TYPE_NAME(IIF(c.system_type_id = 240 OR c.user_type_id < 256,
            c.user_type_id, c.system_type_id)),
        c.max_length, c.precision, c.scale, c.collation_name"""
# A column's name is documented to go bare, but one that is no plain word may need its brackets.
_MAY = ", ".join(
    f"HAS_PERMS_BY_NAME(QUOTENAME(s.name) + '.' + QUOTENAME(o.name), 'OBJECT', '{{0}}'{column})"
    for column in (", c.name, 'COLUMN'", ", QUOTENAME(c.name), 'COLUMN'")
)
_COLUMNS = f"""
    SELECT o.object_id, s.name, o.name, c.column_id, c.name,
        IIF(1 IN ({_MAY.format("SELECT")}), 1, 0),
        IIF(c.is_masked = 0 OR 1 IN ({_MAY.format("UNMASK")},
            HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK')), 1, 0),
        c.encryption_type,
        {_TYPE}
    FROM sys.objects AS o JOIN sys.schemas AS s ON s.schema_id = o.schema_id
        JOIN sys.columns AS c ON c.object_id = o.object_id
    WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND s.name <> '_headrace'
        AND NOT (c.is_hidden = 1 AND c.generated_always_type = 0)
    ORDER BY o.object_id, c.column_id"""
_KEYS = """
    SELECT i.object_id, i.index_id, c.name, c.is_nullable
    FROM sys.indexes AS i
        JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
        JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
    WHERE i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
        AND k.key_ordinal > 0
    ORDER BY i.object_id, i.is_primary_key DESC, i.index_id, k.key_ordinal"""
_SIZES = "SELECT object_id, SUM(rows) FROM sys.partitions WHERE index_id < 2 GROUP BY object_id"
_DESCRIBED = f"""
    SELECT c.error_message, c.name, {_TYPE}
    FROM sys.dm_exec_describe_first_result_set({{}}, NULL, 0) AS c ORDER BY c.column_ordinal"""


@dataclass(frozen=True)
class Relation:
    table: Table
    sql: str
    """What follows FROM."""
    readings: dict[str, types.Reading]
    keys: Sequence[Sequence[str]] = ()
    """The columns of each unique index that has no nulls, the primary key first."""


@dataclass
class Catalog:
    session: Session
    schemas: tuple[str, ...]
    """Those to read, if not all."""

    def all_schemas(self) -> list[str]:
        # 2 to 4 are guest and the system's two, and the fixed roles' begin at 16384.
        users = "schema_id = 1 OR schema_id BETWEEN 5 AND 16383"
        named = self.session.query(f"SELECT name FROM sys.schemas WHERE {users} ORDER BY name")
        return [name for (name,) in named if name != "_headrace"]

    def relations(self) -> list[Relation]:
        self.session.require_a_recent_level()
        columns, sizes = self.session.query(_COLUMNS), dict(self.session.query(_SIZES))
        keys = defaultdict(list)
        for (number, _), index in groupby(self.session.query(_KEYS), lambda row: row[:2]):
            *_, names, nullable = zip(*index, strict=True)
            if not any(nullable):
                keys[number].append(names)
        found = [
            self._relation(number, schema, name, [r[3:] for r in rows], keys[number], sizes)
            for (number, schema, name), rows in groupby(columns, lambda row: row[:3])
            if schema in (self.schemas or [schema])
        ]
        return sorted(found, key=lambda relation: relation.table.qualified)

    def of_query(self, name: str, query: str) -> Relation:
        sql = f"{query} AS query"
        rows = self.session.query(_DESCRIBED.format(literal(f"SELECT * FROM {sql}")))
        if said := rows[0][0]:
            raise FixData("SQL Server cannot run it.", detail=said)
        readings = {column: types.reading(*type_) for _, column, *type_ in rows}
        columns = tuple(Column(column, reading.type) for column, reading in readings.items())
        return Relation(self._table(name, columns, (query, rows)), sql, readings)

    def require_a_readable_table(self) -> None:
        require_schemas(self.schemas, known := self.all_schemas())
        # A table that the user has no permission on is not even listed.
        if all(relation.table.unreadable for relation in self.relations()):
            user = self.session.server.user
            grants = (
                f"GRANT SELECT ON SCHEMA::{quote(s)} TO {quote(user)};"
                for s in self.schemas or known
            )
            raise FixSettings(
                f"User `{user}` may not read any table, or there is none.",
                f"Run: {' '.join(grants)}",
            )

    def _relation(
        self,
        number: int,
        schema: str,
        name: str,
        rows: Sequence[Sequence[Any]],
        keys: Sequence[Sequence[str]],
        sizes: dict[int, int],
    ) -> Relation:
        sql, readings, columns = f"{quote(schema)}.{quote(name)}", {}, []
        for place, column, readable, unmasked, encrypted, *type_ in rows:
            readings[column] = types.reading(*type_)
            withheld = self._withheld(sql, column, readable, unmasked, encrypted)
            columns.append(Column(column, readings[column].type, withheld, f"{number}.{place}"))
        keys = [key for key in keys if readings.keys() >= set(key)]  # a graph table's is hidden
        table = replace(
            # A version is a hash of the values, so only the order of ranges needs a fingerprint.
            self._table(name, tuple(columns), [(row[1], *row[5:]) for row in rows]),
            key=tuple(keys[0]) if keys else (),
            schema=schema,
            in_default_schema=schema == "dbo",
            estimated_rows=sizes.get(number) or None,
        )
        if not any(readable for _, _, readable, *_ in rows):
            table = replace(table, unreadable=self._denied("it", f"SELECT ON {sql}"))
        return Relation(table, sql, readings, keys)

    def _table(self, name: str, columns: tuple[Column, ...], facts: object) -> Table:
        database = self.session.database
        return Table(
            name,
            columns,
            methods=(Method.COMPARE, Method.CURSOR),
            fingerprint=fingerprint(facts),
            distinct=database.has_snapshots or database.has_versions,
        )

    def _withheld(
        self, table: str, column: str, readable: object, unmasked: object, encrypted: object
    ) -> HeadraceError | None:
        if not readable:
            return self._denied(f"the column `{column}`", f"SELECT ON {table} ({quote(column)})")
        if not unmasked:  # the mask would land as if it were the value
            return self._denied(f"the column `{column}` without its mask", "UNMASK")
        if encrypted:
            return FixSettings(f"The column `{column}` is Always Encrypted.", "Block it.")
        return None

    def _denied(self, what: str, permission: str) -> HeadraceError:
        user = self.session.server.user
        return FixSettings(
            f"User `{user}` has no permission to read {what}.",
            f"Run: GRANT {permission} TO {quote(user)};",
        )

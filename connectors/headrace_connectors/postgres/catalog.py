"""What tables there are, in three queries however many. None of them waits on a table's lock."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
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
from headrace.contract.servers.postgres import literal, quote
from headrace.contract.types import VERBATIM_JSON
from headrace_connectors.postgres import types
from headrace_connectors.postgres.session import Session
from headrace_connectors.sql.source import require_schemas

Row = dict[str, Any]

_USERS_SCHEMA = "nspname !~ '^pg_' AND nspname NOT IN ('information_schema', '_headrace')"
_RELATIONS = """
    SELECT to_json(r) FROM (
        SELECT c.oid::int8, nspname AS schema, relname AS name, relkind AS kind,
            relispopulated AS populated,
            has_schema_privilege(n.oid, 'USAGE') AS may_enter,
            has_table_privilege(c.oid, 'SELECT') AS may_select,
            parts.*,
            (SELECT json_agg(json_build_object(
                'number', attnum, 'name', attname, 'type', atttypid::int8, 'modifier', atttypmod,
                'collation', attcollation,
                'readable', has_column_privilege(c.oid, attnum, 'SELECT'),
                'formula', (SELECT md5(adbin::text) FROM pg_attrdef
                    WHERE attgenerated <> '' AND adrelid = c.oid AND adnum = attnum)
            ) ORDER BY attnum) FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
            (SELECT json_agg(key.names ORDER BY indisprimary DESC, indexrelid)
            FROM pg_index, LATERAL (
                SELECT json_agg(attname ORDER BY place) AS names, bool_and(attnotnull) AS not_null
                FROM unnest(indkey) WITH ORDINALITY k (number, place)
                    JOIN pg_attribute ON attrelid = c.oid AND attnum = number
                WHERE place <= indnkeyatts
            ) key
            WHERE indrelid = c.oid AND indisunique AND indisvalid AND key.not_null
                AND indpred IS NULL AND indexprs IS NULL) AS keys
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
            WITH RECURSIVE tree (oid) AS (
                SELECT c.oid UNION ALL
                SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
                WHERE c.relkind = 'p'
            )
            SELECT sum(greatest(p.reltuples, 0))::int8 AS rows,
                sum(p.relpages::int8 + coalesce(toast.relpages, 0)) AS pages,
                bool_and(p.relkind = 'r') IS NOT FALSE AS heap
            FROM tree JOIN pg_class p USING (oid)
                LEFT JOIN pg_class toast ON toast.oid = p.reltoastrelid
            WHERE p.relkind <> 'p'
        ) parts
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND {which}
            AND NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        ORDER BY nspname, relname
    ) r WHERE columns IS NOT NULL"""

# The given types and all that they are made of.
_TYPES = """
    WITH RECURSIVE used (oid, parts) AS (
        SELECT 0::oid, '{{{oids}}}'::oid[]
        UNION
        SELECT t.oid, array_remove(ARRAY[typbasetype, typelem], 0)
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
        FROM used JOIN pg_type t ON t.oid = ANY(parts)
    )
    SELECT to_json(t) FROM (
        SELECT oid::int8, parts::int8[], typname AS name, typtype AS kind,
            format('%s.%I', typnamespace::regnamespace, typname) AS qualified,
            typnamespace = 'pg_catalog'::regnamespace AS built_in,
            typinput = 'array_in'::regproc AS is_array,
            typbasetype::int8 AS base, typtypmod AS modifier,
            ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = used.oid ORDER BY pg_enum.oid)
                || ARRAY(SELECT attname FROM pg_attribute
                    WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum) AS labels
        FROM used JOIN pg_type USING (oid)
    ) t"""

_PAGE_BYTES = 8192
_MOST_DIGITS = 1000


@dataclass(frozen=True)
class Relation:
    table: Table
    oid: int
    kind: str
    readings: dict[str, types.Reading]
    casts: dict[str, str]
    """By column, the cast that comparing it with a literal needs, if any."""
    keys: list[list[str]]
    """The columns of each unique index that has no nulls, the primary key first."""
    has_xmin: bool
    row_bytes: int
    query: str = ""
    """A user's, in brackets, where `kind` is `q`."""


@dataclass
class Catalog:
    session: Session
    schemas: tuple[str, ...]
    """Those to read, if not all."""

    def all_schemas(self) -> list[str]:
        named = f"SELECT nspname FROM pg_namespace WHERE {_USERS_SCHEMA} ORDER BY nspname"
        return [name for (name,) in self.session.query(named)]

    def relations(self, oid: int | None = None) -> list[Relation]:
        which = _USERS_SCHEMA if oid is None else f"c.oid = {oid}"
        if self.schemas:
            which += f" AND nspname IN ({', '.join(map(literal, self.schemas))})"
        rows = [row for (row,) in self.session.query(_RELATIONS.format(which=which))]
        used = self._types_of([column for row in rows for column in row["columns"]])
        return [self._relation(row, used) for row in rows]

    def of_query(self, name: str, query: str) -> Relation:
        given = [
            {"name": column.name, "type": column.type_code, "modifier": _modifier(column)}
            for column in self.session.describe(f"SELECT * FROM {query} q LIMIT 0")
        ]
        used = self._types_of(given)
        readings = {c["name"]: _reading(c["type"], c["modifier"], used) for c in given}
        table = Table(
            name,
            tuple(Column(column["name"], readings[column["name"]].type) for column in given),
            methods=(Method.COMPARE, Method.CURSOR),
            fingerprint=fingerprint(query, given),
            distinct=True,
        )
        casts = {column["name"]: _cast(column["type"], used) for column in given}
        return Relation(
            table, 0, "q", readings, casts, [], has_xmin=False, row_bytes=0, query=query
        )

    def require_a_readable_table(self) -> None:
        require_schemas(self.schemas, self.all_schemas())
        tables = [relation.table for relation in self.relations()]
        if tables and all(table.unreadable for table in tables):
            user = self.session.server.user
            schemas = ", ".join(sorted({quote(table.schema) for table in tables}))
            raise FixSettings(
                f"User `{user}` may not read any table.",
                f"Run: GRANT USAGE ON SCHEMA {schemas} TO {quote(user)}; "
                f"GRANT SELECT ON ALL TABLES IN SCHEMA {schemas} TO {quote(user)};",
            )

    @cached_property
    def _history(self) -> object:
        """Tells servers apart, and a server from itself restored: both reuse transaction ids."""
        database = "(SELECT oid FROM pg_database WHERE datname = current_database())"
        with suppress(FixSettings, FixData):  # some hosts withhold these functions
            return self.session.query(
                f"SELECT {database}, system_identifier, timeline_id "
                "FROM pg_control_system(), pg_control_checkpoint()"
            )
        return (
            self.session.server.host,
            self.session.server.port,
            self.session.query(f"SELECT {database}"),
        )

    def _types_of(self, columns: list[Row]) -> dict[int, Row]:
        oids = ",".join({str(column["type"]) for column in columns})
        return {type_["oid"]: type_ for (type_,) in self.session.query(_TYPES.format(oids=oids))}

    def _relation(self, row: Row, used: dict[int, Row]) -> Relation:
        name = f"{quote(row['schema'])}.{quote(row['name'])}"
        readings = {c["name"]: _reading(c["type"], c["modifier"], used) for c in row["columns"]}
        columns = tuple(
            Column(
                column["name"],
                readings[column["name"]].type,
                None if column["readable"] else self._denied(name, column["name"]),
                identity=f"{row['oid']}.{column['number']}",
            )
            for column in row["columns"]
        )
        casts = {column["name"]: _cast(column["type"], used) for column in row["columns"]}
        keys = row["keys"] or []
        labels = [_labels(column["type"], used) for column in row["columns"]]
        table = Table(
            row["name"],
            columns,
            key=tuple(keys[0]) if keys else (),
            schema=row["schema"],
            in_default_schema=row["schema"] == "public",
            methods=(Method.COMPARE, Method.CURSOR),
            fingerprint=fingerprint(self._history, row["oid"], row["columns"], labels),
            distinct=True,
            estimated_rows=row["rows"] or None,
            unreadable=self._unreadable(row, name),
        )
        row_bytes = row["pages"] * _PAGE_BYTES // row["rows"] if row["rows"] else 0
        has_xmin = row["heap"] and row["may_select"]
        return Relation(table, row["oid"], row["kind"], readings, casts, keys, has_xmin, row_bytes)

    def _unreadable(self, row: Row, name: str) -> HeadraceError | None:
        user = self.session.server.user
        grants = [
            f"GRANT {privilege} TO {quote(user)};"
            for privilege, has in (
                (f"USAGE ON SCHEMA {quote(row['schema'])}", row["may_enter"]),
                (f"SELECT ON {name}", any(column["readable"] for column in row["columns"])),
            )
            if not has
        ]
        if grants:
            return FixSettings(
                f"User `{user}` has no permission to read it.", f"Run: {' '.join(grants)}"
            )
        if not row["populated"]:
            return FixData("It is not populated.", f"Run: REFRESH MATERIALIZED VIEW {name};")
        return None

    def _denied(self, table: str, column: str) -> HeadraceError:
        user = self.session.server.user
        return FixSettings(
            f"User `{user}` has no permission to read the column `{column}`.",
            f"Run: GRANT SELECT ({quote(column)}) ON {table} TO {quote(user)};",
        )


def _modifier(described: Any) -> int:
    """Of a numeric, which is the only type whose modifier is used."""
    limited = described.precision is not None and described.precision <= _MOST_DIGITS
    return (described.precision << 16 | described.scale) + 4 if limited else -1


def _reading(oid: int, modifier: int, used: dict[int, Row]) -> types.Reading:
    type_ = used[oid]
    if type_["kind"] == "d":
        return _reading(type_["base"], type_["modifier"], used)
    if type_["is_array"] or type_["kind"] == "c":
        reading = types.ARRAY if type_["is_array"] else types.COMPOSITE
        verbatim = any(_reading(part, -1, used).type.verbatim for part in type_["parts"])
        return replace(reading, type=VERBATIM_JSON) if verbatim else reading
    return types.built_in(type_["name"], modifier) if type_["built_in"] else types.OTHER


def _cast(oid: int, used: dict[int, Row], *, in_domain: bool = False) -> str:
    """Postgres cannot tell the type of a literal beside a composite, or a domain over an enum."""
    type_ = used[oid]
    if type_["kind"] == "d":
        return _cast(type_["base"], used, in_domain=True)
    needed = type_["kind"] == "c" or (in_domain and type_["kind"] == "e")
    return f"::{type_['qualified']}" if needed else ""


def _labels(oid: int, used: dict[int, Row]) -> list[Any]:
    """The enum labels and field names inside a type. Renaming one changes no row's `xmin`."""
    type_ = used.get(oid)
    return [type_["labels"], *(_labels(part, used) for part in type_["parts"])] if type_ else []

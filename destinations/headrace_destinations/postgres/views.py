"""Postgres will not change the type of a column that a view reads, so the view is remade."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.contract import FixData, FixSettings
from headrace.contract.destination import Target
from headrace_destinations.sql import Dialect

# The views that read a column, directly or not, each after those that it reads.
_READERS = """
    WITH RECURSIVE readers (oid, depth) AS (
        SELECT ev_class, 1
        FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
            JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refobjid = {table}::regclass AND attname = {column} AND rulename = '_RETURN'
        UNION
        SELECT ev_class, depth + 1
        FROM readers JOIN pg_depend ON refobjid = readers.oid
            JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
        WHERE ev_class <> readers.oid AND rulename = '_RETURN' AND depth < 100
    )
    SELECT oid, format('%s.%I', relnamespace::regnamespace, relname),
        CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END
    FROM readers JOIN pg_class USING (oid) GROUP BY 1, 2, 3 ORDER BY max(depth)"""

# The statements that make one view again, in order.
_REMAKE = """
    WITH v AS (SELECT *, {name} AS name, {kind} AS kind FROM pg_class WHERE oid = {oid})
    SELECT statement FROM (
        SELECT 1, format('CREATE %s %s %s AS %s %s', kind, name,
            'WITH (' || array_to_string(reloptions, ', ') || ')', rtrim(pg_get_viewdef(oid), ';'),
            CASE WHEN NOT relispopulated THEN 'WITH NO DATA' END) FROM v
        UNION ALL SELECT 2, format('GRANT %s %s ON %s TO %s %s', privilege_type, part, name,
            coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM v, LATERAL (
            SELECT '', relacl UNION ALL
            SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = v.oid
        ) parts (part, acl), aclexplode(acl)
        UNION ALL SELECT 3, format('COMMENT ON %s IS %L',
            coalesce('COLUMN ' || name || '.' || quote_ident(attname), kind || ' ' || name),
            description)
        FROM v JOIN pg_description ON objoid = v.oid AND classoid = 'pg_class'::regclass
            LEFT JOIN pg_attribute ON attrelid = v.oid AND attnum = objsubid
        UNION ALL SELECT 3, pg_get_indexdef(indexrelid) FROM v JOIN pg_index ON indrelid = v.oid
        UNION ALL SELECT 3, pg_get_triggerdef(t.oid) FROM v JOIN pg_trigger t ON tgrelid = v.oid
        UNION ALL SELECT 3, pg_get_ruledef(r.oid) FROM v JOIN pg_rewrite r ON ev_class = v.oid
        WHERE rulename <> '_RETURN'
        UNION ALL SELECT 4, format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole) FROM v
    ) steps (step, statement) ORDER BY step"""

# A new view gets its maker's default grants, which the old one may not have had.
_REVOKE_DEFAULTS = """
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', {name},
        coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM pg_class, aclexplode(relacl) WHERE oid = {name}::regclass AND grantee <> relowner"""


@contextmanager
def views_set_aside(sql: Dialect, target: Target, column: str) -> Iterator[None]:
    table = sql.literal(sql.table(target))
    views = sql.query(_READERS.format(table=table, column=sql.literal(column)))
    scripts = [
        sql.query(_REMAKE.format(oid=oid, name=sql.literal(name), kind=sql.literal(kind)))
        for oid, name, kind in views
    ]
    for _, name, kind in reversed(views):
        with _blaming(name, target, column):
            sql.execute(f"DROP {kind} {name}")
    yield
    for (_, name, _), (create, *rest) in zip(views, scripts, strict=True):
        with _blaming(name, target, column):
            sql.execute(*create)
            for (statement,) in [
                *sql.query(_REVOKE_DEFAULTS.format(name=sql.literal(name))),
                *rest,
            ]:
                sql.execute(statement)


@contextmanager
def _blaming(view: str, target: Target, column: str) -> Iterator[None]:
    try:
        yield
    except (FixData, FixSettings) as error:
        raise FixSettings(
            f"Column `{column}` of {target} has to change type, and the view {view}, which reads "
            "it, could not be made again.",
            "Drop the view, sync, and create it anew; or make the destination's user a member of "
            "the role that owns it.",
            detail=error.detail or error.cause,
        ) from None

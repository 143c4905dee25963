"""The modes that keep a row's earlier versions. History ends each one; append only adds."""

from collections.abc import Collection, Mapping

from headrace.contract import Action, types
from headrace.contract.destination import (
    ACTION,
    ACTIVE,
    FILE,
    FOREVER,
    VALID_FROM,
    VALID_TO,
    VERSION_COLUMNS,
    Applied,
)
from headrace_destinations.sql import logged
from headrace_destinations.sql.dialect import Merge
from headrace_destinations.sql.grammar import ALWAYS, NEVER
from headrace_destinations.sql.mirror import (
    CHANGE,
    NTH,
    ORIGIN,
    REFILED,
    Staged,
    count_changes,
    shares_keys,
)
from headrace_destinations.sql.table import SqlTable

_NEXT_CHANGE = "#next_change"
_FIVETRANS_FOREVER = "9999-12-31 23:59:59.999+00"


def apply(table: SqlTable, staged: Staged, *, from_log: bool) -> Applied:
    sql = table.sql
    change, nth = map(sql.quote, (CHANGE, NTH))
    changes = _classify(table, staged, from_log=from_log)
    counts = count_changes(table, changes)
    if table.shape.mode == "append":
        _add(table, staged.columns, f"{changes} s WHERE {change} <> 'moved'", {})
        return Applied(counts["new"] + counts["changed"])

    shared_keys = shares_keys(table, staged, changes)
    valid_from, valid_to, active, next_change = map(
        sql.quote, (VALID_FROM, VALID_TO, ACTIVE, _NEXT_CHANGE)
    )
    window = f"OVER (PARTITION BY {table.groups('s')} ORDER BY {valid_from})"
    query = f"""
        SELECT {table.listed(staged.columns, "s")}, {change}, row_number() {window} AS {nth},
            lead({valid_from}) {window} AS {valid_to}, lead({change}) {window} AS {next_change}
        FROM {changes} s"""
    versions = table.scratch(f"AS {query}", table.shape.key)
    sql.analyze(versions, [*table.shape.key, CHANGE])
    first = f"{table.same_key()} AND {table.live('t')} AND s.{nth} = 1"
    if counts["moved"]:
        origin = {name: f"s.{name}" for name in map(sql.quote, set(staged.columns) & set(ORIGIN))}
        sql.merge(Merge(table.name, versions, f"{first} AND s.{change} = 'moved'", origin))
    if counts["changed"] or counts["gone"]:
        at = _end(table, f"s.{valid_from}", f"s.{change}")
        ended = ending(table, at, sql.whether(f"s.{change} = 'gone'"))
        table.displace(f"{first} AND s.{change} <> 'moved'", versions)
        sql.merge(Merge(table.name, versions, f"{first} AND s.{change} <> 'moved'", ended))
    end = _end(table, f"s.{valid_to}", f"s.{next_change}")
    extent = {
        valid_to: f"coalesce({end}, {_forever(table)})",
        active: sql.whether(f"s.{valid_to} IS NULL"),
        table.deleted: sql.whether(f"s.{next_change} = 'gone'"),
    }
    _add(table, staged.columns, f"{versions} s WHERE {change} IN ('new', 'changed')", extent)
    return Applied(counts["new"], counts["changed"], counts["gone"], shared_keys)


def rebuild(
    table: SqlTable, staged: Staged, bridge: Mapping[str, str], scope: Collection[str] | None
) -> Applied:
    """Of a history: every active version ends, and every row begins one under the new key."""
    sql, live = table.sql, f"{table.live('t')} AND {table.in_scope('t', scope)}"
    lives_on = NEVER
    if bridge:
        sql.look_up(staged.name, list(bridge.values()))
        paired = " AND ".join(table.paired(bridge))
        lives_on = f"EXISTS (SELECT 1 FROM {staged.name} s WHERE {paired})"
    before, now = table.count(f"{table.name} t WHERE {live}"), table.count(staged.name)
    gone = table.count(f"{table.name} t WHERE {live} AND NOT {lives_on}")
    table.forget_keys()
    table.index()
    table.displace(f"{table.live('t')} AND {lives_on} OR {live}")
    for chosen, deleted in ((f"{table.live('t')} AND {lives_on}", sql.false), (live, sql.true)):
        ended = ending(table, table.moment(), deleted)
        sql.change(table.name, sql.updating(table.name, ended, chosen))
    extent = {sql.quote(VALID_TO): _forever(table), sql.quote(ACTIVE): sql.true}
    _add(table, staged.columns, f"{staged.name} s", extent)
    carried = min(before - gone, now)
    return Applied(now - carried, carried, gone, staged.shared_keys)


def ending(table: SqlTable, at: str, deleted: str) -> dict[str, str]:
    """What a history's active version is set to when it ends."""
    sql, (valid_to, active) = table.sql, map(table.sql.quote, (VALID_TO, ACTIVE))
    return {valid_to: at, active: sql.false, table.deleted: deleted, table.synced_at: sql.now}


def begin(table: SqlTable) -> str | None:
    """A mirror's rows become the first versions. Returns when the latest of them begins."""
    sql, synced_at = table.sql, table.synced_at
    latest = sql.canonical(f"max({synced_at})", types.TIMESTAMPTZ)
    [(begins,)] = sql.query(f"SELECT {latest} FROM {table.name}")
    deleted = table.is_deleted("t")
    values = {
        VALID_FROM: synced_at,
        VALID_TO: f"CASE WHEN {deleted} THEN {synced_at} ELSE {_forever(table)} END",
        ACTIVE: sql.whether(f"NOT {deleted}"),
    }
    _set_all(table, {name: values[name] for name in VERSION_COLUMNS[table.shape.mode]})
    return None if begins is None else str(begins)


def end(table: SqlTable) -> None:
    """Only the last version of each row stays, as a mirror has it."""
    sql, valid_from = table.sql, table.sql.quote(VALID_FROM)
    if key := table.shape.key:
        newest = table.newest(ALWAYS, table.listed([*key, VALID_FROM], "t"))
        latest = table.scratch(f"AS SELECT * FROM {newest} n", key)
        earlier = f"{table.same_key()} AND t.{valid_from} < s.{valid_from}"
        sql.change(table.name, sql.deleting(table.name, earlier, latest))
    if table.shape.mode == "history":  # those that ended under an earlier key
        ended = f"NOT {table.live('t')} AND NOT {table.is_deleted('t')}"
        sql.change(table.name, sql.deleting(table.name, ended))
    _set_all(table, dict.fromkeys(VERSION_COLUMNS[table.shape.mode], "NULL"))


def _classify(table: SqlTable, staged: Staged, *, from_log: bool) -> str:
    """A scratch table of the rows that differ from the version before them."""
    sql, listed = table.sql, table.listed(staged.columns, "s")
    change, nth, action, refiled = map(sql.quote, (CHANGE, NTH, ACTION, REFILED))
    values = [column for column in staged.values if column != VALID_FROM]
    origin = [column for column in staged.columns if column in ORIGIN]
    deletes = f"s.{action} = {Action.DELETE}" if from_log else NEVER

    def classified(had: str) -> str:
        return f"""SELECT {listed},
            CASE WHEN {deletes} THEN CASE WHEN {had} THEN 'gone' END
                WHEN NOT ({had}) THEN 'new'
                WHEN {table.differs(values)} THEN 'changed'
                WHEN {table.differs(origin)} THEN 'moved' END AS {change},
            CASE WHEN {had} AND ({table.differs({FILE} & set(origin))}) THEN 1 END AS {refiled}"""

    rows, later = staged.name, ""
    if from_log:  # no one ever saw what a transaction wrote and then wrote over
        last = logged.last_of_each(table, staged, ALWAYS, VALID_FROM)
        window = f"PARTITION BY {table.groups('s')} ORDER BY {sql.quote(VALID_FROM)}"
        kept = f"NOT {deletes}" if table.shape.mode == "append" else ALWAYS
        rows = table.scratch(
            f"AS SELECT s.*, row_number() OVER ({window}) AS {nth} FROM ({last}) s WHERE {kept}",
            [*table.shape.key, NTH],
        )
        sql.analyze(rows, [*table.shape.key, NTH])
        later = f"""WHERE s.{nth} = 1 UNION ALL {classified(f"t.{action} <> {Action.DELETE}")}
            FROM {rows} s JOIN {rows} t ON {table.same_key()} AND t.{nth} = s.{nth} - 1"""
    return table.scratch(f"""AS SELECT * FROM (
        {classified(f"t.{table.deleted} IS NOT NULL")}
        FROM {rows} s LEFT JOIN {table.current(rows)} t ON {table.same_key()} {later}
    ) classified WHERE {change} IS NOT NULL""")


def _add(table: SqlTable, columns: list[str], rows: str, more: Mapping[str, str]) -> None:
    more = {**table.stamps, **more}
    names = ", ".join([table.listed(columns), *more])
    values = ", ".join([table.listed(columns, "s"), *more.values()])
    table.sql.change(table.name, f"INSERT INTO {table.name} ({names}) SELECT {values} FROM {rows}")


def _set_all(table: SqlTable, values: Mapping[str, str]) -> None:
    quoted = {table.sql.quote(name): value for name, value in values.items()}
    table.sql.change(table.name, table.sql.updating(table.name, quoted, ALWAYS))


def _forever(table: SqlTable) -> str:
    return table.sql.instant(_FIVETRANS_FOREVER if table.sql.system_names else FOREVER)


def _end(table: SqlTable, following: str, change: str) -> str:
    """Fivetran ends a version a millisecond before the next one begins."""
    if not table.sql.system_names:
        return following
    before = table.sql.just_before.format(following)
    return f"CASE WHEN {change} = 'gone' THEN {following} ELSE {before} END"

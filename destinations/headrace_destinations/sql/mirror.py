"""Landing rows: stage them, classify them against the table, apply the difference."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from headrace.contract import types
from headrace.contract.destination import (
    FILE,
    LINE,
    ROW_ID,
    Applied,
    RepeatedKeys,
    Stream,
)
from headrace_destinations.sql.dialect import Merge
from headrace_destinations.sql.grammar import ALWAYS
from headrace_destinations.sql.table import SqlTable

# No landed column can have these names.
ORDER, NTH, CHANGE, REFILED = "#order", "#nth", "#change", "#refiled"
# Where a row came from. A change in these alone is recorded, but is no change to the row.
ORIGIN = (FILE, LINE, ROW_ID)


@dataclass(frozen=True)
class Staged:
    name: str
    columns: list[str]
    shared_keys: bool

    @property
    def values(self) -> list[str]:
        return [column for column in self.columns if column not in ORIGIN]


def load_first(table: SqlTable, rows: Stream, *, distinct: bool) -> Applied | None:
    """Straight into the table. None, with nothing loaded, if a key turns out to repeat."""
    inserted = table.append(rows())
    if not distinct and has_repeats(table, table.name):
        table.sql.execute(f"DELETE FROM {table.name}")
        return None
    return Applied(inserted=inserted)


def stage(table: SqlTable, rows: Stream, *, distinct: bool) -> Staged:
    """The rows in a scratch table, one to a key."""
    reader = rows()
    columns = reader.schema.names
    if distinct:
        return Staged(table.stage(reader), columns, shared_keys=False)
    staged = table.stage(numbered(reader), {ORDER: types.INTEGER})
    if not has_repeats(table, staged):
        return Staged(staged, columns, shared_keys=False)
    if table.shape.key == (ROW_ID,):
        _number_equal_rows(table, staged)
        return Staged(staged, columns, shared_keys=False)
    if FILE in columns:
        _refuse_repeats_within_a_file(table, staged)
    _keep_last_of_each_key(table, staged)
    return Staged(staged, columns, shared_keys=FILE in columns)


def classify(table: SqlTable, staged: Staged) -> str:
    """A scratch table of the staged rows that are not the same as their live row."""
    change = table.sql.quote(CHANGE)
    origin = [column for column in staged.columns if column in ORIGIN]
    refiled = f"t.{table.deleted} IS NOT NULL AND ({table.differs({FILE} & set(origin))})"
    changes = f"""AS SELECT * FROM (
        SELECT {table.listed(staged.columns, "s")},
            CASE WHEN t.{table.deleted} IS NULL THEN 'new'
                WHEN {table.differs(staged.values)} THEN 'changed'
                WHEN {table.differs(origin)} THEN 'moved' END AS {change},
            CASE WHEN {refiled} THEN 1 END AS {table.sql.quote(REFILED)}
        FROM {staged.name} s LEFT JOIN {table.name} t ON {table.same_key()} AND {table.live("t")}
    ) classified WHERE {change} IS NOT NULL"""
    return table.scratch(changes, table.shape.key)


def apply(table: SqlTable, staged: Staged, changes: str) -> Applied:
    sql, change = table.sql, table.sql.quote(CHANGE)
    sql.analyze(changes, [*table.shape.key, CHANGE])
    counts = count_changes(table, changes)
    shared_keys = shares_keys(table, staged, changes)
    fixed = [column for column in table.shape.key if not table.equals_loosely(column)]
    written = [sql.quote(column) for column in staged.columns if column not in fixed]
    updates = {column: f"s.{column}" for column in written}
    updates[table.synced_at] = (
        f"CASE s.{change} WHEN 'changed' THEN {sql.now} ELSE t.{table.synced_at} END"
    )
    if counts["new"] or counts["changed"]:
        displaced = f"s.{change} = CASE WHEN {table.live('t')} THEN 'changed' ELSE 'new' END"
        table.displace(f"{table.same_key()} AND {displaced}", changes)
    if counts["new"]:
        _make_way_for_returning_keys(table, changes)
    if counts:
        sql.merge(
            Merge(
                table.name,
                changes,
                matched=f"{table.same_key()} AND {table.live('t')} AND s.{change} <> 'new'",
                updates=updates if counts["changed"] or counts["moved"] else {},
                new=f"s.{change} = 'new'",
                inserts=list(map(sql.quote, staged.columns)) if counts["new"] else [],
                stamps=table.stamps,
            )
        )
    return Applied(counts["new"], counts["changed"], shared_keys=shared_keys)


def rebuild(
    table: SqlTable, staged: Staged, bridge: Mapping[str, str], scope: Collection[str] | None
) -> Applied:
    """Pair each live row with at most one staged row, and write the pairs back."""
    sql = table.sql
    nth, change = sql.quote(NTH), sql.quote(CHANGE)

    def ranked(rows: str, columns: Collection[str], condition: str) -> str:
        kinds = table.shape.columns
        group = ", ".join(sql.as_group(table.exact("r", c), kinds[c]) for c in columns)
        order = table.listed(table.shape.key, "r")
        window = f"{group and f'PARTITION BY {group}'} ORDER BY {order}"
        query = f"SELECT r.*, row_number() OVER ({window}) AS {nth} FROM {rows} r WHERE {condition}"
        return table.joinable(query, [NTH, *columns])

    values = [
        f"CASE WHEN s.{nth} IS NULL THEN t.{name} ELSE s.{name} END AS {name}"
        if column in staged.columns
        else f"t.{name}"
        for column, name in ((column, sql.quote(column)) for column in table.shape.columns)
    ]
    in_scope = table.in_scope("t", scope)
    before = ranked(table.name, bridge.keys(), table.live("r"))
    after = ranked(staged.name, bridge.values(), ALWAYS)
    on = " AND ".join([*table.paired(bridge), f"t.{nth} = s.{nth}"])
    select = f"""SELECT {", ".join(values)}, t.{table.synced_at},
        CASE WHEN t.{nth} IS NULL THEN 'new'
            WHEN s.{nth} IS NULL THEN CASE WHEN {in_scope} THEN 'gone' ELSE 'same' END
            WHEN {table.differs(staged.values)} THEN 'changed' ELSE 'same' END AS {change}"""
    rebuilt = table.scratch(
        f"AS {select} FROM {before} t FULL JOIN {after} s ON {on}"
        if sql.joins_by_hash
        else f"""AS {select} FROM {before} t LEFT JOIN {after} s ON {on}
            UNION ALL {select} FROM {after} s LEFT JOIN {before} t ON {on} WHERE t.{nth} IS NULL"""
    )

    table.forget_keys()
    table.index()
    differs = table.differs(staged.values)
    moves = f"s.{nth} IS NULL AND {in_scope} OR s.{nth} IS NOT NULL AND ({differs})"
    table.displace(moves, rows=f"{before} t LEFT JOIN {after} s ON {on}")
    sql.change(table.name, sql.deleting(table.name, table.live("t")))
    columns = table.listed(table.shape.columns)
    written = f"""
        INSERT INTO {table.name} ({columns}, {table.synced_at}, {table.deleted})
        SELECT {columns},
            CASE {change} WHEN 'same' THEN {table.synced_at} ELSE {sql.now} END,
            {sql.whether(f"{change} = 'gone'")}
        FROM {rebuilt}"""
    sql.change(table.name, written)
    counts = count_changes(table, rebuilt)
    return Applied(counts["new"], counts["changed"], counts["gone"], staged.shared_keys)


def count_changes(table: SqlTable, changes: str) -> Counter[str]:
    change = table.sql.quote(CHANGE)
    counted = table.sql.query(f"SELECT {change}, count(*) FROM {changes} GROUP BY {change}")
    return Counter({kind: count for kind, count in counted})  # noqa: C416


def shares_keys(table: SqlTable, staged: Staged, changes: str) -> bool:
    """Whether some key has come from more than one file."""
    refiled = f"{changes} WHERE {table.sql.quote(REFILED)} = 1"
    return staged.shared_keys or (FILE in staged.columns and table.count(refiled) > 0)


def _make_way_for_returning_keys(table: SqlTable, changes: str) -> None:
    sql = table.sql
    returning = f"{table.same_key()} AND {table.is_deleted('t')} AND s.{sql.quote(CHANGE)} = 'new'"
    sql.change(table.name, sql.deleting(table.name, returning, changes))


def has_repeats(table: SqlTable, rows: str) -> bool:
    repeats = f"SELECT 1 FROM {rows} r GROUP BY {table.groups('r')} HAVING count(*) > 1"
    return bool(table.sql.query(table.sql.first(1, repeats)))


def _repeats(table: SqlTable, staged: str, direction: str) -> tuple[str, str]:
    """A condition and a source that find all but the first row of each key, numbered from 2."""
    order, nth = table.sql.quote(ORDER), table.sql.quote(NTH)
    window = f"PARTITION BY {table.groups('r')} ORDER BY {order} {direction}"
    ranked = f"SELECT {order}, row_number() OVER ({window}) AS {nth} FROM {staged} r"
    table.sql.look_up(staged, [ORDER])
    return f"s.{nth} > 1 AND s.{order} = t.{order}", table.joinable(ranked, [ORDER])


def _number_equal_rows(table: SqlTable, staged: str) -> None:
    sql, row_id = table.sql, table.sql.quote(ROW_ID)
    numbered_id = {row_id: sql.joined(f"t.{row_id}", "'-'", f"s.{sql.quote(NTH)}")}
    sql.execute(sql.updating(staged, numbered_id, *_repeats(table, staged, "ASC")))


def _keep_last_of_each_key(table: SqlTable, staged: str) -> None:
    table.sql.execute(table.sql.deleting(staged, *_repeats(table, staged, "DESC")))


def _refuse_repeats_within_a_file(table: SqlTable, staged: str) -> None:
    file, line = table.sql.quote(FILE), table.sql.quote(LINE)
    window = f"PARTITION BY {table.sql.as_group('file_name', types.TEXT)} ORDER BY first_line"
    repeats = table.sql.query(f"""
        SELECT file_name, first_line, last_line FROM (
            SELECT repeats.*, row_number() OVER ({window}) AS nth FROM (
                SELECT min({file}) AS file_name, min({line}) AS first_line, max({line}) AS last_line
                FROM {staged} r GROUP BY {table.groups("r", FILE)} HAVING count(*) > 1
            ) repeats
        ) ranked WHERE nth = 1 ORDER BY 1""")
    if repeats:
        raise RepeatedKeys({name: (first, last) for name, first, last in repeats})


def numbered(rows: pa.RecordBatchReader) -> pa.RecordBatchReader:
    def batches() -> Iterator[pa.RecordBatch]:
        before = 0
        for batch in rows:
            yield batch.append_column(ORDER, pa.arange(before, before + batch.num_rows))
            before += batch.num_rows

    schema = rows.schema.append(pa.field(ORDER, pa.int64()))
    return pa.RecordBatchReader.from_batches(schema, batches())

"""One landed table inside a transaction: its columns, its side tables and its scratch tables."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from headrace.contract import Kind, TryAgain, Type, fingerprint, types
from headrace.contract.destination import (
    ACTIVE,
    BOOKKEEPING_SCHEMA,
    DELETED,
    FILE,
    SYNCED_AT,
    VALID_FROM,
    Shape,
    Stream,
    Target,
)
from headrace_destinations.sql.dialect import Dialect
from headrace_destinations.sql.grammar import ALWAYS, NEVER

SYSTEM = {SYNCED_AT: types.TIMESTAMPTZ, DELETED: types.BOOLEAN}
UNTIL = "#until"
"""Of a before-image, when its row was changed."""
_SCAN_ROWS = 2_000


class SqlTable:
    """In its statements the landed table is `t`, and what it is matched with is `s`."""

    shape: Shape
    at: str

    def __init__(self, sql: Dialect, target: Target) -> None:
        self.sql, self.listed, self.count = sql, sql.listed, sql.count
        self.target = target
        self.name = sql.table(target)
        self.deleted = sql.quote(DELETED)
        self.synced_at = sql.quote(SYNCED_AT)
        self.seen = Target(BOOKKEEPING_SCHEMA, f"seen_{fingerprint(*target)}")
        self.missing = Target(BOOKKEEPING_SCHEMA, f"missing_{fingerprint(*target)}")
        self.images = Target(BOOKKEEPING_SCHEMA, f"before_{fingerprint(*target)}")
        self._keeps_images = False
        self._scratch: list[str] = []

    def create(self, columns: Mapping[str, Type]) -> None:
        self.forget_keys()  # of an earlier table by this name
        self.forget_images()
        self.sql.create_schema(self.target.schema)
        synced_at, deleted = self.definitions(SYSTEM)
        system = [
            f"{synced_at} DEFAULT {self.sql.now} NOT NULL",
            f"{deleted} DEFAULT {self.sql.false} NOT NULL",
        ]
        definitions = ", ".join([*self.definitions(columns), *system])
        created = f"CREATE TABLE {self.name} ({definitions}){self.sql.table_options}"
        self.sql.alter(self.target, created, makes=DELETED)

    def add_column(self, name: str, type_: Type, *, copy_of: str | None = None) -> None:
        self.sql.alter(self.target, self.sql.adding(self.name, name, type_), makes=name)
        holders = [self.target]
        if self.sql.exists(self.images):
            holders.append(self.images)
            if self.images in self._side_tables_with(name):  # it was dropped by hand
                self.sql.retype(self.images, name, type_, "NULL")
            else:
                added = self.sql.adding(self.sql.table(self.images), name, type_)
                self.sql.alter(self.images, added, makes=name)
        for holder in holders if copy_of else ():
            self.sql.retype(holder, name, type_, self.sql.quote(copy_of or ""))

    def converts(self, column: str, old: Type, new: Type) -> bool:
        sql, value = self.sql, self.sql.quote(column)
        was = sql.canonical(value, old)
        there = sql.try_cast(was, new)
        back = sql.canonical(sql.try_cast(sql.canonical(there, new), old), old)
        changed = sql.differ(*(sql.as_key(text, types.TEXT) for text in (back, was)))
        if old.kind is Kind.TEXT:  # 1.50 is a decimal too, though its canonical text is 1.5
            texts = (sql.as_key(text, old) for text in (sql.shown(there, new), value))
            changed += f" AND {sql.differ(*texts)}"
        probes = (sql.first(1, f"SELECT 1 FROM {each} WHERE {changed}") for each in self.holders())
        return all(map(sql.finds_none, probes))

    def holders(self) -> list[str]:
        """The tables that have its rows: itself, and its before-images."""
        return [self.name, *[self.sql.table(self.images)] * self.sql.exists(self.images)]

    def retype(self, column: str, old: Type, new: Type) -> None:
        value = self.sql.cast(self.sql.canonical(self.sql.quote(column), old), new)
        for target in (self.target, *self._side_tables_with(column)):
            self.sql.retype(target, column, new, value)

    def _side_tables_with(self, column: str) -> list[Target]:
        return sorted(
            Target(schema, table)
            for schema, table, name in self.sql.columns([BOOKKEEPING_SCHEMA])
            if name == self.sql.stored(column)
            and Target(schema, table) in (self.seen, self.missing, self.images)
        )

    def keep_images(self) -> None:
        columns = {**self.shape.columns, **SYSTEM, UNTIL: types.TIMESTAMPTZ}
        self.sql.create(self.images, ", ".join(self.definitions(columns)))
        self._keeps_images = True

    def forget_images(self) -> None:
        self.sql.drop(self.images)

    def displace(self, where: str, source: str = "", *, rows: str = "") -> None:
        """The rows that meet the condition are about to be changed or removed. Each may match
        one row of `source` at most. `rows` stands for the whole FROM clause."""
        if self._keeps_images:
            rows = rows or f"{source and f'{source} s, '}{self.name} t"
            images, columns = self.sql.table(self.images), [*self.shape.columns, *SYSTEM]
            self.sql.change(
                images,
                f"INSERT INTO {images} ({self.listed([*columns, UNTIL])}) "
                f"SELECT {self.listed(columns, 't')}, {self.sql.now} "
                f"FROM {rows} WHERE {where}",
            )

    @property
    def stamps(self) -> dict[str, str]:
        """What a new row's system columns must be given."""
        given = {self.synced_at: self.sql.now, self.deleted: self.sql.false}
        return given if self.shape.adopted else {}

    def files(self) -> set[str]:
        live = f"FROM {self.name} t WHERE {self.live('t')}"
        file = self.listed([FILE], "t")
        grouped = f"SELECT min({file}) {live} GROUP BY {self.sql.as_group(file, types.TEXT)}"
        return {name or "" for (name,) in self.sql.query(grouped)}

    def settle(self, state: str) -> None:
        """Columns change in the same transaction as the rows, so there is nothing to do."""

    def index(self) -> None:
        self.sql.index(self.target, self.shape.key)

    def count_live(self) -> int:
        return self.count(f"{self.name} t WHERE {self.live('t')}")

    def copy(self, source: Target) -> None:
        columns, rows = self.listed([*self.shape.columns, *SYSTEM]), self.sql.table(source)
        self.sql.change(
            self.name, f"INSERT INTO {self.name} ({columns}) SELECT {columns} FROM {rows}"
        )

    def live(self, alias: str) -> str:
        """A condition: the source has the row, as far as the table's mode takes notice."""
        if self.shape.mode == "history":
            return self.sql.is_true(f"{alias}.{self.sql.quote(ACTIVE)}")
        return f"NOT {self.is_deleted(alias)}"

    def is_deleted(self, alias: str) -> str:
        return self.sql.is_true(f"{alias}.{self.deleted}")

    def current(self, keys: str) -> str:
        """A subquery with the live row of each key in the table `keys`, and perhaps others."""
        rows = self.name
        if self.shape.mode == "append":
            rows = self.newest(self.among(keys), "t.*")
        return f"(SELECT * FROM {rows} t WHERE {self.live('t')})"

    def among(self, keys: str) -> str:
        """A condition: the row's key is in the table `keys`."""
        self.sql.look_up(keys, self.shape.key)
        return f"EXISTS (SELECT 1 FROM {keys} s WHERE {self.same_key()})"

    def newest(self, condition: str, columns: str) -> str:
        """Something to join with: of the versions that meet the condition, each key's last."""
        valid_from, nth = self.sql.quote(VALID_FROM), self.sql.quote("#newest")
        window = f"PARTITION BY {self.groups('t')} ORDER BY t.{valid_from} DESC"
        query = f"""SELECT * FROM (
            SELECT {columns}, row_number() OVER ({window}) AS {nth} FROM {self.name} t
            WHERE {condition}
        ) ranked WHERE {nth} = 1"""
        return self.joinable(query, self.shape.key)

    def moment(self) -> str:
        return self.sql.instant(self.at)

    def scan(self) -> Iterator[pa.RecordBatch]:
        columns = {**self.shape.columns, **SYSTEM}
        texts = [self.sql.canonical(self.sql.quote(name), type_) for name, type_ in columns.items()]
        for rows in self.sql.pages(f"SELECT {', '.join(texts)} FROM {self.name}", _SCAN_ROWS):
            arrays = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
            yield pa.RecordBatch.from_arrays(arrays, list(columns))

    def replace(self, rows: Stream) -> None:
        self.forget_keys()
        self.sql.change(self.name, self.sql.emptying(self.name))
        self.append(rows())
        self.sql.analyze(self.name, self.shape.columns)  # statistics hold sample values

    def append(self, rows: pa.RecordBatchReader) -> int:
        return self.load(self.name, rows, {**self.shape.columns, **SYSTEM})

    def load(self, table: str, rows: pa.RecordBatchReader, columns: Mapping[str, Type]) -> int:
        """Some warehouses skip rows without raising, so count them on both sides."""
        sent = 0

        def counted() -> Iterator[pa.RecordBatch]:
            nonlocal sent
            for batch in rows:
                sent += batch.num_rows
                yield batch

        reader = pa.RecordBatchReader.from_batches(rows.schema, counted())
        loaded = self.sql.load(table, reader, columns)
        if loaded != sent:
            raise TryAgain(f"The destination took {loaded:,} of {sent:,} rows, so none were kept.")
        return loaded

    def scratch(self, definition: str, *joined_on: Sequence[str]) -> str:
        self._scratch.append(name := self.sql.scratch(len(self._scratch), definition))
        for columns in joined_on:
            self.sql.look_up(name, columns)
        return name

    def joinable(self, query: str, columns: Sequence[str]) -> str:
        """The rows of `query`, as something that is quick to join on `columns`."""
        return f"({query})" if self.sql.joins_by_hash else self.scratch(f"AS {query}", columns)

    def stage(self, rows: pa.RecordBatchReader, extra: Mapping[str, Type] | None = None) -> str:
        known = {**self.shape.columns, **(extra or {})}
        columns = {name: known[name] for name in rows.schema.names}
        staged = self.scratch(f"({', '.join(self.definitions(columns))})")
        self.load(staged, rows, columns)
        self.sql.analyze(staged, [name for name in columns if name in (*self.shape.key, FILE)])
        return staged

    def in_scope(self, alias: str, files: Collection[str] | None) -> str:
        """A condition: the row came from one of `files`. None stands for the whole table."""
        if not files:
            return ALWAYS if files is None else NEVER
        listed = self.stage(pa.table({FILE: list(files)}).to_reader(), {FILE: types.TEXT})
        self.sql.look_up(listed, [FILE])
        ours, theirs = (
            self.sql.as_key(self.listed([FILE], each), types.TEXT) for each in (alias, "f")
        )
        among = f"{ours} IN (SELECT {theirs} FROM {listed} f)"
        return f"({among} OR {self.listed([FILE], alias)} IS NULL)" if "" in files else among

    def drop_scratch(self) -> None:
        while self._scratch:
            self.sql.execute(f"DROP TABLE {self._scratch.pop()}")

    def forget_keys(self) -> None:
        self.sql.drop(self.seen)
        self.sql.drop(self.missing)

    def definitions(self, columns: Mapping[str, Type]) -> list[str]:
        return [self.sql.column(name, type_) for name, type_ in columns.items()]

    def groups(self, alias: str, *more: str) -> str:
        """What to group or partition by: the key, and `more` columns."""
        return ", ".join(
            self.sql.as_group(self.listed([column], alias), self.shape.columns[column])
            for column in (*self.shape.key, *more)
        )

    def same_key(self, one: str = "t", other: str = "s") -> str:
        return self.same(self.shape.key, one, other)

    def same(self, columns: Iterable[str], one: str = "t", other: str = "s") -> str:
        pairs = [
            [self.sql.as_key(self.listed([k], a), self.shape.columns[k]) for a in (one, other)]
            for k in columns
        ]
        if self.shape.null_keys:
            return " AND ".join(self.sql.same_or_both_null(a, b) for a, b in pairs)
        return " AND ".join(f"{a} = {b}" for a, b in pairs)

    def paired(self, bridge: Mapping[str, str]) -> list[str]:
        """Conditions: each of `t`'s columns has the value of the one in `s` that it maps to."""
        return [
            self.sql.same_or_both_null(self.exact("t", old), self.exact("s", new))
            for old, new in bridge.items()
        ]

    def equals_loosely(self, column: str) -> bool:
        return self.sql.exactly(column, self.shape.columns[column]) != column

    def exact(self, alias: str, column: str) -> str:
        return self.sql.exactly(f"{alias}.{self.sql.quote(column)}", self.shape.columns[column])

    def differs(self, columns: Iterable[str]) -> str:
        pairs = {self.exact("t", column): self.exact("s", column) for column in columns}
        return self.sql.any_differ(pairs) if pairs else NEVER

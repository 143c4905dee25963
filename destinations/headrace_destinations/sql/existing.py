"""Keeping somebody else's table in step: stage, classify, apply, and leave no trace."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import ClassVar

import pyarrow as pa

from headrace.contract import FixData, Kind, Type
from headrace.contract.existing import NOW, Difference, ExistingColumn, RepeatedKey, Terms
from headrace_destinations.sql.dialect import Dialect
from headrace_destinations.sql.grammar import NEVER

_NEW = "#new"


class SqlExisting(ABC):
    """`ExistingTable`, in SQL. In its statements the table is `t`, and a temporary one `s`.

    Rows are staged in columns of the table's own types, so the database says what fits them and
    which keys are the same.
    """

    row_digest: ClassVar = ""
    """A whole number, from `{}`: the columns that `digested` gives."""
    with_own_keys: ClassVar = ""
    """What lets an insertion give a key that the table would generate."""

    def __init__(self, sql: Dialect, name: str, columns: Mapping[str, ExistingColumn]) -> None:
        self.sql, self.name, self.columns = sql, name, columns

    @abstractmethod
    def exact(self, value: str) -> str:
        """Of a text column, as it must be compared: `a` is not `A`."""

    def digested(self, value: str) -> str:
        return value

    def spelled(self, column: str, cells: pa.Array) -> pa.Array:
        """For a type that does not read our canonical text."""
        return cells

    def default(self, column: str) -> str:
        return "DEFAULT"

    def temporary(self, name: str, query: str) -> str:
        """Make a table of the query's rows that is quick to search by key, and return its name."""
        self.sql.execute(f"CREATE TEMPORARY TABLE {(table := self.sql.quote(name))} AS {query}")
        self.sql.look_up(table, self.terms.keys)
        self.sql.analyze(table, self.terms.keys)
        return table

    def transaction(self) -> AbstractContextManager[None]:
        return self.sql.transaction()

    def digest(self, terms: Terms) -> int | None:
        self.terms = terms
        with suppress(FixData):  # a rare type has no form to be digested in
            return self._digest_of(f"{self.name} t") if self.row_digest else None
        return None

    def classify(
        self,
        terms: Terms,
        rows: pa.RecordBatchReader,
        types: Mapping[str, Type],
        missing: pa.RecordBatchReader | None,
    ) -> Difference:
        self.terms, self._written = terms, rows.schema.names
        keys, staged = self.sql.listed(terms.keys), self._stage("#staged", rows, types)
        repeats = f"SELECT {keys} FROM {staged} GROUP BY {keys} HAVING count(*) > 1"
        if repeated := self.sql.query(self.sql.first(1, repeats)):
            raise RepeatedKey(repeated[0])

        is_new = f"{self.sql.listed(terms.keys[:1], 't')} IS NULL"
        pairs = {self._exact("t", name): self._exact("s", name) for name in terms.updated}
        differs = self.sql.any_differ(pairs) if pairs else NEVER
        self._changes = self.temporary(
            "#changes",
            f"""SELECT s.*, CASE WHEN {is_new} THEN 1 ELSE 0 END AS {self.sql.quote(_NEW)}
            FROM {staged} s LEFT JOIN {self.name} t ON {self._same_key}
            WHERE {is_new} OR {self._is_marked} OR {differs}""",
        )
        suspects, blurred = f"{self.name} t", False
        if missing is not None:
            suspects = self._joined(self._stage("#missing", missing, types))
            spellings = {self._exact("t", key): self._exact("s", key) for key in terms.keys}
            otherwise = self.sql.any_differ(spellings)
            blurred = any(
                self.sql.count(f"{each} WHERE {otherwise}")
                for each in (suspects, self._joined(staged))
            )
        self._gone = self.temporary(
            "#gone",
            f"""SELECT DISTINCT {self.sql.listed(terms.keys, "t")} FROM {suspects}
            WHERE {self._is_live}
                AND NOT EXISTS (SELECT 1 FROM {staged} s WHERE {self._same_key})""",
        )
        new = self.sql.count(f"{self._changes} s WHERE {self._is_new}")
        self._found = Difference(
            new, self.sql.count(self._changes) - new, self.sql.count(self._gone), blurred
        )
        return self._found

    def count_live(self) -> int:
        return self.sql.count(f"{self.name} t WHERE {self._is_live}")

    def apply(self, *, insert: bool, delete: bool, digested: bool) -> int:
        """Deletions come last, so that no cascade takes a row that is about to refer to another.
        If the table's other unique columns refuse that, they come first."""
        before, found = digested and self._digest_of_the_touched(), self._found
        steps = [self._insert] * (insert and found.new > 0) + [self._update] * (found.changed > 0)
        steps += [self._delete] * (delete and found.gone > 0)
        self.sql.execute("SAVEPOINT headrace")
        try:
            for step in steps:
                step()
        except FixData:
            self.sql.execute("ROLLBACK TO SAVEPOINT headrace")
            for step in reversed(steps):
                step()
            there = f"EXISTS (SELECT 1 FROM {self.name} t WHERE {self._same_key})"
            if self.sql.count(f"{self._changes} s WHERE NOT {self._is_new} AND NOT {there}"):
                raise
        return digested and self._digest_of_the_touched() - before

    def _insert(self) -> None:
        values = {column: f"s.{column}" for column in map(self.sql.quote, self._written)}
        if (mark := self.terms.mark) and mark.otherwise is not None:
            values[self.sql.quote(mark.column)] = self._literal(mark.otherwise)
        self.sql.execute(
            f"INSERT INTO {self.name} ({', '.join(values)}) {self.with_own_keys}"
            f"SELECT {', '.join(values.values())} FROM {self._changes} s WHERE {self._is_new}"
        )

    def _update(self) -> None:
        sql, matched = self.sql, f"{self._same_key} AND NOT {self._is_new}"
        if mark := self.terms.mark:  # only where it is marked: the field may hold other states
            live = {sql.quote(mark.column): self._literal(mark.otherwise)}
            sql.execute(
                sql.updating(self.name, live, f"{matched} AND {self._is_marked}", self._changes)
            )
        if values := {column: f"s.{column}" for column in map(sql.quote, self.terms.updated)}:
            sql.execute(sql.updating(self.name, values, matched, self._changes))

    def _delete(self) -> None:
        if mark := self.terms.mark:
            marked = {self.sql.quote(mark.column): self._literal(mark.value)}
            self.sql.execute(self.sql.updating(self.name, marked, self._same_key, self._gone))
        else:
            self.sql.execute(self.deleting(self._same_key, self._gone))

    def deleting(self, where: str, source: str) -> str:
        return self.sql.deleting(self.name, where, source)

    def _stage(self, name: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> str:
        schema = rows.schema
        shape = f"SELECT {self.sql.listed(schema.names)} FROM {self.name} LIMIT 0"
        spelled = ([self.spelled(name, batch[name]) for name in schema.names] for batch in rows)
        batches = (pa.record_batch(arrays, schema=schema) for arrays in spelled)
        rows = pa.RecordBatchReader.from_batches(schema, batches)
        self.sql.load(table := self.temporary(name, shape), rows, types)
        self.sql.analyze(table, self.terms.keys)
        return table

    def _digest_of_the_touched(self) -> int:
        keys = self.sql.listed(self.terms.keys)
        touched = (f"(SELECT DISTINCT {keys} FROM {each})" for each in (self._changes, self._gone))
        return sum(self._digest_of(self._joined(each)) for each in touched)

    def _digest_of(self, rows: str) -> int:
        terms = self.terms
        names = [*terms.keys, *terms.updated, *([terms.mark.column] if terms.mark else [])]
        cells = ", ".join(self.digested(self.sql.listed([name], "t")) for name in names)
        return int(
            self.sql.query(f"SELECT sum({self.row_digest.format(cells)}) FROM {rows}")[0][0] or 0
        )

    def _joined(self, keys: str) -> str:
        return f"{keys} s JOIN {self.name} t ON {self._same_key}"

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"t.{key} = s.{key}" for key in map(self.sql.quote, self.terms.keys))

    @property
    def _is_new(self) -> str:
        return f"s.{self.sql.quote(_NEW)} = 1"

    @property
    def _is_marked(self) -> str:
        if not (mark := self.terms.mark):
            return NEVER
        there = f"{(column := self.sql.listed([mark.column], 't'))} IS NOT NULL"
        return there if mark.value == NOW else f"{there} AND {column} = {self._literal(mark.value)}"

    @property
    def _is_live(self) -> str:
        """A row with no key was never the source's."""
        keyed = (f"t.{self.sql.quote(key)} IS NOT NULL" for key in self.terms.keys)
        return " AND ".join([*keyed, f"NOT ({self._is_marked})"])

    def _literal(self, value: str | bool | None) -> str:
        mark = self.terms.mark
        assert mark
        if isinstance(value, bool):
            return self.sql.true if value else self.sql.false
        if value is None:
            return "NULL" if mark.value == NOW else self.default(mark.column)
        if self.columns[mark.column].type == Type(Kind.INTEGER):  # a bit takes no text
            return str(int(value))
        return self.sql.now if value == NOW else self.sql.literal(value)

    def _exact(self, alias: str, column: str) -> str:
        value, type_ = self.sql.listed([column], alias), self.columns[column].type
        return self.exact(value) if type_ is None or type_.kind is Kind.TEXT else value


def described(
    rows: Iterable[Sequence[object]], kinds: Mapping[str, Kind]
) -> dict[str, ExistingColumn]:
    """From each column's name, type name, places, and the three flags in their order. A type that
    `kinds` lacks is sent as text, for the database to read."""
    return {
        str(name): ExistingColumn(
            Type(kind := kinds.get(str(type_), Kind.TEXT)),
            None if places is None or kind is Kind.TEXT else int(str(places)),
            type_ in ("real", "float") and kind is Kind.FLOAT,
            *map(bool, flags),
        )
        for name, type_, places, *flags in rows
    }

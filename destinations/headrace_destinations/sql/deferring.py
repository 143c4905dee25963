"""The dialect of a warehouse in which every CREATE, ALTER and DROP commits.

Two things keep a write whole there. Changes to rows wait until all of its tables have been made,
and then run in one short transaction. Changes to columns are first written to a journal, in the
same transaction as the state that describes them, and whoever comes next finishes them before
writing to that table.
"""

import re
import secrets
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from headrace.contract import FixData, FixSettings, HeadraceError, Type, fingerprint, types
from headrace.contract.destination import BOOKKEEPING_SCHEMA, Target
from headrace_destinations.sql.dialect import Dialect, Merge, Row, merge_unless_there
from headrace_destinations.sql.grammar import ALWAYS, with_options

JOURNAL = Target(BOOKKEEPING_SCHEMA, "alterations")
_ADDS = r"^CREATE| ADD COLUMN .[^#]"
_HALF_WAY = (
    "A column of {} is changing its type. Remove what stands in the way, or move the table away "
    "to have it read again."
)


class Alteration(NamedTuple):
    schema_name: str
    table_name: str
    makes: str
    """A column whose presence shows it to be done, or after a `!`, whose absence does. Without
    one, it can safely be repeated."""
    statement: str


class DeferringDialect(Dialect):
    """Its scratch tables are ordinary ones, named after the connection that `owner` gives."""

    def __init__(self, scratch_schema: str = BOOKKEEPING_SCHEMA) -> None:
        self.owner = ""
        self._scratch_schema = scratch_schema
        self._tables: dict[str, set[str]] = {}
        self._begun = False
        self._changes: list[tuple[str, str]] = []
        self._alterations: list[Alteration] = []
        self._dropped: set[Target] = set()
        self._unfinished: set[Target] | None = None

    @abstractmethod
    def run(self, sql: str) -> list[Row]:
        """At once. Of a statement that writes rows, the one row has the counts."""

    def query(self, sql: str) -> list[Row]:
        if any(table in sql for table, _ in self._changes):
            self.begin()
        return self.run(sql)

    def execute(self, sql: str) -> int:
        return sum(count for row in self.query(sql) for count in row if isinstance(count, int))

    def change(self, table: str, sql: str) -> None:
        self._changes.append((table, sql))

    def merge(self, merge: Merge) -> None:
        self.change(merge.table, merge.statement)

    def insert_once(self, table: str, row: Mapping[str, str], key: Sequence[str]) -> int:
        return self.execute(merge_unless_there(table, row, key))

    def fence(self, table: str, values: Mapping[str, str], where: str) -> None:
        """Last of all: it locks a table that every connection writes to."""
        self.begin()
        super().fence(table, values, where)

    def alter(self, target: Target, sql: str, *, makes: str = "") -> None:
        self._alterations.append(Alteration(*target, self.stored(makes), sql))

    def retype(self, target: Target, column: str, type_: Type, value: str) -> None:
        table, token, quote = self.table(target), secrets.token_hex(4), self.quote
        new, old, altering = f"#new_{token}", f"#old_{token}", f"ALTER TABLE {table}"
        self.alter(target, self.adding(table, new, type_), makes=new)
        self.alter(target, f"UPDATE {table} SET {quote(new)} = {value} WHERE {ALWAYS}")
        self.alter(target, f"{altering} RENAME COLUMN {quote(column)} TO {quote(old)}", makes=old)
        self.alter(
            target, f"{altering} RENAME COLUMN {quote(new)} TO {quote(column)}", makes=column
        )
        self.alter(target, f"{altering} DROP COLUMN IF EXISTS {quote(old)}")

    def scratch(self, number: int, definition: str) -> str:
        name = self.table(self.scratch_target())
        self.define(self.scratch_statement(name, definition))
        return name

    def scratch_statement(self, name: str, definition: str) -> str:
        return f"CREATE TABLE {name} {with_options(definition, self.table_options)}"

    def scratch_target(self) -> Target:
        return Target(self._scratch_schema, self._scratch_prefix + secrets.token_hex(6))

    def table_names(self, schema: str) -> set[str]:
        return {table for _, table, _ in self.columns([schema])}

    def exists(self, target: Target) -> bool:
        if target.schema not in self._tables:
            self._tables[target.schema] = self.table_names(target.schema)
        return target.table in self._tables[target.schema] and target not in self._dropped

    def create(self, target: Target, definitions: str) -> None:
        self._dropped.discard(target)  # emptied, it is as good as new
        if not self.exists(target):
            super().create(target, definitions)
            self._tables[target.schema].add(target.table)

    def drop(self, target: Target) -> None:
        if self.exists(target):
            self.change(self.table(target), self.deleting(self.table(target), ALWAYS))
            self._dropped.add(target)

    def define(self, sql: str) -> None:
        assert not self._begun, "this would commit half of a write"
        self.run(sql)

    def begin(self) -> None:
        """Run the changes that are waiting. From here on, no table can be made."""
        if not self._begun:
            self.run("BEGIN")
            self._begun = True
        while self._changes:
            self.run(self._changes.pop(0)[1])

    def commit(self) -> None:
        self.begin()
        self.run("COMMIT")
        self._begun = False

    def settle(self, save: Callable[[], object]) -> None:
        if self._alterations:
            waiting, self._changes = self._changes, []
            save()
            self._commit()
            self._changes = waiting

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        try:
            yield
            for target in self._dropped:
                self.alter(target, f"DROP TABLE IF EXISTS {self.table(target)}")
            if self._begun or self._changes:
                self._commit()
        finally:
            self._changes, self._alterations, self._dropped = [], [], set()
            if self._begun:
                self._begun = False
                with suppress(HeadraceError):  # the connection may be what failed
                    self.run("ROLLBACK")

    def recover(self) -> None:
        """From a sync of this connection that was killed."""
        text, integer = self.type_name(types.TEXT), self.type_name(types.INTEGER)
        texts = [f"{name} {text}" for name in ("connection_name", *Alteration._fields)]
        self.create(JOURNAL, ", ".join([f"step {integer}", *texts]))
        for table in sorted(self._tables[BOOKKEEPING_SCHEMA]):
            if table.startswith(self._scratch_prefix):
                self.define(f"DROP TABLE IF EXISTS {self.table(Target(BOOKKEEPING_SCHEMA, table))}")
        self._unfinished = None
        for target in sorted(self._journaled()):
            with suppress(FixData, FixSettings):  # only that table fails, when it is written to
                self.finish(target)

    def finish(self, target: Target) -> None:
        """What an earlier write has left in the journal."""
        if target in self._journaled():
            self._work_off_journal(target, resuming=True)

    def _journaled(self) -> set[Target]:
        if self._unfinished is None:
            listed = f"SELECT DISTINCT schema_name, table_name FROM {self.table(JOURNAL)}"
            self._unfinished = {Target(*row) for row in self.run(listed)}
        return self._unfinished

    @property
    def _scratch_prefix(self) -> str:
        return f"scratch_{fingerprint(self.owner)[:8]}_"

    def _commit(self) -> None:
        alterations, self._alterations = self._alterations, []
        rows = [
            f"({step}, {', '.join(map(self.literal, (self.owner, *alteration)))})"
            for step, alteration in enumerate(alterations, time.time_ns() // 1000)
        ]
        targets = sorted({Target(each.schema_name, each.table_name) for each in alterations})
        if rows:
            self._journaled().update(targets)
            journal = self.table(JOURNAL)
            self.change(journal, f"INSERT INTO {journal} VALUES {', '.join(rows)}")
        self.commit()
        for target in targets:
            self._work_off_journal(target, resuming=False)

    def _work_off_journal(self, target: Target, *, resuming: bool) -> None:
        """A step at a time, so that a sync that has been taken over finds no more to do."""
        owner, schema, table = map(self.literal, (self.owner, *target))
        ours = (
            f"FROM {self.table(JOURNAL)} WHERE connection_name = {owner} "
            f"AND schema_name = {schema} AND table_name = {table}"
        )
        following = f"SELECT step, {', '.join(Alteration._fields)} {ours} ORDER BY step LIMIT 1"
        refused = None
        while found := self.run(following):
            [(step, *fields)] = found
            alteration = Alteration(*fields)
            self._tables.clear()
            try:
                if not (resuming and self._is_needless(alteration)):
                    self.define(alteration.statement)
            except (FixData, FixSettings) as error:
                if not re.search(_ADDS, alteration.statement):
                    error.cure = error.cure or _HALF_WAY.format(target)
                    raise
                refused = error  # the next sync adds what is missing, if it is still wanted
            self.run(f"DELETE {ours} AND step = {step}")
        self._journaled().discard(target)
        if refused and not resuming:
            raise refused

    def _is_needless(self, step: Alteration) -> bool:
        """It was done just before the sync was killed, or its table has been dropped since."""
        columns = {
            c for _, table, c in self.columns([step.schema_name]) if table == step.table_name
        }
        done = step.makes[1:] not in columns if step.makes[:1] == "!" else step.makes in columns
        return done or not (columns or step.statement.startswith("CREATE"))

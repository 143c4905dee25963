"""The base of every database source."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar, Generic, Protocol, TypeVar

from pydantic import Field

from headrace.contract import (
    Checkpoint,
    Context,
    FixData,
    FixSettings,
    Message,
    Method,
    Misconfigured,
    ReadAgain,
    Selection,
    Settings,
    Shown,
    Source,
    State,
    Table,
    TryAgain,
    did_you_mean,
)
from headrace.contract.patterns import is_pattern
from headrace_connectors.sql.compare import changes
from headrace_connectors.sql.following import Following, has_joined
from headrace_connectors.sql.log import Log
from headrace_connectors.sql.scan import Scan
from headrace_connectors.sql.turns import in_turns
from headrace_connectors.sql.written import enclosed

_CATCH_UP_SECONDS = 30

RangeRows = Annotated[
    int,
    Shown(folded=True),
    Field(
        ge=1,
        description="The most rows in a key range: the step in which a table is read and compared.",
    ),
]


class SqlTableSettings(Settings):
    query: Annotated[str, Shown(multiline=True)] = Field(
        "", description="A `SELECT` whose result is the table. It is run read-only."
    )


class _Relation(Protocol):
    """A table, with all else that its scan needs to know."""

    @property
    def table(self) -> Table: ...


Relation = TypeVar("Relation", bound=_Relation)


class Catalog(Protocol[Relation]):
    def relations(self) -> list[Relation]:
        """The database's own tables and views."""

    def of_query(self, name: str, query: str) -> Relation:
        """What a user's query gives, as a table with no `schema`. `query` is in brackets."""


def require_schemas(chosen: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [schema for schema in chosen if schema not in known]:
        raise Misconfigured(
            f"The database has no schema `{unknown[0]}`.{did_you_mean(unknown[0], known)}",
            "Check `schemas`.",
        )


class SqlSource(Source, Generic[Relation]):
    table_settings_class = SqlTableSettings
    table_made_by = "query"
    dialect: ClassVar[str]
    """One of those that `written` can split."""

    @cached_property
    def relations(self) -> dict[str, Relation]:
        """As last discovered, by their tables' ids."""
        return {}

    @abstractmethod
    def catalog(self) -> Catalog[Relation]:
        """Asked for once in each discovery."""

    @abstractmethod
    def scan(self, selection: Selection) -> Scan:
        """Of one of `relations`."""

    @abstractmethod
    def disconnect(self) -> None:
        """The reader's thread may still be using the connection."""

    def log(self) -> Log:
        """For a source that `has_log`."""
        raise NotImplementedError

    def log_obstacles(self) -> Callable[[Relation], str]:
        """For such a source too: what says why the log cannot now serve a table, if it cannot."""
        raise NotImplementedError

    def discover(self) -> list[Table]:
        catalog = self.catalog()
        found = catalog.relations()
        obstacle = self.log_obstacles() if self.log_name else lambda _: ""
        tables = {each.table.id: self._offered(each, obstacle(each)) for each in found}
        named = tables | {table.qualified: table for table in tables.values()}
        for name in filter(self._query, self.tables):
            real = named.get(name, Table(name))
            tables[real.id] = replace(
                self._of_query(catalog, real.id, self._query(name)),
                name=real.name,
                schema=real.schema,
                in_default_schema=real.in_default_schema,
            )
        return list(tables.values())

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        logged = [each for each in selections if each.method is Method.LOG]
        followers = {each.table.id for each in logged if has_joined(states.get(each.table.id))}
        compared = {
            table: self._compared(selection, states.get(table), context)
            for selection in selections
            if (table := selection.table.id) not in followers
        }
        if not self.log_name:
            yield from in_turns(compared, context)
            return

        following, latest, caught_up = self._following, dict(states), time.monotonic()
        yield from following.resume(logged, states, context)
        for message in in_turns(compared, context):
            yield message
            if isinstance(message, Checkpoint):
                latest[message.table] = message.state
                if time.monotonic() - caught_up > _CATCH_UP_SECONDS:
                    yield from following.catch_up(context, stay=False)
                    following.release()
                    caught_up = time.monotonic()
        if new := [s for s in logged if s.table.id in compared and context.wants(s.table.id)]:
            yield from following.catch_up(context, stay=False)  # joining may have to wait
            yield from following.join(new, latest, context)
        yield from following.catch_up(context, stay=True)

    def committed(self, table: str, state: State) -> None:
        if self.log_name:
            self._following.committed(table, state)

    def close(self) -> None:
        try:
            if self.log_name:
                with suppress(TryAgain):  # the next sync releases it
                    self._following.release()
        finally:
            vars(self).pop("_following", None)
            self.disconnect()

    @cached_property
    def _following(self) -> Following:
        return Following(self.log(), only_looks=self.only_looks)

    def _compared(
        self, selection: Selection, state: State | None, context: Context
    ) -> Iterator[Message]:
        if has_joined(state):
            raise ReadAgain("It no longer goes by the log.")
        scan = self.scan(selection)
        try:
            yield from changes(scan, state, context.blobs(selection.table.id))
        except FixData:
            if selection.where:
                _require_a_valid_filter(scan)
            raise

    def _query(self, name: str) -> str:
        return str(self.tables[name].query.strip()) if name in self.tables else ""

    def _offered(self, relation: Relation, obstacle: str) -> Table:
        table = relation.table
        self.relations[table.id] = relation
        if not self.log_name:
            return table
        if obstacle:
            return replace(table, not_by_log=obstacle)
        return replace(table, methods=(*table.methods, Method.LOG))

    def _of_query(self, catalog: Catalog[Relation], name: str, query: str) -> Table:
        try:
            if is_pattern(name):
                raise Misconfigured("A `query` needs an entry with a name, and not a pattern.")
            relation = catalog.of_query(name, enclosed(query, self.dialect, "query"))
            names = [column.name for column in relation.table.columns]
            if not names:
                raise Misconfigured("Its `query` gives no column.")
            if repeated := [each for each in names if names.count(each) > 1]:
                raise Misconfigured(
                    f"Its `query` gives several columns called `{repeated[0]}`.", "Name them apart."
                )
        except FixSettings as error:
            return Table(name, unreadable=error)
        except FixData as error:
            refused = Misconfigured("Its `query` was refused.", "Correct it.", detail=error.detail)
            return Table(name, unreadable=refused)
        return self._offered(relation, "it is a query")


def _require_a_valid_filter(scan: Scan) -> None:
    """No row is read, so what the server says can quote none."""
    try:
        scan.query(f"SELECT count(*) FROM {scan.relation} WHERE {scan.chosen} AND 1 = 0")
    except FixData as error:
        raise Misconfigured(f"Its `where` was refused: {error.detail}.", "Correct it.") from None

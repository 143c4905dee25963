"""Any JSON API as a source, by a declaration of its tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from math import prod
from typing import ClassVar

from headrace.contract import (
    Check,
    Context,
    HeadraceError,
    Message,
    Selection,
    Settings,
    Source,
    State,
    Table,
    TryAgain,
    checked,
    fingerprint,
)
from headrace.contract.patterns import is_pattern
from headrace.contract.records import Record
from headrace_connectors.rest.coherence import require_coherent
from headrace_connectors.rest.settings import Resource, RestSettings
from headrace_connectors.rest.table import TableOfRecords
from headrace_connectors.rest.walk import Api, Walk
from headrace_connectors.tables import one_by_one
from headrace_connectors.web.client import Client

_SHOWN_CHARACTERS = 20_000


class Rest(Source):
    settings_class: ClassVar[type[Settings]] = RestSettings
    table_settings_class: ClassVar[type[Settings]] = Resource
    table_made_by = "path"

    def declaration(self) -> tuple[RestSettings, Mapping[str, Resource]]:
        """An entry with no `path` is a table too, so that it can say what it lacks."""
        named = {name: entry for name, entry in self.tables.items() if not is_pattern(name)}
        return self.settings, named

    def completed(self, record: Record) -> Record:
        """For a service that gives only the beginning of some of a record's fields."""
        return record

    def check(self) -> Iterator[Check]:
        steps: dict[str, Callable[[], object]] = {}
        if oauth := self._api.client.credentials.oauth:
            steps["Get an access token"] = oauth.token
        steps["Reach the server"] = partial(self._api.client.reach, self._api.url)
        names = (name for name, resource in self._api.resources.items() if resource.path)
        steps |= {f"Read {name}": partial(self._read_a_page, name) for name in names}
        return checked(steps)

    def discover(self) -> list[Table]:
        return [self._table(name) for name in self._api.resources]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        return one_by_one(self._read, selections, states, context)

    def close(self) -> None:
        if api := vars(self).pop("_api", None):
            api.client.close()

    @cached_property
    def _api(self) -> Api:
        settings, entries = self.declaration()
        resources = {name: entry.with_defaults(settings) for name, entry in entries.items()}
        return Api(Client(settings, self.vault), settings.url, resources, self.completed)

    def _table(self, name: str) -> Table:
        try:
            used = require_coherent(name, self._api.resources)
        except HeadraceError as error:
            return Table(name, sparse=True, unreadable=error)
        facts = [r.model_dump(exclude={"list_all_hours"}, exclude_defaults=True) for r in used]
        return Table(name, sparse=True, fingerprint=fingerprint(self._api.url, facts))

    def _read(self, selection: Selection, state: State, context: Context) -> Iterator[Message]:
        client, self.first_reply = self._api.client, ""
        require_coherent(selection.table.name, self._api.resources)
        client.alive = partial(_go_on, context, selection.table.id)
        try:
            yield from TableOfRecords(self._api, selection, state, self._hear).read()
        finally:
            client.alive = None

    def _read_a_page(self, name: str) -> None:
        resource, *_ = require_coherent(name, self._api.resources)
        list(islice(Walk(self._api, resource), prod(map(len, resource.for_each.values()))))

    def _hear(self, reply: str) -> None:
        if not self.first_reply:
            hidden = self._api.client.credentials.masked(reply[: 2 * _SHOWN_CHARACTERS])
            self.first_reply = hidden[:_SHOWN_CHARACTERS]


def _go_on(context: Context, table: str) -> None:
    context.stays()
    if not context.wants(table):
        raise TryAgain("The read was called off.")

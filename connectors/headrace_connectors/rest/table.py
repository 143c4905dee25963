"""One table's sync: a full listing when one is due, and otherwise only what has changed."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headrace.contract import (
    Checkpoint,
    Complete,
    Message,
    Misconfigured,
    Missing,
    Rows,
    Selection,
    State,
    documents,
)
from headrace.contract.records import Record
from headrace_connectors.records import Sized, in_batches
from headrace_connectors.rest.cursor import Cursor
from headrace_connectors.rest.paging import digest
from headrace_connectors.rest.replies import ABSENT, at
from headrace_connectors.rest.walk import Api, Walk

_LIST_ALL_HOURS = 24
_REMEMBERED_PAGES = 100


class TableOfRecords:
    """Its only checkpoint is at the end, since pages may come in any order."""

    def __init__(
        self, api: Api, selection: Selection, state: State, heard: Callable[[str], object]
    ) -> None:
        self._api, self._state, self._heard = api, state, heard
        self._table, self._key = selection.table.id, selection.key
        self._resource = resource = api.resources[selection.table.name]
        leader = resource.changes or (resource.parent if resource.follows_parent else "")
        field = api.resources[leader].updated if leader else resource.updated
        self._cursor = Cursor(field, state) if field else None

    def read(self) -> Iterator[Message]:
        hours = self._resource.list_all_hours
        age = time.time() - self._state.get("listed_at", 0)
        is_due = not 0 <= age < 3_600 * (_LIST_ALL_HOURS if hours is None else hours)
        if is_due or not (self._cursor and self._key):
            return self._all()
        if self._resource.changes:
            return self._named_by_events(self._cursor)
        return self._all() if self._cursor.start is None else self._new(self._cursor)

    def _all(self) -> Iterator[Message]:
        resource, cursor, began = self._resource, self._cursor, time.time()
        if resource.changes and cursor:
            if len(self._key) > 1:
                raise Misconfigured("`changes` needs a `primary_key` of one column.", "Set one.")
            for _ in self._events(cursor):  # so that what changes from here on is fetched next time
                if cursor.saved()["cursor"]:
                    break
        walk = Walk(
            self._api, resource, self._key, self._heard, None if resource.changes else cursor
        )
        walk.known = self._state.get("outline")
        for page in walk:
            yield from self._rows((record, page.record_bytes) for record in page.records)
        if resource.deletes:
            yield Complete(self._table)
        state = {"listed_at": began, "outline": walk.outline} | (cursor.saved() if cursor else {})
        yield Checkpoint(self._table, state, done=True)

    def _new(self, cursor: Cursor) -> Iterator[Message]:
        """The newest records come again each time, and a page that is as it was is no news."""
        before, marks = self._state.get("sent", []), []
        for page in Walk(self._api, self._resource, self._key, self._heard, cursor, only_new=True):
            if page.records:
                marks.append(digest(page.records))
                if marks != before[: len(marks)]:
                    yield from self._rows((record, page.record_bytes) for record in page.records)
        if marks != before or self._state | cursor.saved() != self._state:
            state = cursor.saved() | {"sent": marks[:_REMEMBERED_PAGES]}
            yield Checkpoint(self._table, self._state | state, done=True)

    def _named_by_events(self, cursor: Cursor) -> Iterator[Message]:
        """An event's own copy of a record may be outdated, or in another version's shape."""
        resource, changed = self._resource, dict[str, Any]()
        for events in self._events(cursor):
            for event in events:
                value, wanted = at(event, resource.changed_key), resource.changed_if.items()
                is_new = value not in (ABSENT, None) and cursor.since_start(event) > 0
                if is_new and all(_text_at(event, path) == text for path, text in wanted):
                    changed[documents.text_of(value)] = value
        gone = []

        def fetched() -> Iterator[Sized]:
            for value in changed.values():
                if record := self._api.record(resource, self._key[0], value):
                    yield record, len(documents.dumps(record))
                else:
                    gone.append(({self._key[0]: value}, 0))

        yield from self._rows(fetched())
        if resource.deletes:
            yield from (Missing(self._table, batch) for batch in in_batches(gone))
        if changed or self._state | cursor.saved() != self._state:
            yield Checkpoint(self._table, self._state | cursor.saved(), done=True)

    def _events(self, cursor: Cursor) -> Iterator[list[Record]]:
        feed, key = self._api.resources[self._resource.changes], [self._resource.changed_key]
        return (page.records for page in Walk(self._api, feed, key, cursor=cursor, only_new=True))

    def _rows(self, records: Iterable[Sized]) -> Iterator[Rows]:
        def completed() -> Iterator[Sized]:
            for record, size in records:
                whole = self._api.completed(record)
                yield whole, size if whole is record else len(documents.dumps(whole))

        return (Rows(self._table, batch) for batch in in_batches(completed()))


def _text_at(record: Record, path: str) -> str | None:
    return None if (value := at(record, path)) is ABSENT else documents.text_of(value)

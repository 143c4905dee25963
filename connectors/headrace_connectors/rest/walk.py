"""A table's pages: for each of its parents and `for_each` values, and again if they slid."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any
from urllib.parse import quote

import httpx

from headrace.contract import FixData, FixSettings, TryAgain, did_you_mean, documents
from headrace.contract.records import Record
from headrace_connectors.rest.cursor import Cursor
from headrace_connectors.rest.paging import Listing, Page, Reply, digest
from headrace_connectors.rest.replies import ABSENT, at, parsed
from headrace_connectors.rest.settings import PLACEHOLDER, Resource
from headrace_connectors.web.client import Client, Refused

_GONE = (404, 410)
_MOST_ORPHANS = 20
"""If so many parents have no such path before one has, the path is wrong."""


@dataclass(frozen=True)
class Api:
    client: Client
    url: str
    resources: Mapping[str, Resource]
    completed: Callable[[Record], Record]

    def url_of(self, path: str, params: Mapping[str, str]) -> httpx.URL:
        """Joined as text after a slash, so that no path can lead to another origin."""
        url = httpx.URL(f"{self.url.rstrip('/')}/{path.lstrip('/')}")
        return url.copy_merge_params(params) if params else url

    def record(self, resource: Resource, key: str, value: Any) -> Record | None:
        """As it is now. None if it is gone."""
        path = f"{resource.path.partition('?')[0].rstrip('/')}/{_segment(value)}"
        try:
            response = self.client.fetch(httpx.Request("GET", self.url_of(path, {})), Reply.of)
        except Refused as refused:
            if refused.status in _GONE:
                return None
            raise
        reply = parsed(response.text)
        for record in (reply, at(reply, resource.records)):
            if isinstance(record, dict) and key in record:
                return None if record.get("deleted") is True else record
        raise FixSettings(
            f"The reply for one record has no `{key}`.",
            "`changes` needs a service that gives a record at `path`, a slash and its key.",
        )


@dataclass
class Walk:
    api: Api
    resource: Resource
    key: Sequence[str] = ()
    heard: Callable[[str], object] = bool
    cursor: Cursor | None = None
    """Is advanced. With `follows_parent`, it is the parent's."""
    only_new: bool = False
    known: str | None = None
    """The `outline` of the last full listing."""
    outline: str | None = field(default=None, init=False)
    """Stands for the keys on each page."""

    def __iter__(self) -> Iterator[Page]:
        orphans, found = 0, self.only_new  # the last full listing has proved the path
        for listing, columns in self._listings():
            begun = False
            try:
                for page in self._steadily(listing):
                    begun = True
                    yield replace(page, records=[self._with(columns, r) for r in page.records])
                found = True
            except Refused as refused:
                orphans += 1  # a parent may have gone since it was listed
                if begun or not self.resource.parent or refused.status not in _GONE:
                    given = (f"{name} {columns[name]}" for name in self.resource.for_each)
                    raise refused.about(", ".join(given)) from None
                if not found and orphans == _MOST_ORPHANS:
                    break
        if orphans and not found:
            raise FixSettings("The service has no such `path` for any parent.", "Correct `path`.")

    def _listings(self) -> Iterator[tuple[Listing, Record]]:
        resource, arguments = self.resource, {}
        if self.only_new and self.cursor and resource.since and self.cursor.start is not None:
            arguments[resource.since] = self.cursor.start
        placeholders = PLACEHOLDER.findall(resource.path)
        for segments, columns in self._parents():
            for values in product(*resource.for_each.values()):
                given = dict(zip(resource.for_each, values, strict=True))
                path = resource.path
                for name, text in (segments | {n: quote(v) for n, v in given.items()}).items():
                    path = path.replace(f"{{{name}}}", text)
                params = resource.params | {n: v for n, v in given.items() if n not in placeholders}
                url = self.api.url_of(path, params)
                yield (
                    Listing(self.api.client, resource, url, arguments, self.heard),
                    columns | given,
                )

    def _parents(self) -> Iterator[tuple[dict[str, str], Record]]:
        """For each, what it puts in the path, and the columns that it adds to its children."""
        resource = self.resource
        if not resource.parent:
            yield {}, {}
            return
        parent, visited = self.api.resources[resource.parent], set()
        names = [n for n in PLACEHOLDER.findall(resource.path) if n not in resource.for_each]
        cursor = self.cursor if resource.follows_parent else None
        for page in Walk(self.api, parent, names, cursor=cursor, only_new=self.only_new):
            for record in page.records:
                values = {name: at(record, name) for name in names}
                for name in (name for name in names if values[name] is ABSENT):
                    hint = did_you_mean(name, record)
                    cause = f"A record of `{resource.parent}` has no `{name}`.{hint}"
                    raise FixSettings(cause, "Correct `path`.")
                if None in values.values() or (mark := digest(values)) in visited:
                    continue
                visited.add(mark)
                given = {n: v for n, v in values.items() if n in parent.for_each}
                own = {n: v for n, v in values.items() if n not in given}
                yield (
                    {n: quote(str(v)) for n, v in given.items()}
                    | {n: _segment(v) for n, v in own.items()},
                    given | {f"parent_{n.replace('.', '_')}": v for n, v in own.items()},
                )

    def _steadily(self, listing: Listing) -> Iterator[Page]:
        """When a record goes during a listing, a later one slides back over the edge of a page,
        unseen. So one of several pages is read twice, unless it is just as it was last time."""
        marks = []
        for page in self._pages(listing):
            marks.append(self._mark(page))
            yield page
        stands_alone = not (self.resource.parent or self.resource.for_each)
        edits_move = self.resource.updated and not self.resource.since
        may_slide = len(marks) > 1 and (self.resource.paging != "cursor" or edits_move)
        if may_slide and digest(marks) != self.known:
            before, marks = set(marks), []
            for page in self._pages(listing):
                marks.append(self._mark(page))
                if marks[-1] in before:
                    continue
                if not self.key:
                    raise TryAgain(
                        "It changed while it was listed, and its rows cannot be told apart.",
                        "Give it a `primary_key`.",
                    )
                yield page
        self.outline = digest(marks) if stands_alone else None

    def _pages(self, listing: Listing) -> Iterator[Page]:
        cursor = None if self.resource.follows_parent else self.cursor
        count = 0
        for page in listing:
            count += len(page.records)
            if cursor:
                cursor.advance(page)
            if cursor and not self.resource.since:
                cursor.require_newest_first(page)
                new = [record for record in page.records if cursor.since_start(record) >= 0]
                if self.only_new and len(new) < len(page.records):
                    yield replace(page, records=new)
                    return
            yield page
        if count == self.resource.cut_off_at:  # or the rest would be marked deleted
            raise Refused(
                f"The service lists no more than {count:,} records, and there may be more.",
                "Leave out this table, or that part of it.",
            )

    def _mark(self, page: Page) -> str:
        keys = [[None if (v := at(r, n)) is ABSENT else v for n in self.key] for r in page.records]
        return digest(keys if self.key else page.records)

    def _with(self, columns: Record, record: Record) -> Record:
        """A record's own `parent_id`, as a reply to a comment has, must not displace ours."""
        if not columns:
            return record
        taken = {name for name in columns if name.startswith("parent_") and name in record}
        if taken := taken - self.resource.for_each.keys():
            record = {f"own_{n}" if n in taken else n: value for n, value in record.items()}
        return columns | record


def _segment(value: Any) -> str:
    if (text := documents.text_of(value)) in ("", ".", ".."):
        raise FixData("A record has an empty key, or one of dots, which cannot go in a path.")
    return quote(text, safe="")

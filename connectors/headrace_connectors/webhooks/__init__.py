"""Events that are posted to Headrace, as a source."""

import hashlib
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from headrace.contract import (
    Check,
    Checkpoint,
    Context,
    Events,
    HeadraceError,
    Message,
    Selection,
    State,
    Table,
    checked,
    documents,
    snake_case,
)
from headrace.contract.events import FRAME, MOST_BYTES, Delivery, EventSource, Posted, Refused
from headrace.contract.records import column
from headrace_connectors.tables import one_by_one
from headrace_connectors.webhooks import frames, proof
from headrace_connectors.webhooks.bodies import Event, events_in
from headrace_connectors.webhooks.settings import TABLE_NAME, WebhookSettings, curl_line
from headrace_connectors.webhooks.tabulate import Gathered

_PROOFS = {"token": proof.by_token, "github": proof.by_github, "stripe": proof.by_stripe}
_RETRY_HEADERS = ("idempotency-key", "x-github-delivery")
_SAMPLE_EVENTS = 5
_SAMPLE_BYTES = 128 << 10
_SURVEYED_EVENTS = 5_000
_MOST_PATHS = 2_000


class Webhooks(EventSource):
    settings_class = WebhookSettings
    settings: WebhookSettings

    @property
    def packs(self) -> bool:
        return self.settings.format == "packed"

    @classmethod
    def entry_name(cls, written: str) -> str:
        """`Sign-Ups` and `sign_ups` are one table, so that neither escapes the other's rules."""
        if TABLE_NAME.fullmatch(written):
            return snake_case(written)
        return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", written).lower()

    def authenticate(self, posted: Posted) -> None:
        if self.settings.auth != "none":
            secret = self.settings.token.get_secret_value().strip().encode()
            _PROOFS[self.settings.auth](posted, secret)

    def accept(self, posted: Posted) -> Delivery:
        table, headers = posted.endpoint or self.settings.table, posted.headers
        if not TABLE_NAME.fullmatch(table):
            raise Refused(404, "An endpoint's name is up to 63 letters, digits, `_` and `-`.")
        events, now = events_in(posted), time.time_ns() // 1000
        repeatable = (self.settings.idempotency_header.lower(), *_RETRY_HEADERS)
        given = next(filter(None, map(headers.get, repeatable)), "")
        retry_key = given and hashlib.sha256(given.encode()).hexdigest()[:24]
        about: dict[str, Any] = {"id": f"{now:014x}{secrets.token_hex(6)}", "at": now}
        if headers.get("content-type") == FRAME and events:
            about["types"] = events.pop(0)
            frames.decode(about["types"], events)
        content = _stored(about, events)
        if len(content) > MOST_BYTES * 3 // 2:
            raise Refused(413, "As JSON, the body is too large.", "Send it in parts.")
        few = len(events) <= _SAMPLE_EVENTS
        sample = content if few else _stored(about, events[-_SAMPLE_EVENTS:])
        return Delivery(
            snake_case(table),
            content,
            len(events),
            sample * (len(sample) < _SAMPLE_BYTES),
            retry_key,
        )

    def example(self, url: str) -> str:
        return curl_line(url, self.settings.auth)

    def check(self) -> Iterator[Check]:
        return checked(self.settings.bucket_checks() or {"Open the inbox": self.inbox.tables})

    def discover(self) -> list[Table]:
        """With those named under `tables`, so that they can have rules before their first event."""
        named = (name for name in self.tables if re.fullmatch(r"\w+", name))
        waiting = self.inbox.tables()
        names = sorted({snake_case(self.settings.table), *named, *waiting})
        return [Table(n, key=self.settings.key, estimated_rows=waiting.get(n)) for n in names]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        return one_by_one(self._read, selections, states, context)

    def committed(self, table: str, state: State) -> None:
        self.inbox.release(table, state["mark"])

    def latest(self, table: str) -> list[tuple[datetime, dict[str, Any]]]:
        deliveries = (documents.loads(sample.decode()) for sample in self.inbox.samples(table))
        return [
            (datetime.fromtimestamp(delivery["at"] / 1e6, UTC), event)
            for delivery in deliveries
            for event in delivery["events"]
        ][-_SAMPLE_EVENTS:]

    def recent(self, selection: Selection) -> Iterator[Events]:
        gathered = Gathered(selection.table.id, selection.key, self.packs)
        for sample in self.inbox.samples(selection.table.id):
            yield from gathered.add(sample)
        yield from gathered.flush()

    def fields(self, table: str) -> dict[str, str]:
        values, declared = defaultdict[str, list[Any]](list), {}

        def note(path: str, value: object) -> None:
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, list):
                    note(path, each)
                for name, inner in each.items() if isinstance(each, dict) else ():
                    inside = f"{path}.{name}" if path else name
                    if inside in values or len(values) < _MOST_PATHS:
                        values[inside].append(inner)
                        note(inside, inner)

        def events() -> Iterator[Event]:
            waiting = (line for parcel in self.inbox.parcels(table) for line in parcel.contents)
            with suppress(HeadraceError):  # a sync will say so
                for content in chain(self.inbox.samples(table), waiting):
                    delivery = documents.loads(content.decode())
                    declared.update(delivery.get("types", {}))
                    yield from delivery["events"]

        for event in islice(events(), _SURVEYED_EVENTS):
            note("", event)
        return {path: str(column(found)[0] or "") for path, found in values.items()} | declared

    def _read(self, selection: Selection, state: State, context: Context) -> Iterator[Message]:
        table, mark = selection.table.id, state["mark"] if state else ""
        self.inbox.release(table, mark)  # the last sync may have died between committing and this
        gathered = Gathered(table, selection.key, self.packs)
        unsaved, failure = not state, None
        try:
            for parcel in self.inbox.parcels(table):
                for content in parcel.contents:
                    yield from gathered.add(content)
                mark, unsaved = parcel.mark, True
                if gathered.is_full:
                    yield from gathered.flush()
                    yield Checkpoint(table, {"mark": mark})
        except HeadraceError as error:
            failure = error
        yield from gathered.flush()
        if unsaved:
            yield Checkpoint(table, {"mark": mark}, done=not failure)
        if failure:
            raise failure


def _stored(about: Mapping[str, Any], events: list[Event]) -> bytes:
    try:
        return documents.dumps({**about, "events": events}, errors="strict").encode()
    except UnicodeEncodeError:
        raise Refused(
            400, "The body has half of a surrogate pair, which is no character."
        ) from None

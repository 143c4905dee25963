"""Changing one destination or connection, as the API and the dashboard do."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db import transaction
from django.utils import timezone

from headrace.contract import did_you_mean
from headrace.control import errands, questions, queue, schedules, source_logs, store
from headrace.control.audit import Actor
from headrace.control.change import Change, flat, require_secrets_again
from headrace.control.config import MASK, Configuration
from headrace.control.mistakes import Mistakes
from headrace.control.models import Connection, Destination, Schedule
from headrace.control.parsing import Parser
from headrace.control.refusals import AlreadyExists, Conflict, NotFound

Entry = dict[str, Any]


def connection_named(name: str) -> Connection:
    found = Connection.objects.select_related("destination", "schedule", "standing").filter(
        name=name
    )
    if connection := found.first():
        return connection
    hint = did_you_mean(name, Connection.objects.values_list("name", flat=True))
    raise NotFound("Connector", f"There is no connection `{name}`.{hint}")


def destination_named(name: str) -> Destination:
    if destination := Destination.objects.filter(name=name).first():
        return destination
    hint = did_you_mean(name, Destination.objects.values_list("name", flat=True))
    raise NotFound("Destination", f"There is no destination `{name}`.{hint}")


@store.locked()
def create(actor: Actor, section: str, name: str, entry: Entry) -> None:
    prepare_new(actor, section, name, entry).commit(actor)


def prepare_new(actor: Actor, section: str, name: str, entry: Entry) -> Change:
    """What `create` would store, if it is valid and allowed."""
    before = _load(section, name, entry.get("destination", ""))
    if name in before.sections()[section]:
        raise AlreadyExists(f"A {section.removesuffix('s')} called `{name}` exists already.")
    document = before.in_full()
    document[section][name] = entry
    return _change(actor, before, document)


def edit(
    actor: Actor,
    section: str,
    name: str,
    alter: Callable[[Entry], object] = lambda _: None,
    *,
    config: Mapping[str, Any] | None = None,
    clear_landed_values: bool = False,
) -> None:
    """`alter` changes the entry in place. In `config`, a masked secret stays as it is, and None
    unsets a setting."""
    if not clear_landed_values:
        change = prepare(actor, section, name, alter, config or {})
        if _rules(change.before) != _rules(change.after):
            _refuse_to_clear_unasked(change)
    with store.locked():
        prepare(actor, section, name, alter, config or {}).commit(actor)
        transaction.on_commit(source_logs.ask_to_leave)


def prepare(
    actor: Actor,
    section: str,
    name: str,
    alter: Callable[[Entry], object],
    config: Mapping[str, Any],
) -> Change:
    """What `edit` would store, if it is valid and allowed."""
    given = {key: value for key, value in config.items() if value != MASK}
    before = _load(section, name)
    document = before.in_full()
    entry = document[section][name]
    alter(entry)
    entry["config"] = {k: v for k, v in (entry["config"] | given).items() if v is not None}
    change = _change(actor, before, document)
    old, new = (each.sections()[section][name] for each in (before, change.after))
    require_secrets_again(old, new, set(given))
    return change


def set_paused(actor: Actor, name: str, paused: bool) -> None:
    edit(actor, "connections", name, lambda entry: entry.update(paused=paused))


def start(actor: Actor, name: str, timing: Entry) -> None:
    """Ends a connection's setup with its first sync, from which its schedule counts."""
    with store.locked():
        edit(actor, "connections", name, lambda entry: entry.update(timing, paused=False))
        first = schedules.following(timing["every"], timing["timezone"], timezone.now())
        Schedule.objects.filter(connection__name=name).update(next_run_at=first)
    queue.request(actor, connection_named(name), queue.DASHBOARD)


@store.locked()
def remove(actor: Actor, section: str, name: str) -> None:
    users = Connection.objects.filter(destination__name=name).values_list("name", flat=True)[:1]
    before = _load(section, name) if section == "connections" else store.load(list(users), [name])
    document = before.in_full()
    del document[section][name]
    _change(actor, before, document).commit(actor)
    transaction.on_commit(source_logs.ask_to_leave)


def _load(section: str, name: str, destination: str = "") -> Configuration:
    return store.load([name], [destination]) if section == "connections" else store.load([], [name])


def _change(actor: Actor, before: Configuration, document: object) -> Change:
    mistakes = Mistakes("")
    after = Parser(mistakes, variables=before.variables()).configuration(document)
    change = Change(before, after, mistakes)
    change.authorise(actor)
    return change


def _rules(configuration: Configuration) -> list[object]:
    return [
        (key, rule)
        for connection in configuration.connections.values()
        for key, rule in flat(connection.in_full()).items()
        if key[2:3] in (("columns",), ("transform",))
    ]


def _refuse_to_clear_unasked(change: Change) -> None:
    if cleared := errands.ask(questions.clearances, document=change.after.in_full()):
        raise Conflict(
            f"This would clear landed values for good: {'; '.join(cleared)}.",
            "To go ahead, send it again with `clear_landed_values: true`.",
        )

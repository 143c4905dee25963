"""One configuration becoming another, whoever asked and by whatever means."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from django.db import transaction

from headrace.contract import did_you_mean, fingerprint
from headrace.control import queue, source_logs, store, uploads
from headrace.control.audit import Actor
from headrace.control.config import MASK, Configuration, ConnectionConfig, DestinationConfig
from headrace.control.jobs import discard_files
from headrace.control.mistakes import Invalid, Mistakes
from headrace.control.models import Connection, Remembered, Role, Standing, Task
from headrace.control.refusals import Conflict

Key = tuple[str, ...]
_SCHEDULING = {
    "paused",
    "api_controlled",
    "every",
    "timezone",
    "owner",
    "fresh_within",
    "verify_every",
    "max_reads",
}
_CHOOSING = {"tables", "schema_changes", "excluded_schemas", *_SCHEDULING}


class Change:
    def __init__(self, before: Configuration, after: Configuration, mistakes: Mistakes) -> None:
        removed = before.destinations.keys() - after.destinations.keys()
        for name, connection in after.connections.items():
            destination = connection.entry.destination
            if destination in removed:
                raise Conflict(f"The connection `{name}` still uses `{destination}`.")
            if destination not in after.destinations:
                hint = did_you_mean(destination, after.destinations)
                place = ("connections", name, "destination")
                mistakes.add(place, f"There is no destination `{destination}`.{hint}")
        for name, config in after.destinations.items():
            if config.after_sync != getattr(before.destinations.get(name), "after_sync", {}):
                _require_its_connections(config, after, mistakes)
        mistakes.raise_any()
        self.before, self.after = before, after
        self._changed = {
            (section, name): keys
            for section, configs in after.sections().items()
            for name, config in configs.items()
            if (keys := _changed_keys(before.sections()[section].get(name), config))
        }
        self.destinations = [
            name
            for (section, name), keys in self._changed.items()
            if section == "destinations" and {key[0] for key in keys} - {"after_sync", "max_loads"}
        ]
        self.connections = [
            name
            for name in after.connections
            if self._destination_changed(name) or self._changed_settings(name) - _SCHEDULING
        ]
        """Those that may now read or write otherwise."""

    def difference(self) -> list[str]:
        return [line for _, _, lines in self._differences() for line in lines]

    def authorise(self, actor: Actor) -> None:
        for (section, name), keys in self._changed.items():
            settings = (config := self.after.sections()[section][name]).settings
            if _functions(config) - _functions(self.before.sections()[section].get(name)):
                actor.require(Role.ADMIN, "have a Python function run")
            if any(key[0] == "after_sync" for key in keys):
                actor.require(Role.ADMIN, "set what is run after a sync")
            if any(key[0] in ("config", "service") for key in keys):
                paths = settings.local_paths()
                if any(section == "destinations" or not uploads.holds(path) for path in paths):
                    actor.require(Role.ADMIN, "set a path on the server")
                if settings.runs_code:
                    actor.require(Role.ADMIN, "set up a source that runs a program on the server")
                if settings.borrows_login():
                    actor.require(Role.ADMIN, "use the server's own cloud credentials")

    def commit(self, actor: Actor) -> None:
        """Inside the transaction in which `before` was read."""
        before, after = self.before, self.after
        for name, connection in before.connections.items():
            if name in self.connections or name not in after.connections:
                source_logs.note_change(connection, after.connections.get(name))
        for section, name in self._changed:
            if section == "destinations":
                store.save_destination(after.destinations[name])
            else:
                store.save_connection(after.connections[name])
        removed = before.connections.keys() - after.connections.keys()
        store.remove(removed, before.destinations.keys() - after.destinations.keys())
        for name in removed:
            transaction.on_commit(partial(discard_files, name))
        for name in self.connections:
            source_logs.start_measuring(after.connections[name])
            standing = Standing.objects.filter(connection__name=name)
            if self._changed_settings(name) - _CHOOSING or self._destination_changed(name):
                standing.update(discovered_at=None, checked_at=None)
            elif _discovers(before.connections[name]) != _discovers(after.connections[name]):
                standing.update(discovered_at=None)
        Remembered.objects.filter(connection__name__in=self.connections).delete()
        # They may show what a new rule protects.
        Task.objects.filter(connection__name__in=self.connections).update(examples=b"")
        queue.restart(self.connections)
        for name in before.connections.keys() & after.connections.keys():
            if after.connections[name].entry.paused > before.connections[name].entry.paused:
                queue.note_pause(name)
        for action, subject, lines in self._differences():
            actor.did(action, subject, "\n".join(line.strip() for line in lines[1:]))

    def _destination_changed(self, connection: str) -> bool:
        return self.after.connections[connection].entry.destination in self.destinations

    def _changed_settings(self, connection: str) -> set[str]:
        return {key[0] for key in self._changed.get(("connections", connection), ())}

    def _differences(self) -> Iterator[tuple[str, str, list[str]]]:
        for section, after in self.after.sections().items():
            before, kind = self.before.sections()[section], section.removesuffix("s")
            for name, config in after.items():
                subject = f"{kind} {name}"
                if name not in before:
                    yield "create", subject, [f"+ {subject} ({config.entry.service})"]
                elif keys := self._changed.get((section, name)):
                    old, new = shown(before[name]), shown(config)
                    lines = [f"    {'.'.join(key)}: {old[key]} → {new[key]}" for key in keys]
                    yield "change", subject, [f"~ {subject}", *lines]
            for name in before:
                if name not in after:
                    yield "remove", f"{kind} {name}", [f"- {kind} {name} (what has landed stays)"]


def require_secrets_again(old: DestinationConfig, new: DestinationConfig, given: set[str]) -> None:
    """A stored secret is never sent to a place for which it was not entered."""
    moved = (old.entry.service, old.settings.address()) != (
        new.entry.service,
        new.settings.address(),
    )
    for setting, secret in new.settings.secrets().items():
        if moved and secret and setting not in (*given, *new.settings.unsent_secrets):
            again = (
                "The server's address, or how its identity is checked, has changed. "
                f"Enter the {setting} again."
            )
            raise Invalid(f"{new.name}: config.{setting}: {again}", {("config", setting): again})


def flat(entry: Mapping[str, Any]) -> dict[Key, Any]:
    """An entry's values by their keys' path, in a form in which equal meanings are equal."""

    def leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
        if isinstance(value, Mapping):
            for name, inner in value.items():
                yield from leaves((*key, name), inner)
        else:
            yield key, value

    if "destination" in entry:
        tables = entry.get("tables", {"*": {}})
        spelled = {
            name: {"enabled": table is not False} | (table or {}) for name, table in tables.items()
        }
        entry = {**entry, "tables": spelled}
    return dict(leaves((), entry))


def nested(values: Mapping[Key, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = {"tables": {}} if ("destination",) in values else {}
    for (*path, last), value in values.items():
        within = entry
        for name in path:
            within = within.setdefault(name, {})
        within[last] = value
    return entry


def shown(config: DestinationConfig) -> Mapping[Key, str]:
    values = flat(config.written(dict.fromkeys(config.settings.secrets(), MASK)))
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in values.items()
        if value is not None
    }
    return defaultdict(lambda: "(not set)", texts)


def _require_its_connections(
    config: DestinationConfig, after: Configuration, mistakes: Mistakes
) -> None:
    stored = Connection.objects.filter(destination__name=config.name).values_list("name", flat=True)
    known = {
        *stored,
        *(n for n, c in after.connections.items() if c.entry.destination == config.name),
    }
    for name, script in config.after_sync.items():
        for unknown in (each for each in script.connections if each not in known):
            mistakes.add(
                ("destinations", config.name, "after_sync", name, "connections"),
                f"No connection `{unknown}` lands here.{did_you_mean(unknown, known)}",
            )


def _functions(config: DestinationConfig | None) -> set[str]:
    """Each with all that decides what it is called with."""
    if not isinstance(config, ConnectionConfig):
        return set()
    return {
        fingerprint(
            name,
            config.settings.public(),
            table.settings.model_dump(),
            table.choice.model_dump(include={"transform"}),
        )
        for name, table in config.tables.items()
        if any(made.python for made in table.choice.transform.values())
    }


def _discovers(config: ConnectionConfig) -> object:
    """What, under `tables`, decides what the source discovers."""
    given = {name: table.settings for name, table in config.tables.items()}
    return config.uses_log, {name: own for name, own in given.items() if own.model_fields_set}


def _changed_keys(before: DestinationConfig | None, after: DestinationConfig) -> list[Key]:
    old, new = flat(before.in_full()) if before else {}, flat(after.in_full())
    return [key for key in old | new if old.get(key) != new.get(key)]

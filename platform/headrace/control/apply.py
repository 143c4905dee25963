"""Making the stored configuration match a wanted one: see the difference, check it, commit it."""

import json
import shutil
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from django.db import transaction
from pydantic import SecretStr

from headrace.contract import did_you_mean
from headrace.control import store
from headrace.control.checks import Result, run_checks
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.jobs import folder_of, job_for
from headrace.control.mistakes import Mistakes
from headrace.engine.preflight import Clearance, clearances

Config = TypeVar("Config", bound=DestinationConfig)


class Proposal:
    def __init__(self, wanted: Configuration, mistakes: Mistakes, *, prune: bool = False) -> None:
        self._stored = stored = store.load()
        kept = Configuration() if prune else stored
        self._after = after = Configuration(
            kept.destinations | wanted.destinations, kept.connections | wanted.connections
        )
        for name, connection in wanted.connections.items():
            if (destination := connection.entry.destination) not in after.destinations:
                hint = did_you_mean(destination, after.destinations)
                place = ("connections", name, "destination")
                mistakes.add(place, f"There is no destination `{destination}`.{hint}")
        mistakes.raise_any()

        self._destinations = _changed(stored.destinations, after.destinations)
        changed = _changed(stored.connections, after.connections)
        self.connections = [
            name
            for name, connection in after.connections.items()
            if name in changed or connection.entry.destination in self._destinations
        ]
        """Those that are new or changed, or whose destination is."""

    def difference(self) -> list[str]:
        return [
            *_difference("destination", self._stored.destinations, self._after.destinations),
            *_difference("connection", self._stored.connections, self._after.connections),
        ]

    def check(self) -> Iterator[Result]:
        return run_checks(self._after, self._destinations, self.connections)

    def clearances(self) -> list[Clearance]:
        """What the new privacy rules would clear. Ask before committing any."""
        return [
            each for name in self.connections for each in clearances(job_for(self._after, name))
        ]

    def commit(self) -> None:
        stored, after = self._stored, self._after
        removed = stored.connections.keys() - after.connections.keys()
        with transaction.atomic():
            for name in self._destinations:
                store.save_destination(after.destinations[name])
            for name in self.connections:
                store.save_connection(after.connections[name])
            store.remove(removed, stored.destinations.keys() - after.destinations.keys())
        for name in removed:
            shutil.rmtree(folder_of(name), ignore_errors=True)


def _changed(before: Mapping[str, Config], after: Mapping[str, Config]) -> list[str]:
    return [
        name for name in after if name not in before or _flat(before[name]) != _flat(after[name])
    ]


def _difference(
    kind: str, before: Mapping[str, Config], after: Mapping[str, Config]
) -> Iterator[str]:
    for name in _changed(before, after):
        if name not in before:
            yield f"+ {kind} {name} ({after[name].entry.service})"
            continue
        yield f"~ {kind} {name}"
        old, new = _flat(before[name]), _flat(after[name])
        for key in old | new:
            if old.get(key) != new.get(key):
                yield f"    {'.'.join(key)}: {_shown(old.get(key))} → {_shown(new.get(key))}"
    for name in before:
        if name not in after:
            yield f"- {kind} {name} (what has landed stays)"


def _flat(config: DestinationConfig) -> dict[tuple[str, ...], Any]:
    def leaves(key: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
        if isinstance(value, dict) and value:
            for name, inner in value.items():
                yield from leaves((*key, name), inner)
        else:
            yield key, value

    secrets = {name: SecretStr(secret) for name, secret in config.settings.secrets().items()}
    return dict(leaves((), config.written(secrets)))


def _shown(value: Any) -> str:
    if value is None:
        return "(not set)"
    if isinstance(value, SecretStr):
        return "******"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

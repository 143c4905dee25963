"""Finds services by entry point, and imports each only when it is used."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from headrace.contract.destination import Destination
from headrace.contract.errors import Misconfigured, did_you_mean
from headrace.contract.source import Source


def source_class(service: str) -> type[Source]:
    found: type[Source] = _load("source", service)
    return found


def destination_class(service: str) -> type[Destination]:
    found: type[Destination] = _load("destination", service)
    return found


def load_all() -> None:
    """One that cannot be imported says so when it is used."""
    for entry_point in (*_installed("source"), *_installed("destination")):
        with suppress(ImportError):
            entry_point.load()


def source_names() -> list[str]:
    return sorted(_installed("source").names)


@cache
def _installed(role: str) -> EntryPoints:
    return entry_points(group=f"headrace.{role}s")


def _load(role: str, service: str) -> Any:
    installed = _installed(role)
    if service not in installed.names:
        raise Misconfigured(
            f"There is no {role} called `{service}`.{did_you_mean(service, installed.names)}",
            f"The choices are {', '.join(sorted(installed.names))}.",
        )
    return installed[service].load()

"""The tokens that a tap writes back to its configuration, kept in the vault for its next run."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.contract import documents
from headrace.contract.source import Vault
from headrace_connectors.singer.programs import File
from headrace_connectors.singer.settings import SECRET, texts_in

Configuration = dict[str, Any]

# Nothing else is kept: a `start_date` that one stream's run had moved would cut the others short.
_OF_A_LOGIN = re.compile(f"{SECRET.pattern}|refresh|expir")
_REFRESH_TOKEN = re.compile(r"(?i)refresh.?token$")


class Renewals:
    """Of one run. That is too long for a turn at the vault, so each change takes its own."""

    def __init__(self, vault: Vault, tap: str, given: Configuration) -> None:
        self._vault, self._given = vault, given
        # A change of another setting must not lose the refresh token that has replaced the first.
        first = sorted(_refresh_tokens(given)) or given
        self._origin = json.dumps([tap, first], sort_keys=True, default=str)
        stored = vault.renew(self._origin, lambda stored: stored or "")
        self._current = _renewed(given, *documents.loads(stored)) if stored else given
        self.secrets = set(texts_in(self._current)) - set(texts_in(given))
        """All that have come up, which the engine does not know to mask."""

    def file(self) -> File:
        return File(documents.dumps(self._current), self._keep)

    def _keep(self, content: str) -> None:
        written = None
        with suppress(ValueError, ArithmeticError, RecursionError):  # it may be half written
            written = documents.loads(content)
        if not isinstance(written, dict):
            return
        if (renewed := _renewed(self._given, self._given, written)) != self._current:
            self.secrets |= set(texts_in(renewed)) - set(texts_in(self._given))
            self._vault.renew(self._origin, lambda _: documents.dumps([self._given, renewed]))
            self._current = renewed


def _renewed(given: Configuration, before: Configuration, written: Configuration) -> Configuration:
    """The tap made `written` out of `before`. What the user has changed since then counts more."""
    renewed = dict(given)
    for name, value in written.items():
        if all(isinstance(each.get(name), dict) for each in (given, before, written)):
            renewed[name] = _renewed(given[name], before[name], value)
        elif _OF_A_LOGIN.search(name) and given.get(name) == before.get(name):
            renewed[name] = value
    return renewed


def _refresh_tokens(given: Configuration) -> Iterator[str]:
    for name, value in given.items():
        if isinstance(value, dict):
            yield from _refresh_tokens(value)
        elif value and isinstance(value, str) and _REFRESH_TOKEN.search(name):
            yield value

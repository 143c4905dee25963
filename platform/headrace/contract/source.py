"""A source: a `Settings` class and three methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from headrace.contract.checks import Check
from headrace.contract.messages import Message, State
from headrace.contract.settings import Settings
from headrace.contract.tables import Selection, Table


class Blobs(Protocol):
    """One table's store for what is too large for its state. Blobs never change."""

    def put(self, content: bytes) -> str:
        """Store `content`, encrypted, and return its name."""

    def get(self, name: str) -> bytes:
        """Raises `ReadAgain` if the blob is gone or damaged."""


class Context(Protocol):
    def blobs(self, table: str) -> Blobs: ...

    def wants(self, table: str, file: str | None = None) -> bool:
        """False once the table, or that file, has failed further on. Such a file must get no
        `Complete`, and no checkpoint may count it as read."""

    def has_failed(self, table: str) -> bool:
        """Unlike `wants`, this says nothing of a sync that is merely ending."""

    def stays(self) -> bool:
        """Whether to wait for more changes once caught up. Asking also shows that the source is
        alive."""


class Vault(Protocol):
    """Keeps a secret that its service replaces as it is used, such as a refresh token."""

    def renew(self, origin: str, exchange: Callable[[str | None], str]) -> str:
        """Calls `exchange` with what it last returned for `origin`, or None, and stores and
        returns its answer. Callers take turns, across all machines, of under a minute.

        `origin` is the secret as the user gave it, with the address that it is sent to.
        """


class PassingVault(dict[str, str]):
    """For a source that runs with no Headrace around it."""

    def renew(self, origin: str, exchange: Callable[[str | None], str]) -> str:
        self[origin] = exchange(self.get(origin))
        return self[origin]


class Source(ABC):
    settings_class: ClassVar[type[Settings]]
    table_settings_class: ClassVar[type[Settings]] = Settings
    """What this source adds to the keys of an entry under `tables:`."""
    table_made_by: ClassVar = ""
    """The one of those that makes its entry a table, such as `query`."""
    has_log: ClassVar = False
    """Whether it offers `method: log`."""
    of_events: ClassVar = False
    """It sends `Events` in place of `Rows`, and may not be able to send them twice."""
    streams: ClassVar = False
    """Whether it can wait for more without `method: log`, and so offers `every: continuous`."""
    checks_prove_login: ClassVar = True
    """If `check` may pass with a wrong login, the checks say so."""
    cache: Path | None = None
    """A folder that usually lasts between syncs. No cell's value may go there."""
    only_looks = False
    """Its log is to be read and left just as it is."""
    log_name = ""
    """Empty unless the connection uses the log. It names what is kept there for this one alone."""
    vault: Vault = PassingVault()
    first_reply = ""
    """What the service first answered in the latest `read`, for a preview to show as it came."""

    def __init__(self, settings: Any, tables: Mapping[str, Any] | None = None) -> None:
        """`tables` holds the table settings of each entry, by its name or pattern."""
        self.settings = settings
        self.tables = tables or {}

    @classmethod
    def entry_name(cls, written: str) -> str:
        """An entry under `tables`, as this source spells its tables."""
        return written

    @abstractmethod
    def check(self) -> Iterator[Check]: ...

    @abstractmethod
    def discover(self) -> list[Table]: ...

    @abstractmethod
    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        """Send what changed since `states`. A table that has no state is read whole.

        A state with no selection is that of a table which has failed, and may yet recover.
        """

    def look_up(self, setting: str) -> list[str]:
        """The choices for a setting that is `Shown(look_up=…)`, given the other settings."""
        return []

    def committed(self, table: str, state: State) -> None:  # noqa: B027
        """A checkpoint is safe in the destination. May be called while `read` is running."""

    def keeps_log_at(self) -> str:
        """Which server keeps its log until we have read it, going by the settings alone. Empty if
        none does, and then the next three are not called."""
        return ""

    def running_server(self) -> str:
        """The same by whatever address that server is reached."""
        return ""

    def retained_bytes(self) -> int:
        """How much it keeps under `log_name`."""
        return 0

    def leave_log(self) -> None:  # noqa: B027
        """Remove all that the server keeps under `log_name`."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""

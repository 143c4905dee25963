"""What a sync is given, and what it gives back."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from headrace.contract import HeadraceError, Misconfigured, Source
from headrace.contract.destination import Destination
from headrace.engine.choices import Choices


class Cipher(Protocol):
    def encrypt(self, clear: bytes) -> bytes: ...

    def decrypt(self, sealed: bytes) -> bytes:
        """Raises `ValueError` if it is damaged, or was made with an unknown key."""


@dataclass(frozen=True)
class Job:
    connection: str
    schema: str
    source: Source
    destination: Destination
    choices: Choices
    hash_key: bytes = field(repr=False)
    cipher: Cipher
    folder: Path
    """The connection's own, for its spool and blobs."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    full: bool = False
    allow_deletes: bool = False


class Step(StrEnum):
    READ = "read"
    APPLIED = "applied"
    """Written, and about to be committed."""
    COMMITTED = "committed"
    FINISHED = "finished"


class Level(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Observer:
    """Is told how a sync is going. `READ` steps arrive on a thread of their own."""

    def started(self, table: str, estimated_rows: int | None) -> None:
        pass

    def step(self, table: str, step: Step, rows: int) -> None:
        pass

    def log(self, level: Level, message: str) -> None:
        pass


class Status(StrEnum):
    SUCCESS = "success"
    HELD = "held"
    FAILED = "failed"


@dataclass
class Counts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rescued: int = 0
    held: int = 0


@dataclass
class Outcome:
    tables: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    failed_tables: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    misconfigured: bool = False

    @property
    def status(self) -> Status:
        if self.errors:
            return Status.FAILED
        return Status.HELD if any(table.held for table in self.tables.values()) else Status.SUCCESS


class Report:
    """The one way in which words reach the outcome and the observer."""

    def __init__(self, job: Job, observer: Observer) -> None:
        self.outcome = Outcome()
        self.observer = observer
        self.reading = False
        """Until values are being read, no error can quote one."""
        self._secrets = job.secrets

    def note(self, table: str, message: str) -> None:
        self.observer.log(Level.INFO, f"{table}: {message}")

    def warn(self, message: str) -> None:
        self._add(self.outcome.warnings, Level.WARNING, message)

    def fail(self, error: HeadraceError, table: str | None = None, *, private: bool) -> None:
        """With `private` the error may quote a protected value, so its detail is left out."""
        message = error.explain(self._secrets)
        if private and error.detail:
            message = f"{error} The details are withheld, as they may quote a protected value."
        if table:
            self.outcome.failed_tables.add(table)
            self.outcome.tables.setdefault(table, Counts())
        self.outcome.misconfigured |= isinstance(error, Misconfigured)
        self._add(self.outcome.errors, Level.ERROR, f"{table}: {message}" if table else message)

    def _add(self, said: list[str], level: Level, message: str) -> None:
        if message not in said:
            said.append(message)
            self.observer.log(level, message)

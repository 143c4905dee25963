"""What a sync is given, and what it gives back."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Protocol

from headrace.contract import (
    FixSettings,
    HeadraceError,
    Misconfigured,
    Source,
    Table,
    TryAgain,
    snake_case,
)
from headrace.contract.destination import Destination, Record
from headrace.contract.events import EventSource
from headrace.contract.servers.bucket.base import Bucket
from headrace.engine.choices import Choices
from headrace.engine.erasure import Erasure
from headrace.engine.names import as_fivetran
from headrace.results import Counts

_TABLES_NAMED = 10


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
    _: KW_ONLY
    bucket: Callable[[], Bucket] | None = None
    """If given, blobs go there, where other machines find them."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    prefix_schemas: bool = False
    """Tables of the source's default schema land like those of any other."""
    is_due: Callable[[Table], bool] = lambda _: True
    rereads: Callable[[str], bool] = lambda _: False
    """Which tables are to be read from their start, by id."""
    allows_deletes: Callable[[str], bool] = lambda _: False
    """Which tables' held deletions are approved, by id."""
    remembered: Sequence[Record] | None = None
    """The last sync's `Outcome.remembered`. With it, the destination is opened only for news."""
    patience: float = 300
    """Seconds for which the source may be silent."""
    undo_for: timedelta = timedelta(days=7)
    """How long before-images are kept."""
    erasures: Sequence[Erasure] = field(default=(), repr=False)
    adopts: bool = False
    stay_seconds: float = 0
    """For how long the sync goes on following a log, though it has caught up."""

    @property
    def of_events(self) -> bool:
        return self.source.of_events

    @property
    def packs(self) -> bool:
        return isinstance(self.source, EventSource) and self.source.packs

    def spelling(self, table: Table) -> Callable[[str], str]:
        """Of its name and its columns', as they land."""
        if self.destination.like_fivetran:
            return partial(as_fivetran, of_a_database=bool(table.methods))
        return snake_case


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


class Stop(Exception):
    """Raised by an observer. The sync ends, and what it has committed stays."""


class Observer:
    """Is told how a sync is going. `READ` steps arrive on a thread of their own."""

    def started(self, table: str, estimated_rows: int | None) -> None:
        pass

    def step(self, table: str, step: Step, rows: int) -> None:
        pass

    def log(self, level: Level, message: str, table: str | None = None) -> None:
        pass

    def writes_from(self, moment: str) -> None:
        """By the destination's clock. To undo this sync is to go back to then."""

    def pulse(self) -> None:
        """Called between transactions, and twice a second while the source is waited for."""


class Status(StrEnum):
    SUCCESS = "success"
    HELD = "held"
    FAILED = "failed"


@dataclass
class Outcome:
    tables: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    failed_tables: set[str] = field(default_factory=set)
    finished_tables: set[str] = field(default_factory=set)
    schema_changes: list[tuple[str, str]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By phase. Reading and loading overlap."""
    spans: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """By table and phase, the times at which it first began and last ended."""
    only_compared: bool = True
    """Whether all the reading was a database being asked what had changed."""
    followed: bool = False
    """Whether some table kept up with a log."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    misconfigured: bool = False
    needs_settings: bool = False
    may_pass: bool = False
    """Whether some error may go away by itself."""
    stopped: bool = False
    remembered: list[Record] | None = None
    """The connection's records, if its destination bills for waking and was woken."""

    @property
    def changed(self) -> bool:
        counts = self.tables.values()
        return bool(self.schema_changes) or any(
            c.inserted or c.updated or c.deleted for c in counts
        )

    @property
    def status(self) -> Status:
        if self.errors:
            return Status.FAILED
        return Status.HELD if any(table.held for table in self.tables.values()) else Status.SUCCESS


@dataclass
class _Fault:
    """What has gone wrong in the same way with one table or more."""

    line: int
    """Its place among the outcome's errors."""
    details: dict[str, str] = field(default_factory=dict)
    """By table."""

    def once(self, error: HeadraceError) -> HeadraceError:
        named = list(islice(self.details, _TABLES_NAMED))
        more = len(self.details) - len(named)
        detail = " ".join(dict.fromkeys(self.details[table] for table in named))
        tables = ", ".join(named) + f" and {more:,} more" * bool(more)
        return HeadraceError(error.cause, error.cure, detail=detail).about(tables)


class Report:
    """The one way in which words reach the outcome and the observer."""

    def __init__(self, job: Job, observer: Observer) -> None:
        self.outcome = Outcome()
        self.observer = observer
        self.reading = False
        """Until values are being read, no error can quote one."""
        self._secrets = job.secrets
        self._faults: dict[str, _Fault] = {}

    def note(self, table: str, message: str) -> None:
        self.observer.log(Level.INFO, f"{table}: {message}", table)

    def changed(self, table: str, change: str) -> None:
        """In the table as a whole, and not in some of its rows."""
        self.note(table, change)
        self.outcome.schema_changes.append((table, change))

    @contextmanager
    def timing(self, phase: str, table: str | None = None) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.spent(phase, time.monotonic() - started, table)

    def spent(self, phase: str, seconds: float, table: str | None) -> None:
        """Up to now. Each phase is told of by one thread only."""
        self.outcome.seconds[phase] += seconds
        if table:
            spans, now = self.outcome.spans.setdefault(table, {}), time.time()
            spans[phase] = (spans[phase][0] if phase in spans else now - seconds, now)

    def warn(self, message: str) -> None:
        self._add(self.outcome.warnings, Level.WARNING, message)

    def fail(self, error: HeadraceError, table: str | None = None, *, private: bool) -> None:
        """With `private` the error may quote a protected value, so its detail is left out."""
        self.outcome.misconfigured |= isinstance(error, Misconfigured)
        self.outcome.needs_settings |= isinstance(error, FixSettings)
        self.outcome.may_pass |= isinstance(error, TryAgain)
        if private and error.detail:
            withheld = "The details are withheld, as they may quote a protected value."
            error = HeadraceError(str(error), withheld)
        if table:
            self._fail_table(table, error)
        else:
            self._add(self.outcome.errors, Level.ERROR, error.explain(self._secrets))

    def _fail_table(self, table: str, error: HeadraceError) -> None:
        """The log has a line for each table. The outcome says once what is so of several."""
        self.outcome.failed_tables.add(table)
        self.outcome.tables.setdefault(table, Counts())
        errors = self.outcome.errors
        fault = self._faults.setdefault(str(error), _Fault(len(errors)))
        if fault.details.get(table) != error.detail:
            fault.details[table] = error.detail
            errors[fault.line : fault.line + 1] = [fault.once(error).explain(self._secrets)]
            self.observer.log(Level.ERROR, f"{table}: {error.explain(self._secrets)}", table)

    def _add(self, said: list[str], level: Level, message: str) -> None:
        if message not in said:
            said.append(message)
            self.observer.log(level, message)

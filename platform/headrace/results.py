"""What an action gives back: the same in this process and from a server."""

from dataclasses import dataclass, field
from datetime import datetime

FOUND = {"new": "missing", "changed": "different", "gone": "extra"}
TO_DO = {"new": "insert", "changed": "update", "gone": "delete"}
"""What a verification and a dry run call the three kinds of change."""


@dataclass(frozen=True)
class CheckResult:
    subject: str
    title: str
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    misconfigured: bool = False
    partial: bool = False
    """It failed only for some tables, and the others can be synced."""
    side: str = "source"
    """Or `destination`, which may have the same name as a connection."""
    command: str = ""
    """The part of the cure that can be copied and run."""


@dataclass
class ApplyResult:
    difference: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """What was changed by other means since the last apply, and stays so."""
    conflicts: list[str] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    clearances: list[str] = field(default_factory=list)
    """The landed values that new privacy rules would clear."""
    connections: list[str] = field(default_factory=list)
    """Those that are new or changed, or whose destination is."""
    stored: bool = False
    unfinished: list[str] = field(default_factory=list)
    """What could not be undone at a source yet. A server goes on trying, as does `apply`."""


@dataclass
class Counts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rescued: int = 0
    held: int = 0


@dataclass(frozen=True)
class Progress:
    read: int
    landed: int
    expected: int | None
    finished: bool
    rows_per_second: int = 0


@dataclass(frozen=True)
class SyncResult:
    id: int
    connection: str
    status: str
    """`queued`, `running`, `success`, `held`, `failed` or `cancelled`."""
    trigger: str = "command"
    attempt: int = 1
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seconds: float = 0
    phases: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    misconfigured: bool = False
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, Counts] = field(default_factory=dict)
    failed_tables: list[str] = field(default_factory=list)
    schema_changes: list[tuple[str, str]] = field(default_factory=list)
    progress: dict[str, Progress] = field(default_factory=dict)
    undone: bool = False


@dataclass(frozen=True)
class StatusResult:
    connection: str
    service: str
    destination: str
    status: str
    """The dashboard's word, in lower case."""
    succeeded_at: datetime | None
    next_run_at: datetime | None
    waits: str
    """When it runs, if not at a time: "once resumed", say."""
    problems: list[str]


@dataclass(frozen=True)
class TableResult:
    """One of a source's."""

    table: str
    lands_as: str
    """Empty if it is left out."""
    key: list[str]
    columns: dict[str, str]
    """Each with `keep`, `hash` or `block`."""
    problem: str


@dataclass(frozen=True)
class RowsResult:
    """The first of a landed table's, read from the destination."""

    table: str
    landed_as: str
    types: dict[str, str]
    rows: list[dict[str, str | None]]
    """Each cell as text, cut at 200 characters."""
    withheld: list[str]
    """The columns that are left out until a sync has applied their new privacy rules."""


@dataclass(frozen=True)
class UploadResult:
    file: str
    size: int
    """In bytes."""
    uploaded_at: datetime


@dataclass(frozen=True)
class LogResult:
    id: int
    at: datetime
    level: str
    table: str | None
    message: str


@dataclass(frozen=True)
class Example:
    change: str
    """`new`, `changed` or `gone`: to a verification, a missing, different or extra row."""
    key: dict[str, str | None]
    columns: list[str] = field(default_factory=list)
    """Those that differ."""
    values: dict[str, str | None] = field(default_factory=dict)
    """The source's, after its transform and privacy rules."""

    @property
    def shown(self) -> dict[str, str | None]:
        """The values that say something: those that differ, or else all but the key's."""
        telling = self.columns or self.values.keys() - self.key.keys()
        return {name: cell for name, cell in self.values.items() if name in telling}


@dataclass(frozen=True)
class Findings:
    """How a table differs from its source."""

    rows: int = 0
    """Read from the source."""
    new: int = 0
    changed: int = 0
    gone: int = 0
    changing: int = 0
    """Rows that differed only because they changed during the check."""
    examples: list[Example] = field(default_factory=list)
    schema_changes: list[str] = field(default_factory=list)
    unprovable: str = ""
    """Why it was not compared, or not all of it."""

    @property
    def differs(self) -> bool:
        return bool(self.new or self.changed or self.gone)


@dataclass
class TaskResult:
    """Of a verification, a dry run, an undo or an erasure."""

    id: int
    connection: str
    kind: str
    status: str
    """`queued`, `running`, `failed` or `success`. A verification may also end as `differs`, or as
    `unproven` if some table could not be compared."""
    finished_at: datetime | None = None
    seconds: float = 0
    error: str | None = None
    misconfigured: bool = False
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, Findings] = field(default_factory=dict)
    written: dict[str, Counts] = field(default_factory=dict)
    """By a repair or an erasure. Of an undo, `deleted` were taken out and `inserted` put back."""

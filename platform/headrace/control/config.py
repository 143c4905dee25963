"""The configuration's model: the same for a file and for the store."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from headrace.contract import LocalPath, Settings, Shown, snake_case
from headrace.contract.settings import one_or_many
from headrace.control import schedules
from headrace.control.mistakes import Place
from headrace.engine.choices import Choices, MethodChoice, TableChoice

MASK = "******"
IN_CONFIG = ("system_columns", "max_loads")
"""A destination's own keys that may stand among its service's settings."""
NAME = re.compile(r"\w[\w-]{0,62}")
QUEUE_NAME = "[A-Za-z0-9_-]{1,63}"
NAME_RULE = "A name is up to 63 letters, digits, `_` and `-`."


def valid_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("Write the name of a time zone, such as Europe/Berlin") from None
    return name


Every = Annotated[str, AfterValidator(schedules.validated)]


class TableEntry(TableChoice):
    every: Every | None = Field(
        None, description="To sync it less often than its connection: `6h`, say, or a cron line."
    )
    hash_if_enabled: tuple[str, ...] = ()

    _one_or_many = field_validator("primary_key", mode="before")(one_or_many)

    @model_validator(mode="after")
    def _coherent(self) -> "TableEntry":
        if self.method == "cursor" and not self.cursor:
            raise ValueError("`method: cursor` needs a `cursor` column")
        if self.every == schedules.CONTINUOUS:
            raise ValueError("Only a whole connection can be `continuous`")
        if self.into and self.mode != "mirror":
            raise ValueError("A table with `into` has no `mode`")
        if len(set(self.primary_key or ())) < len(self.primary_key or ()):
            raise ValueError("`primary_key` names a column twice")
        return self


class Script(Settings):
    dbt: LocalPath | None = None
    sql: LocalPath | None = None
    connections: tuple[str, ...] = ()
    command: str = "build"
    program: str = "dbt"
    timeout: float = Field(3_600, gt=0)

    _one_or_many = field_validator("connections", mode="before")(one_or_many)

    @field_validator("program")
    @classmethod
    def _from_the_file(cls, program: str, info: ValidationInfo) -> str:
        folder = (info.context or {}).get("folder", Path.cwd())
        return str(folder / program) if "/" in program else program

    @model_validator(mode="after")
    def _coherent(self) -> "Script":
        if bool(self.dbt) == bool(self.sql):
            raise ValueError("Give a project's folder as `dbt`, or a script as `sql`")
        shlex.split(self.command)
        return self


class ServiceEntry(Settings):
    service: str
    config: dict[str, Any] = Field(default_factory=dict)

    @field_validator("service", mode="before")
    @classmethod
    def _or_a_class(cls, given: object) -> object:
        return f"{given.__module__}:{given.__name__}" if isinstance(given, type) else given


class DestinationEntry(ServiceEntry):
    after_sync: Annotated[dict[str, Script], Shown(folded=True)] = Field(
        default_factory=dict,
        title="After a sync",
        description="dbt projects or SQL scripts on the server, to run once data has changed.",
        examples=["models: {dbt: /srv/analytics, connections: [shop]}"],
    )
    system_columns: Annotated[Literal["headrace", "fivetran"], Shown(folded=True)] = Field(
        "headrace",
        description="Fivetran's come with its rules for names, so that models written for it keep "
        "working. Choose before anything has landed.",
    )
    max_loads: Annotated[int, Shown(folded=True)] = Field(
        0,
        ge=0,
        le=10_000,
        title="Limit on syncs at once",
        description="Of all the connections that land here. 0 is no limit.",
    )

    @model_validator(mode="before")
    @classmethod
    def _or_among_the_settings(cls, given: Any) -> Any:
        """Fivetran's API has no other place for it."""
        config = given.get("config") if isinstance(given, dict) else None
        if not isinstance(config, dict):
            return given
        ours = {key: config[key] for key in IN_CONFIG if key in config}
        return given | ours | {"config": {key: config[key] for key in config if key not in ours}}


class ConnectionEntry(ServiceEntry):
    destination: str
    landing_schema: Annotated[str, Shown(folded=True)] = Field(
        "",
        alias="schema",
        title="Destination schema",
        description="Where its tables land: by default, a schema of the connection's name. "
        "Changing it loads everything anew there, and leaves the old tables.",
    )
    prefix_schemas: bool = False
    paused: bool = False
    api_controlled: bool = False
    timeout: Annotated[float, Shown(folded=True)] = Field(
        300, gt=0, le=86_400, description="The seconds for which the source may be silent."
    )
    every: Every = "1h"
    timezone: Annotated[str, AfterValidator(valid_zone)] = "UTC"
    method: MethodChoice = Field(
        "auto",
        title="Find changes by",
        description="Comparing needs no setup, and scans each table. The log has every change "
        "without a scan, and needs the rights that the guide shows.",
    )
    owner: Annotated[str, Shown(folded=True)] = Field(
        "", max_length=320, description="An email address that gets this connection's alerts too."
    )
    fresh_within: Annotated[str, Shown(folded=True)] = Field(
        "",
        pattern=r"^([1-9][0-9]{0,3}[mhd])?$",
        description="Send an alert when no sync has succeeded for this long.",
        examples=["2h"],
    )
    verify_every: Annotated[Every, Shown(folded=True)] = Field(
        schedules.MANUAL,
        description="How often to compare every value with the source: `1d`, say, or a cron line.",
    )
    undo_days: Annotated[int, Shown(folded=True)] = Field(
        7,
        ge=0,
        le=30,
        title="Days for which a sync can be undone",
        description="The rows that a sync changes are kept in the destination for this long.",
    )
    adopt: Annotated[bool, Shown(folded=True)] = Field(
        False,
        title="Adopt Fivetran's tables",
        description="Take over those that it wrote into this schema, with all their rows.",
    )
    queue: Annotated[str, Shown(folded=True)] = Field(
        "",
        pattern=f"^({QUEUE_NAME})?$",
        description="Only the workers that were started with this `--queue` then read the source.",
    )
    max_reads: Annotated[int, Shown(folded=True)] = Field(
        0,
        ge=0,
        le=10_000,
        title="Limit on syncs at once",
        description="Of all the connections that read this same server. 0 is no limit.",
    )
    schema_changes: Literal["allow_all", "allow_columns", "block_all"] = "allow_all"
    excluded_schemas: tuple[str, ...] = ()
    tables: dict[str, Any] | None = None

    @field_validator("verify_every")
    @classmethod
    def _not_continuous(cls, every: str) -> str:
        if every == schedules.CONTINUOUS:
            raise ValueError("Write an interval, a cron line or `manual`")
        return every


class Document(Settings):
    version: int = Field(1, ge=1, le=1)
    destinations: dict[str, Any] | None = None
    connections: dict[str, Any] | None = None


@dataclass(frozen=True)
class DestinationConfig:
    name: str
    entry: ServiceEntry
    settings: Settings
    variables: Mapping[str, str]
    """By secret setting, the environment variable that it came from."""

    @property
    def after_sync(self) -> Mapping[str, Script]:
        return self.entry.after_sync if isinstance(self.entry, DestinationEntry) else {}

    @property
    def like_fivetran(self) -> bool:
        return isinstance(self.entry, DestinationEntry) and self.entry.system_columns == "fivetran"

    def in_full(self) -> dict[str, Any]:
        """As in a file, secrets and all."""
        return self.written(self.settings.secrets())

    def written(self, secrets: Mapping[str, Any]) -> dict[str, Any]:
        """As in a file, with defaults left out and `secrets` in place of the real ones."""
        written = {"service": self.entry.service, "config": {**self.settings.public(), **secrets}}
        return written | self.entry.model_dump(
            mode="json", include={"after_sync", *IN_CONFIG}, exclude_defaults=True
        )


@dataclass(frozen=True)
class TableConfig:
    choice: TableEntry
    settings: Settings
    """The source's own."""

    def written(self) -> dict[str, Any] | Literal[False]:
        own = self.settings.model_dump(mode="json", exclude_defaults=True)
        written = own | self.choice.model_dump(mode="json", exclude_defaults=True)
        return False if written == {"enabled": False} else written


@dataclass(frozen=True)
class ConnectionConfig(DestinationConfig):
    entry: ConnectionEntry
    tables: Mapping[str, TableConfig]

    @property
    def choices(self) -> Choices:
        return Choices(
            {name: table.choice for name, table in self.tables.items()},
            self.entry.excluded_schemas,
            new_tables=self.entry.schema_changes == "allow_all",
            new_columns=self.entry.schema_changes != "block_all",
            method=self.entry.method,
        )

    def choice_of(self, *names: str) -> TableEntry:
        """As `Choices.of`, with the keys that the engine does not know."""
        choice = self.choices.of(*names)
        return choice if isinstance(choice, TableEntry) else TableEntry(enabled=False)

    @property
    def uses_log(self) -> bool:
        chosen = (table.choice.method for table in self.tables.values() if table.choice.enabled)
        return "log" in (self.entry.method, *chosen)

    @property
    def schema(self) -> str:
        return snake_case(self.entry.landing_schema or self.name)

    def written(self, secrets: Mapping[str, Any]) -> dict[str, Any]:
        written = self.entry.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude={"tables", "config"}
        )
        tables = {name: table.written() for name, table in self.tables.items()}
        return (
            written | super().written(secrets) | ({} if tables == {"*": {}} else {"tables": tables})
        )


@dataclass
class Configuration:
    destinations: dict[str, DestinationConfig] = field(default_factory=dict)
    connections: dict[str, ConnectionConfig] = field(default_factory=dict)

    def sections(self) -> dict[str, Mapping[str, DestinationConfig]]:
        return {"destinations": self.destinations, "connections": self.connections}

    def in_full(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The document that parses to this."""
        return {
            section: {name: config.in_full() for name, config in configs.items()}
            for section, configs in self.sections().items()
        }

    def variables(self) -> dict[Place, str]:
        return {
            (section, name, "config", setting): variable
            for section, configs in self.sections().items()
            for name, config in configs.items()
            for setting, variable in config.variables.items()
            if variable
        }

"""From a configuration's plain data to its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import (
    TypeAdapter,
)

from headrace.contract import Settings, Source, code, registry, snake_case
from headrace.contract.destination import BOOKKEEPING_SCHEMA
from headrace.contract.patterns import is_pattern
from headrace.control import schedules
from headrace.control.config import (
    MASK,
    NAME,
    NAME_RULE,
    Configuration,
    ConnectionConfig,
    ConnectionEntry,
    DestinationConfig,
    DestinationEntry,
    Document,
    ServiceEntry,
    TableConfig,
    TableEntry,
)
from headrace.control.mistakes import Mistakes, Place
from headrace.engine.privacy import Rules
from headrace.engine.transforms.fields import faults


@dataclass
class Parser:
    """Goes on past a mistake, so that one run reports them all."""

    mistakes: Mistakes
    folder: Path = field(default_factory=Path.cwd)
    variables: Mapping[Place, str] = field(default_factory=dict)
    meet: Callable[[str], None] = lambda _: None
    """Is told of each added source before it is looked up."""

    def configuration(self, data: object) -> Configuration:
        parsed = Configuration()
        document = self.mistakes.validate(Document, data, ()) or Document()
        for name, entry in (document.destinations or {}).items():
            if destination := self._destination(("destinations", name), entry):
                parsed.destinations[name] = destination
        for name, entry in (document.connections or {}).items():
            if connection := self._connection(("connections", name), entry):
                parsed.connections[name] = connection
        self.mistakes.raise_any()
        return parsed

    def _destination(self, place: Place, data: object) -> DestinationConfig | None:
        name = self._name(place)
        if entry := self.mistakes.validate(DestinationEntry, data, place, folder=self.folder):
            with self.mistakes.at((*place, "service")):
                service = registry.destination_class(entry.service)
                if settings := self._settings(service.settings_class, entry, place):
                    return DestinationConfig(name, entry, *settings)
        return None

    def _connection(self, place: Place, data: object) -> ConnectionConfig | None:
        name = self._name(place)
        if not (entry := self.mistakes.validate(ConnectionEntry, data, place)):
            return None
        schema = snake_case(entry.landing_schema or name)
        for prefix in filter(schema.startswith, (BOOKKEEPING_SCHEMA, "pg_", "information_schema")):
            why = f"`{schema}` is reserved, as is every schema that starts with `{prefix}`."
            self.mistakes.add((*place, "schema"), f"{why} Set another `schema`.")
        with self.mistakes.at((*place, "service")):
            if registry.is_added(entry.service):
                entry = entry.model_copy(update={"service": self.located(entry.service)})
                self.meet(entry.service)
            service = registry.source_class(entry.service)
            settings = self._settings(service.settings_class, entry, place)
            tables = {}
            for key, given in ({"*": {}} if entry.tables is None else entry.tables).items():
                at, spelled = (*place, "tables", key), service.entry_name(key)
                if spelled in tables:
                    self.mistakes.add(at, f"Another entry is `{spelled}` too. Make them one.")
                if table := self.table(service.table_settings_class, given, at):
                    tables[spelled] = table
                    self._check_shaping(service, spelled, table.choice, at)
            if settings:
                config = ConnectionConfig(name, entry, *settings, tables)
                if config.uses_log and not service.has_log:
                    self.mistakes.add(
                        (*place, "method"), f"`{entry.service}` has no log to follow."
                    )
                if entry.every == schedules.CONTINUOUS and not (config.uses_log or service.streams):
                    self.mistakes.add((*place, "every"), "`continuous` needs `method: log`.")
                return config
        return None

    def _check_shaping(
        self, source: type[Source], name: str, choice: TableEntry, place: Place
    ) -> None:
        if choice.into and source.of_events:
            self.mistakes.add((*place, "into"), "Events never tell all that a table should hold.")
        for fault in faults(choice, Rules(choice.columns)) if source.of_events else ():
            self.mistakes.add((*place, "transform"), fault)
        if choice.into and is_pattern(name):
            self.mistakes.add((*place, "into"), "This needs an entry with a name, not a pattern.")

    def located(self, service: str) -> str:
        is_a_class = registry.kind_of(service) == "python"
        return code.located(service, self.folder) if is_a_class else service

    def table(self, own: type[Settings], data: object, place: Place) -> TableConfig | None:
        if not isinstance(data, dict):
            try:
                data = {} if data is None else {"enabled": TypeAdapter(bool).validate_python(data)}
            except ValueError:
                self.mistakes.add(place, "Give the table's settings here, or `{}`, or `false`.")
                return None
        theirs = {key: value for key, value in data.items() if key in own.model_fields}
        ours = {key: value for key, value in data.items() if key not in theirs}
        choice = self.mistakes.validate(
            TableEntry, ours, place, also=own.model_fields, folder=self.folder
        )
        settings = self.mistakes.validate(own, theirs, place)
        return TableConfig(choice, settings) if choice and settings else None

    def _settings(
        self, model: type[Settings], entry: ServiceEntry, place: Place
    ) -> tuple[Settings, dict[str, str]] | None:
        place = (*place, "config")
        settings = self.mistakes.validate(model, entry.config, place, folder=self.folder)
        if settings is None:
            return None
        for key, secret in settings.secrets().items():
            if secret == MASK:
                self.mistakes.add((*place, key), "This is the mask of a secret. Give the secret.")
        return settings, {key: self.variables.get((*place, key), "") for key in settings.secrets()}

    def _name(self, place: Place) -> str:
        name = str(place[-1])
        if not NAME.fullmatch(name):
            self.mistakes.add(place, NAME_RULE)
        return name

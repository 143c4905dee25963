"""From a configuration to what the engine runs."""

from pathlib import Path

from headrace.contract import Misconfigured, did_you_mean, fingerprint, registry
from headrace.contract.destination import Destination
from headrace.control import models, store
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.home import home
from headrace.engine.choices import Choices
from headrace.engine.job import Job


def destination_of(config: DestinationConfig) -> Destination:
    return registry.destination_class(config.entry.service)(config.settings)


def job_for(configuration: Configuration, name: str) -> Job:
    connection = configuration.connections[name]
    destination = configuration.destinations[connection.entry.destination]
    source = registry.source_class(connection.entry.service)
    return Job(
        connection=name,
        schema=connection.schema,
        source=source(connection.settings, {k: t.settings for k, t in connection.tables.items()}),
        destination=destination_of(destination),
        choices=Choices({key: table.choice for key, table in connection.tables.items()}),
        hash_key=store.hash_key(destination.name),
        cipher=store.keyring(),
        folder=folder_of(name),
        secrets=(*connection.settings.secrets().values(), *destination.settings.secrets().values()),
    )


def folder_of(connection: str) -> Path:
    # Names that differ only in case would share a folder on some disks.
    return home() / "connections" / fingerprint(connection)


def connections_named(names: tuple[str, ...]) -> list[str]:
    """`names`, once each is known to exist; with none, all."""
    known = list(models.Connection.objects.values_list("name", flat=True))
    if not known:
        raise Misconfigured("There are no connections yet.", "Add some with: headrace apply FILE")
    for name in names:
        if name not in known:
            raise Misconfigured(f"There is no connection `{name}`.{did_you_mean(name, known)}")
    return list(dict.fromkeys(names)) or known

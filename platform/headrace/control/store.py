"""Between the configuration's model and the control database."""

import secrets
from collections.abc import Iterable
from typing import Any

from headrace.contract import Misconfigured
from headrace.control import models
from headrace.control.config import Configuration, ConnectionConfig, DestinationConfig, Parser
from headrace.control.keys import Keyring
from headrace.control.mistakes import Mistakes, Place


def keyring() -> Keyring:
    """A new key is made only while there is nothing that a lost one had encrypted."""
    return Keyring.load(create=not models.Destination.objects.exists())


def load(connection: str | None = None) -> Configuration:
    """All that is stored, or one connection and its destination."""
    destinations = models.Destination.objects.prefetch_related("credentials")
    connections = models.Connection.objects.select_related("destination", "schedule")
    connections = connections.prefetch_related("credentials", "tables__columns")
    if connection is not None:
        destinations = destinations.filter(connections__name=connection)
        connections = connections.filter(name=connection)

    keys = keyring()
    variables: dict[Place, str] = {}

    def entry(section: str, row: models.Destination | models.Connection) -> dict[str, Any]:
        config = dict(row.config)
        for credential in row.credentials.all():
            config[credential.setting] = _unseal(keys, credential.sealed).decode()
            variables[section, row.name, "config", credential.setting] = credential.variable
        return {"service": row.service, "config": config}

    data = {
        "destinations": {row.name: entry("destinations", row) for row in destinations},
        "connections": {row.name: entry("connections", row) | _choices(row) for row in connections},
    }
    return Parser(Mistakes("The stored configuration"), variables=variables).configuration(data)


def hash_key(destination: str) -> bytes:
    """A destination that is not stored yet has hashed nothing, so any key will do for it."""
    row = models.Destination.objects.filter(name=destination).first()
    return _unseal(keyring(), row.hash_key) if row else secrets.token_bytes(32)


def save_destination(config: DestinationConfig) -> None:
    keys = keyring()
    fields = {"service": config.entry.service, "config": config.settings.public()}
    row, _ = models.Destination.objects.update_or_create(
        name=config.name,
        defaults=fields,
        create_defaults=fields | {"hash_key": keys.encrypt(hash_key(config.name))},
    )
    _save_credentials(row, config, keys)


def save_connection(config: ConnectionConfig) -> None:
    entry = config.entry
    row, _ = models.Connection.objects.update_or_create(
        name=config.name,
        defaults={
            "service": entry.service,
            "config": config.settings.public(),
            "destination": models.Destination.objects.get(name=entry.destination),
            "schema": entry.landing_schema,
            "method": entry.method,
            "owner": entry.owner,
        },
    )
    _save_credentials(row, config, keyring())
    models.Schedule.objects.update_or_create(
        connection=row, defaults={"every": entry.every, "timezone": entry.timezone}
    )
    row.tables.all().delete()
    for name, table in config.tables.items():
        written = table.written() or {}
        settings = {key: written[key] for key in written if key not in ("enabled", "columns")}
        saved = row.tables.create(name=name, enabled=table.choice.enabled, settings=settings)
        for column, rule in table.choice.columns.items():
            saved.columns.create(name=column, rule=rule)


def remove(connections: Iterable[str], destinations: Iterable[str]) -> None:
    models.Connection.objects.filter(name__in=connections).delete()
    models.Destination.objects.filter(name__in=destinations).delete()


def _choices(row: models.Connection) -> dict[str, Any]:
    return {
        "destination": row.destination.name,
        "schema": row.schema,
        "every": row.schedule.every,
        "timezone": row.schedule.timezone,
        "method": row.method,
        "owner": row.owner,
        "tables": {
            table.name: table.settings
            | {"enabled": table.enabled, "columns": {c.name: c.rule for c in table.columns.all()}}
            for table in row.tables.all()
        },
    }


def _save_credentials(
    row: models.Destination | models.Connection, config: DestinationConfig, keys: Keyring
) -> None:
    row.credentials.all().delete()
    for setting, secret in config.settings.secrets().items():
        sealed = keys.encrypt(secret.encode())
        row.credentials.create(setting=setting, sealed=sealed, variable=config.variables[setting])


def _unseal(keys: Keyring, sealed: bytes | memoryview) -> bytes:
    try:
        return keys.decrypt(bytes(sealed))
    except ValueError:
        raise Misconfigured(
            "The stored secrets were encrypted with a key that Headrace does not have.",
            "Add that key to HEADRACE_SECRET_KEYS, or to secret.keys in the home.",
        ) from None

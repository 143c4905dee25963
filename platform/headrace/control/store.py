"""Between the configuration's model and the control database."""

import json
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from headrace.contract import Misconfigured, fingerprint
from headrace.control import models, schedules
from headrace.control.config import (
    IN_CONFIG,
    Configuration,
    ConnectionConfig,
    DestinationConfig,
)
from headrace.control.keys import Keyring
from headrace.control.mistakes import Mistakes, Place
from headrace.control.parsing import Parser

# The keys of a connection's entry that are columns of the same name, in these two tables.
_OF_CONNECTION = (
    *("method", "owner", "prefix_schemas", "timeout", "schema_changes", "excluded_schemas"),
    *("undo_days", "adopt", "queue", "max_reads"),
)
_OF_SCHEDULE = ("every", "timezone", "paused", "api_controlled", "fresh_within", "verify_every")


@contextmanager
def locked() -> Iterator[None]:
    """A transaction in which nobody else changes the configuration. It is read in one too: its
    rows refer to each other, and half of a change could be a table without its privacy rules."""
    with transaction.atomic():
        if connection.vendor == "postgresql":  # SQLite's transactions begin by locking it all
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(hashtext('headrace configuration'))")
        yield


def keyring() -> Keyring:
    """A new key is made only while there is nothing that a lost one had encrypted."""
    sealed = witness(connection.alias)
    keys = Keyring.load(create=not sealed)
    if sealed:
        _unseal(keys, sealed)  # so that nothing is ever written under a wrong one
    return keys


def witness(database: str) -> bytes:
    """Something that was encrypted with the right key, if anything has been."""
    hash_keys = models.Destination.objects.using(database).values_list("hash_key", flat=True)
    channels = models.Channel.objects.using(database).values_list("sealed", flat=True)
    return bytes(hash_keys.first() or channels.first() or b"")


def seal(value: object) -> bytes:
    return keyring().encrypt(json.dumps(value).encode())


def unseal(sealed: bytes | memoryview, keys: Keyring | None = None) -> Any:
    return json.loads(_unseal(keys or keyring(), sealed))


def load(
    connections_named: Collection[str] | None = None, destinations_named: Collection[str] = ()
) -> Configuration:
    """All that is stored; or the connections named, their destinations, and those named."""
    data, variables = _read(connections_named, destinations_named)
    return Parser(Mistakes("The stored configuration"), variables=variables).configuration(data)


@locked()
def _read(
    connections_named: Collection[str] | None, destinations_named: Collection[str]
) -> tuple[dict[str, Any], dict[Place, str]]:
    destinations = models.Destination.objects.prefetch_related("credentials")
    connections = models.Connection.objects.select_related("destination", "schedule")
    connections = connections.prefetch_related("credentials")
    if connections_named is not None:
        connections = connections.filter(name__in=connections_named)
        used = [row.destination.name for row in connections]
        destinations = destinations.filter(name__in={*used, *destinations_named})

    keys = keyring()
    variables: dict[Place, str] = {}

    def entry(section: str, row: models.Destination | models.Connection) -> dict[str, Any]:
        config = dict(row.config)
        for credential in row.credentials.all():
            config[credential.setting] = _unseal(keys, credential.sealed).decode()
            variables[section, row.name, "config", credential.setting] = credential.variable
        return {"service": row.service, "config": config}

    tables = _tables(connections)
    data = {
        "destinations": {
            row.name: entry("destinations", row)
            | {key: getattr(row, key) for key in ("after_sync", *IN_CONFIG)}
            for row in destinations
        },
        "connections": {
            row.name: entry("connections", row) | _choices(row) | {"tables": tables[row.id]}
            for row in connections
        },
    }
    return data, variables


@locked()
def choices_of(row: models.Connection) -> dict[str, Any]:
    """Its entry but for `service` and `config`, unparsed: quick however many tables it names."""
    return _choices(row) | {"tables": _tables([row])[row.id]}


def secrets_of(row: models.Destination | models.Connection) -> dict[str, str]:
    if not (credentials := list(row.credentials.all())):
        return {}
    keys = keyring()
    return {each.setting: _unseal(keys, each.sealed).decode() for each in credentials}


def hash_key(destination: str) -> bytes:
    """A destination that is not stored yet has hashed nothing, so any key will do for it."""
    row = models.Destination.objects.filter(name=destination).first()
    return _unseal(keyring(), row.hash_key) if row else secrets.token_bytes(32)


def save_destination(config: DestinationConfig) -> None:
    keys = keyring()
    models.Group.objects.get_or_create(id=config.name, defaults={"name": config.name})
    unset: dict[str, Any] = {"after_sync": {}, "system_columns": "headrace", "max_loads": 0}
    fields = unset | config.written({})
    row, _ = models.Destination.objects.update_or_create(
        name=config.name,
        defaults=fields,
        create_defaults=fields | {"hash_key": keys.encrypt(hash_key(config.name))},
    )
    _save_credentials(row, config, keys)


def save_connection(config: ConnectionConfig) -> None:
    entry, server = config.entry, config.settings.server()
    row, _ = models.Connection.objects.update_or_create(
        name=config.name,
        defaults={
            "service": entry.service,
            "config": config.settings.public(),
            "destination": models.Destination.objects.get(name=entry.destination),
            "schema": entry.landing_schema,
            **entry.model_dump(include=set(_OF_CONNECTION)),
            "server": fingerprint(entry.service, server if any(server) else config.name),
        },
    )
    _save_credentials(row, config, keyring())
    schedule = entry.model_dump(include=set(_OF_SCHEDULE))
    in_same_zone = models.Schedule.objects.filter(connection=row, timezone=entry.timezone)
    if not in_same_zone.filter(every=entry.every).exists():
        schedule["next_run_at"] = None  # for the scheduler to work out
    if not in_same_zone.filter(verify_every=entry.verify_every).exists():
        first = schedules.following(entry.verify_every, entry.timezone, timezone.now())
        schedule["next_verify_at"] = first
    models.Schedule.objects.update_or_create(connection=row, defaults=schedule)
    models.Standing.objects.get_or_create(connection=row)
    row.tables.all().delete()
    tables = models.TableChoice.objects.bulk_create(
        models.TableChoice(
            connection=row,
            name=name,
            enabled=table.choice.enabled,
            settings={key: written[key] for key in written if key not in ("enabled", "columns")},
        )
        for name, table in config.tables.items()
        for written in [table.written() or {}]
    )
    models.ColumnChoice.objects.bulk_create(
        models.ColumnChoice(table=table, name=column, rule=rule)
        for table in tables
        for column, rule in config.tables[table.name].choice.columns.items()
    )


def last_applied() -> dict[tuple[str, str], dict[str, Any]]:
    """By section and name, each entry as a file last gave it."""
    keys = keyring()
    return {
        (row.section, row.name): unseal(row.sealed, keys) if row.sealed else {}
        for row in models.Applied.objects.all()
    }


def remember_applied(section: str, name: str, entry: dict[str, Any]) -> None:
    sealed = seal(entry)
    models.Applied.objects.update_or_create(section=section, name=name, defaults={"sealed": sealed})


def forget_removed() -> None:
    models.Applied.objects.filter(sealed=b"").delete()


def remove(connections: Collection[str], destinations: Collection[str]) -> None:
    for section, names in (("connections", connections), ("destinations", destinations)):
        models.Applied.objects.filter(section=section, name__in=names).update(sealed=b"")
    models.Connection.objects.filter(name__in=connections).delete()
    models.Destination.objects.filter(name__in=destinations).delete()


def _choices(row: models.Connection) -> dict[str, Any]:
    return {
        "destination": row.destination.name,
        "schema": row.schema,
        **{key: getattr(row, key) for key in _OF_CONNECTION},
        **{key: getattr(row.schedule, key) for key in _OF_SCHEDULE},
    }


def _tables(connections: Iterable[models.Connection]) -> dict[int, dict[str, Any]]:
    ids = [row.id for row in connections]
    rules = defaultdict[int, dict[str, str]](dict)
    columns = models.ColumnChoice.objects.filter(table__connection__in=ids)
    for table_id, name, rule in columns.values_list("table", "name", "rule"):
        rules[table_id][name] = rule
    entries = defaultdict[int, dict[str, Any]](dict)
    tables = models.TableChoice.objects.filter(connection__in=ids)
    for table_id, owner, name, enabled, settings in tables.values_list(
        "id", "connection", "name", "enabled", "settings"
    ):
        entries[owner][name] = settings | {"enabled": enabled, "columns": rules[table_id]}
    return entries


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

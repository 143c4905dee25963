"""What has landed, as a dbt project's sources.yml."""

from datetime import timedelta
from itertools import pairwise
from typing import Any

import yaml
from django.utils import timezone

from headrace.contract.destination import SYNCED, Target
from headrace.control import schedules, store
from headrace.control.config import ConnectionConfig
from headrace.control.jobs import destination_of
from headrace.engine.access import opened
from headrace.engine.landed import Landed

_LEAST_GAP = timedelta(minutes=5)
_WOKEN_EVERY = timedelta(days=1)
_TURNS_LOOKED_AT = 200


def dbt_sources() -> str:
    stored, sources = store.load(), dict[tuple[str, str], dict[str, Any]]()
    for config in stored.destinations.values():
        users = {n: c for n, c in stored.connections.items() if c.entry.destination == config.name}
        if not users:
            continue
        destination = destination_of(config)
        least = _WOKEN_EVERY if destination.capabilities.bills_for_waking else _LEAST_GAP
        with opened(destination) as warehouse:
            records = [
                each for each in warehouse.records() if each.state and each.connection in users
            ]
        for record in sorted(records, key=lambda record: record.target):
            landed, connection = Landed.of(record), users[record.connection]
            if landed.archive or landed.base_schema != connection.schema:
                continue
            schema = record.target.schema
            taken = any(other == schema and name != config.name for name, other in sources)
            source = {"name": f"{config.name}_" * taken + schema, "schema": schema, "tables": []}
            gap = _longest_gap(connection, landed)
            table = _table(record.target, gap and max(gap, least))
            sources.setdefault((config.name, schema), source)["tables"].append(table)
    document = {"version": 2, "sources": list(sources.values())}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=200)


def _table(target: Target, gap: timedelta | None) -> dict[str, Any]:
    """Landed names have no character that SQL or Jinja would notice."""
    config: dict[str, Any] = {
        "loaded_at_query": f"select max(synced_at) from {SYNCED} "
        f"where schema_name = '{target.schema}' and table_name = '{target.table}'"
    }
    if gap:
        config["freshness"] = {
            level: {"count": times * gap // timedelta(minutes=1), "period": "minute"}
            for level, times in (("warn_after", 2), ("error_after", 4))
        }
    return {"name": target.table, "config": config}


def _longest_gap(connection: ConnectionConfig, landed: Landed) -> timedelta | None:
    """Between two syncs of the table. None if it has no schedule."""
    choice = connection.choice_of(*landed.source_names)
    if not choice.enabled or choice.into or connection.entry.api_controlled:
        return None
    gaps = []
    for every in filter(None, (connection.entry.every, choice.every)):
        if every == schedules.MANUAL:
            return None
        times = [timezone.now()]
        for _ in range(1 if schedules.interval(every) else _TURNS_LOOKED_AT):
            times.append(schedules.following(every, connection.entry.timezone, times[-1]))
        gaps += [later - earlier for earlier, later in pairwise(times)]
    return max(gaps)

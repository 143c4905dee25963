"""Switching tables and columns on and off one by one, in terms of a connection's `tables`."""

from typing import Any, Literal

from pydantic import TypeAdapter

from headrace.contract import Misconfigured
from headrace.control import errands
from headrace.control.config import ConnectionConfig
from headrace.control.models import Connection
from headrace.engine.choices import Rule, matching
from headrace.engine.preflight import CatalogTable
from headrace.engine.privacy import Rules

Handling = Literal["ALLOW_ALL", "ALLOW_COLUMNS", "BLOCK_ALL"]
"""What becomes of new tables and columns: all are synced, only the columns, or none."""

_CATALOG = TypeAdapter(list[CatalogTable])


def catalog_of(connection: Connection) -> list[CatalogTable]:
    """As last discovered, or else discovered now."""
    known = _CATALOG.validate_python(connection.standing.catalog)
    return known or errands.ask(errands.discover, connection.name)


class SchemaChoices:
    """Reads a connection's entry, and alters it in place."""

    def __init__(self, entry: dict[str, Any], catalog: list[CatalogTable]) -> None:
        given = entry.get("tables", {"*": {}})
        self._entries: dict[str, dict[str, Any]] = {
            name: {"enabled": False} if table is False else table for name, table in given.items()
        }
        entry["tables"] = self._entries
        self.catalog = catalog

    @classmethod
    def of(cls, config: ConnectionConfig, catalog: list[CatalogTable]) -> "SchemaChoices":
        return cls(config.written({}), catalog)

    def is_enabled(self, table: CatalogTable) -> bool:
        entries = self._matching(table)
        return bool(entries) and self._entries[entries[-1]].get("enabled", True)

    def key(self, table: CatalogTable) -> list[str]:
        entries = self._matching(table)
        return list((self._entries[entries[-1]] if entries else {}).get("primary_key", table.key))

    def rules(self, table: CatalogTable) -> Rules:
        written = (self._entries[entry].get("columns", {}) for entry in self._matching(table))
        return Rules({name: Rule(rule) for columns in written for name, rule in columns.items()})

    def handling(self) -> Handling:
        if self._entries.get("*", {"enabled": False}).get("enabled", True):
            return "ALLOW_ALL"
        enabled = [table for table in self.catalog if self.is_enabled(table)]
        closed = [self.rules(table).written.get("*") is Rule.BLOCK for table in enabled]
        return "BLOCK_ALL" if closed and all(closed) else "ALLOW_COLUMNS"

    def set_handling(self, handling: Handling) -> None:
        """What is known now stays as it is."""
        was = self.handling()
        if handling == was:
            return
        for table in self.catalog:
            rules, entry = self.rules(table), self._own_entry(table)
            if handling == "BLOCK_ALL":
                entry["columns"] = {c.name: rules(c.name) for c in table.columns} | {"*": "block"}
            elif was == "BLOCK_ALL" and entry.get("columns"):
                stricter = {c.name: rules(c.name) for c in table.columns if rules(c.name) != "keep"}
                entry["columns"] = stricter
        self._entries.setdefault("*", {})["enabled"] = handling == "ALLOW_ALL"

    def set_enabled(self, table: CatalogTable, enabled: bool) -> None:
        if enabled != self.is_enabled(table):
            self._own_entry(table)["enabled"] = enabled

    def set_rule(self, table: CatalogTable, column: str, rule: Rule) -> None:
        if rule is Rule.BLOCK and column in self.key(table):
            raise Misconfigured(f"enabled: `{column}` is part of the key, so it cannot be blocked.")
        if rule is not self.rules(table)(column):
            self._own_entry(table).setdefault("columns", {})[column] = str(rule)

    def set_in_key(self, table: CatalogTable, column: str, in_key: bool) -> None:
        key = self.key(table)
        if in_key != (column in key):
            others = [name for name in key if name != column]
            self._own_entry(table)["primary_key"] = [*others, column] if in_key else others

    def _matching(self, table: CatalogTable) -> list[str]:
        return matching(self._entries, table.id, table.qualified)

    def _own_entry(self, table: CatalogTable) -> dict[str, Any]:
        """Made, if need be, as a copy of the pattern's that spoke for the table."""
        entries = self._matching(table)
        if entries and entries[-1] in (table.id, table.qualified):
            return self._entries[entries[-1]]
        inherited = self._entries[entries[-1]] if entries else {"enabled": False}
        self._entries[table.id] = {key: inherited[key] for key in inherited if key != "columns"}
        return self._entries[table.id]

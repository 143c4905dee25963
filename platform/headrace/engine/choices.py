"""What the user chose for each table, and which entry speaks for which."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field

from headrace.contract import Settings


class Rule(StrEnum):
    """From the least strict to the most."""

    KEEP = "keep"
    HASH = "hash"
    BLOCK = "block"


class Brake(Settings):
    share: float = Field(0.5, ge=0, le=1, description="Hold deletions of more than this share")
    rows: int = Field(100, ge=1, description="and of at least this many rows.")

    def trips(self, lost: int, of: int) -> bool:
        return lost >= self.rows and lost > self.share * of


class TableChoice(Settings):
    enabled: bool = True
    method: Literal["auto", "compare", "cursor"] = "auto"
    cursor: str | None = None
    primary_key: tuple[str, ...] | None = None
    mode: Literal["mirror"] = "mirror"
    brake: Brake = Brake()
    columns: dict[str, Rule] = Field(default_factory=dict)

    @property
    def protects(self) -> bool:
        return any(rule is not Rule.KEEP for rule in self.columns.values())


@dataclass(frozen=True)
class Choices:
    entries: Mapping[str, TableChoice]
    excluded_schemas: Collection[str] = ()
    new_tables: bool = True
    """Whether a pattern takes in tables that have not landed."""
    new_columns: bool = True

    def matching(self, *names: str) -> list[str]:
        return matching(self.entries, *names)

    @property
    def protects(self) -> bool:
        return any(choice.protects for choice in self.entries.values())


def matching(entries: Iterable[str], *names: str) -> list[str]:
    """The entries that match a table with these names. The last one speaks for it."""
    matched = [entry for entry in entries if any(fits(name, entry) for name in names)]
    return sorted(matched, key=lambda entry: (entry in names, specificity(entry)))


def strictness(rule: Rule) -> int:
    return list(Rule).index(rule)


def is_pattern(entry: str) -> bool:
    return "*" in entry or "?" in entry


def fits(name: str, pattern: str) -> bool:
    return (
        fnmatchcase(name, pattern.replace("[", "[[]")) if is_pattern(pattern) else name == pattern
    )


def specificity(pattern: str) -> int:
    return len(pattern.replace("*", ""))

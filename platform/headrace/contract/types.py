"""The type set that every value passes through."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    TEXT = "text"
    BINARY = "binary"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    INTERVAL = "interval"
    UUID = "uuid"
    JSON = "json"


@dataclass(frozen=True)
class Type:
    kind: Kind
    precision: int | None = None
    """A decimal's digits in all; None where the source sets no limit."""
    scale: int = 0
    verbatim: bool = False
    """JSON that must stay as it was spelled: it may repeat a key, say."""

    def __str__(self) -> str:
        if self.precision is not None:
            return f"{self.kind}({self.precision},{self.scale})"
        return f"{self.kind}(verbatim)" if self.verbatim else str(self.kind)

    @classmethod
    def parse(cls, text: str) -> "Type":
        kind, _, arguments = text.removesuffix(")").partition("(")
        if "," in arguments:
            precision, scale = arguments.split(",")
            return cls(Kind(kind), int(precision), int(scale))
        return cls(Kind(kind), verbatim=bool(arguments))

    @property
    def whole_digits(self) -> int | None:
        """How many digits an exact number may have before its point; None for no limit."""
        if self.kind is Kind.INTEGER:
            return 19
        return None if self.precision is None else self.precision - self.scale


BOOLEAN = Type(Kind.BOOLEAN)
INTEGER = Type(Kind.INTEGER)
DECIMAL = Type(Kind.DECIMAL)
FLOAT = Type(Kind.FLOAT)
TEXT = Type(Kind.TEXT)
BINARY = Type(Kind.BINARY)
DATE = Type(Kind.DATE)
TIME = Type(Kind.TIME)
TIMESTAMP = Type(Kind.TIMESTAMP)
TIMESTAMPTZ = Type(Kind.TIMESTAMPTZ)
INTERVAL = Type(Kind.INTERVAL)
UUID = Type(Kind.UUID)
JSON = Type(Kind.JSON)
VERBATIM_JSON = Type(Kind.JSON, verbatim=True)

EXACT_NUMBERS = frozenset({Kind.INTEGER, Kind.DECIMAL})


def widen(one: Type, other: Type) -> Type:
    """The narrowest type that holds every value of both exactly."""
    kinds = {one.kind, other.kind}
    if one == other:
        return one
    if kinds <= EXACT_NUMBERS:
        if one.whole_digits is None or other.whole_digits is None:
            return DECIMAL
        scale = max(one.scale, other.scale)
        return Type(Kind.DECIMAL, max(one.whole_digits, other.whole_digits) + scale, scale)
    if kinds == {Kind.DATE, Kind.TIMESTAMP}:
        return TIMESTAMP
    if kinds == {Kind.JSON}:
        return VERBATIM_JSON
    return TEXT

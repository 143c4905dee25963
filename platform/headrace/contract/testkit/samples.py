"""The values that every destination is tried with."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from headrace.contract import Kind, Type, types
from headrace.contract.testkit import shared

# Of each type, values as they travel: native where Arrow has a type for it.
SAMPLES: dict[Type, list[Any]] = {
    types.BOOLEAN: [True, False],
    types.INTEGER: [-(2**63), 2**63 - 1],
    Type(Kind.DECIMAL, 38, 10): [Decimal("1e-10"), Decimal("-" + "9" * 28 + ".5"), Decimal(100)],
    Type(Kind.DECIMAL, 2, 2): [Decimal("-0.5"), Decimal("0.00")],
    types.FLOAT: [0.1, 2.0, -0.0, 1.7976931348623157e308, 5e-324, float("nan"), float("-inf")],
    types.TEXT: shared.AWKWARD_TEXT,
    types.BINARY: [b"", b"\0\xff\\x"],
    types.DATE: [date.min, date.max],
    types.TIME: ["00:00:00", "23:59:59.999999", "24:00:00"],
    types.TIMESTAMP: [datetime.fromisoformat("1969-12-31 23:59:59.5")],
    types.TIMESTAMPTZ: [datetime(2024, 3, 31, 1, 30, 0, 1, UTC), datetime(9999, 1, 1, tzinfo=UTC)],
    types.INTERVAL: ["-14 months 3 days -100:02:03.000004", "0 months 0 days 24:00:00"],
    types.UUID: ["00000000-0000-0000-0000-0000000000ff"],
    types.JSON: ['{"a": [1, null]}', "null", '"text"'],
    types.VERBATIM_JSON: ['{"a":1,  "a":2}'],
}

# As a text file may have them, and their canonical texts.
SPELLINGS = {
    types.BOOLEAN: {"TRUE": "true", "f": "false"},
    Type(Kind.DECIMAL, 20, 6): {"1e-05": "0.00001", "1.50": "1.5"},
    types.TIME: {"01:02:03.500": "01:02:03.5"},
    types.TIMESTAMP: {"2024-01-02T03:04": "2024-01-02 03:04:00"},
    types.TIMESTAMPTZ: {"2024-01-02T03:04:05+01:00": "2024-01-02 02:04:05+00"},
}


class Conversion(NamedTuple):
    old: Type
    value: str
    new: Type
    exact: bool


CONVERSIONS = [
    Conversion(types.INTEGER, "5", types.FLOAT, True),
    Conversion(types.INTEGER, "9007199254740993", types.FLOAT, False),
    Conversion(types.FLOAT, "2", types.INTEGER, True),
    Conversion(types.FLOAT, "1.5", types.INTEGER, False),
    Conversion(Type(Kind.DECIMAL, 5, 2), "1.25", Type(Kind.DECIMAL, 5, 1), False),
    Conversion(Type(Kind.DECIMAL, 5, 2), "100.5", Type(Kind.DECIMAL, 3, 1), False),
    Conversion(types.TEXT, "7", types.INTEGER, True),
    Conversion(types.TEXT, "007", types.INTEGER, False),
    Conversion(types.TEXT, "1.50", Type(Kind.DECIMAL, 5, 2), True),
    Conversion(types.TEXT, "seven", types.INTEGER, False),
    Conversion(types.TIMESTAMP, "2024-01-01 00:00:00", types.DATE, True),
    Conversion(types.TIMESTAMP, "2024-01-01 00:00:01", types.DATE, False),
]

"""Values as a warehouse can take them when it is not to be trusted with reading text."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import FixData, Kind, Type, as_text, canonical, types
from headrace.contract.parsing import instants, without_exponents
from headrace.contract.values import matches, may_contain

_NATIVE = {Kind.BOOLEAN: pa.bool_(), Kind.INTEGER: pa.int64(), Kind.FLOAT: pa.float64()}


def plain(values: pa.Array, type_: Type) -> pa.Array:
    """Booleans, integers, floats and bytes as Arrow has them, and the rest as canonical text.

    Text out of a file may be `TRUE`, `1e-05` or `2024-01-02T03:04:05+01:00`.
    """
    spelled = pa.types.is_string(values.type)
    try:
        match type_.kind:
            case Kind.BOOLEAN if spelled:
                return matches(values, "(?i)t|true")
            case Kind.BOOLEAN | Kind.INTEGER | Kind.FLOAT:
                return values.cast(_NATIVE[type_.kind])
            case Kind.BINARY if spelled:
                cells = (cell and bytes.fromhex(cell[2:]) for cell in values.to_pylist())
                return pa.array(cells, pa.binary())
            case Kind.BINARY:
                return values
            case Kind.DECIMAL:
                return canonical(without_exponents(as_text(values)), type_)
            case Kind.DATE:
                return as_text(values.cast(pa.date32()))
            case Kind.TIME:
                return canonical(values, types.DECIMAL)  # trailing zeros go the same way
            case Kind.TIMESTAMP:
                return as_text(values.cast(pa.timestamp("us")))
            case Kind.TIMESTAMPTZ:
                return as_text(instants(values) if spelled else values)
    except pa.ArrowInvalid as error:
        raise FixData(f"A value is not of the type {type_}.", detail=str(error)) from None
    return as_text(values)


def escaped(text: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """The escapes are made in their order."""
    for special, spelling in escapes.items():
        if may_contain(text, special.encode()):
            text = pc.replace_substring(text, special, spelling)
    return text

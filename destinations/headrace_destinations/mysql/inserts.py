"""Rows as long INSERT statements, spelled column by column in Arrow.

LOAD DATA LOCAL is off by default in MySQL 8, and turns every error into a warning.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import Kind, Type, as_text
from headrace.contract.values import concat
from headrace_destinations.sql.cells import escaped, plain

_STATEMENT_BYTES = 512 << 10
_ESCAPES = {"\\": "\\\\", "'": "''", "\0": "\\0"}


def value_lists(rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> Iterator[bytes]:
    """What follows VALUES. A row that is too long to share a statement has its own."""
    for batch in rows:
        cells = (_literals(batch[name], types[name]) for name in rows.schema.names)
        part: list[bytes] = []
        size = 0
        for row in concat("(", concat(*cells, separator=","), ")").cast(pa.binary()).to_pylist():
            if part and size + len(row) > _STATEMENT_BYTES:
                yield b",".join(part)
                part, size = [], 0
            part.append(row)
            size += len(row)
        if part:
            yield b",".join(part)


def _literals(values: pa.Array, type_: Type) -> pa.Array:
    text = as_text(plain(values, type_))
    match type_.kind:
        case Kind.BOOLEAN | Kind.INTEGER:
            return text.fill_null("NULL")
        case Kind.BINARY:
            return concat("X'", pc.utf8_slice_codeunits(text, 2), "'").fill_null("NULL")
        case Kind.TIMESTAMPTZ:
            text = pc.replace_substring(text, "+00", "")
    return concat("'", escaped(text, _ESCAPES), "'").fill_null("NULL")

"""One CSV file, read as text. The engine gives the columns their types."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from headrace.contract import FixData, field, types
from headrace.contract.overlap import read_ahead
from headrace.contract.values import matches
from headrace_connectors.files.csv_blocks import MAX_ROW_BYTES, blocks
from headrace_connectors.files.settings import FileOptions

MAX_COLUMNS = 1_500
_SAMPLE_LINES = 30

csv.field_size_limit(MAX_ROW_BYTES)


class CsvFile:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path = path
        self._charset = options.charset
        self._skipped = (options.header_row or 1) - 1
        with self._lines() as lines:
            sample = list(islice(lines, _SAMPLE_LINES))
        self._quoted = options.quoted
        self._delimiter = (options.delimiter or _delimiter(sample)).replace("\\t", "\t")
        with self._records() as records:
            header = next((record for _, record in records if any(record)), None)
        if header is None:
            raise FixData(
                f"It ends before line {options.header_row}." if self._skipped else "It is empty.",
                "To say that there are no rows, leave the header in it.",
            )
        if len(header) > MAX_COLUMNS:
            raise FixData(f"It has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
        lone_name = sum(map(bool, header)) == 1 and len(header) > (1 if header[0] else 2)
        if lone_name and options.header_row is None:
            raise FixData(
                "Its first line looks like a title, not like the names of the columns.",
                "Set `header_row` to the number of the line that has them.",
            )
        self.columns = _names(header)
        # What `""` means depends on the writer. One that quotes every value has no other way to
        # say null; one that quotes only where it must has said, on purpose, empty text.
        text = "".join(sample).lstrip()
        quoted = rf'(?:(?:"[^"]*")++(?:{re.escape(self._delimiter)}|[\r\n]*))++(?:"[^"]*)?'
        self._quotes_all = re.fullmatch(quoted, text) is not None
        self._quotes_sparingly = not text.startswith('"')

    def batches(self) -> Iterator[pa.RecordBatch]:
        """At least one, so that a file with no rows still has its columns."""
        header = 1
        with suppress(pa.ArrowException, OSError, ValueError):
            for batch in map(_without_empty_rows, read_ahead(self._parse())):
                yield self._labelled(batch[header:])
                header = 0 if batch.num_rows else header
            return
        # Arrow's errors quote the row and name no line, so look again the slow way.
        with self._records() as records:
            for line, record in records:
                if len(record) != len(self.columns):
                    raise FixData(
                        f"Line {line:,} has {len(record)} fields, and the header has "
                        f"{len(self.columns)}.",
                        "Correct the line; or, if the header was misjudged, set `delimiter` or "
                        "`header_row`.",
                    )
        raise FixData(f"It could not be parsed. A row may be over {MAX_ROW_BYTES >> 20} MB.")

    def _labelled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        fields = [
            field(name, types.TEXT if self._must_stay_text(values) else None)
            for name, values in zip(self.columns, batch.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(fields))

    def _must_stay_text(self, values: pa.Array) -> bool:
        if self._quotes_sparingly and pc.min(pc.binary_length(values)).as_py() == 0:
            return True
        # Where semicolons are the custom, 1.234 is more likely a thousand than a fraction.
        return self._delimiter == ";" and bool(
            matches(values, r"-?[1-9]\d{0,2}\.\d{3}").true_count
            and not matches(values, r"-?(?:0\.\d+|\d+\.(?:\d\d?|\d{4,}))").true_count
        )

    def _parse(self) -> Iterator[pa.RecordBatch]:
        reading = pyarrow.csv.ReadOptions(
            column_names=self.columns,
            skip_rows=self._skipped,
            block_size=2 * MAX_ROW_BYTES,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char=self._quoted and '"',
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(" ") else "skip",
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.columns, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=self._quotes_all,
        )
        with pa.input_stream(self._path) as stream:
            if self._charset != "utf-8":
                stream = pa.transcoding_input_stream(stream, self._charset, "utf-8")
            for block in blocks(stream, self._delimiter, quoted=self._quoted):
                table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
                reading.skip_rows = 0
                yield from table.combine_chunks().to_batches()

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        """From the header on."""
        charset = "utf-8-sig" if self._charset == "utf-8" else self._charset
        stream: Any = pa.input_stream(self._path)
        with io.TextIOWrapper(stream, charset, errors="surrogateescape", newline="") as text:
            yield islice(self._checked(text), self._skipped, None)

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        number = 1
        try:
            for line in lines:
                line.encode()
                yield line
                number += 1
        except UnicodeError:
            raise FixData(
                f"Line {number:,} is not {self._charset.upper()} text.",
                "Save the file as UTF-8, or set `charset` to its encoding: cp1252 or utf-16, say.",
            ) from None
        except OSError as error:
            raise FixData(
                f"It breaks off at about line {number:,}.",
                "If it is still being written, the next sync will read it.",
                detail=str(error),
            ) from None

    @contextmanager
    def _records(self) -> Iterator[Iterator[tuple[int, list[str]]]]:
        """Each with the line on which it starts."""

        def numbered(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
            reader = csv.reader(
                lines,
                delimiter=self._delimiter,
                strict=True,
                quotechar='"' if self._quoted else None,
            )
            start = self._skipped + 1
            try:
                for record in reader:
                    if record and not (len(record) == 1 and record[0].isspace()):
                        yield start, record
                    start = self._skipped + reader.line_num + 1
            except csv.Error:
                raise FixData(
                    f"Line {start:,} has a quote that is not closed where its value ends, or a "
                    f"value over {MAX_ROW_BYTES >> 20} MB.",
                    "Correct the line: a quote inside a quoted value is written twice. "
                    "If quotes mean nothing in this file, set `quoted: false`.",
                ) from None

        with self._lines() as lines:
            yield numbered(lines)


def _delimiter(sample: list[str]) -> str:
    """The one that splits the header, and the most lines into as many fields as each other."""

    def merit(delimiter: str) -> tuple[bool, int]:
        widths = [len(record) for record in csv.reader(sample, delimiter=delimiter) if record]
        lines = max(Counter(width for width in widths if width > 1).values(), default=0)
        return widths[:1] > [1], lines if lines * 2 > len(widths) else 0

    best, second = sorted(",;\t|", key=merit, reverse=True)[:2]
    if merit(best) == merit(second) and all(merit(best)):
        raise FixData(f"Its delimiter may be {best!r} or {second!r}.", "Set `delimiter`.")
    return best


def _names(header: list[str]) -> list[str]:
    names: list[str] = []
    for place, cell in enumerate(header, start=1):
        name = cell.strip() or f"column_{place}"
        while name in names:
            name += "#"  # lands as `name_2`, and a privacy rule for `name` covers it too
        names.append(name)
    return names


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Spreadsheets save an empty row as a line of delimiters."""
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))

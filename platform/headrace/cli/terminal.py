"""Results go to stdout and messages to stderr. Users' text is never markup or a control code."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

results = Console(highlight=False, width=None if sys.stdout.isatty() else 1_000)  # a row a line
messages = Console(highlight=False, stderr=True)
_GAP = 3
_NARROWEST = 6


def text(words: str, style: str = "") -> Text:
    words = words.encode(results.encoding, "replace").decode(results.encoding)
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", words), style)


def show(words: str, style: str = "") -> None:
    results.print(text(words, style), soft_wrap=True)


def say(words: str, style: str = "") -> None:
    messages.print(text(words, style), soft_wrap=True)


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text | float]]) -> None:
    """Numbers are set to the right. They and ids stay whole, however narrow the terminal."""
    table, rows = Table(box=box.SIMPLE_HEAD, pad_edge=False), list(rows)
    cells, least = [list(map(_cell, row)) for row in rows], 0
    for place, heading in enumerate(map(text, headings)):
        numbers = any(isinstance(row[place], int | float) for row in rows)
        whole = numbers or all(row[place].plain.isdigit() for row in cells)
        widest = max([heading.cell_len, *(row[place].cell_len for row in cells)])
        least += (widest if whole else min(widest, _NARROWEST)) + _GAP
        justify: JustifyMethod = "right" if numbers else "left"
        table.add_column(heading, justify=justify, overflow="fold", no_wrap=whole)
    if least > results.width:  # rich would make it fit by leaving columns out
        table.width = least
    for row in cells:
        table.add_row(*row)
    results.print(table, crop=False)


def fits(headings: Sequence[str], rows: Sequence[Sequence[Text]]) -> bool:
    """Whether such a table would need no folding."""
    columns = zip(map(text, headings), *rows, strict=True)
    return sum(max(cell.cell_len for cell in each) + _GAP for each in columns) <= results.width


def _cell(given: str | Text | float) -> Text:
    if isinstance(given, Text):
        return given
    return text(given if isinstance(given, str) else f"{given:,}")

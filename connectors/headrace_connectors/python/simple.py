"""A source that only lists its rows. The engine finds what has changed, and what has gone."""

import traceback
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from headrace.contract import (
    Check,
    Checkpoint,
    Complete,
    Context,
    FixData,
    HeadraceError,
    Message,
    Rows,
    Selection,
    Settings,
    Source,
    State,
    Table,
    TryAgain,
    checked,
)
from headrace.contract.records import plain
from headrace_connectors.records import Sized, in_batches
from headrace_connectors.tables import one_by_one

_BATCH_ROWS = 32_768


class SimpleSource(Source):
    settings_class: ClassVar[type[Settings]] = Settings
    keys: ClassVar[Mapping[str, Sequence[str]]]
    """Its tables, each with the columns of its key, if it has one."""

    def __init_subclass__(cls) -> None:
        if not isinstance(getattr(cls, "keys", {}), Mapping):
            raise TypeError('`keys` is a dict of tables and their keys, as in {"items": ["id"]}')

    @abstractmethod
    def rows(self, table: str) -> Iterable[Any]:
        """All of them: dicts, or anything that Arrow takes for a table, such as a data frame."""

    def check(self) -> Iterator[Check]:
        return checked({f"Read {table}": partial(self._read_one, table) for table in self.keys})

    def discover(self) -> list[Table]:
        return [
            Table(name, key=(key,) if isinstance(key, str) else tuple(key), sparse=True)
            for name, key in self.keys.items()
        ]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        return one_by_one(self._read_table, selections, states, context)

    def _read_table(
        self, selection: Selection, state: State, context: Context
    ) -> Iterator[Message]:
        table = selection.table.id
        try:
            yield from (Rows(table, batch) for batch in _batches(self._items(table, context)))
        except (TypeError, pa.ArrowException) as error:
            cure = "Give each column values of one type, and lists in place of sets."
            raise FixData("A value cannot be stored.", cure, detail=str(error)) from None
        yield Complete(table)
        yield Checkpoint(table, {}, done=True)

    def _read_one(self, table: str) -> None:
        next(self._items(table), None)

    def _items(self, table: str, context: Context | None = None) -> Iterator[Any]:
        try:
            given = self.rows(table)
            for item in [given] if hasattr(given, "__arrow_c_stream__") else given:
                if context:
                    context.stays()  # a batch may take long to fill
                yield item
        except HeadraceError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            at = frames[min(1, len(frames) - 1)]
            raise TryAgain(
                f"The source raised {type(error).__name__}, on line {at.lineno} of "
                f"{Path(at.filename).name}.",
                "Check its settings and its code.",
                detail=str(error),
            ) from None


def _batches(items: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    for are_dicts, run in groupby(items, lambda item: isinstance(item, Mapping)):
        if are_dicts:
            yield from in_batches(map(_sized, run))
            continue
        for item in run:
            if not hasattr(item, "__arrow_c_stream__"):
                raise FixData(
                    f"The source yielded a {type(item).__name__}.", "Yield dicts, or Arrow data."
                )
            yield from pa.table(item).to_batches(_BATCH_ROWS)


def _sized(row: Mapping[Any, Any]) -> Sized:
    size = sum(len(value) for value in row.values() if isinstance(value, str | bytes | list))
    return {str(name): plain(value) for name, value in row.items()}, size

"""Local CSV and Parquet files as a source."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from headrace.contract import (
    Check,
    Checkpoint,
    Complete,
    Context,
    Failed,
    FixSettings,
    HeadraceError,
    Message,
    Rows,
    Selection,
    Source,
    State,
    Table,
    TryAgain,
    checked,
    fingerprint,
)
from headrace.contract.settings import require_not_own_state
from headrace_connectors.files.csv_file import CsvFile
from headrace_connectors.files.folder import File, by_table, glob_matches, list_files
from headrace_connectors.files.parquet_file import ParquetFile
from headrace_connectors.files.settings import FileOptions, FilesSettings

_FORMATS: dict[str, type[CsvFile | ParquetFile]] = {"csv": CsvFile, "parquet": ParquetFile}
_LAKE_MARKERS = ("_delta_log", ".hoodie")


class Files(Source):
    settings_class = FilesSettings
    table_settings_class = FileOptions
    settings: FilesSettings
    tables: Mapping[str, FileOptions]

    def check(self) -> Iterator[Check]:
        return checked({"Find files": self._require_files})

    def discover(self) -> list[Table]:
        patterns = {name: table.pattern for name, table in self.tables.items() if table.pattern}
        self._files = by_table(list_files(self.settings.url), patterns)
        return [
            Table(
                name, fingerprint=fingerprint(self._options(name).model_dump(exclude={"pattern"}))
            )
            for name in self._files
        ]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        for selection in selections:
            table = selection.table.id
            reader = _TableOfFiles(selection, self._options(table), states.get(table), context)
            yield from reader.read(self._files[table])

    def _require_files(self) -> None:
        if not self.discover():
            raise FixSettings(
                f"No CSV or Parquet file was found at {self.settings.url}.",
                "Check `url` and each `pattern`. A file with another extension needs a table with "
                "a `pattern` and a `format`.",
            )

    def _options(self, table: str) -> FileOptions:
        entries = [entry for entry in self.tables if glob_matches(entry, table)]
        closest = max(entries, key=lambda entry: (entry == table, len(entry)), default=None)
        return self.tables[closest] if closest else FileOptions()


class _Known(NamedTuple):
    stamp: list[int]
    header: str
    """Its columns, as a key of the state's `headers`: most files share theirs."""


class _TableOfFiles:
    def __init__(
        self, selection: Selection, options: FileOptions, state: State | None, context: Context
    ) -> None:
        self._wanted = partial(context.wants, selection.table.id)
        self._table = selection.table.id
        self._key = selection.key
        self._options = options
        self._known = {
            name: _Known(*saved) for name, saved in (state or {}).get("files", {}).items()
        }
        self._headers: dict[str, list[str]] = dict((state or {}).get("headers", {}))
        self._now: dict[str, _Known] = {}

    def read(self, files: list[File]) -> Iterator[Message]:
        """Oldest first, so that the newest file has the last word on a key."""
        for file in files:
            try:
                self._now[file.name] = self._look_at(file)
            except Exception as error:
                yield self._failure(file, error)
        names = {file.name for file in files}
        self._known = {name: known for name, known in self._known.items() if name in names}
        in_use = {known.header for known in (self._known | self._now).values()}
        columns = list(dict.fromkeys(c for h in sorted(in_use) for c in self._headers[h]))
        self._headers = {
            header: self._headers[header]
            for header in in_use.union(known.header for known in self._known.values())
        }

        readable = [file for file in files if file.name in self._now]
        readable.sort(key=lambda file: (self._now[file.name].stamp[0], file.name))
        outranked = False
        for place, file in enumerate(readable):
            if self._known.get(file.name) == self._now[file.name] or not self._wanted(file.name):
                continue
            if (yield from self._send(file, columns)):
                self._known[file.name] = self._now[file.name]
                if self._key and not outranked:
                    outranked = True  # newer files that had landed must be given the last word
                    for newer in readable[place + 1 :]:
                        self._known.pop(newer.name, None)
                state = {"files": dict(self._known), "headers": self._headers}
                yield Checkpoint(self._table, state, done=file is readable[-1])

    def _look_at(self, file: File) -> _Known:
        """Opens the file only if it has changed."""
        stamp, known = file.stamp(), self._known.get(file.name)
        if known and known.stamp == stamp:
            return known
        columns = self._open(file).columns
        self._headers[fingerprint(columns)] = columns
        return _Known(stamp, fingerprint(columns))

    def _send(self, file: File, columns: list[str]) -> Generator[Message, None, bool]:
        line = 1
        try:
            opened = self._open(file)
            absent = [name for name in columns if name not in opened.columns]
            for batch in opened.batches():
                for name in absent:
                    batch = batch.append_column(name, pa.nulls(batch.num_rows))
                yield Rows(self._table, batch, file.name, line)
                line += batch.num_rows
                if not self._wanted(file.name):
                    return False
            if file.stamp() != self._now[file.name].stamp:
                raise TryAgain("It changed while it was read.", "The next sync reads it again.")
        except Exception as error:
            yield self._failure(file, error)
            return False
        yield Complete(self._table, file.name)
        return True

    def _open(self, file: File) -> CsvFile | ParquetFile:
        if lake := next(
            filter(
                Path.is_dir,
                (folder / marker for folder in file.path.parents for marker in _LAKE_MARKERS),
            ),
            None,
        ):
            raise FixSettings(
                f"It is part of the lake table at {lake.parent}, whose files hold old rows too.",
                "Leave this table out.",
            )
        format_ = self._options.format or file.format
        if format_ is None:
            raise FixSettings("Its name does not say what kind of file it is.", "Set `format`.")
        return _FORMATS[format_](require_not_own_state(file.path), self._options)

    def _failure(self, file: File, raised: Exception) -> Failed:
        return Failed(self._table, HeadraceError.of(raised).about(file.name), file.name)

"""One table's files: those that changed are sent, each in place of its earlier rows."""

import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from headrace.contract import (
    Complete,
    Context,
    Failed,
    FixData,
    HeadraceError,
    Message,
    Misconfigured,
    OnlyFiles,
    Rows,
    Selection,
    State,
    did_you_mean,
)
from headrace_connectors.files import formats
from headrace_connectors.files.ledger import Ledger
from headrace_connectors.files.notation import cleaned
from headrace_connectors.files.places import File
from headrace_connectors.files.settings import FileOptions

_LOOKED_AT, _OPENED_AT_ONCE = 100, 4
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class TableOfFiles:
    def __init__(
        self, selection: Selection, options: FileOptions, state: State | None, context: Context
    ) -> None:
        self._table, self._key = selection.table.id, selection.key
        self._wanted = partial(context.wants, self._table)
        self._alive = context.stays
        self._options = options
        self._ledger = Ledger(self._table, state, context.blobs(self._table))
        self._readers: dict[File, formats.Reader] = {}
        self._columns: dict[str, None] = {}
        """Of all the files, since a row empties those that its own file lacks."""

    def read(self, files: Sequence[File], *, all_listed: bool) -> Iterator[Message]:
        """Oldest first, so that the newest file has the last word on a key."""
        ledger, names = self._ledger, frozenset(file.name for file in files)
        gone = ledger.landed.keys() - names if all_listed else set()
        files = sorted(files, key=lambda file: (file.stamp[0], file.name))
        failed = yield from self._look_at([file for file in files if not self.has_landed(file)])
        whole = {file.name for file, reader in self._readers.items() if not reader.sparse}
        self._columns = dict.fromkeys(ledger.columns(names - whole))
        for file, reader in self._readers.items():
            self._columns |= dict.fromkeys([*reader.columns, *_partitions(file)])
        if self._readers and not failed:
            self._require_typed_columns()

        follows = self._options.follow_removals and all_listed and (gone or not ledger.swept)
        if not follows:
            ledger.remove(gone)
        readable, outranked = [file for file in files if file not in failed], False
        for place, file in enumerate(readable):
            if self.has_landed(file) or not self._wanted(file.name):
                continue
            if (columns := (yield from self._send(file))) is not None:
                if self._key and not outranked:
                    outranked = True  # newer files that had landed must be given the last word
                    ledger.outdate([newer.name for newer in readable[place + 1 :]])
                ledger.add(file.name, file.stamp, columns)
                yield ledger.checkpoint(done=file is readable[-1] and not follows)
        if follows:
            ledger.remove(gone)
            ledger.swept = True
            yield OnlyFiles(self._table, names)
            yield ledger.checkpoint(done=True)

    def has_landed(self, file: File) -> bool:
        entry = self._ledger.landed.get(file.name)
        return entry is not None and entry.stamp == file.stamp

    def _look_at(self, files: list[File]) -> Generator[Failed, None, set[File]]:
        """The newest, for their columns. Returns those that failed."""

        def look(file: File) -> formats.Reader | Exception:
            try:
                return formats.reader(file, self._options)
            except Exception as error:
                return error

        failed, files = set(), files[-_LOOKED_AT:]
        with ThreadPoolExecutor(_OPENED_AT_ONCE) as threads:
            for file, found in zip(files, threads.map(look, files), strict=True):
                self._alive()
                if isinstance(found, Exception):
                    failed.add(file)
                    yield self._failure(file, found)
                else:
                    self._readers[file] = found
        return failed

    def _require_typed_columns(self) -> None:
        if any(reader.sparse for reader in self._readers.values()):
            return
        known = {name.casefold() for name in self._columns}
        for name in self._options.types:
            # A column with no name is known only once it has a value.
            if name.casefold() not in known and not re.fullmatch(r"column_\d+", name):
                hint = did_you_mean(name, self._columns)
                raise Misconfigured(f"No file has the column `{name}` of `types`.{hint}")

    def _send(self, file: File) -> Generator[Message, None, list[str] | None]:
        """Returns its columns, or None if it was not sent whole."""
        line = 1
        try:
            reader = self._readers.pop(file, None) or formats.reader(file, self._options)
            own = dict.fromkeys(self._ledger.columns([file.name]) * reader.sparse)
            if own and not file.stamp[1]:  # as a failed export leaves it
                raise FixData("It is empty.", "To say that there are no rows, leave a blank line.")
            for batch in cleaned(reader, self._options, self._alive, _partitions(file)):
                count = batch.num_rows
                own |= dict.fromkeys(present := batch.schema.names)
                self._columns |= own
                for name in self._columns.keys() - present:
                    batch = batch.append_column(name, pa.nulls(count))
                yield Rows(self._table, batch, file.name, line)
                line += count
                if not self._wanted(file.name):
                    return None
        except Exception as error:
            yield self._failure(file, error)
            return None
        yield Complete(self._table, file.name)
        return list(own)

    def _failure(self, file: File, raised: Exception) -> Failed:
        return Failed(self._table, HeadraceError.of(raised).about(file.name), file.name)


def _partitions(file: File) -> dict[str, str | None]:
    """The columns that its `key=value` folders stand for."""
    pairs = (folder.partition("=") for folder in file.name.split("/")[:-1])
    return {
        unquote(key): None if value in ("", _NULL_FOLDER) else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }

"""Files as a source: on this machine, in a bucket, on an SFTP server or at a URL."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import ClassVar

from headrace.contract import (
    Check,
    Context,
    FixData,
    FixSettings,
    Message,
    Misconfigured,
    Selection,
    Settings,
    Source,
    State,
    Table,
    checked,
    fingerprint,
)
from headrace.contract.patterns import closest, is_pattern
from headrace_connectors.files import lakes
from headrace_connectors.files.containers import Containers
from headrace_connectors.files.formats import by_name
from headrace_connectors.files.grouping import Grouping, Lake, Part
from headrace_connectors.files.places import LAKE_MARKERS, File, Place
from headrace_connectors.files.settings import FileOptions, FilesSettings
from headrace_connectors.files.table import TableOfFiles
from headrace_connectors.tables import one_by_one


class Files(Source):
    settings_class: ClassVar[type[Settings]] = FilesSettings
    table_settings_class = FileOptions
    tables: Mapping[str, FileOptions]
    takes_any_name = False
    """Whether a file is CSV where its name does not tell. Otherwise it is passed over."""

    def check(self) -> Iterator[Check]:
        return checked({"Find files": self._require_files, "Open a file": self._open_one})

    def discover(self) -> list[Table]:
        patterns = {name: table.pattern for name, table in self.tables.items() if table.pattern}
        if self.settings.table:
            patterns.setdefault(self.settings.table, "**")
        self._containers = Containers(self.cache)
        lake_entries = [n for n, t in self.tables.items() if t.format in LAKE_MARKERS.values()]
        root_name = lake_entries[0] if len(lake_entries) == 1 else self._place.name
        grouping = Grouping(
            patterns, self.options, root_name, self.takes_any_name, self._containers
        )
        self._parts = grouping.tables(self._place.chosen())
        self._containers.remember()
        for name, entry in self.tables.items():
            if entry.follow_removals and not is_pattern(name):  # its last file may have gone
                self._parts.setdefault(name, [])
        return [self._table(name, parts) for name, parts in self._parts.items()]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        read = partial(self._read, cache(self._place.require_outside_lakes))
        return one_by_one(read, selections, states, context)

    def options(self, table: str) -> FileOptions:
        entry = closest(self.tables, table)
        return self.tables[entry] if entry else FileOptions()

    def close(self) -> None:
        if place := vars(self).pop("_place", None):
            place.close()

    @cached_property
    def _place(self) -> Place:
        place = self._new_place()
        place.cache = self.cache
        return place

    def _new_place(self) -> Place:
        place: Place = self.settings.place()
        return place

    def _read(
        self,
        outside_lakes: Callable[[], None],
        selection: Selection,
        state: State,
        context: Context,
    ) -> Iterator[Message]:
        table, self._place.alive = selection.table.id, context.stays
        parts = self._parts[table]
        try:
            if parts and isinstance(parts[0], Lake):
                yield from lakes.read(self._place, parts[0], selection, state or None, context)
            else:
                files = [part for part in parts if isinstance(part, File)]
                reader = TableOfFiles(selection, self.options(table), state, context)
                if not all(map(reader.has_landed, files)):
                    outside_lakes()
                yield from reader.read(files, all_listed=self._containers.all_opened)
        finally:
            self._place.alive = bool

    def _table(self, name: str, parts: list[Part]) -> Table:
        options, found = self.options(name), [part for part in parts if isinstance(part, Lake)]
        if found and len(parts) > 1:
            cause = f"The lake table in `{found[0].folder}` cannot share a table with other files."
            return Table(name, unreadable=Misconfigured(cause, "Narrow its `pattern`."))
        if options.format in LAKE_MARKERS.values() and options.format not in dict(found).values():
            cause = f"Its files are not a table of `format: {options.format}`."
            cure = "Point `pattern` at the folder that has its `_delta_log` or `.hoodie`."
            return Table(name, unreadable=FixSettings(cause, cure))
        if found:
            return lakes.table(self._place, name, found[0])
        facts = options.model_dump(exclude={"pattern"}, exclude_defaults=True)
        kinds = {options.format or by_name(f.name)[1] for f in parts if isinstance(f, File)}
        sparse = not kinds.isdisjoint(("json", "jsonl", "xml"))
        return Table(name, fingerprint=fingerprint(facts), sparse=sparse)

    def _require_files(self) -> None:
        self.discover()
        self._place.require_outside_lakes()
        if not any(self._parts.values()):
            raise FixSettings(
                "No file of a known format was found there.",
                "Check the path or the prefix. A file with another extension needs a table with "
                "a `pattern` and a `format`.",
            )

    def _open_one(self) -> None:
        """A login may be allowed to list, and not to read."""
        files = (part for parts in self._parts.values() for part in parts if isinstance(part, File))
        if newest := max(files, key=lambda file: file.stamp[0], default=None):
            with suppress(FixData, OSError), newest.open() as opened:  # that file fails alone
                opened.read(1)

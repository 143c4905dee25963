"""A Google spreadsheet as a source."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from headrace.contract import (
    Check,
    Context,
    Message,
    Misconfigured,
    Selection,
    Source,
    State,
    Table,
    checked,
    require_installed,
)
from headrace_connectors.google_sheets.columns import ROW
from headrace_connectors.google_sheets.layout import FIELDS, Chosen, Layout
from headrace_connectors.google_sheets.reading import TableRead
from headrace_connectors.google_sheets.settings import SheetsSettings
from headrace_connectors.tables import one_by_one

if TYPE_CHECKING:
    from headrace_connectors.google_sheets.api import SheetsApi

require_installed("googleapiclient")


class GoogleSheets(Source):
    settings_class = SheetsSettings
    settings: SheetsSettings

    @cached_property
    def _api(self) -> "SheetsApi":
        from headrace_connectors.google_sheets.api import SheetsApi

        return SheetsApi(self.settings)

    def check(self) -> Iterator[Check]:
        return checked(
            {
                "Log in": lambda: self._api.log_in(),
                "Open the spreadsheet": self._open,
                "Find the range or tabs": lambda: [
                    chosen.region(self._layout) for chosen in self._chosen().values()
                ],
            }
        )

    def look_up(self, setting: str) -> list[str]:
        self._open()
        return list(self._layout.tabs if setting == "tabs" else self._layout.named_ranges)

    def discover(self) -> list[Table]:
        self._open()
        return [Table(name, key=(ROW,), distinct=True) for name in self._chosen()]

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        return one_by_one(self._read, selections, states, context)

    def close(self) -> None:
        if "_api" in vars(self):
            self._api.close()

    def _read(self, selection: Selection, state: State, context: Context) -> Iterator[Message]:
        chosen = self._chosen()[selection.table.id]
        return TableRead(self._api, selection, chosen, self._layout).messages(state, context.stays)

    def _open(self) -> None:
        self._layout = Layout(self._api.get(FIELDS))

    def _chosen(self) -> dict[str, Chosen]:
        """By the name of its table."""
        named_range, table = self.settings.named_range, self.settings.table
        tabs = self.settings.tabs or (() if named_range else self._layout.tabs)
        chosen = {tab: Chosen(tab) for tab in tabs}
        if named_range in chosen:
            raise Misconfigured(
                f"The named range and a tab would both be the table `{named_range}`.",
                "Choose one of them, or rename one.",
            )
        if named_range:
            chosen[named_range] = Chosen(named_range, is_range=True)
        if table and len(chosen) > 1:
            raise Misconfigured(
                f"`table` names one table, and the spreadsheet has {len(chosen)} tabs.",
                "Choose a named range or one tab, or leave `table` empty.",
            )
        return {table or name: each for name, each in chosen.items()}

"""A Singer tap, named as `singer:<pip requirement>`, and run once for each of its streams."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from headrace.contract import (
    Check,
    Context,
    Message,
    Selection,
    State,
    Table,
    TryAgain,
    checked,
    documents,
)
from headrace.contract.added import Added, AddedSource
from headrace_connectors.singer.catalog import Catalog
from headrace_connectors.singer.installing import Installed, install
from headrace_connectors.singer.programs import Exited, File, Programs
from headrace_connectors.singer.reading import Reading
from headrace_connectors.singer.renewals import Renewals
from headrace_connectors.singer.settings import configuration, schema_of, secret_parts
from headrace_connectors.tables import one_by_one


class Singer(AddedSource):
    installs = True
    checks_prove_login = False  # many taps list their streams without asking their service

    def __init__(self, settings: Any, tables: Mapping[str, Any] | None = None) -> None:
        super().__init__(settings, tables)
        self._programs = Programs()
        self._catalog: Catalog | None = None

    @classmethod
    def describe(cls, service: str, folder: Path) -> Added:
        tap = install(service.removeprefix("singer:"), folder, Programs())
        return Added(service, tap.name, tap.summary, schema_of(_declared_by(tap)), tap.version)

    def check(self) -> Iterator[Check]:
        return checked(
            {
                "Check its settings": self._configuration,
                "Install the tap": partial(self._installed, self._programs),
                "List its streams": self.discover,
            }
        )

    def discover(self) -> list[Table]:
        return self._discovered().tables

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        read = partial(self._read, self._catalog or self._discovered())
        return one_by_one(read, selections, states, context)

    def close(self) -> None:
        ending, self._programs = self._programs, Programs()
        ending.end()

    def _discovered(self) -> Catalog:
        programs, renewals = self._programs, self._renewals()
        tap, files = self._installed(programs), {"--config": renewals.file()}
        try:
            self._catalog = Catalog(programs.output(tap.executable, "--discover", files=files))
        except Exited as exited:
            raise self._failure(exited, renewals) from None
        return self._catalog

    def _read(
        self, catalog: Catalog, selection: Selection, state: State, context: Context
    ) -> Iterator[Message]:
        reading, tap = Reading(catalog, selection, state), self._installed(self._programs)
        # An older tap may take both, and look at either.
        options = [option for option in ("--catalog", "--properties") if option in tap.options]
        renewals = self._renewals()
        files = {"--config": renewals.file()}
        files |= dict.fromkeys(options, File(catalog.selecting(selection)))
        if reading.began.tap and "--state" in tap.options:
            files["--state"] = File(reading.began.tap)
        try:
            with closing(self._programs.run([tap.executable], files)) as output:
                for lines in output:
                    if not context.wants(selection.table.id):
                        return
                    if lines is not None:
                        context.stays()
                    yield from reading.take(lines or ())
        except Exited as exited:
            yield from reading.flush()
            raise self._failure(exited, renewals) from None
        yield from reading.finish()

    def _configuration(self) -> str:
        return documents.dumps(configuration(self.settings, self.added.schema))

    def _renewals(self) -> Renewals:
        return Renewals(self.vault, self.added.title, documents.loads(self._configuration()))

    def _installed(self, programs: Programs) -> Installed:
        requirement = self.added.service.removeprefix("singer:")
        return install(requirement, self.folder, programs, self.added.version)

    def _failure(self, exited: Exited, renewals: Renewals) -> TryAgain:
        return TryAgain(
            f"The tap {exited.how}.",
            "Check its settings, and the service that it reads.",
            detail=exited.last_words(secret_parts(self.settings) | renewals.secrets),
        )


def _declared_by(tap: Installed) -> dict[str, Any]:
    if "--about" not in tap.options:
        return {}
    try:
        about = json.loads(Programs().output(tap.executable, "--about", "--format=json"))
        return dict(about["settings"])
    except (Exited, ValueError, LookupError, TypeError):
        return {}

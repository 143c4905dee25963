"""What a worker can be asked. Arguments travel as JSON, and answers as their annotated type."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from headrace.contract import HeadraceError, Misconfigured, did_you_mean, registry
from headrace.control import added_sources, catalogs, channels, checks, store
from headrace.control import apply as applying
from headrace.control.audit import Actor
from headrace.control.dbt_sources import dbt_sources
from headrace.control.jobs import job_for
from headrace.control.mistakes import Mistakes
from headrace.control.models import Connection
from headrace.control.parsing import Parser
from headrace.control.schema_choices import SchemaChoices
from headrace.control.sent_file import SentFile
from headrace.engine.catalog import CatalogTable, catalog
from headrace.engine.preview import Preview, preview
from headrace.engine.sample import Sample, sample
from headrace.results import ApplyResult, CheckResult, RowsResult, TableResult

_NAMED = 20


def check(name: str) -> list[CheckResult]:
    return list(checks.check(name))


def follow_checks(section: str, name: str) -> Iterator[checks.Progress]:
    return checks.follow(section, name)


def discover(name: str) -> int:
    """Brings the connection's catalog up to date, and returns the number of tables in it."""
    return len(_discovered(name))


def tables(name: str) -> list[TableResult]:
    """All that the source has now, and what is to become of each."""
    found = _discovered(name)
    choices = SchemaChoices.of(Connection.objects.get(name=name), found)

    def described(table: CatalogTable) -> TableResult:
        chosen = choices.is_chosen(table)
        into, rules = choices.settings(table).get("into"), choices.rules(table)
        lands_as = into["table"] if into else f"{table.landed_schema}.{table.landed_name}"
        columns = {column.name: rules(column.name).value for column in table.columns}
        return TableResult(table.id, lands_as * chosen, choices.key(table), columns, table.problem)

    return list(map(described, found))


def look_up(service: str, config: dict[str, Any], setting: str) -> list[str]:
    kind = registry.source_class(service)
    settings = kind.settings_class.model_validate(config)
    with _explained(settings.secrets().values()), closing(kind(settings)) as source:
        return source.look_up(setting)


def first_rows(name: str, table: str) -> Preview:
    job = job_for(store.load([name]), name)
    with _explained(job.secrets):
        return preview(job, table)


def rows_of(name: str, table: str) -> RowsResult:
    """Where a page falls back on another table, a script has to be refused."""
    found = first_rows(name, table)
    if not found.tables:
        raise Misconfigured(f"Nothing of `{name}` has landed yet.", "Sync it first.")
    if found.table != table:
        some = ", ".join(found.tables[:_NAMED]) + ", …" * (len(found.tables) > _NAMED)
        hint = did_you_mean(table, found.tables) or f" It has: {some}."
        raise Misconfigured(f"`{name}` has landed no table `{table}`.{hint}")
    rows = [dict(zip(found.types, row, strict=True)) for row in found.rows]
    return RowsResult(table, found.landed_as, found.types, rows, found.withheld)


def first_rows_to_land(document: object, name: str, table: str) -> Sample:
    job = job_for(Parser(Mistakes("")).configuration(document), name)
    with closing(job.source):
        return sample(job, table)


def sources_for_dbt() -> str:
    configs = store.load().destinations.values()
    with _explained([each for config in configs for each in config.settings.secrets().values()]):
        return dbt_sources()


def clearances(document: object) -> list[str]:
    after = Parser(Mistakes("")).configuration(document)
    return applying.cleared_by(store.load(after.connections), after, list(after.connections))


def apply(document: object, actor: dict[str, str], options: dict[str, Any]) -> ApplyResult:
    mistakes = Mistakes("")
    meet = partial(added_sources.meet, Actor(**actor))
    wanted = Parser(mistakes, meet=meet).configuration(document)
    return applying.apply(wanted, mistakes, Actor(**actor), applying.ApplyOptions(**options))


def apply_file(name: str, text: str, actor: dict[str, str], options: dict[str, Any]) -> ApplyResult:
    """`text` is the file's bytes, as Latin-1. Read here, its mistakes are told with their lines."""
    file = SentFile(name, text.encode("latin-1"))
    wanted = file.read(partial(added_sources.meet, Actor(**actor)))
    return applying.apply(wanted, file.mistakes, Actor(**actor), applying.ApplyOptions(**options))


def try_channel(name: str) -> None:
    channels.send_test(name)


def add_channel(name: str, url: str, kinds: list[str], actor: dict[str, str]) -> str:
    return channels.add(Actor(**actor), name, url, kinds)


def add_source(service: str, actor: dict[str, str]) -> str:
    with _explained(()):
        return added_sources.add(Actor(**actor), added_sources.located(service)).service


OF_A_CONNECTION = (check, follow_checks, discover, tables, first_rows, rows_of, first_rows_to_land)
"""Asked of the workers that can reach the source of the connection `name`."""
BY_NAME: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *OF_A_CONNECTION,
        look_up,
        sources_for_dbt,
        clearances,
        apply,
        apply_file,
        try_channel,
        add_channel,
        add_source,
    )
}


def _discovered(name: str) -> list[CatalogTable]:
    job = job_for(store.load([name]), name)
    with _explained(job.secrets), closing(job.source):
        found = catalog(job)
    catalogs.remember(name, found)
    return found


@contextmanager
def _explained(secrets: Collection[str]) -> Iterator[None]:
    """Only here are the secrets known that must be taken out of what a server said."""
    try:
        yield
    except Exception as error:
        raise HeadraceError(HeadraceError.of(error).explain(secrets)) from None

"""The setup checks of a connection or a destination. They change nothing."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from headrace.contract import Check, Misconfigured, did_you_mean
from headrace.control import store
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.jobs import destination_of, job_for
from headrace.engine.preflight import rehearse


@dataclass(frozen=True)
class Result:
    subject: str
    title: str
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    misconfigured: bool = False


def check(name: str) -> Iterator[Result]:
    stored = store.load()
    connections = [name] if name in stored.connections else []
    destinations = {stored.connections[each].entry.destination for each in connections}
    destinations |= {name} & stored.destinations.keys()
    if not destinations:
        hint = did_you_mean(name, [*stored.connections, *stored.destinations])
        raise Misconfigured(f"There is no connection or destination `{name}`.{hint}")
    return run_checks(stored, sorted(destinations), connections)


def run_checks(
    configuration: Configuration, destinations: Iterable[str], connections: Iterable[str]
) -> Iterator[Result]:
    broken = set()
    for name in destinations:
        config = configuration.destinations[name]
        for result in _results(config, destination_of(config).check()):
            if result.errors:
                broken.add(name)
            yield result
    for name in connections:
        reachable = configuration.connections[name].entry.destination not in broken
        yield from _check_connection(configuration, name, with_tables=reachable)


def _check_connection(
    configuration: Configuration, name: str, *, with_tables: bool
) -> Iterator[Result]:
    job, title = job_for(configuration, name), "Match tables and columns"
    with closing(job.source):
        for result in _results(configuration.connections[name], job.source.check()):
            with_tables &= not result.errors
            yield result
        if with_tables:
            found = rehearse(job)
            yield Result(
                name, title, tuple(found.errors), tuple(found.warnings), found.misconfigured
            )


def _results(config: DestinationConfig, checks: Iterator[Check]) -> Iterator[Result]:
    secrets = config.settings.secrets().values()
    for each in checks:
        errors = (each.error.explain(secrets),) if each.error else ()
        yield Result(config.name, each.title, errors, (), isinstance(each.error, Misconfigured))

"""The setup checks of a connection or a destination. They change nothing."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from django.utils import timezone

from headrace.contract import Check, Misconfigured, did_you_mean
from headrace.control import store
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.jobs import destination_of, job_for
from headrace.control.models import (
    Connection,
    Destination,
    SetupState,
    Standing,
    storable,
)
from headrace.control.queue import RECOVERY
from headrace.control.refusals import NotFound
from headrace.control.schedules import MANUAL
from headrace.engine.preflight import rehearse
from headrace.results import CheckResult


def check(name: str) -> Iterator[CheckResult]:
    """Of a connection and its destination, or of a destination. Records what was found."""
    stored = store.load([name], [name])
    if not stored.destinations:
        known = [*Connection.objects.values_list("name"), *Destination.objects.values_list("name")]
        hint = did_you_mean(name, [each for (each,) in known])
        raise NotFound("Connector", f"There is no connection or destination `{name}`.{hint}")
    results = []
    for result in run_checks(stored, stored.destinations, stored.connections):
        results.append(result)
        yield result
    record(stored, stored.destinations, stored.connections, results)


def record(
    configuration: Configuration,
    destinations: Iterable[str],
    connections: Iterable[str],
    results: Sequence[CheckResult],
) -> None:
    def problem(*subjects: str) -> str:
        failed = [each for each in results if each.subject in subjects and not each.partial]
        return "\n".join(error for each in failed for error in each.errors)

    for name in destinations:
        state = SetupState.BROKEN if problem(name) else SetupState.CONNECTED
        Destination.objects.filter(name=name).update(setup_state=state)
    for name in connections:
        standing = Standing.objects.filter(connection__name=name)
        if found := problem(name, configuration.connections[name].entry.destination):
            standing.filter(setup_state=SetupState.CONNECTED).update(setup_state=SetupState.BROKEN)
        else:
            if standing.filter(setup_state=SetupState.BROKEN).exists():
                _make_up_for_lost_time(Connection.objects.get(name=name))
            standing.update(setup_state=SetupState.CONNECTED)
        standing.update(problem=storable(found), checked_at=timezone.now())


def _make_up_for_lost_time(connection: Connection) -> None:
    """Once only, in case the checks pass and the sync still cannot."""
    schedule, last = connection.schedule, connection.syncs.order_by("-id").first()
    by_itself = not (schedule.paused or schedule.api_controlled or schedule.every == MANUAL)
    if by_itself and last and last.finished_at and last.trigger != RECOVERY:
        connection.syncs.create(trigger=RECOVERY)


def run_checks(
    configuration: Configuration, destinations: Iterable[str], connections: Iterable[str]
) -> Iterator[CheckResult]:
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
) -> Iterator[CheckResult]:
    job, title = job_for(configuration, name), "Match tables and columns"
    with closing(job.source):
        for result in _results(configuration.connections[name], job.source.check()):
            with_tables &= not result.errors
            yield result
        if with_tables:
            found = rehearse(job)
            yield CheckResult(
                name,
                title,
                tuple(found.errors),
                tuple(found.warnings),
                found.misconfigured,
                bool(found.finished_tables),
            )


def _results(config: DestinationConfig, checks: Iterator[Check]) -> Iterator[CheckResult]:
    secrets = config.settings.secrets().values()
    for each in checks:
        errors = (each.error.explain(secrets),) if each.error else ()
        yield CheckResult(
            config.name, each.title, errors, (), isinstance(each.error, Misconfigured)
        )

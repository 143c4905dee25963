"""The setup checks of a connection or a destination. They change nothing."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from django.utils import timezone

from headrace.contract import Check, Misconfigured, did_you_mean
from headrace.contract.checks import Steps
from headrace.control import store
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.jobs import destination_of, job_for
from headrace.control.models import Connection, Destination, SetupState, Standing, storable
from headrace.control.queue import RECOVERY, retry_now
from headrace.control.refusals import NotFound
from headrace.control.schedules import MANUAL
from headrace.engine.preflight import rehearse
from headrace.results import CheckResult

MATCH_TABLES = "Match tables and columns"
_BILLED_RECHECK = timedelta(hours=1)


@dataclass(frozen=True)
class Progress:
    done: list[CheckResult]
    ahead: list[CheckResult]
    """Those still to run, as far as they are known."""


def check(name: str) -> Iterator[CheckResult]:
    """Of a connection and its destination, or of a destination. Records what was found."""
    stored = store.load([name], [name])
    if not stored.destinations:
        known = [*Connection.objects.values_list("name"), *Destination.objects.values_list("name")]
        hint = did_you_mean(name, [each for (each,) in known])
        raise NotFound("Connector", f"There is no connection or destination `{name}`.{hint}")
    return _recorded(stored)


def recheck(name: str) -> None:
    """Unasked, and so wakes a destination that bills for it only if the source is in order, and
    then at most once an hour."""
    stored = store.load([name], [name])
    for connection in stored.connections.values():
        job, destination = job_for(stored, name), connection.entry.destination
        if job.destination.capabilities.bills_for_waking:
            lately = Destination.objects.filter(checked_at__gt=timezone.now() - _BILLED_RECHECK)
            with closing(job.source):
                if lately.filter(name=destination) or any(c.error for c in job.source.check()):
                    return
    list(_recorded(stored))


def follow(section: str, name: str) -> Iterator[Progress]:
    """The same, as it stands before the first check and after each."""
    stored = store.load([name]) if section == "connections" else store.load([], [name])
    done, ahead = [], list(_planned(stored))
    yield Progress([], ahead)
    for result in _recorded(stored):
        done.append(result)
        # After a failure, the rest of that side's checks are not run.
        ahead = [
            each
            for each in ahead
            if each.side != result.side or not (result.errors or each.title == result.title)
        ]
        yield Progress(done, ahead)


def record(
    configuration: Configuration,
    destinations: Iterable[str],
    connections: Iterable[str],
    results: Sequence[CheckResult],
) -> None:
    def problem(*subjects: tuple[str, str]) -> str:
        theirs = [each for each in results if (each.side, each.subject) in subjects]
        return "\n".join(error for each in theirs if not each.partial for error in each.errors)

    now = timezone.now()
    for name in destinations:
        state = SetupState.BROKEN if problem(("destination", name)) else SetupState.CONNECTED
        Destination.objects.filter(name=name).update(setup_state=state, checked_at=now)
    for name in connections:
        standing = Standing.objects.filter(connection__name=name)
        destination = configuration.connections[name].entry.destination
        if found := problem(("source", name), ("destination", destination)):
            standing.filter(setup_state=SetupState.CONNECTED).update(setup_state=SetupState.BROKEN)
        else:
            if standing.filter(setup_state=SetupState.BROKEN).exists():
                _make_up_for_lost_time(Connection.objects.get(name=name))
            standing.update(setup_state=SetupState.CONNECTED)
            retry_now([name])
        standing.update(problem=storable(found), checked_at=now)


def run_checks(
    configuration: Configuration, destinations: Iterable[str], connections: Iterable[str]
) -> Iterator[CheckResult]:
    broken = set()
    for name in destinations:
        config = configuration.destinations[name]
        for result in _results("destination", config, _of_destination(configuration, name)):
            if result.errors:
                broken.add(name)
            yield result
    for name in connections:
        reachable = configuration.connections[name].entry.destination not in broken
        yield from _check_connection(configuration, name, with_tables=reachable)


def _of_destination(configuration: Configuration, name: str) -> Iterator[Check]:
    """To keep its own tables in step takes no right to make one, so those checks are left out."""
    users = [c for c in configuration.connections.values() if c.entry.destination == name]
    checks = destination_of(configuration.destinations[name]).check()
    return islice(checks, 1) if users and all(c.choices.only_into for c in users) else checks


def _recorded(stored: Configuration) -> Iterator[CheckResult]:
    results = []
    for result in run_checks(stored, stored.destinations, stored.connections):
        results.append(result)
        yield result
    record(stored, stored.destinations, stored.connections, results)


def _planned(stored: Configuration) -> Iterator[CheckResult]:
    def titles(checks: Iterator[Check]) -> Collection[str]:
        return checks.titles if isinstance(checks, Steps) else ()

    for name in stored.destinations:
        for title in titles(_of_destination(stored, name)):
            yield CheckResult(name, title, side="destination")
    for name in stored.connections:
        with closing(job_for(stored, name).source) as source:
            for title in (*titles(source.check()), MATCH_TABLES):
                yield CheckResult(name, title)


def _make_up_for_lost_time(connection: Connection) -> None:
    """Once only, in case the checks pass and the sync still cannot."""
    schedule, last = connection.schedule, connection.syncs.order_by("-id").first()
    by_itself = not (schedule.paused or schedule.api_controlled or schedule.every == MANUAL)
    if by_itself and last and last.finished_at and last.trigger != RECOVERY:
        connection.syncs.create(trigger=RECOVERY)


def _check_connection(
    configuration: Configuration, name: str, *, with_tables: bool
) -> Iterator[CheckResult]:
    job = job_for(configuration, name)
    with closing(job.source):
        for result in _results("source", configuration.connections[name], job.source.check()):
            with_tables &= not result.errors
            yield result
        if with_tables:
            found = rehearse(job)
            yield CheckResult(
                name,
                MATCH_TABLES,
                tuple(found.errors),
                tuple(found.warnings),
                found.misconfigured,
                bool(found.finished_tables),
            )


def _results(
    side: str, config: DestinationConfig, checks: Iterator[Check]
) -> Iterator[CheckResult]:
    secrets = config.settings.secrets().values()
    for each in checks:
        yield CheckResult(
            config.name,
            each.title,
            errors=(each.error.explain(secrets),) if each.error else (),
            misconfigured=isinstance(each.error, Misconfigured),
            side=side,
            command=each.error.command if each.error else "",
        )

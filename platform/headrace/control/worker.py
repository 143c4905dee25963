"""The Celery worker of one queue."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django import db

from headrace.contract import HeadraceError
from headrace.control import broker, checks, errands, health, syncs

# A process that has grown past this in a large load is replaced, which hands the memory back.
_RECYCLE_KB = 170_000


def recheck(name: str) -> None:
    with suppress(HeadraceError):  # it has been removed meanwhile
        list(checks.check(name))


def run(queue: str, slots: int) -> None:
    celery = broker.app()
    celery.task(name=broker.SYNC)(_task(syncs.run_queued))
    celery.task(name=broker.ERRAND)(_task(errands.run))
    celery.task(name=broker.RECHECK)(_task(recheck))
    celery.task(name=broker.PING)(_task(health.beat))
    celery.Worker(
        hostname=f"{queue}@%h",
        queues=[queue],
        # Errands only wait on the network, and threads spare the memory of a process each.
        pool_cls="prefork" if queue == broker.SYNCS else "threads",
        concurrency=slots,
        max_memory_per_child=_RECYCLE_KB,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
    ).start()


def _task(function: Callable[..., None]) -> Callable[..., None]:
    def task(*arguments: Any) -> None:
        try:
            function(*arguments)
        finally:
            db.connection.close()

    return task

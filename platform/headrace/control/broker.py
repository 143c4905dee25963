"""Celery only carries the news that work is due: a lost or doubled message changes nothing."""

import logging
import os
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from headrace.contract import Misconfigured
from headrace.control.home import home

if TYPE_CHECKING:
    from celery import Celery

SYNCS, ERRANDS = "syncs", "errands"
"""The queues. Errands have their own, so that a check never waits for a sync."""
SYNC, TASK, ERRAND, RECHECK, PING = "sync", "task", "errand", "recheck", "ping"
MEASURE_LOG, LEAVE_LOGS, NOTIFY = "measure log", "leave logs", "notify"

logger = logging.getLogger(__name__)


@cache
def app() -> "Celery":
    from celery import Celery  # which a command that syncs by itself never needs

    celery = Celery("headrace", fixups=[])
    celery.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        **_transport(),
    )
    return celery


def queue_of(kind: str, named: str) -> str:
    return f"{kind}-{named}" if named else kind


def send(task: str, *subjects: object) -> bool:
    return send_to(task, [(subject, "") for subject in subjects])


def send_to(task: str, subjects: Iterable[tuple[object, str]]) -> bool:
    """A message for each subject, to the workers of the queue beside it. False if the broker is
    away: whoever needs the work done will send it again."""
    kind = SYNCS if task in (SYNC, TASK) else ERRANDS
    routed = [(subject, queue_of(kind, named)) for subject, named in subjects]
    try:
        with app().connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            producer = app().amqp.Producer(connection, auto_declare=False)
            for subject, queue in routed:
                app().send_task(task, [subject], queue=queue, producer=producer, ignore_result=True)
    except Exception as error:  # each transport has its own
        logger.warning("The broker did not take a message: %s", type(error).__name__)
        return False
    return True


def _transport() -> dict[str, Any]:
    if url := os.environ.get("HEADRACE_BROKER_URL"):
        if not url.startswith(("redis://", "rediss://")):
            raise Misconfigured("HEADRACE_BROKER_URL must start with redis:// or rediss://.")
        timeouts = {"socket_timeout": 5, "socket_connect_timeout": 5}
        return {
            "broker_url": url,
            # With it, a message whose end Redis was not there to hear would keep its slot for ever.
            "broker_transport_options": timeouts | {"ack_emulation": False},
            "worker_prefetch_multiplier": 1,
            "task_acks_late": True,  # or a busy worker would hold a sync that an idle one could run
        }
    folder = home() / "broker"
    folder.mkdir(exist_ok=True)
    places = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(folder))
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "headrace.control.folder_transport:Transport",
        "broker_transport_options": places | {"polling_interval": 0.02},
        "worker_prefetch_multiplier": 0,  # with a limit, Celery naps for two seconds at reaching it
    }

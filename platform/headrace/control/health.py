"""Whether the scheduler and a worker are alive, and the way between them open."""

import time
from datetime import timedelta

from django.db.models.functions import Now

from headrace.control import broker
from headrace.control.models import Heartbeat

PROCESSES = ("worker", "scheduler")
_BEAT_SECONDS = 5
_UNANSWERED_SECONDS = 20  # so that pings do not pile up while no worker runs
_SILENCE = timedelta(seconds=45)


def beat(process: str) -> None:
    Heartbeat.objects.update_or_create(process=process, defaults={"at": Now()})


def alive() -> dict[str, bool]:
    recent = set(Heartbeat.objects.filter(at__gt=Now() - _SILENCE).values_list("pk", flat=True))
    return {process: process in recent for process in PROCESSES}


def forget() -> None:
    Heartbeat.objects.all().delete()


class Pinger:
    """The scheduler's own beat. A worker's is its answer to a ping."""

    def __init__(self) -> None:
        self._beaten = self._pinged = float("-inf")

    def beat(self) -> None:
        now = time.monotonic()
        if now - self._beaten < _BEAT_SECONDS:
            return
        self._beaten = now
        beat("scheduler")
        due = alive()["worker"] or now - self._pinged > _UNANSWERED_SECONDS
        if due and broker.send(broker.PING, "worker"):
            self._pinged = now

"""Two things that Airflow's Fivetran providers take for granted, and a quick sync does not give."""

from datetime import UTC, datetime, timedelta

from django.db.models import Max, Q
from django.utils import timezone
from rest_framework.request import Request

from headrace.api.connection_shapes import Connection
from headrace.control.models import Sync
from headrace.engine.job import Status

TRIGGER = "airflow"
_REPLAY_WINDOW = timedelta(minutes=10)


def is_asking(request: Request) -> bool:
    return request.headers.get("User-Agent", "").startswith("airflow_provider_fivetran")


def as_it_expects(connection: Connection) -> Connection:
    # A sensor with no xcom takes its baseline at its first poke. Were the sync over by then, it
    # would wait for a next one. So Airflow's first look at its own sync finds it still running.
    syncs = Sync.objects.filter(connection__name=connection.id)
    latest = syncs.order_by("-id").values_list("id", flat=True).first() or 0
    unseen = syncs.filter(
        id=latest,
        trigger=TRIGGER,
        seen_by_airflow=False,
        finished_at__gt=timezone.now() - _REPLAY_WINDOW,
    )
    if connection.status.sync_state != "syncing" and unseen.update(seen_by_airflow=True):
        before = syncs.exclude(id=latest).aggregate(
            succeeded=Max("finished_at", filter=Q(status=Status.SUCCESS)),
            failed=Max("finished_at", filter=~Q(status=Status.SUCCESS)),
        )
        connection.succeeded_at, connection.failed_at = before["succeeded"], before["failed"]
        connection.status.sync_state = "syncing"

    # The operators fail on a connection that has neither time.
    if not (connection.succeeded_at or connection.failed_at):
        connection.succeeded_at = datetime(1970, 1, 1, tzinfo=UTC)
    return connection

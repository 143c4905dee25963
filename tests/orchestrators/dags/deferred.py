"""The async provider: operators that hand their waiting to the triggerer."""

from datetime import UTC, datetime

from airflow import DAG
from fivetran_provider_async.operators import FivetranOperator

START = datetime(2020, 1, 1, tzinfo=UTC)

with DAG("deferred", schedule="@once", start_date=START, is_paused_upon_creation=False):
    for name in ("shop", "broken"):
        FivetranOperator(task_id=name, connector_id=name, poll_frequency=1)

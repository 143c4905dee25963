"""The older provider: an operator, then a sensor with no xcom that comes after the sync's end."""

import time

import requests
from airflow import DAG
from fivetran_provider.hooks.fivetran import FivetranHook
from fivetran_provider.operators.fivetran import FivetranOperator
from fivetran_provider.sensors.fivetran import FivetranSensor


def let_the_sync_end(context):
    """Asks without the provider's User-Agent, so Headrace does not take it for Airflow's read."""
    login = FivetranHook.get_connection("fivetran")
    url = f"http://{FivetranHook.api_host}/v1/connections/{context['task'].connector_id}"
    while True:
        answer = requests.get(url, auth=(login.login, login.password), timeout=30)
        if answer.json()["data"]["status"]["sync_state"] != "syncing":
            return
        time.sleep(0.1)


with DAG("late_sensor", schedule=None):
    for name in ("shop", "broken"):
        FivetranOperator(task_id=f"start_{name}", connector_id=name) >> FivetranSensor(
            task_id=f"wait_{name}",
            connector_id=name,
            poke_interval=1,
            timeout=20,
            pre_execute=let_the_sync_end,
        )

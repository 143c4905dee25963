"""The server as processes: starting, stopping, and healing, with real Celery workers."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

import headrace
from tests.rig.service import HEADRACE, Service, descendants, until

ROOT = Path(__file__).parents[1]
ROWS = 250_000


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


def latest(service, name="shop"):
    return next(iter(service.client.syncs(name, limit=1)), None)


@contextmanager
def locked(database, table):
    """Whoever touches the table waits, until the block ends."""
    with closing(database.connect()) as connection:
        connection.cursor().execute(f"LOCK {table}")
        yield lambda: until(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))


@pytest.fixture
def small(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first')")
    return source


@pytest.fixture(params=["folder", "redis"])
def brokered(request, tmp_path, server):
    """On one machine's defaults; or apart, on Postgres and Redis as docker-compose.yml has it."""
    with server.database() as control, Service(tmp_path) as service:
        if request.param == "folder":
            service.serve()
            service.control = lambda sql: sqlite(service.home / "control.sqlite3", sql)
        else:
            start_as_compose_does(service, control)
            service.control = control.sql
        yield service


def start_as_compose_does(service, control):
    """The file's own scripts and commands, with its hosts and its volume put on this machine."""
    parts = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    places = {"$$": "$", "/secrets/": f"{service.folder}/"}

    def here(words):
        for theirs, ours in places.items():
            words = [word.replace(theirs, ours) for word in words]
        return words

    subprocess.run(here(parts["secrets"]["entrypoint"]), check=True)
    secret = {
        name: (service.folder / name).read_text() for name in ("postgres", "redis", "headrace")
    }
    role = control.role("GRANT CREATE ON SCHEMA public TO {}")["user"]
    control.sql(f"ALTER ROLE {role} PASSWORD '{secret['postgres']}'")
    service.use_redis(secret["redis"])
    places |= {
        "//headrace:": f"//{role}:",
        "@postgres/headrace": f"@127.0.0.1:{control.server.port}/{control.name}",
        "@redis/": f"@127.0.0.1:{service.redis.port}/",
        "0.0.0.0": "127.0.0.1",
        "exec headrace": f"exec {HEADRACE}",
    }
    for name in ("web", "worker", "scheduler", "scheduler"):
        port = ["--port", service.port] if name == "web" else []
        service.start(*here(parts[name]["command"]), *port, program=here(parts[name]["entrypoint"]))
    url = f"postgresql://{role}:{secret['postgres']}{places['@postgres/headrace']}"
    service.environment["HEADRACE_DATABASE_URL"] = url
    service.environment["HEADRACE_SECRET_KEYS"] = secret["headrace"]
    service.ready()


def sqlite(path, sql):
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(sql).fetchall()


def syncing_process(service):
    [(pid,)] = until(lambda: service.control("SELECT process FROM control_lease"))
    return pid


@pytest.mark.skipif("HEADRACE_TESTS_SET_UP" not in os.environ, reason="needs scripts/test")
def test_the_readmes_command_runs_the_demo_and_ctrl_c_stops_everything(tmp_path, cold_starts):
    with Service(tmp_path) as service:
        service.process = service.start("--port", service.port, program=[ROOT / "scripts/run"])
        service.ready()
        for name in ("demo_shop", "demo_files"):
            until(lambda name=name: service.connection(name)["succeeded_at"])
        assert latest(service, "demo_shop").trigger == "schedule"
        until(lambda: service.client.sync("demo_shop", wait=True).tables["orders"].inserted)
        family = list(descendants(service.process.pid))
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(30) == 0
    until(lambda: not any(map(alive, family)), 10)
    lines = [json.loads(line) for line in service.log().splitlines() if line.startswith("{")]
    assert {"connection": "demo_files", "table": "stores"}.items() <= next(
        line for line in lines if "created demo_files.stores" in line["message"]
    ).items()
    assert ("Traceback" in service.log(), {line["level"] for line in lines}) == (False, {"info"})


def test_every_child_that_dies_is_started_again(service, data, duck):
    started = re.findall(r"Started .*? as process (\d+)", service.log())
    assert len(started) == 4
    for pid in started:
        os.kill(int(pid), signal.SIGKILL)
    until(lambda: service.log().count("Started") == 8)
    (data / "t.csv").write_text("v\n1\n")
    service.ready().connect(data, duck, every="1h")
    until(lambda: service.connection()["succeeded_at"])

    family = list(descendants(service.process.pid))
    service.process.kill()
    until(lambda: not any(map(alive, family)), 30)


def test_ctrl_c_puts_a_running_sync_back_for_the_next_start(service, small, pg):
    service.connect(small, pg)
    with locked(small, "t") as wait_for_reader:
        started = service.client.sync("shop")
        wait_for_reader()
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(30) == 0
    logged = service.log().partition("/join/")[2].splitlines()[1:]
    assert {json.loads(line)["level"] for line in logged} == {"info"}
    ended = service.serve().client.wait(started.id)
    assert (ended.attempt, ended.tables["t"].inserted) == (1, 1)


def test_a_port_in_use_is_named(service):
    second = service.call("serve", "--port", service.port)
    assert (second.returncode, "Address already in use. Set another" in second.stderr) == (1, True)


def test_a_worker_killed_in_mid_load_is_replaced(brokered, source, pg):
    source.sql(
        f"CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, {ROWS})"
    )
    source.sql("CREATE TABLE u AS SELECT 1 AS v")
    brokered.connect(source, pg)
    with locked(
        source, "u"
    ) as wait_for_reader:  # t's first range is sent, and then u is waited for
        started = brokered.client.sync("shop")
        wait_for_reader()
        until(lambda: latest(brokered).progress.get("t") and latest(brokered).progress["t"].landed)
        os.kill(syncing_process(brokered), signal.SIGKILL)
        assert 0 < pg.sql("SELECT count(*) FROM shop.t")[0][0] < ROWS
    ended = brokered.client.wait(started.id)
    assert pg.sql("SELECT count(*), count(DISTINCT id) FROM shop.t") == [(ROWS, ROWS)]
    assert ([sync.id for sync in brokered.client.syncs("shop")], ended.error) == (
        [started.id],
        None,
    )


def test_a_worker_frozen_past_its_lease_commits_nothing(brokered, small, pg):
    brokered.connect(small, pg)
    brokered.client.sync("shop", wait=True)
    small.sql("UPDATE t SET v = 'stale'")
    with locked(small, "t") as wait_for_reader:
        started = brokered.client.sync("shop", full=True)
        wait_for_reader()
        os.kill(frozen := syncing_process(brokered), signal.SIGSTOP)
    try:
        small.sql("UPDATE t SET v = 'fresh'")
        brokered.control("UPDATE control_lease SET expires_at = '2000-01-01'")
        ended = brokered.client.wait(started.id)
    finally:
        os.kill(frozen, signal.SIGCONT)
    until(lambda: brokered.log().count("status is now") == 3)
    assert (pg.values("t", "v"), latest(brokered)) == (["fresh"], ended)


def test_every_way_of_starting_a_sync_at_once_has_one_writer(brokered, small, pg):
    with locked(small, "t") as wait_for_reader:
        brokered.connect(small, pg, every="1h")
        wait_for_reader()
        command = brokered.start("sync", "shop")
        joined = {brokered.client.sync("shop").id for _ in range(3)}
        until(lambda: "Waiting for the sync" in brokered.log())
    assert command.wait(60) == 0
    by_command, by_schedule = brokered.client.syncs("shop")  # and two schedulers started one
    assert (joined, by_schedule.trigger, by_command.trigger) == (
        {by_schedule.id},
        "schedule",
        "command",
    )
    assert (by_schedule.tables["t"].inserted, by_command.tables["t"].inserted) == (1, 0)


def test_a_sync_asked_for_while_redis_is_away_runs_once(tmp_path, small, pg):
    with Service(tmp_path) as service:
        service.use_redis().serve().connect(small, pg)
        service.redis.stop()
        started = service.client.sync("shop")
        service.redis.start()
        assert service.client.wait(started.id).tables["t"].inserted == 1
        assert service.client.check("shop")
        assert len(service.client.syncs("shop")) == 1


def test_a_busy_worker_goes_on_though_its_syncs_ended_while_redis_was_away(tmp_path, small, pg):
    with Service(tmp_path) as service:
        service.use_redis().start("serve", "--port", service.port, "--slots", 1)
        service.ready().connect(small, pg)
        with locked(small, "t") as wait_for_reader:
            started = service.client.sync("shop")
            wait_for_reader()
            service.redis.stop()
        service.client.wait(started.id)
        time.sleep(1)  # for the worker to find that it cannot tell Redis
        service.redis.start()
        again = service.client.sync("shop")
        until(lambda: service.client.sync_numbered(again.id).status == "success", 40)


def test_a_passing_fault_is_retried(service, small, pg):
    service.connect(small, pg)
    with locked(small, "t") as wait_for_reader:
        started = service.client.sync("shop")
        wait_for_reader()
        small.sql("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted")
    until(lambda: latest(service).attempt == 2)
    assert service.connection()["failed_at"] is None
    assert service.client.wait(started.id).tables["t"].inserted == 1
    said = [(line.level, line.message[:20]) for line in service.client.logs(started.id)]
    assert said[:2] == [("error", "t: Postgres broke of"), ("warning", "Trying again in 5 s.")]


def test_a_settings_fault_breaks_the_connection_until_it_is_mended(service, small, pg):
    reader = small.role("GRANT SELECT ON t TO {}")
    service.connect(small, pg, config=reader, every="1d")
    until(lambda: service.connection()["succeeded_at"])
    small.sql(f"ALTER ROLE {reader['user']} PASSWORD 'other'; UPDATE t SET v = 'later'")
    with pytest.raises(headrace.SyncFailed):
        service.client.sync("shop", wait=True)
    status = service.connection()["status"]
    assert (status["setup_state"], latest(service).attempt) == ("broken", 1)
    assert "Check `user` and `password`." in status["tasks"][0]["message"]

    small.sql(f"ALTER ROLE {reader['user']} PASSWORD '{reader['password']}'")
    sqlite(
        service.home / "control.sqlite3", "UPDATE control_standing SET checked_at = '2000-01-01'"
    )
    until(lambda: pg.values("t", "v") == ["later"])
    assert service.connection()["status"]["setup_state"] == "connected"


def test_a_stuck_sync_holds_up_no_other_and_can_be_paused_and_cancelled(service, small, data, pg):
    (data / "t.csv").write_text("v\n1\n")
    service.connect(small, pg)
    service.connect(data, pg, name="other")
    with locked(small, "t") as wait_for_reader:
        started = service.client.sync("shop")
        wait_for_reader()
        assert service.client.sync("other", wait=True).tables["t"].inserted == 1
        service.client.pause("shop")
        until(lambda: service.connection()["status"]["sync_state"] == "paused")
        paused_at = service.connection()["failed_at"]
        service.client.resume("shop")
        until(lambda: latest(service).status == "running")
        service.client.cancel("shop")
        *_, ended = service.client.watch(started.id)
    assert (ended.status, service.connection()["failed_at"] > paused_at) == ("cancelled", True)
    assert service.client.sync("shop", wait=True).tables["t"].inserted == 1


def test_a_sync_stuck_in_its_destination_can_be_cancelled_and_followed(service, small, pg):
    service.connect(small, pg)
    service.client.sync("shop", wait=True)
    small.sql("UPDATE t SET v = 'later'")
    with locked(pg.database, "shop.t") as wait_for_writer:
        stuck = service.client.sync("shop")
        wait_for_writer()
        service.client.cancel("shop")
        following = service.client.sync("shop")
        *_, ended = service.client.watch(stuck.id)
    assert (ended.status, "The destination has not answered" in service.log()) == (
        "cancelled",
        True,
    )
    assert service.client.wait(following.id).tables["t"].updated == 1


def test_a_rule_added_during_a_sync_holds_for_that_sync(service, small, pg):
    service.connect(small, pg)
    with locked(small, "t") as wait_for_reader:
        started = service.client.sync("shop")
        wait_for_reader()
        column = "connections/shop/schemas/public/tables/t/columns/v"
        service.client.request("PATCH", column, {"hashed": True})
    service.client.wait(started.id)
    assert pg.values("t", "length(v)") == [64]


def test_the_deployment_checks_are_clean_behind_https(tmp_path):
    assert Service(tmp_path).call("check", "--deploy").returncode == 1
    environment = Service(tmp_path, HEADRACE_URL="https://sync.example.com").environment
    command = [sys.executable, ROOT / "manage.py", "check", "--deploy"]
    assert "no issues" in subprocess.check_output(command, env=environment, text=True)

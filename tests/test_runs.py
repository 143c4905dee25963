"""A sync can be killed, doubled or starved of its source, and the next one ends right."""

import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest

from headrace.control.models import Sync
from headrace.engine.job import Step
from tests.rig.project import At, crash

DYING = (sys.executable, "-m", "tests.rig.dying_sync")
CUT_OFF = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()"""


@pytest.fixture
def shop(source, project, warehouse):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, v int);
        INSERT INTO t SELECT n, 0 FROM generate_series(1, 5) n""")
    project.connect(source, warehouse, config={"range_rows": 3})

    def assert_equal():
        assert warehouse.rows("t", "id, v") == source.sql("SELECT * FROM t ORDER BY id")

    return assert_equal


def test_kill_9_at_every_step_loses_and_doubles_nothing(source, project, warehouse, shop):
    source.sql("CREATE TABLE bag AS SELECT 0 AS v FROM generate_series(1, 2)")
    assert project.call("apply", project.file).returncode == 0
    for nth in itertools.count(1):
        died = project.call("SIGKILL", nth, program=DYING)
        assert project.call("sync").returncode == 0
        shop()
        assert warehouse.values("bag", "v") == [nth - 1] * 2
        assert warehouse.deleted("t") == [(-n,) for n in reversed(range(1, nth - 1))]
        if died.returncode != -signal.SIGKILL:
            break
        source.sql(f"""UPDATE bag SET v = {nth}; UPDATE t SET v = {nth};
            DELETE FROM t WHERE id < 0; INSERT INTO t VALUES ({-nth}, 0)""")
    assert (died.returncode, nth > 8) == (0, True)
    assert not list(project.home.glob("connections/*/spool/*"))


def test_syncs_started_together_take_turns(project, warehouse, shop):
    started = [project.spawn("sync", "-f", project.file) for _ in range(3)]
    results = [(process.communicate(timeout=120)[1], process.returncode) for process in started]
    assert [code for _, code in results] == [0, 0, 0], results
    shop()


def test_a_frozen_sync_cannot_commit_after_another_took_over(source, project, pg):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first')")
    assert project.connect(source, pg).call("sync", "-f", project.file).returncode == 0
    source.sql("UPDATE t SET v = 'stale'")
    with project.spawn("SIGSTOP", 1, "read", program=DYING) as frozen:
        os.waitpid(frozen.pid, os.WUNTRACED)
        try:
            with closing(sqlite3.connect(project.home / "control.sqlite3")) as control, control:
                control.execute("UPDATE control_lease SET expires_at = '2000-01-01'")
            source.sql("UPDATE t SET v = 'fresh'")
            assert project.call("sync").returncode == 0
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert "Another sync of this connection has taken over" in frozen.communicate()[1]
    assert pg.values("t", "v") == ["fresh"]


def test_a_full_read_that_dies_halfway_deletes_nothing(
    source, project, warehouse, shop, small_commits
):
    source.sql("INSERT INTO t SELECT n, 0 FROM generate_series(6, 30) n")
    project.sync()
    source.sql("DELETE FROM t WHERE id IN (1, 30)")
    outcome = project.sync_with(At(2, lambda: source.sql(CUT_OFF), Step.READ), full=True)
    assert (outcome.status, warehouse.deleted("t")) == ("failed", [])
    assert project.sync().counts("t") == (0, 0, 2)
    shop()


def test_a_read_that_restarts_forgets_the_keys_it_had_seen(
    source, project, warehouse, shop, small_commits
):
    project.sync()
    project.sync_with(At(1, crash, Step.COMMITTED), full=True)
    source.sql("DELETE FROM t WHERE id = 1")
    assert project.sync("--full").counts("t") == (0, 0, 1)


def test_a_table_truncated_and_refilled_during_a_read_is_not_seen_empty(source, project, duck):
    source.sql("CREATE TABLE t AS SELECT 1 AS v")
    project.connect(source, duck).sync()
    with closing(source.connect()) as writer:
        writer.cursor().execute("TRUNCATE t; INSERT INTO t VALUES (1)")

        def commit_once_the_reader_waits():
            for _ in range(600):
                if source.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
                    break
                time.sleep(0.05)
            writer.commit()

        committer = threading.Thread(target=commit_once_the_reader_waits)
        committer.start()
        synced = project.sync("--full")
        committer.join()
    assert (synced.counts("t"), duck.values("t", "v")) == ((0, 0, 0), [1])


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ("REVOKE SELECT ON t FROM {}", 'GRANT SELECT ON "public"."t" TO "{}";'),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", 'GRANT USAGE ON SCHEMA "public" TO "{}";'),
        ("REVOKE SELECT ON t FROM {0}; GRANT SELECT (id) ON t TO {0}", 'GRANT SELECT ("v") ON'),
        (
            "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 1)",
            "BYPASSRLS",
        ),
    ],
    ids=["table", "schema", "column", "rows"],
)
def test_seeing_less_of_the_source_fails_and_deletes_nothing(source, project, duck, change, cure):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
    reader = source.role("GRANT SELECT ON t TO {}")
    project.connect(source, duck, config=reader).sync()
    source.sql(change.format(reader["user"]))
    for options in ((), ("--full",)):
        synced = project.attempt(*options)
        assert (synced.exit_code, cure.format(reader["user"]) in synced.error) == (1, True)
    assert duck.rows("t", "id, v") == [(1, 1), (2, 2)]


def test_what_was_never_granted_is_left_out_and_named(source, project, duck):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, v int, secret int);
        CREATE TABLE closed (id int);
        INSERT INTO t VALUES (1, 1, 1)""")
    project.connect(source, duck, config=source.role("GRANT SELECT (id, v) ON t TO {}")).sync()
    source.sql("UPDATE t SET v = 2")
    warnings = project.sync().warnings
    assert [warning.split(".")[0] for warning in warnings] == [
        "closed is left out",
        "t: `secret` is left out",
    ]
    assert (duck.tables(), duck.rows("t", "id, v")) == ({"t"}, [(1, 2)])


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE shop.t",
        "TRUNCATE shop.t",
        "ALTER TABLE shop.t DROP v",
        "ALTER TABLE shop.t DROP id",
    ],
)
def test_a_damaged_destination_table_heals(project, warehouse, shop, damage):
    project.sync()
    warehouse.sql(damage)
    project.sync()
    shop()


def test_a_restored_or_repointed_warehouse_catches_up(source, project, duck, pg):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    project.connect(source, duck).sync()
    backup = shutil.copy(duck.path, project.folder / "backup")
    source.sql("UPDATE t SET id = 3 WHERE id = 2")
    project.sync()
    shutil.copy(backup, duck.path)
    assert project.sync().counts("t") == (1, 0, 1)
    project.connect(source, pg).sync()
    assert duck.values("t", "id") == pg.values("t", "id") == [1, 3]


def test_a_new_home_takes_over_a_warehouse(source, project, warehouse, shop):
    assert project.call("sync", "-f", project.file).returncode == 0
    shutil.rmtree(project.home)
    source.sql("DELETE FROM t WHERE id = 1")
    assert project.call("sync", "-f", project.file).returncode == 0
    assert warehouse.deleted("t") == [(1,)]


def test_one_failing_table_leaves_the_others_current(source, project, warehouse):
    for number in range(19):
        source.sql(f"CREATE TABLE t{number} AS SELECT 0 AS v")
    source.sql("CREATE VIEW failing AS SELECT 1 / min(v) AS v FROM t0")
    synced = project.connect(source, warehouse).attempt()
    assert (synced.exit_code, len(warehouse.tables())) == (1, 19)
    assert synced.error == "failing: Postgres failed with error 22012. «division by zero»"
    source.sql("UPDATE t0 SET v = 1")
    project.sync()
    assert warehouse.values("failing", "v") == [1]


def test_a_destination_cut_off_in_mid_commit_fails_and_recovers(source, project, pg):
    source.sql("CREATE TABLE t AS SELECT 1 AS v")
    outcome = project.connect(source, pg).sync_with(At(1, lambda: pg.sql(CUT_OFF), Step.APPLIED))
    assert (outcome.status, pg.tables()) == ("failed", set())
    assert project.sync().counts("t") == (1, 0, 0)


def test_an_interrupted_sync_is_recorded_as_failed(project, shop):
    project.sync_with(At(1, crash, Step.APPLIED))
    project.sync()
    first, second = Sync.objects.order_by("id")
    assert (first.status, first.error) == ("failed", "It was interrupted.")
    assert (second.status, second.tables["t"]["inserted"]) == ("success", 5)
    assert [line.message for line in second.lines.all()] == ["t: created shop.t"]


def test_state_from_a_newer_release_is_refused(project, warehouse, shop):
    project.sync()
    warehouse.sql("""UPDATE _headrace.tables SET state = '{"format": 2}'""")
    assert "written by a newer Headrace" in project.attempt().error


@contextmanager
def holding(path):
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as holder:
        holder.stdout.readline()
        yield holder


def test_a_duckdb_file_in_use_is_waited_for_and_its_holder_named(data, project, duck):
    (data / "t.csv").write_text("v\n1\n")
    duck.config["wait_seconds"] = 0.2
    project.connect(data, duck).apply()
    with holding(duck.path) as holder:
        assert f"(PID {holder.pid})" in project.attempt().error
    del duck.config["wait_seconds"]
    project.connect(data, duck).apply()
    with holding(duck.path) as holder:
        threading.Timer(0.5, holder.stdin.close).start()
        assert project.sync().counts("t") == (1, 0, 0)
    with holding(duck.path) as holder:
        assert holder.poll() is None  # the sync has let go


def test_two_connections_share_a_duckdb_file(data, project, duck):
    (data / "t.csv").write_text("v\n1\n")
    project.connect(data, duck).connect(data, duck, name="other")
    assert project.call("apply", project.file).returncode == 0
    started = [project.spawn("sync", name) for name in ("shop", "other")]
    assert [(process.communicate(timeout=120), process.returncode)[1] for process in started] == [
        0,
        0,
    ]
    assert duck.sql("SELECT v FROM shop.t UNION ALL SELECT v FROM other.t") == [(1,), (1,)]

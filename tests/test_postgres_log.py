"""Following Postgres's log."""

import random
import secrets
import shutil
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest

from headrace.contract.testkit.source import SourceKit
from headrace.control.models import AbandonedLog, AuditEvent, Standing
from headrace.engine.job import Observer, Step
from headrace_connectors.postgres import log
from headrace_connectors.sql import following
from headrace_connectors.sql import source as sql_source
from tests.rig import postgres
from tests.rig.project import At, crash
from tests.rig.service import until
from tests.rig.warehouses import in_turn
from tests.test_kits import PostgresDriver

HISTORY = {"t": {"mode": "history"}}
BIG = secrets.token_urlsafe(75_000)


class Heard(Observer):
    """How a sync went about it."""

    def __init__(self):
        self.rows, self.lines = 0, []

    def step(self, table, step, rows):
        self.rows += rows if step is Step.READ else 0

    def log(self, level, message, table=None):
        self.lines.append(message)

    @property
    def read_again(self):
        return any("Reading it again" in line for line in self.lines)


def heard(project):
    outcome = project.sync_with(observer := Heard())
    assert not outcome.errors
    return observer


def slots(source):
    ours = "FROM pg_replication_slots WHERE database = current_database()"
    return dict(source.sql(f"SELECT slot_name, confirmed_flush_lsn - '0/0' {ours}"))


def published(source):
    return {name for (name,) in source.sql("SELECT tablename FROM pg_publication_tables")}


@pytest.fixture
def table(source):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, v text, big text);
        INSERT INTO t VALUES (1, 'a'), (2, 'b')""")


@pytest.fixture
def follow(source, table, project, warehouse):
    project.connect(source, warehouse, method="log").sync()

    def synced_equal(*, read_again=False):
        assert heard(project).read_again is read_again
        assert warehouse.rows("t", "id, v, big") == source.sql(
            "SELECT id, v, big FROM t ORDER BY 1"
        )

    return synced_equal


duck_only = pytest.mark.parametrize("warehouse", ["duck"], indirect=True)


class TestKit(SourceKit):
    @pytest.fixture
    def driver(self, source):
        class Logged(PostgresDriver):
            def source(self, **changes):
                made = super().source(**changes)
                made.log_name = f"kit_{source.name}"
                return made

        return Logged(source)


@duck_only
def test_only_changes_are_read(source, project, warehouse, follow):
    source.sql("INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = 'A' WHERE id = 1")
    source.sql("DELETE FROM t WHERE id = 2")
    assert project.sync().counts("t") == (1, 1, 1)
    assert warehouse.deleted("t", "id, v") == [(2, "b")]
    before = warehouse.rows("t", "id, _synced_at")
    assert heard(project).rows == 0
    assert warehouse.rows("t", "id, _synced_at") == before


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_big_value_outlives_updates_and_key_changes(source, warehouse, follow, identity):
    source.sql(f"ALTER TABLE t REPLICA IDENTITY {identity}")
    follow(read_again=identity == "FULL")
    for changes in (
        [f"INSERT INTO t VALUES (3, 'c', '{BIG}')", "UPDATE t SET v = 'same batch' WHERE id = 3"],
        ["UPDATE t SET v = 'later batch' WHERE id = 3"],
        ["UPDATE t SET id = 4 WHERE id = 3", "UPDATE t SET id = 5 WHERE id = 4"],
        ["UPDATE t SET big = NULL"],
    ):
        for change in changes:
            source.sql(change)
        follow()
    assert warehouse.deleted("t", "id, big") == [(3, BIG), (4, BIG)]


def test_a_big_value_stays_hashed_and_in_history(source, table, project, warehouse):
    source.sql("UPDATE t SET big = %s WHERE id = 1", BIG)
    entry = {"t": {"mode": "history", "columns": {"big": "hash"}}}
    project.connect(source, warehouse, entry, method="log").sync()
    source.sql("UPDATE t SET v = 'x' WHERE id = 1")
    source.sql("INSERT INTO t VALUES (3, 'c', %s)", BIG)
    project.sync()
    digests = warehouse.values("t", "big", "id <> 2")
    assert (len(digests), len(set(digests)), len(digests[0])) == (3, 1, 64)
    assert BIG[:40] not in warehouse.dump() and BIG[:40].encode() not in project.home_bytes()


def test_a_rescued_big_value_outlives_an_update(source, project, duck):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, v int, n numeric);
        ALTER TABLE t ALTER n SET STORAGE EXTERNAL""")
    source.sql("INSERT INTO t VALUES (1, 0, %s), (2, 0, 1)", digits := "123456789" * 900)
    project.connect(source, duck, method="log").sync()
    source.sql("UPDATE t SET v = 1")
    project.sync()
    assert duck.rows("t", "v, _rescued ->> 'n'", "id = 1") == [(1, digits)]


def test_the_order_of_the_log_decides(source, follow):
    source.sql("""INSERT INTO t VALUES (7, 'brief'); DELETE FROM t WHERE id IN (2, 7);
        INSERT INTO t VALUES (2, 'back')""")
    follow()
    source.sql("""INSERT INTO t SELECT generate_series(10, 300); TRUNCATE t;
        INSERT INTO t VALUES (2, 'alone')""")
    follow()


@duck_only
def test_the_slot_advances_while_others_write_and_goes_with_the_connection(source, project, follow):
    source.sql("CREATE TABLE busy (v text)")
    for _ in range(2):
        [before] = slots(source).values()
        source.sql("INSERT INTO busy SELECT md5(n::text) FROM generate_series(1, 20000) n")
        source.sql("DELETE FROM busy")
        follow()
        assert max(slots(source).values()) > before + 1_000_000
    assert Standing.objects.get().retained_bytes > 0
    project.file.write_text("{}")
    project.apply("--prune")
    assert (slots(source), source.sql("TABLE pg_publication")) == ({}, [])


@duck_only
def test_going_back_to_compare_drops_the_slot(source, project, warehouse, follow):
    source.sql("DELETE FROM t WHERE id = 1")
    project.connect(source, warehouse)
    follow(read_again=True)
    assert slots(source) == {}
    AbandonedLog.objects.update(created_at=datetime(2020, 1, 1, tzinfo=UTC))
    project.apply()
    assert not AbandonedLog.objects.exists()
    assert Standing.objects.get().retained_bytes is None


def test_a_source_that_is_away_is_told_later_to_drop_the_slot(source, table, project, duck):
    login = source.role("ALTER ROLE {} SUPERUSER")
    project.connect(source, duck, config=login, method="log").sync()
    source.sql(f"ALTER ROLE {login['user']} NOLOGIN")
    project.file.write_text("{}")
    assert "can fill its disk" in project.run("apply", project.file, "--prune").output
    assert AuditEvent.objects.filter(action="leave log").count() == len(slots(source)) == 1
    source.sql(f"ALTER ROLE {login['user']} LOGIN")
    project.apply()
    assert slots(source) == {}


@duck_only
@pytest.mark.parametrize(
    "mishap",
    [
        "SELECT pg_drop_replication_slot('{}')",
        "SELECT pg_drop_replication_slot('{0}'); SELECT pg_create_logical_replication_slot('{0}', 'pgoutput')",  # noqa: E501
        "DROP PUBLICATION {}",
        "ALTER PUBLICATION {0} DROP TABLE t; UPDATE t SET v = 'unseen'; ALTER PUBLICATION {0} ADD TABLE t",  # noqa: E501
        "ALTER TABLE t ALTER v TYPE text USING v || '!'",
    ],
)
def test_what_the_log_misses_is_found_by_reading_again(source, warehouse, follow, mishap):
    source.sql("DELETE FROM t WHERE id = 1")
    for statement in mishap.format(*slots(source)).split(";"):
        source.sql(statement)
    follow(read_again=True)
    assert warehouse.deleted("t") == [(1,)]
    source.sql("INSERT INTO t VALUES (9)")
    follow()


@duck_only
def test_a_vacuum_is_no_reason_to_read_again(source, follow):
    source.sql("VACUUM FULL t")
    follow()
    source.sql("ALTER TABLE t ALTER v SET DEFAULT 'x'")
    follow()


def test_a_restored_server_is_read_again_and_a_restarted_one_is_not(project, duck):
    with postgres.running("fsync=off", "wal_level=logical") as server, server.database() as source:

        def restart(then=lambda: None):
            source.sql("CHECKPOINT")
            server.stop()
            then()
            server.start("fsync=off", "wal_level=logical")

        def restore():
            shutil.rmtree(server.data)
            (server.folder / "copy").rename(server.data)

        source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        project.connect(source, duck, HISTORY, method="log").sync()
        restart(lambda: server.copy(server.data, server.folder / "copy"))
        source.sql("INSERT INTO t VALUES (2)")
        [(slot, was)] = slots(source).items()
        source.sql(f"SELECT pg_copy_logical_replication_slot('{slot}', 'behind')")
        project.sync()
        source.sql(f"""SELECT pg_drop_replication_slot('{slot}'),
            pg_copy_logical_replication_slot('behind', '{slot}')""")  # as a crash leaves it
        restart()
        assert slots(source)[slot] == was
        assert not heard(project).read_again

        restart(restore)
        source.sql("INSERT INTO t VALUES (3)")
        source.sql("CREATE TABLE filler AS SELECT generate_series(1, 20000)")
        assert heard(project).read_again
        assert duck.rows("t", "id, _deleted", "TRUE") == [(1, False), (2, True), (3, False)]


def test_a_transaction_that_commits_late_lands_whole(source, project, duck, table, monkeypatch):
    monkeypatch.setattr(log, "_BATCH_BYTES", 10_000)
    project.connect(source, duck, method="log").sync()
    with closing(source.connect()) as slow:
        slow.cursor().execute("INSERT INTO t SELECT generate_series(100, 5099)")
        source.sql("INSERT INTO t VALUES (3)")
        assert project.sync().counts("t") == (1, 0, 0)
        slow.commit()
    before = slots(source)
    for moment in (At(3, crash, Step.READ), At(1, crash, Step.APPLIED)):
        assert project.sync_with(moment) is None
        assert (len(duck.rows("t", "id")), slots(source)) == (3, before)
    assert project.sync().counts("t") == (5000, 0, 0)


def test_tables_that_the_log_cannot_serve_go_by_compare(source, project, duck):
    source.sql("""CREATE TABLE keyless (id int); CREATE TABLE plain (id int PRIMARY KEY);
        CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE only_unique (id int NOT NULL UNIQUE);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
        CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE filtered (id int PRIMARY KEY)""")
    tables = {"*": {}, "filtered": {"where": "id > 0"}}
    warnings = project.connect(source, duck, tables, method="log").sync().warnings
    assert "keyless goes by compare and not by the log, as it has no primary key." in warnings
    assert (published(source), len(warnings)) == ({"plain"}, len(duck.tables()) - 1)
    for name in duck.tables():
        source.sql(f"INSERT INTO {name} VALUES (1); UPDATE {name} SET id = 2")
    source.sql("TRUNCATE part; INSERT INTO parted VALUES (2)")
    project.sync()
    assert {name: duck.values(name, "id") for name in duck.tables()} == {
        name: [2] for name in duck.tables()
    }


@duck_only
def test_a_table_that_is_left_out_leaves_the_publication(source, project, warehouse, follow):
    source.sql("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)")
    source.sql("INSERT INTO t VALUES (3)")
    follow()
    assert (published(source), warehouse.values("later", "id")) == ({"t", "later"}, [1])
    project.connect(source, warehouse, {"later": {}}, method="log").sync()
    assert published(source) == {"later"}
    source.sql("DELETE FROM t WHERE id = 3")
    project.connect(source, warehouse, method="log")
    follow(read_again=True)


@duck_only
def test_schema_changes_between_two_syncs_land(source, project, warehouse, follow):
    source.sql("INSERT INTO t VALUES (3, 'before')")
    source.sql("ALTER TABLE t ADD brief int; INSERT INTO t VALUES (4, 'during', 'x', 1)")
    source.sql("ALTER TABLE t DROP brief")
    follow()
    source.sql("ALTER TABLE t ADD c int DEFAULT 5")
    follow()
    assert warehouse.values("t", "c") == [5] * 4
    source.sql("""CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new VALUES (8, 'new');
        DROP TABLE t; ALTER TABLE t_new RENAME TO t""")
    follow()
    source.sql("UPDATE t SET v = 'later'")
    follow()


@duck_only
def test_a_schema_change_during_a_sync_lands_in_it(source, project, warehouse, follow):
    class Meddler(Heard):
        def started(self, table, estimated_rows):
            if not self.lines:
                source.sql("ALTER TABLE t ALTER id TYPE text; INSERT INTO t VALUES ('x')")

    assert not project.sync_with(meddler := Meddler()).errors
    assert (meddler.read_again, warehouse.values("t", "id")) == (True, ["1", "2", "x"])


def test_a_failing_table_has_its_log_kept_but_not_for_ever(source, table, project, pg, monkeypatch):
    source.sql("CREATE TABLE other (id int PRIMARY KEY)")
    project.connect(source, pg, method="log").sync()
    for kept_bytes, number in ((1 << 30, 3), (0, 4)):
        monkeypatch.setattr(following, "KEPT_BYTES", kept_bytes)
        pg.sql(f"ALTER TABLE shop.t ADD CONSTRAINT stop CHECK (id <> {number})")
        source.sql(f"INSERT INTO t VALUES ({number}); INSERT INTO other VALUES ({number})")
        assert (project.attempt().exit_code, pg.values("other", "id")[-1]) == (1, number)
        pg.sql("ALTER TABLE shop.t DROP CONSTRAINT stop")
        assert heard(project).read_again is (kept_bytes == 0)
        assert pg.values("t", "id")[-1] == number


@pytest.mark.parametrize(
    "event", ["--full", "ALTER TABLE t ADD c int DEFAULT 5", "revoked", "another address"]
)
def test_history_keeps_the_versions_that_the_slot_still_has(source, table, project, duck, event):
    login = source.role("ALTER ROLE {} REPLICATION", "GRANT SELECT ON t TO {}")
    source.sql("CREATE PUBLICATION p FOR TABLE t")
    config = login | {"publication": "p"}
    project.connect(source, duck, HISTORY, config=config, method="log").sync()
    for value in "BC":
        source.sql(f"UPDATE t SET v = '{value}' WHERE id = 1")
    if event == "revoked":
        source.sql(f"REVOKE SELECT ON t FROM {login['user']}")
        assert project.attempt().exit_code == 1
        source.sql(f"GRANT SELECT ON t TO {login['user']}")
    elif event == "another address":
        project.connect(source, duck, HISTORY, config=config | {"host": "localhost"}, method="log")
    elif event != "--full":
        source.sql(event)
    source.sql("UPDATE t SET v = 'D' WHERE id = 1")
    project.sync(*[event] * (event == "--full"))
    assert [v for _, v in duck.rows("t", "_valid_from, v", "id = 1")] == list("aBCD")
    assert "ALTER" not in event or duck.values("t", "c", "_active") == [5, 5]
    assert heard(project).rows == 0


@pytest.mark.parametrize(
    ("away", "back"),
    [
        ("PUBLICATION p DROP TABLES IN SCHEMA public", "PUBLICATION p ADD TABLES IN SCHEMA public"),
        ("TABLE t SET SCHEMA other", "TABLE t SET SCHEMA public"),
        ("TABLE t SET UNLOGGED", "TABLE t SET LOGGED"),
    ],
)
def test_a_table_that_left_a_schemas_publication_is_read_again(
    source, table, project, duck, away, back
):
    source.sql("CREATE SCHEMA other; CREATE PUBLICATION p FOR TABLES IN SCHEMA public")
    project.connect(source, duck, method="log").sync()
    project.connect(source, duck, config={"publication": "p"}, method="log").sync()
    assert source.sql("SELECT pubname FROM pg_publication") == [("p",)]
    for change in (f"ALTER {away}", "UPDATE t SET v = 'unseen'", f"ALTER {back}"):
        source.sql(f"SET search_path = public, other; {change}")
    project.sync()
    assert duck.values("t", "v") == ["unseen"] * 2


@duck_only
def test_a_key_that_was_briefly_not_unique_loses_no_row(source, follow):
    source.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    follow(read_again=True)
    source.sql("""ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 'twin');
        DELETE FROM t WHERE v = 'twin'; ALTER TABLE t ADD PRIMARY KEY (id)""")
    follow(read_again=True)


@duck_only
def test_a_table_that_cannot_join_yet_holds_up_no_other(source, project, warehouse, follow):
    source.sql("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO t VALUES (3)")
    with closing(source.connect()) as slow:
        slow.cursor().execute("INSERT INTO later VALUES (1)")
        assert "while an earlier transaction is still open" in project.attempt().error
        assert warehouse.values("t", "id") == [1, 2, 3]
        slow.commit()
    follow()
    assert warehouse.values("later", "id") == [1]


def test_history_has_each_commit_at_its_time(source, table, project, warehouse):
    project.connect(source, warehouse, HISTORY, method="log").sync()
    times = []
    for values in (["unseen", "B"], ["C"]):
        source.sql(";".join(f"UPDATE t SET v = '{v}' WHERE id = 1" for v in values))
        times += source.sql("SELECT pg_xact_commit_timestamp(xmin) FROM t WHERE id = 1")[0]
    project.sync()
    forever = datetime(9999, 12, 31, tzinfo=UTC)
    assert warehouse.rows("t", "_valid_to, v, _active", "id = 1") == [
        (times[0], "a", False),
        (times[1], "B", False),
        (forever, "C", True),
    ]
    assert warehouse.values("t", "_valid_from", "id = 1")[1:] == times


@in_turn("mode, killed", ("mirror", 0), ("history", 1))
def test_writers_and_crashes_leave_the_copy_equal(
    source, project, warehouse, small_commits, monkeypatch, mode, killed
):
    """Each row counts its own updates, so a version that is lost, doubled or late shows."""
    monkeypatch.setattr(sql_source, "_CATCH_UP_SECONDS", 0.1)
    rng, stop = random.Random(f"{mode} {warehouse.service} {killed}"), threading.Event()
    for name in "ab":
        source.sql(f"""CREATE TABLE {name} (id int PRIMARY KEY, life serial, n int, big text);
            ALTER TABLE {name} ALTER big SET STORAGE EXTERNAL;
            INSERT INTO {name} (id, n, big) SELECT n, 0, repeat(n::text, 2500)
            FROM generate_series(1, 30) n""")

    def write(rng):
        while not stop.wait(0.01):
            name, key, free = rng.choice("ab"), rng.randrange(40), rng.randrange(40)
            source.sql(
                rng.choice([
                    *[f"UPDATE {name} SET n = n + 1 WHERE id = {key}"] * 4,
                    f"DELETE FROM {name} WHERE id = {key}",
                    f"INSERT INTO {name} VALUES ({key}, DEFAULT, 0, 'new') ON CONFLICT DO NOTHING",
                    f"""UPDATE {name} SET id = {free}, life = DEFAULT WHERE id = {key}
                        AND NOT EXISTS (SELECT FROM {name} WHERE id = {free})""",
                ])
            )  # fmt: skip

    (writer := threading.Thread(target=write, args=[random.Random(mode)])).start()
    try:
        for round_ in range(6):
            tables = {name: {"mode": mode} for name in ("a", "ab")[round_ > 2]}
            project.connect(source, warehouse, tables, config={"range_rows": 8}, method="log")
            if not killed:
                project.sync_with(At(rng.randint(1, 20), crash))
                continue
            if round_ in (0, 3):
                project.call("apply", project.file, "--no-checks")
            dying = (sys.executable, "-m", "tests.rig.dying_sync")
            assert project.call("SIGKILL", rng.randint(1, 20), program=dying).returncode in (0, -9)
    finally:
        stop.set()
        writer.join()
    assert not (project.call("sync").returncode if killed else project.sync().exit_code)
    for name in "ab":
        live = "_active" if mode == "history" else "NOT _deleted"
        assert warehouse.rows(name, "id, life, n, big", live) == source.sql(
            f"TABLE {name} ORDER BY 1"
        )
        if mode == "history":
            assert not warehouse.sql(f"""SELECT 1 FROM shop.{name} x JOIN shop.{name} y USING (id)
                WHERE x._valid_from < y._valid_from
                    AND (x._valid_to > y._valid_from OR x.life = y.life AND x.n >= y.n)""")


def test_a_role_with_the_guides_rights_follows_a_given_publication(source, table, project, duck):
    source.sql(
        "CREATE TABLE unpublished (id int PRIMARY KEY); GRANT SELECT ON unpublished TO PUBLIC"
    )
    login = source.role("GRANT SELECT ON t TO {}")

    def cure(**config):
        project.connect(source, duck, config=login | config, method="log").apply("--no-checks")
        return project.run("check", "shop").output

    grant = f'ALTER ROLE "{login["user"]}" REPLICATION;'
    assert grant in cure()
    source.sql(grant)
    assert "owns no table" in cure()
    assert 'CREATE PUBLICATION "ours"' in cure(publication="ours")
    source.sql("CREATE PUBLICATION ours FOR TABLE t")
    assert "the publication `ours` lacks it" in project.sync().warnings[0]
    source.sql("UPDATE t SET v = 'x' WHERE id = 1; INSERT INTO unpublished VALUES (1)")
    assert heard(project).rows == 2
    project.file.write_text("{}")
    project.apply("--prune")
    assert (slots(source), published(source)) == ({}, {"t"})


def test_a_continuous_connection_streams_and_yields(service, source, table, pg):
    def arrives(number):
        source.sql(f"INSERT INTO t VALUES ({number}, 'secret')")
        until(lambda: "t" in pg.tables() and number in pg.values("t", "id"))

    def running():
        return service.connection()["status"]["sync_state"] == "syncing"

    service.connect(source, pg, method="log", every="continuous")
    for number in (3, 4, 5):
        arrives(number)
    assert len(service.client.request("GET", "connections/shop/syncs")["items"]) == 1

    service.client.request("PATCH", "connections/shop", {"paused": True})
    until(lambda: not running())
    service.client.request("PATCH", "connections/shop", {"paused": False})
    arrives(6)
    tables = {"t": {"columns": {"v": "block"}}}
    service.connect(source, pg, method="log", every="continuous", tables=tables)
    arrives(7)
    assert set(pg.values("t", "v")) == {None}
    service.client.request("POST", "connections/shop/resync")
    syncs = service.client.request("GET", "connections/shop/syncs")["items"]
    assert [each["status"] for each in syncs] == ["queued", "running"]
    service.client.request("POST", "connections/shop/cancel")
    until(lambda: service.connection()["failed_at"] and not running())
    service.client.request("DELETE", "connections/shop")
    until(lambda: not slots(source))


@pytest.mark.parametrize(
    ("entry", "said"),
    [({"method": "log"}, "`files` has no log"), ({"every": "continuous"}, "needs `method: log`")],
)
def test_what_has_no_log_is_refused(data, project, duck, entry, said):
    refused = project.connect(data, duck, **entry).attempt()
    assert (refused.exit_code, said in refused.stderr) == (2, True)

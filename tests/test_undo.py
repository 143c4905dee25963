"""Undoing syncs, and erasing rows."""

from datetime import timedelta
from itertools import product

import pytest
from django.utils import timezone

from headrace.control import retention
from headrace.control.models import AuditEvent, Erased, Schedule, Sync
from headrace.engine.job import Step
from tests.rig.project import At, crash
from tests.rig.syncs import CHANGED, CHANGES, ITEMS
from tests.rig.warehouses import in_turn

PEOPLE = """CREATE TABLE t (id int PRIMARY KEY, mail text, v text);
    INSERT INTO t VALUES (1, 'ada@example.com', 'a'), (2, 'alan@example.com', 'b')"""


def undo(project, *options):
    return project.do("undo", "shop", "--yes", *options)


def test_undo_puts_rows_back_and_the_next_sync_loses_nothing(source, project, any_warehouse):
    warehouse = any_warehouse
    source.sql(ITEMS)
    project.connect(source, warehouse).sync()
    source.sql(CHANGES)
    project.sync()
    project.sync()  # which changes nothing, and is passed over
    latest = max(warehouse.values("t", "_synced_at", "TRUE"))
    undo(project)
    as_before = [(key, f"{key}0", None, False) for key in (1, 2, 3)]
    assert warehouse.rows("t", "id, t, r, _deleted", "TRUE") == as_before
    assert min(warehouse.values("t", "_synced_at", "TRUE")) > latest
    assert Schedule.objects.get().paused
    assert project.sync().counts("t") == (0, 0, 0)
    assert warehouse.rows("t", "id, t, r, _deleted", "TRUE") == CHANGED


@in_turn("method, mode", *product(("compare", "log"), ("mirror", "history", "append")))
def test_any_sync_can_be_gone_back_to(source, project, warehouse, mode, method):
    source.sql(ITEMS)
    project.connect(source, warehouse, {"t": {"mode": mode}}, method=method)
    columns = "id, s, _deleted" + ", _valid_from, _valid_to, _active" * (mode == "history")
    states = [[]]
    for change in (
        "SELECT 1",
        "UPDATE t SET s = 'x' WHERE id < 3; DELETE FROM t WHERE id = 3",
        "INSERT INTO t VALUES (3, 0, 'back'); UPDATE t SET id = 9 WHERE id = 1",
        "UPDATE t SET s = 'y'; UPDATE t SET s = 'z' WHERE id = 2",
    ):
        source.sql(change)
        project.sync()
        states.append(warehouse.rows("t", columns, "TRUE"))
    ids = list(Sync.objects.order_by("id").values_list("id", flat=True))
    for options, state in (((), 3), (("--to", ids[1]), 1), ((), 0)):
        undo(project, *options)
        assert warehouse.rows("t", columns, "TRUE") == states[state]
    assert "is left to undo" in project.run("undo", "shop", "--yes").stderr
    project.sync()
    assert warehouse.rows("t", columns, "TRUE") == states[-1]
    source.sql("INSERT INTO t VALUES (20)")
    assert project.sync().counts("t") == (1, 0, 0)
    assert project.verify()[:2] == (0, "success")
    project.connect(source, warehouse, {"t": {"mode": mode}}).apply()  # which gives up the slot


def test_a_column_dropped_by_hand_stops_neither_undo_nor_resuming(source, project, duck):
    source.sql(PEOPLE)
    project.connect(source, duck).sync()
    source.sql("UPDATE t SET mail = 'new'")
    project.sync()
    duck.sql("ALTER TABLE shop.t DROP v")
    undo(project)
    duck.sql("ALTER TABLE shop.t DROP mail")
    project.sync()
    assert duck.rows("t", "id, mail, v", "TRUE") == [(1, "new", "a"), (2, "new", "b")]


def test_what_is_kept_follows_the_change_and_expires(source, project, duck):
    def images():
        names = [name for name in duck.tables("_headrace") if name.startswith("before_")]
        return [row for name in names for row in duck.sql(f"SELECT id, v FROM _headrace.{name}")]

    source.sql("CREATE TABLE t AS SELECT generate_series(1, 500) id, 0 v")
    source.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    project.connect(source, duck).sync()
    source.sql("UPDATE t SET v = 1 WHERE id = 7")
    project.sync("--full")
    assert images() == [(7, 0)]
    Sync.objects.update(started_at=timezone.now() - timedelta(days=8))
    assert "No sync of the last 7 days" in project.run("undo", "shop", "--yes").stderr
    project.connect(source, duck, undo_days=0).sync()
    assert images() == []


def test_a_sync_that_can_be_undone_outlasts_a_thousand_others(data, project, duck, monkeypatch):
    monkeypatch.setattr(retention, "SYNCS_PER_CONNECTION", 1)
    (data / "t.csv").write_text("id\n1\n")
    for _ in range(3):
        project.connect(data, duck).sync()
    retention.tidy(timezone.now())
    assert [sync.changed for sync in Sync.objects.order_by("id")] == [1, 0]


def test_nothing_is_undone_or_erased_unasked(source, project, duck):
    source.sql(PEOPLE)
    project.connect(source, duck).sync()
    assert project.run("undo", "shop").exit_code == 2
    assert project.run("erase", "shop", "t", "--key", 1, answer="n\n").exit_code == 2
    assert (duck.values("t", "id"), Schedule.objects.get().paused) == ([1, 2], False)


def test_a_later_rule_clears_what_undo_keeps(source, project, warehouse):
    source.sql(PEOPLE)
    project.connect(source, warehouse).sync()
    source.sql("UPDATE t SET mail = 'new'")
    project.sync()
    second = Sync.objects.last().id
    assert "ada@" in warehouse.dump()
    project.connect(source, warehouse, {"t": {"columns": {"mail": "hash"}}}).sync("--yes")
    assert "ada@" not in warehouse.dump()
    refused = project.run("undo", "shop", "--to", second, "--yes")
    assert (refused.exit_code, "cannot go back that far" in refused.stderr) == (1, True)


def test_an_erased_key_is_nowhere_and_nothing_brings_it_back(source, project, any_warehouse):
    warehouse = any_warehouse
    source.sql(PEOPLE)
    project.connect(source, warehouse, {"t": {"mode": "history"}}).sync()
    source.sql("UPDATE t SET v = 'c'")
    project.sync()
    assert project.do("erase", "shop", "t", "--key", 1, "--yes").stdout == "t: erased 2 rows\n"
    assert "ada@" not in warehouse.dump()
    undo(project)
    assert warehouse.rows("t", "id, v", "TRUE") == [(2, "b")]
    source.sql("UPDATE t SET v = 'd'")
    project.sync("--full")
    assert warehouse.rows("t", "id, v", "TRUE") == [(2, "b"), (2, "c"), (2, "d")]


def test_erasing_goes_by_any_column_even_a_hashed_one(source, project, warehouse):
    source.sql(f"{PEOPLE}; INSERT INTO t VALUES (3, 'grace@example.com', 'c')")
    project.connect(source, warehouse, {"t": {"columns": {"mail": "hash"}}}).sync()
    people = ("ada@example.com", "grace@example.com")
    project.do("erase", "shop", "shop.t", "--column", "mail", "--key", *people, "--yes")
    assert warehouse.values("t", "id", "TRUE") == [2]
    source.sql("INSERT INTO t VALUES (4, 'ada@example.com', 'again')")
    project.sync("--full")
    assert warehouse.values("t", "id", "TRUE") == [2]
    assert project.verify() == (0, "success", {"t": (0, 0, 0)})
    assert AuditEvent.objects.get(action="erase").detail == "t, by mail: 2 given"
    assert "ada@" not in str([*Erased.objects.values(), *AuditEvent.objects.values()])


@pytest.mark.parametrize(
    ("change", "rule", "column", "value"),
    [
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "keep", "mail", "ada@example.com"),
        ("ALTER TABLE t RENAME id TO k", "keep", "k", 1),
        ("SELECT 1", "hash", "mail", "ada@example.com"),
    ],
)
def test_erasing_reaches_rows_from_before_a_new_key_name_or_rule(
    source, project, warehouse, change, rule, column, value
):
    source.sql(PEOPLE)
    project.connect(source, warehouse, {"t": {"columns": {"mail": rule}}}).sync()
    source.sql("DELETE FROM t WHERE id = 1")
    project.sync()
    source.sql(change)
    project.connect(source, warehouse).sync("--yes")
    project.do("erase", "shop", "t", "--column", column, "--key", value, "--yes")
    assert warehouse.values("t", "v", "TRUE") == ["b"]


def test_an_erased_row_stays_out_when_its_column_is_renamed(source, project, duck):
    source.sql(PEOPLE)
    project.connect(source, duck).sync()
    project.do("erase", "shop", "t", "--key", 1, "--yes")
    source.sql("ALTER TABLE t RENAME id TO k")
    project.sync()
    project.connect(source, duck, {"t": {"transform": {"number": {"rename": "k"}}}}).sync()
    assert "ada@" not in duck.dump()


def test_an_erased_row_stays_out_when_its_key_is_retyped(source, project, duck):
    source.sql("CREATE TABLE t (d date PRIMARY KEY); INSERT INTO t VALUES ('2020-01-01')")
    project.connect(source, duck).sync()
    project.do("erase", "shop", "t", "--key", "2020-01-01", "--yes")
    source.sql("ALTER TABLE t ALTER d TYPE timestamp")
    assert project.sync().counts("t") == (0, 0, 0)


def test_a_row_that_leaves_an_erased_key_takes_no_other_rows_cells(source, project, duck):
    source.sql(f"{PEOPLE}; ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    source.sql("UPDATE t SET v = repeat(v, 9000)")
    project.connect(source, duck, method="log").sync()
    project.do("erase", "shop", "t", "--key", 1, "--yes")
    source.sql("UPDATE t SET v = 'c' WHERE id = 2; UPDATE t SET id = 9 WHERE id = 1")
    project.sync()
    found = duck.rows("t", "id, left(v, 1)")
    project.connect(source, duck).apply()  # which gives up the slot
    assert found == [(2, "c"), (9, "a")]


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ("RENAME COLUMN mail TO address", {"rename": "address"}),
        ("DROP COLUMN mail", {"sql": "NULL"}),
    ],
)
def test_losing_the_column_of_an_erasure_stops_its_table(mariadb, project, duck, change, cure):
    for statement in PEOPLE.split(";"):
        mariadb.sql(statement)
    project.connect(mariadb, duck).sync()
    project.do("erase", "shop", "t", "--column", "mail", "--key", "ada@example.com", "--yes")
    mariadb.sql(f"ALTER TABLE t {change}")
    assert "erased by `mail`, which is gone" in project.attempt().stderr
    if "sql" in cure:
        mariadb.sql("DELETE FROM t WHERE id = 1")
    project.connect(mariadb, duck, {"t": {"transform": {"mail": cure}}}).sync()
    assert duck.values("t", "id", "TRUE") == [2]


@pytest.mark.parametrize("renamed", ["a.csv", "b.csv"])
def test_a_file_with_that_column_renamed_is_refused(data, project, duck, renamed):
    (data / "a.csv").write_text("mail,v\nada@example.com,a\nalan@example.com,b\n")
    project.connect(data, duck, {"t": {"pattern": "*.csv"}}).sync()
    project.do("erase", "shop", "t", "--column", "mail", "--key", "ada@example.com", "--yes")
    (data / renamed).write_text("address,v\nada@example.com,a\n")
    assert "erased by `mail`, which is gone" in project.attempt().error
    (data / renamed).write_text("mail,v\nada@example.com,a\n")
    project.sync()
    assert "ada@example.com" not in duck.dump()


def test_erasing_by_a_made_value_keeps_out_no_other_row(source, project, duck):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)")
    project.connect(source, duck, {"t": {"transform": {"n": {"sql": "n + 1"}}}}).sync()
    project.do("erase", "shop", "t", "--column", "n", "--key", 2, "--yes")
    project.sync("--full")
    assert duck.rows("t", "id, n") == [(2, 3)]


def test_an_erased_row_stays_out_when_its_table_is_renamed(source, project, duck):
    source.sql(PEOPLE)
    project.connect(source, duck).sync()
    project.do("erase", "shop", "t", "--key", 1, "--yes")
    source.sql("CREATE TABLE alike AS SELECT id, '' AS mail, v FROM t")
    project.sync()
    for old, new in ("tu", "uw"):
        source.sql(f"ALTER TABLE {old} RENAME TO {new}")
        assert any(f"{new} seems to be" in each for each in project.sync().warnings)
    project.sync("--full")
    assert (duck.values("w", "id"), duck.values("alike", "id")) == ([2], [1, 2])
    project.do("erase", "shop", "w", "--key", 2, "--yes")
    source.sql("ALTER TABLE w RENAME TO t; CREATE TABLE later AS TABLE alike")
    project.sync("--full")
    assert ("example.com" in duck.dump(), duck.values("later", "id")) == (False, [1, 2])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["tt", "--key", "1"], "No table `tt` has landed. Did you mean `t`?"),
        (["t", "--key", "one"], "`id` is of the type integer, and a value is not."),
        (["t", "--key", "x", "--column", "mails"], "has no column `mails`. Did you mean `mail`?"),
        (["t", "--key", "x", "--column", "mail", "--column", "v"], "a value for each of mail, v"),
    ],
)
def test_a_wrong_erasure_is_refused(source, project, duck, arguments, said):
    source.sql(PEOPLE)
    project.connect(source, duck).sync()
    refused = project.run("erase", "shop", *arguments, "--yes")
    assert (refused.exit_code, Erased.objects.count()) == (2, 0)
    assert said in refused.stderr


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_deleted_rows_are_purged_only_by_choice_and_in_time(source, project, warehouse, mode):
    source.sql(PEOPLE)
    project.connect(source, warehouse, {"t": {"mode": mode}}).sync()
    source.sql("DELETE FROM t WHERE id = 1")
    for after, left in (("", [1, 2]), ("1d", [1, 2]), ("0d", [2])):
        project.connect(source, warehouse, {"t": {"mode": mode, "purge_deleted_after": after}})
        project.sync()
        assert warehouse.values("t", "id", "TRUE") == left
    assert "ada@" not in warehouse.dump()


def test_purging_spares_a_live_row_with_a_deleted_ones_new_key(source, project, warehouse):
    source.sql(PEOPLE)
    project.connect(source, warehouse).sync()
    source.sql("UPDATE t SET id = 3 WHERE id = 1")
    project.sync()
    entry = {"primary_key": ["mail"], "purge_deleted_after": "0d"}
    project.connect(source, warehouse, {"t": entry}).sync("--yes")
    assert warehouse.values("t", "id", "TRUE") == [2, 3]


def test_events_outlast_an_undo_and_cannot_be_verified(service, duck):
    client = service.client
    service.connect("webhooks", duck, config={"token": "a-token-for-the-tests"})
    for number in (1, 2):
        client.log("shop", "t", [{"n": number}])
        client.sync("shop", wait=True)
    assert client.undo("shop").written["t"].deleted == 1
    assert (duck.values("t", "n"), service.connection()["paused"]) == ([1], True)
    client.log("shop", "t", [{"n": 3}])
    client.resume("shop")
    client.sync("shop", wait=True)
    assert duck.values("t", "n") == [1, 2, 3]
    checked = client.verify("shop")
    assert (checked.status, "inbox" in checked.tables["t"].unprovable) == ("unproven", True)
    service.environment |= dict(
        zip(("HEADRACE_API_KEY", "HEADRACE_API_SECRET"), service.key, strict=True)
    )
    erased = service.call(
        "erase", "shop", "t", "--column", "n", "--key", 2, "--yes", "--url", service.url
    )
    assert (erased.returncode, duck.values("t", "n")) == (0, [1, 3])
    editor = service.new_key("editor")
    body = {"table": "t", "values": ["1"], "columns": ["n"]}
    assert (
        service.http.post("/v1/connections/shop/erase", json=body, auth=editor).status_code == 403
    )


@pytest.mark.parametrize("mode", ["mirror", "history", "append"])
def test_the_log_of_an_erased_row_leaves_no_trace(source, project, duck, mode):
    source.sql(PEOPLE)
    project.connect(source, duck, {"t": {"mode": mode}}, method="log").sync()
    project.do("erase", "shop", "t", "--key", 1, "--yes")
    source.sql("UPDATE t SET v = 'c'; DELETE FROM t WHERE id = 1")
    project.sync()
    assert set(duck.values("t", "id", "TRUE")) == {2}
    project.connect(source, duck, {"t": {"mode": mode}}).apply()  # which gives up the slot


def test_what_a_killed_sync_committed_can_be_undone(source, project, duck):
    source.sql(ITEMS)
    project.connect(source, duck).sync()
    source.sql("UPDATE t SET s = 'bad'")
    project.sync_with(At(1, crash, Step.COMMITTED))
    assert duck.values("t", "s") == ["bad"] * 3
    undo(project)
    assert duck.values("t", "s") == ["a", "b", "c"]

"""History and append, and going from one mode to another."""

from itertools import pairwise

import pytest

from headrace.engine.job import Step
from tests.rig.project import At, crash
from tests.rig.warehouses import in_turn

METHODS = {"compare": {}, "cursor": {"cursor": "id"}, "log": {"method": "log"}}


@pytest.fixture
def table(source):
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'A'), (2, 'x')"
    )


def versions(warehouse, table="t", where="id = 1"):
    """Each as its value and how it ended, having checked that it ends as the next begins."""
    rows = warehouse.rows(table, "_valid_from, _valid_to, v, _active, _deleted", where)
    for (began, ended, _, _, deleted), (following, *_) in pairwise(rows):
        assert began < ended and (ended <= following if deleted else ended == following)
    return [v + "*" * active + "†" * deleted for _, _, v, active, deleted in rows]


@in_turn("method", *METHODS)
def test_history_keeps_every_version(source, table, project, warehouse, method):
    project.connect(source, warehouse, {"t": METHODS[method] | {"mode": "history"}}).sync()
    for change, counts in (
        ("UPDATE t SET v = 'B' WHERE id = 1", (0, 1, 0)),
        ("UPDATE t SET v = 'A' WHERE id = 1", (0, 1, 0)),
        ("UPDATE t SET v = v", (0, 0, 0)),
        ("DELETE FROM t WHERE id = 1", (0, 0, 1)),
        ("INSERT INTO t VALUES (1, 'A')", (1, 0, 0)),
    ):
        source.sql(change)
        project.sync_with(At(1, crash, Step.APPLIED))
        assert project.sync().counts("t") == counts
    assert project.sync("--full").counts("t") == (0, 0, 0)
    assert versions(warehouse) == ["A", "B", "A†", "A*"]
    assert versions(warehouse, where="id = 2") == ["x*"]


@in_turn("method", *METHODS)
def test_append_only_adds(source, table, project, warehouse, method):
    project.connect(source, warehouse, {"t": METHODS[method] | {"mode": "append"}}).sync()
    first = warehouse.rows("t", "*", "TRUE")
    source.sql("UPDATE t SET v = 'B' WHERE id = 1; DELETE FROM t WHERE id = 2")
    project.sync_with(At(1, crash, Step.COMMITTED))
    assert project.sync().counts("t") == project.sync("--full").counts("t") == (0, 0, 0)
    assert warehouse.rows("t", "id, v") == [(1, "A"), (1, "B"), (2, "x")]
    assert warehouse.rows("t", "*", "v <> 'B'") == first


def test_a_file_has_a_history_and_its_rows_may_move(data, project, warehouse):
    entry = {"t": {"pattern": "*.csv", "primary_key": ["id"], "mode": "history"}}
    for text in ("1,A\n2,x\n3,y\n", "2,x\n1,B\n"):
        (data / "t.csv").write_text(f"id,v\n{text}")
        project.connect(data, warehouse, entry).sync()
    assert [versions(warehouse, where=f"id = {n}") for n in (1, 2, 3)] == [
        ["A", "B*"],
        ["x*"],
        ["y†"],
    ]
    assert warehouse.rows("t", "id, _line", "_active") == [(1, 2), (2, 1)]


def test_a_table_without_a_key_has_a_history(source, project, warehouse):
    source.sql("CREATE TABLE t (v text); INSERT INTO t VALUES ('twin'), ('twin'), ('other')")
    project.connect(source, warehouse, {"t": {"mode": "history"}}).sync()
    source.sql("DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t)")
    project.sync()
    source.sql("ALTER TABLE t ADD id serial PRIMARY KEY")
    project.sync()
    assert warehouse.rows("t", "id, v", "_active") == source.sql("SELECT id, v FROM t ORDER BY id")
    assert (len(warehouse.rows("t", "v", "TRUE")), warehouse.deleted("t", "v")) == (5, [("twin",)])


def test_the_brake_holds_a_historys_deletions(source, project, duck):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200)")
    project.connect(source, duck, {"t": {"mode": "history"}}).sync()
    source.sql("TRUNCATE t")
    assert (project.attempt().status, len(duck.rows("t", "id", "_active"))) == ("held", 200)
    assert project.sync("--allow-deletes").counts("t") == (0, 0, 200)
    assert duck.rows("t", "id", "_active OR _valid_to <= _valid_from OR _valid_to > now()") == []


@pytest.mark.parametrize("warehouse", ["duck", "pg"], indirect=True)
def test_switching_mode_loses_nothing(source, table, project, warehouse):
    def sync_as(mode, change, **more):
        source.sql(change)
        project.connect(source, warehouse, {"t": {"mode": mode} | more}).apply("--yes")
        project.sync()

    sync_as("mirror", "INSERT INTO t VALUES (3, 'gone')")
    sync_as("mirror", "DELETE FROM t WHERE id = 3")
    sync_as("history", "UPDATE t SET v = 'B' WHERE id = 1")
    assert versions(warehouse) == ["A", "B*"]
    sync_as("append", "UPDATE t SET v = 'C' WHERE id = 1; DELETE FROM t WHERE id = 2")
    assert warehouse.values("t", "v") == ["B", "C", "x"]
    sync_as("mirror", "UPDATE t SET v = 'D' WHERE id = 1")
    assert warehouse.rows("t", "v, _deleted", "TRUE") == [("D", False), ("gone", True), ("x", True)]
    assert versions(warehouse, "t_history") == ["A", "B*"]
    assert warehouse.values("t_append", "v") == ["B", "C", "x"]

    sync_as("mirror", "CREATE TABLE t_history AS SELECT 'theirs' AS w", columns={"v": "hash"})
    assert "gone" not in warehouse.dump()
    project.connect(source, warehouse, {"*": {}, "t": {"columns": {"v": "hash"}}}).apply("--yes")
    project.connect(source, warehouse, {"t_history": {}, "t": {"columns": {"v": "hash"}}}).sync()
    assert warehouse.values("t_history_2", "w") == ["theirs"]

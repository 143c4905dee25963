"""SQLite as a destination, on real files."""

import sqlite3
import time
from contextlib import closing

import pytest

from headrace.contract import registry, types
from headrace.contract.destination import Shape
from headrace.contract.testkit.destination import stream, writing
from headrace.engine.job import Step
from tests.rig.project import At
from tests.rig.syncs import ITEMS, Syncs


class TestSyncs(Syncs):
    unheld_floats = ("nan", "-0")

    @pytest.fixture
    def warehouse(self, lite):
        return lite


def test_values_are_stored_as_sqlites_own_functions_read_them(source, project, lite):
    source.sql(f"""CREATE TABLE t AS SELECT true b, 1.5::numeric(5, 2) price, {"9" * 50}.10 wide,
        '2024-01-02 03:04:05.5+01'::timestamptz at, '{{"a": [7]}}'::jsonb doc""")
    project.connect(source, lite).sync()
    assert lite.sql("""SELECT b, price, price * 2, wide, at, datetime(at), doc ->> '$.a[0]',
        _synced_at > datetime('now', '-1 hour') FROM shop__t""") == [
        (1, "1.50", 3, "9" * 50 + ".1", "2024-01-02 02:04:05.5+00:00", "2024-01-02 02:04:05", 7, 1)
    ]


def test_views_indexes_and_readers_survive_a_full_sync_and_a_wider_column(source, project, lite):
    source.sql(ITEMS)
    project.connect(source, lite).sync()
    lite.sql("CREATE VIEW mine AS SELECT t FROM shop__t WHERE id = 1")
    lite.sql("CREATE INDEX by_t ON shop__t (t)")
    lite.sql("ALTER TABLE shop__t ADD note TEXT DEFAULT 'kept'")
    source.sql("ALTER TABLE t ALTER t TYPE text USING 'x'")
    meanwhile = []
    look = At(1, lambda: meanwhile.extend(lite.sql("SELECT * FROM mine")), Step.APPLIED)
    assert project.sync_with(look, full=True).errors == []
    assert (meanwhile, lite.sql("SELECT * FROM mine")) == ([(10,)], [("x",)])
    assert list(lite.columns("t")) == ["id", "t", "s", "order", "note"]
    assert lite.sql("SELECT DISTINCT note FROM shop__t INDEXED BY by_t WHERE t = 'x'") == [
        ("kept",)
    ]


def test_a_retype_keeps_all_that_a_user_has_added_to_the_table(source, project, lite):
    source.sql("CREATE TABLE t AS SELECT 1 AS id, 2 AS n_2, 3 AS n")
    project.connect(source, lite, {"t": {"primary_key": ["id"]}}).sync()
    for statement in (
        "ALTER TABLE shop__t ADD kind AS (typeof(n))",
        "ALTER TABLE shop__t ADD note TEXT COLLATE NOCASE DEFAULT 'a' CHECK (shop__t.note <> '')",
        "CREATE INDEX by_note ON shop__t (note)",
        "CREATE TABLE log (id REFERENCES shop__t (id))",
        "CREATE TRIGGER logs AFTER INSERT ON shop__t BEGIN INSERT INTO log VALUES (new.id); END",
    ):
        lite.sql(statement)
    source.sql("ALTER TABLE t ALTER n TYPE text; INSERT INTO t VALUES (2, 2, 'x')")
    project.sync()
    found = "SELECT n_2, n, kind FROM shop__t INDEXED BY by_note WHERE note = 'A' ORDER BY id"
    assert lite.sql(found) == [(2, "3", "text"), (2, "x", "text")]
    assert lite.sql("SELECT id FROM log") == [(2,)]
    assert lite.sql("SELECT `table` FROM pragma_foreign_key_list('log')") == [("shop__t",)]
    with pytest.raises(sqlite3.IntegrityError):
        lite.sql("UPDATE shop__t SET note = ''")


def test_a_column_under_fivetrans_name_is_retyped(lite):
    service = registry.destination_class("sqlite")
    destination = service(service.settings_class(**lite.config))
    destination.like_fivetran = True
    with writing(destination, Shape({"_id": types.INTEGER}, ("_id",))) as writer:
        writer.load_first(stream(_id=[1]), distinct=True)
        writer.retype("_id", types.INTEGER, types.TEXT)
    assert lite.sql("SELECT _fivetran_id FROM kits_schéma__order") == [("1",)]


def test_a_sync_waits_for_another_writer_and_then_gives_up(source, project, lite):
    source.sql(ITEMS)
    lite.config["wait_seconds"] = 0.1
    project.connect(source, lite).sync()
    with closing(sqlite3.connect(lite.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "has the SQLite file locked" in project.attempt().error
    project.sync()


def test_a_late_rule_says_so_while_a_reader_keeps_the_old_values(source, project, lite):
    source.sql(f"{ITEMS}; UPDATE t SET s = 'ada@example.com'")
    lite.config["wait_seconds"] = 0.1
    project.connect(source, lite).sync()
    with closing(sqlite3.connect(lite.path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM shop__t")
        project.connect(source, lite, {"t": {"columns": {"s": "block"}}})
        assert "stay in the SQLite file" in project.attempt("--yes").error
        reader.execute("COMMIT")
        project.sync()
        assert "ada@" not in lite.dump()


def test_rows_of_over_a_thousand_columns_are_compared(source, project, lite):
    source.sql(f"CREATE TABLE t AS SELECT {', '.join(f'1 c{n}' for n in range(1_100))}")
    project.connect(source, lite, {"t": {"primary_key": ["c0"]}}).sync()
    source.sql("UPDATE t SET c1099 = NULL")
    assert project.sync().counts("t") == (0, 1, 0)


@pytest.mark.parametrize("mode", ["mirror", "history", "append"])
def test_no_join_is_quadratic(source, project, lite, mode):
    source.sql("CREATE TABLE t AS SELECT id FROM generate_series(1, 40000) id")
    project.connect(source, lite, {"t": {"primary_key": ["id"], "mode": mode}}).sync()
    started = time.process_time()
    assert project.sync("--full").counts("t") == (0, 0, 0)
    assert time.process_time() - started < 10


def test_a_name_that_sqlite_keeps_for_itself_is_avoided(source, project, lite):
    source.sql("CREATE TABLE t AS SELECT 1 AS id, 2 AS _rowid_, 3 AS true")
    project.connect(source, lite, name="sqlite").sync(name="sqlite")
    assert project.sync("--full", name="sqlite").counts("t") == (0, 0, 0)
    assert lite.sql("SELECT id, _rowid__2, _deleted FROM _sqlite__t") == [(1, 2, 0)]


def test_two_tables_that_would_share_a_name_do_not(source, project, lite):
    source.sql("CREATE TABLE a__b AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id")
    project.connect(source, lite, {"a__b": {}}).sync()
    project.connect(source, lite, {"b": {}}, name="other", schema="shop__a")
    assert "is already there" in project.attempt(name="other").error
    assert lite.values("a__b", "id") == [1]

"""Schema changes: nothing is dropped, and the copy is equal again."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from headrace.engine.job import Step
from tests.rig.project import At


@pytest.fixture
def landed(source, project, warehouse):
    """Rows 1 and 2 are live, and row 3 is deleted: by comparing in one, by cursor in the other."""
    entry = {} if warehouse.service == "duckdb" else {"cursor": "id"}
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, a text, c int);
        INSERT INTO t VALUES (1, 'one', 10), (2, 'two', 20), (3, 'three', 30)""")
    project.connect(source, warehouse, {"*": {}, "t": entry}).sync()
    source.sql("DELETE FROM t WHERE id = 3")
    project.sync()


def test_a_column_added_with_a_default_fills_old_rows(source, project, warehouse, landed):
    source.sql("ALTER TABLE t ADD d int DEFAULT 5")
    assert "added column `d` (integer)" in project.sync().stderr
    assert warehouse.rows("t", "id, d", "TRUE") == [(1, 5), (2, 5), (3, None)]


def test_renamed_and_dropped_columns_are_kept(source, project, warehouse, landed):
    source.sql(
        "ALTER TABLE t RENAME a TO b; ALTER TABLE t DROP c; INSERT INTO t VALUES (4, 'four')"
    )
    project.sync()
    source.sql("UPDATE t SET b = 'uno' WHERE id = 1")
    project.sync()
    expected = [(1, "one", "uno", 10), (2, "two", "two", 20), (4, None, "four", None)]
    assert warehouse.rows("t", "id, a, b, c") == expected


def test_a_column_dropped_and_added_again_is_read_again(source, project, warehouse, landed):
    source.sql("ALTER TABLE t DROP c, ADD c int")
    project.sync()
    assert warehouse.values("t", "c") == [None, None]


def test_a_column_widens_in_place(source, project, warehouse, landed):
    source.sql("ALTER TABLE t ALTER c TYPE numeric; UPDATE t SET c = 1.25 WHERE id = 1")
    project.sync()
    assert warehouse.columns("t")["c"] == "decimal"
    assert warehouse.values("t", "c", "TRUE") == [Decimal("1.25"), 20, 30]
    source.sql("ALTER TABLE t ALTER c TYPE text; UPDATE t SET c = 'x' WHERE id = 2")
    assert project.sync().counts("t") == (0, 1, 0)
    assert list(warehouse.columns("t")) == ["id", "a", "c"]
    assert warehouse.values("t", "c", "TRUE") == ["1.25", "30", "x"]


def test_values_that_the_ddl_changed_are_read_again(source, project, warehouse, landed):
    source.sql("ALTER TABLE t ALTER c TYPE bigint USING c * 100")
    project.sync()
    assert warehouse.values("t", "c") == [1000, 2000]


def test_a_new_table_is_added_and_a_dropped_one_kept(source, project, warehouse, landed):
    source.sql("DROP TABLE t; CREATE TABLE fresh (id int PRIMARY KEY, v date)")
    assert project.sync().warnings == ["t is no longer in the source. shop.t is kept."]
    assert warehouse.values("t", "id") == [1, 2]
    assert warehouse.columns("fresh") == {"id": "integer", "v": "date"}


def test_a_deselected_table_is_kept_and_catches_up_later(source, project, warehouse, landed):
    source.sql("DELETE FROM t WHERE id = 1")
    project.connect(source, warehouse, {"*": {}, "t": False}).sync()
    assert warehouse.values("t", "id") == [1, 2]
    project.connect(source, warehouse).sync()
    assert warehouse.values("t", "id") == [2]


@pytest.mark.parametrize(
    ("old", "gone", "new", "kind", "kept"),
    [
        ("text", "12", "int USING 1", "integer", 12),
        ("text", "twelve", "int USING 1", "text", "twelve"),
        ("int8", "12", "float8", "float", 12.0),
        ("int8", "9007199254740993", "float8", "text", "9007199254740993"),
        ("numeric(6,3)", "1.125", "numeric(9,1)", "decimal", Decimal("1.125")),
        ("numeric(6,3)", "1.125", "int", "decimal", Decimal("1.125")),
        ("date", "2024-01-02", "timestamp", "timestamp", datetime(2024, 1, 2)),
        ("timestamp", "2024-01-02", "date", "date", date(2024, 1, 2)),
        ("timestamp", "2024-01-02 03:00", "date", "timestamp", datetime(2024, 1, 2, 3)),
        ("bytea", r"\x00ff", "text", "text", r"\x00ff"),
    ],
    ids=str,
)
def test_a_changed_type_loses_nothing(source, project, warehouse, old, gone, new, kind, kept):
    source.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {old}); INSERT INTO t VALUES (1, '{gone}')")
    project.connect(source, warehouse).sync()
    source.sql(f"UPDATE t SET id = 2; ALTER TABLE t ALTER v TYPE {new}")
    project.sync()
    assert (warehouse.columns("t")["v"], warehouse.deleted("t", "v")) == (kind, [(kept,)])
    assert project.sync("--full").counts("t") == (0, 0, 0)


def test_a_renamed_enum_label_is_read_again(source, project, warehouse):
    source.sql("""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN moods AS mood[];
        CREATE TABLE t (id int PRIMARY KEY, v mood); INSERT INTO t VALUES (1, 'sad');
        CREATE TABLE deep (v moods); INSERT INTO deep VALUES ('{sad}')""")
    project.connect(source, warehouse).sync()
    source.sql("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    project.sync()
    assert (warehouse.values("t", "v"), warehouse.values("deep", "v::text")) == (
        ["blue"],
        ['["blue"]'],
    )


def test_a_key_that_changes_type_still_matches(source, project, warehouse, landed):
    source.sql(
        "ALTER TABLE t ALTER id TYPE text; INSERT INTO t VALUES ('x'); DELETE FROM t WHERE id = '1'"
    )
    assert project.sync().counts("t") == (1, 0, 1)
    assert warehouse.values("t", "id") == ["2", "x"]


@pytest.mark.parametrize("region_landed", [True, False])
def test_a_wider_key_merges_no_rows(source, project, warehouse, region_landed):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200)")
    project.connect(source, warehouse).sync()
    source.sql("ALTER TABLE t ADD region text NOT NULL DEFAULT 'eu'")
    if region_landed:
        project.sync()
    source.sql("""ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, region);
        INSERT INTO t VALUES (1, 'us'); DELETE FROM t WHERE id = 2""")
    assert "rebuilt on the key (id, region)" in project.sync().stderr
    assert warehouse.deleted("t") == [(2,)]
    source.sql("DELETE FROM t WHERE (id, region) = (1, 'eu')")
    assert project.sync().counts("t") == (0, 0, 1)
    assert warehouse.rows("t", "id, region") == source.sql("SELECT * FROM t ORDER BY 1, 2")


def test_a_narrower_key_keeps_the_rows_that_it_would_have_merged(source, project, warehouse):
    source.sql("""CREATE TABLE t (id int, region text, v int, PRIMARY KEY (id, region));
        INSERT INTO t VALUES (1, 'eu', 0), (1, 'us', 0)""")
    project.connect(source, warehouse).sync()
    source.sql("""DELETE FROM t WHERE region = 'eu';
        ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)""")
    project.sync()
    source.sql("UPDATE t SET v = 1")
    project.sync()
    assert warehouse.rows("t", "region, v, _deleted", "TRUE") == [("eu", 0, True), ("us", 1, False)]


def test_a_table_without_a_key_changes_shape_without_doubling(source, project, warehouse):
    source.sql("CREATE TABLE t AS SELECT n % 100 AS a, n % 100 AS b FROM generate_series(1, 200) n")
    project.connect(source, warehouse).sync()
    for change in ("ADD c int DEFAULT 5", "DROP b", "ADD id serial PRIMARY KEY", "DROP id"):
        source.sql(f"ALTER TABLE t {change}")
        project.sync()
        assert warehouse.rows("t", "a, b, c", "TRUE") == [(n // 2, n // 2, 5) for n in range(200)]
    source.sql("DELETE FROM t WHERE a = 0")
    assert project.sync().counts("t") == (0, 0, 2)


def test_a_change_of_type_in_the_middle_of_a_read_rounds_nothing(
    source, project, duck, small_commits
):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)")
    source.sql("INSERT INTO t SELECT n, n FROM generate_series(3, 20) n")
    project.connect(source, duck, config={"range_rows": 1})
    alter = At(
        1, lambda: source.sql("ALTER TABLE t ALTER v TYPE numeric USING v + 0.5"), Step.COMMITTED
    )
    assert project.sync_with(alter).errors == []
    assert duck.rows("t", "id, v") == source.sql("SELECT * FROM t ORDER BY id")


def test_views_and_grants_survive_a_full_sync_and_a_wider_column(source, project, pg):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    project.connect(source, pg).sync()
    pg.sql("""CREATE VIEW inner_view WITH (security_barrier) AS SELECT id, v FROM shop.t;
        CREATE MATERIALIZED VIEW outer_view AS SELECT v FROM inner_view;
        CREATE INDEX outer_index ON outer_view (v); COMMENT ON COLUMN inner_view.v IS 'it''s v'""")
    reader = pg.database.role("GRANT SELECT ON shop.t, inner_view TO {}")["user"]
    stranger = pg.database.role("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {}")["user"]
    seen_meanwhile = []
    look = At(1, lambda: seen_meanwhile.extend(pg.sql("TABLE inner_view")), Step.APPLIED)
    project.sync_with(look, full=True)
    source.sql("ALTER TABLE t ALTER v TYPE numeric USING 1.5")
    project.sync()
    pg.sql("REFRESH MATERIALIZED VIEW outer_view")

    assert (seen_meanwhile, pg.sql("TABLE outer_view")) == ([(1, 1)], [(Decimal("1.5"),)])
    assert pg.sql(f"""SELECT has_table_privilege('{reader}', 'shop.t', 'SELECT'),
        has_table_privilege('{reader}', 'inner_view', 'SELECT'),
        has_table_privilege('{stranger}', 'inner_view', 'SELECT'),
        col_description(oid, 2), reloptions, to_regclass('outer_index')::text
        FROM pg_class WHERE relname = 'inner_view'""") == [
        (True, True, False, "it's v", ["security_barrier=true"], "outer_index")
    ]


def test_a_view_that_cannot_take_the_new_type_holds_the_table(source, project, pg):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    project.connect(source, pg).sync()
    pg.sql("CREATE VIEW total AS SELECT sum(v) FROM shop.t")
    source.sql("ALTER TABLE t ALTER v TYPE text USING 'x'")
    synced = project.attempt()
    assert (synced.exit_code, "view public.total" in synced.error) == (1, True)
    assert pg.sql("TABLE total") == [(1,)]


def test_a_nan_does_not_narrow_a_column_that_had_widened(source, project, warehouse):
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v numeric(10,4)); INSERT INTO t VALUES (1, 1.2345)"
    )
    project.connect(source, warehouse).sync()
    for change in (
        "DELETE FROM t; ALTER TABLE t ALTER v TYPE numeric(5,2)",
        "INSERT INTO t VALUES (2, 'NaN')",
    ):
        source.sql(change)
        project.sync()
    assert warehouse.deleted("t", "v") == [(Decimal("1.2345"),)]


def test_a_renamed_key_still_finds_its_rows(source, project, warehouse, landed):
    project.connect(source, warehouse)
    source.sql("ALTER TABLE t RENAME id TO number; UPDATE t SET a = 'two', c = 20")
    assert project.sync().counts("t") == (0, 2, 0)
    assert warehouse.rows("t", "id, number", "TRUE") == [(1, 1), (2, 2), (3, None)]


def test_an_earlier_key_leaves_no_index_in_the_way(source, project, pg):
    source.sql("CREATE TABLE t (id int, code text); INSERT INTO t VALUES (1, 'a')")
    project.connect(source, pg, {"t": {"primary_key": "code"}}).sync()
    source.sql(
        "INSERT INTO t SELECT 2, string_agg(md5(n::text), '') FROM generate_series(1, 200) n"
    )
    assert project.connect(source, pg, {"t": {"primary_key": "id"}}).sync().counts("t") == (1, 0, 0)

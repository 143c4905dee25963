"""Names, and which tables Headrace may write."""

import pytest

from headrace.contract import snake_case


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("userId", "user_id"),
        ("HTTPServerURL", "http_server_url"),
        ("Total ($)", "total"),
        ("  First  Name ", "first_name"),
        ("address2", "address2"),
        ("2024 sales", "_2024_sales"),
        ("_private__name", "_private__name"),
        ("Größe", "größe"),
        ("Cafe\u0301", "café"),
        ("नाम", "नाम"),
        ("?", "unnamed"),
    ],
)
def test_names_become_snake_case(given, name):
    assert snake_case(given) == name


def test_awkward_columns_each_keep_their_name_when_reordered(data, project, warehouse):
    project.connect(data, warehouse, {"t": {"primary_key": "order"}})
    (data / "t.csv").write_text('userId,user_id,名前,住所,order,"a""b"\n1,2,3,4,5,6\n')
    project.sync()
    (data / "t.csv").write_text('"a""b",order,住所,名前,user_id,userId,USER_ID\n6,5,4,3,2,1,7\n')
    project.sync()
    columns = 'user_id_2, user_id, "名前", "住所", "order", a_b, user_id_3'
    assert warehouse.rows("t", columns) == [(1, 2, 3, 4, 5, 6, 7)]


def test_a_sources_columns_never_take_the_systems_names(data, project, warehouse):
    (data / "t.csv").write_text("_deleted,_id,_file,xmin\ntrue,2,3,4\n")
    project.connect(data, warehouse).sync()
    xmin = "xmin_2" if warehouse.service == "postgres" else "xmin"
    assert warehouse.rows("t", f"_deleted_2, _id_2, _file_2, {xmin}") == [(True, 2, 3, 4)]


def test_long_names_stay_distinct(data, project, pg):
    stem = "é" * 34 + "x"
    project.connect(data, pg, {"*": {"primary_key": f"{stem}a"}})
    for second in (2, 3):
        for last in "ab":
            (data / f"{stem}{last}.csv").write_text(f"{stem}a,{stem}b\n1,{second}\n")
        project.sync()
    assert len(pg.tables()) == 2
    for table in pg.tables():
        assert pg.rows(table, ", ".join(pg.columns(table))) == [(1, 3)]


def test_sql_in_names_stays_text(source, project, warehouse):
    source.sql("""CREATE TABLE "a""; DROP %s {0} '" ("b""; -- {1} %" int PRIMARY KEY);
        INSERT INTO "a""; DROP %s {0} '" VALUES (1)""")
    project.connect(source, warehouse).sync()
    assert warehouse.values("a_drop_s_0", "b_1") == [1]


def test_other_schemas_and_clashing_tables_get_their_own_place(source, project, warehouse):
    source.sql("""CREATE SCHEMA sales; CREATE TABLE sales.orders AS SELECT 1 AS v;
        CREATE TABLE "Orders" AS SELECT 2 AS v; CREATE TABLE orders AS SELECT 3 AS v;
        CREATE TABLE "sales.orders" AS SELECT 4 AS v; CREATE TABLE tmp_x AS SELECT 5 AS v""")
    project.connect(source, warehouse, {"*": {}, "public.tmp_*": False}).sync()
    assert warehouse.sql("SELECT v FROM shop_sales.orders") == [(1,)]
    landed = {table: warehouse.values(table, "v") for table in warehouse.tables()}
    assert landed == {"orders_2": [2], "orders": [3], "sales_orders": [4]}


def test_a_second_connection_may_not_take_a_table(data, project, warehouse):
    (data / "t.csv").write_text("v\n1\n")
    project.connect(data, warehouse).connect(data, warehouse, name="rival", schema="shop").sync()
    refused = project.attempt(name="rival")
    assert (refused.exit_code, "belongs to the connection `shop`" in refused.error) == (2, True)
    assert warehouse.values("t", "v") == [1]


def test_a_table_that_headrace_did_not_make_is_left_alone(data, project, warehouse):
    (data / "t.csv").write_text("v\n1\n")
    warehouse.sql("CREATE SCHEMA shop; CREATE TABLE shop.t AS SELECT 7 AS v")
    refused = project.connect(data, warehouse).attempt()
    assert (refused.exit_code, "Headrace did not make it" in refused.error) == (2, True)
    assert warehouse.sql("SELECT * FROM shop.t") == [(7,)]


def test_a_duckdb_file_may_be_named_like_its_schema(data, project, duck):
    (data / "t.csv").write_text("v\n1\n")
    duck.__init__(duck.path.with_name("shop.duckdb"))
    project.connect(data, duck).sync()
    (data / "t.csv").write_text("v\n2\n")
    project.sync()
    assert duck.values("t", "v") == [2]


def test_copies_in_the_source_database_are_not_copied_again(project, pg):
    pg.sql("CREATE TABLE t AS SELECT 1 AS v")
    project.connect(pg.database, pg).sync()
    assert list(project.sync().tables) == ["t"]

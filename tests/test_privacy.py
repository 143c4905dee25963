"""A hashed or blocked value appears in clear nowhere that Headrace writes."""

import hashlib
import hmac
import json

import pytest

from headrace.control import store
from headrace.control.models import LogLine, Sync
from headrace.engine.job import Step
from tests.rig.project import At

MARKER = "MARKER"
RULES = {"email": "hash", "ssn": "block"}


def digest(text):
    return hmac.new(store.hash_key("warehouse"), text.encode(), hashlib.sha256).hexdigest()


def everything_written(project, warehouse):
    history = [*Sync.objects.values_list(), *LogLine.objects.values_list()]
    return f"{project.home_bytes()} {warehouse.dump()} {history}"


@pytest.fixture
def people(source):
    source.sql(f"""CREATE TABLE t (id int PRIMARY KEY, email text, ssn text, age int);
        INSERT INTO t SELECT n, '{MARKER}-mail' || n, '{MARKER}-ssn' || n, n
        FROM generate_series(1, 3) n;
        INSERT INTO t VALUES (4, NULL, NULL, 4)""")
    return source


@pytest.mark.parametrize(
    "choice",
    [{}, {"cursor": "email"}, {"primary_key": ["email"]}, {"primary_key": []}],
    ids=["compare", "cursor", "key", "keyless"],
)
def test_protected_values_are_written_nowhere(people, project, warehouse, choice):
    project.connect(people, warehouse, {"t": choice | {"columns": RULES}}).apply()
    spooled = []
    project.sync_with(At(1, lambda: spooled.append(project.home_bytes()), Step.APPLIED))
    people.sql("DELETE FROM t WHERE id = 2")
    assert project.sync().counts("t") == (0, 0, 1)

    first = digest(f"{MARKER}-mail1")
    assert first.encode() in spooled[0]
    assert MARKER not in f"{spooled} {everything_written(project, warehouse)}"
    assert warehouse.rows("t", "id, email", "id IN (1, 4)") == [(1, first), (4, None)]
    assert "ssn" not in warehouse.columns("t")


def test_an_error_that_would_quote_a_protected_value_does_not(people, project, duck):
    people.sql("CREATE VIEW failing AS SELECT email, email::int AS n FROM t")
    synced = project.connect(people, duck, {"failing": {"columns": {"email": "hash"}}}).attempt()
    assert (synced.exit_code, "22P02" in synced.error) == (1, True)
    assert MARKER not in f"{synced} {everything_written(project, duck)}"


def test_a_broken_line_is_named_and_not_quoted(data, project, duck):
    (data / "t.csv").write_text(f"email,ssn\n{MARKER},{MARKER},extra\n")
    synced = project.connect(data, duck, {"t": {"columns": RULES}}).attempt()
    assert ("Line 2" in synced.error, MARKER in str(synced)) == (True, False)


def test_hashes_join_across_sources_and_types(source, data, project, duck):
    source.sql("CREATE TABLE t AS SELECT 7 AS a, 7.00::numeric(5,2) AS b, 7::float8 AS c")
    (data / "f.csv").write_text("d\n7\n")
    everything = {"*": {"columns": {"*": "hash"}}}
    project.connect(source, duck, everything).connect(
        data, duck, everything, name="f", schema="shop"
    )
    project.sync()
    project.sync(name="f")
    assert {*duck.rows("t", "a, b, c")[0], *duck.values("f", "d")} == {digest("7")}
    assert digest("7") != hashlib.sha256(b"7").hexdigest()


def test_a_wildcard_blocks_new_columns_too(people, project, duck):
    project.connect(people, duck, {"t": {"columns": {"*": "block", "id": "keep"}}}).sync()
    people.sql("ALTER TABLE t ADD phone text DEFAULT '555'")
    project.sync()
    assert list(duck.columns("t")) == ["id"]


def test_a_rule_covers_other_spellings_and_repeated_headers(data, project, duck):
    (data / "t.csv").write_text(f"Email,EMAIL,Email,userId\n{','.join([MARKER] * 4)}\n")
    project.connect(data, duck, {"t": {"columns": {"email": "hash", "user_id": "block"}}}).sync()
    assert duck.rows("t", "email, email_2, email_3") == [(digest(MARKER),) * 3]
    assert MARKER not in duck.dump()


def test_a_patterns_rules_reach_a_table_with_its_own_entry(people, project, duck):
    people.sql("CREATE TABLE other AS SELECT 1 AS id")
    project.connect(people, duck, {"*": {"columns": RULES}, "t": {"cursor": "age"}}).sync()
    assert (duck.tables(), MARKER in duck.dump()) == ({"t", "other"}, False)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"t": {"columns": {"emial": "hash"}}}, "matches no column. Did you mean `email`?"),
        ({"*": {"columns": {"emial": "hash"}}}, "matches no column. Did you mean `email`?"),
        ({"*": {}, "tt": {"columns": RULES}}, "matches nothing in the source. Did you mean `t`?"),
        ({"t": {"primary_key": ["id", "ssn"], "columns": RULES}}, "`ssn` is part of the key"),
    ],
    ids=["column", "pattern", "table", "key"],
)
@pytest.mark.parametrize("kind", ["postgres", "files"])
def test_a_rule_that_cannot_hold_is_refused(people, data, project, duck, kind, tables, cause):
    (data / "t.csv").write_text(f"id,email,ssn\n1,{MARKER},{MARKER}\n")
    project.connect(people if kind == "postgres" else data, duck, tables).apply("--no-checks")
    synced = project.attempt()
    assert (synced.exit_code, cause in synced.error, duck.tables()) == (2, True, set())


def test_a_protected_column_that_is_renamed_does_not_land_in_clear(people, project, duck):
    project.connect(people, duck, {"t": {"columns": RULES}}).sync()
    people.sql("ALTER TABLE t DROP ssn")
    assert "the rule `ssn`" in project.sync().warnings[0]
    people.sql("ALTER TABLE t RENAME email TO contact")
    synced = project.attempt()
    assert (synced.exit_code, "`email` is now called `contact`" in synced.error) == (2, True)
    project.connect(people, duck, {"t": {"columns": RULES | {"contact": "hash"}}}).sync()
    assert (len(duck.rows("t", "id", "contact = email")), MARKER in duck.dump()) == (3, False)


def test_a_protected_table_that_is_renamed_does_not_land_in_clear(people, project, duck):
    project.connect(people, duck, {"*": {}, "t": {"columns": RULES}}).sync()
    people.sql("ALTER TABLE t RENAME TO people")
    assert (project.attempt().exit_code, duck.tables()) == (2, {"t"})


def test_a_late_rule_asks_first(people, project, duck):
    project.connect(people, duck).sync()
    project.connect(people, duck, {"t": {"columns": RULES}})
    for answer in (None, "n\n"):
        refused = project.run("sync", "-f", project.file, answer=answer)
        assert (refused.exit_code, "shop.t.email: replaced by hashes" in refused.stderr) == (
            2,
            True,
        )
    assert ("email" in project.run("export").stdout, MARKER in duck.dump()) == (False, True)
    assert project.run("sync", "-f", project.file, answer="y\n").exit_code == 0
    assert MARKER not in duck.dump()


@pytest.mark.parametrize("key", [["id"], ["email"], []], ids=str)
def test_a_late_rule_clears_what_had_landed(people, project, warehouse, key):
    project.connect(people, warehouse, {"t": {"primary_key": key}}).sync()
    people.sql("DELETE FROM t WHERE id = 2")
    project.sync()
    warehouse.sql("ANALYZE shop.t")
    ids_before = set() if key else set(warehouse.values("t", "_id", "TRUE"))

    project.connect(
        people, warehouse, {"t": {"primary_key": key, "columns": RULES | {"age": "hash"}}}
    )
    assert project.sync("--yes").counts("t") == (0, 0, 0)
    written = everything_written(project, warehouse)
    assert not any(clear in written for clear in (MARKER, *ids_before))
    assert warehouse.deleted("t", "email, ssn, age") == [
        (digest(f"{MARKER}-mail2"), None, digest("2"))
    ]
    people.sql("DELETE FROM t WHERE id = 1")
    assert project.sync().counts("t") == (0, 0, 1)


def test_a_late_rule_reaches_rescued_values_and_unsynced_tables(source, project, duck):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, born date, died date, raw bytea);
        INSERT INTO t VALUES (1, '0100-07-12 BC', '0044-03-15 BC', '\\x00ff')""")
    project.connect(source, duck).sync()
    project.connect(source, duck, {"t": {"enabled": False, "columns": {"born": "hash"}}}).sync(
        "--yes"
    )
    [(born, raw, rescued)] = duck.rows("t", "born, raw, _rescued")
    assert (born, raw) == (digest("0100-07-12 BC"), b"\0\xff")
    assert json.loads(rescued) == {"died": "0044-03-15 BC"}


def test_a_late_rule_clears_the_keys_of_held_deletions(people, project, warehouse):
    choice = {"primary_key": ["email"], "brake": {"rows": 1}}
    project.connect(people, warehouse, {"t": choice}).sync()
    people.sql("TRUNCATE t")
    assert project.attempt().status == "held"
    project.connect(people, warehouse, {"t": choice | {"columns": RULES}})
    assert project.attempt("--yes").tables["t"]["held"] == 4
    assert MARKER not in warehouse.dump()


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE t RENAME ssn TO ssn_old; ALTER TABLE t ADD ssn bytea",
        "ALTER TABLE t RENAME TO t_old; CREATE TABLE t (LIKE t_old INCLUDING ALL)",
        "CREATE TABLE backup AS TABLE t",
    ],
)
def test_a_migration_does_not_uncover_protected_values(people, project, duck, migration):
    project.connect(people, duck, {"*": {}, "t": {"columns": RULES}}).sync()
    people.sql(migration)
    assert (project.attempt().exit_code, MARKER in duck.dump()) == (2, False)


@pytest.mark.parametrize("odd", [f"id,social\n2,{MARKER}\n", f"b,{MARKER}\nc,{MARKER}\n"])
def test_a_file_that_lacks_the_protected_header_holds_alone(data, project, duck, odd):
    (data / "t").mkdir()
    for name, text in (("1", "id,ssn\n1,x\n"), ("2", odd), ("3", "id,ssn\n4,x\n")):
        (data / "t" / f"{name}.csv").write_text(text)
    synced = project.connect(data, duck, {"t": {"columns": {"ssn": "block"}}}).attempt()
    assert synced.error.startswith("t: t/2.csv: The column of the rule `ssn` is missing")
    assert duck.values("t", "id") == [1, 4]
    assert MARKER not in f"{synced} {everything_written(project, duck)}"


def test_a_file_that_slips_its_pattern_does_not_land_in_clear(data, project, duck):
    (data / "people_1.csv").write_text("id,ssn\n1,x\n")
    (data / "other.csv").write_text("id\n1\n")
    people = {"pattern": "people_*.csv", "columns": {"ssn": "block"}}
    project.connect(data, duck, {"*": {}, "people": people}).sync()
    (data / "People_2.csv").write_text(f"id,ssn\n2,{MARKER}\n")
    assert (project.attempt().exit_code, MARKER in duck.dump()) == (2, False)
    project.connect(data, duck, {"*": {"columns": {"ssn": "block"}}, "people": people}).sync()
    assert (len(duck.tables()), MARKER in duck.dump()) == (3, False)


def test_apply_checks_a_rule_against_the_files(data, project, duck):
    (data / "t.csv").write_text("ssn\nx\n")
    project.connect(data, duck, {"t": {"columns": {"snn": "block"}}})
    assert project.run("apply", project.file).exit_code == 2


def test_a_late_rule_clears_a_columns_earlier_name_and_the_files_free_space(source, project, duck):
    source.sql(
        "CREATE TABLE t AS SELECT n AS id, md5(n::text) AS mail FROM generate_series(1, 3) n"
    )
    project.connect(source, duck).sync()
    source.sql("ALTER TABLE t RENAME mail TO email")
    project.sync()
    [(clear,)] = source.sql("SELECT email FROM t WHERE id = 2")
    assert clear.encode() in duck.path.read_bytes()
    project.connect(source, duck, {"t": {"columns": {"email": "hash"}}}).sync("--yes")
    assert duck.rows("t", "mail, email", "id = 2") == [(digest(clear), digest(clear))]
    assert clear.encode() not in duck.path.read_bytes()


def test_a_key_that_was_blocked_for_a_while_doubles_no_rows(people, project, warehouse):
    project.connect(people, warehouse).sync()
    off = {"enabled": False, "columns": {"id": "block"}}
    project.connect(people, warehouse, {"t": off}).sync("--yes")
    project.connect(people, warehouse).sync()
    assert warehouse.values("t", "id", "TRUE") == [1, 2, 3, 4]

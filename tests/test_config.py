"""The configuration file: apply, export, and what is said of a mistake."""

import json
import textwrap

import pytest
import yaml

from headrace.control import store
from headrace.control.models import Connection, Destination

GOOD = """\
destinations:
  warehouse:
    service: duckdb
    config: {path: warehouse.duckdb}
connections:
  shop:
    service: postgres
    destination: warehouse
    every: 15m
    config:
      host: localhost
      database: shop
      user: reader
      password: "${SHOP_SECRET}"
    tables:
      "*": {}
      "tmp_*": false
      orders:
        cursor: updated_at
        columns: {email: hash}
"""


@pytest.fixture
def apply(project, monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", "hunter2-secret")

    def apply(text, *options):
        project.file.write_text(text)
        return project.run("apply", project.file, "--no-checks", *options)

    return apply


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("host:", "hots:", "line 11: connections.shop.config.hots: Unknown key. Did you mean `host`?"),
        ("connections:", "conections:", "line 5: conections: Unknown key. Did you mean `connections`?"),
        ("cursor:", "curser:", "line 19: connections.shop.tables.orders.curser: Unknown key. Did you mean `cursor`?"),
        ("cursor: updated_at", "brake: {row: 1}", "line 19: connections.shop.tables.orders.brake.row: Unknown key. Did you mean `rows`?"),
        ("cursor: updated_at", "method: cursor", "line 18: connections.shop.tables.orders: `method: cursor` needs a `cursor` column."),
        ("hash}", "hsah}", "line 20: connections.shop.tables.orders.columns.email: This should be one of: keep, hash, block. Did you mean `hash`?"),
        ("hash}", "}", "line 20: connections.shop.tables.orders.columns.email: This should be one of"),
        (": postgres", ": postgress", "line 7: connections.shop.service: There is no source called `postgress`. Did you mean `postgres`?"),
        (": warehouse\n", ": wharehouse\n", "line 8: connections.shop.destination: There is no destination `wharehouse`. Did you mean `warehouse`?"),
        ("15m", "often", "line 9: connections.shop.every: Write an interval"),
        ("15m", "0m", "line 9: connections.shop.every: An interval runs from 1m to 1d"),
        ("every: 15m", "timezone: Mars", "line 9: connections.shop.timezone: Write the name of a time zone"),
        ("every: 15m", "schema: _headrace", "line 9: connections.shop.schema: `_headrace` is reserved"),
        ("every: 15m", "schema: pg_tls", "line 9: connections.shop.schema: `pg_tls` is reserved, as is every schema that starts with `pg_`."),
        ("      user: reader\n", "", "line 10: connections.shop.config.user: This is required."),
        ("user: reader", "user: a\n      user: b", "line 14: connections.shop.config.user: This key is given twice."),
        ("localhost", "localhost:5432", "line 11: connections.shop.config.host: Give only the host"),
        ("SHOP_SECRET", "SHOP_SECRT", "line 14: connections.shop.config.password: The environment variable SHOP_SECRT is not set. Did you mean `SHOP_SECRET`?"),
        ("false", "never", "line 17: connections.shop.tables.tmp_*: Give the table's settings"),
        ("  shop:", "  my shop:", "line 6: connections.my shop: A name is"),
        ("    every", "\tevery", "line 9: this is not valid YAML"),
    ],
    ids=lambda value: value[:16],
)  # fmt: skip
def test_a_mistake_is_told_with_its_line_and_key(project, apply, old, new, said):
    result = apply(GOOD.replace(old, new, 1))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1].startswith(f"{project.file}, {said}")
    assert not Destination.objects.exists()


@pytest.mark.parametrize(
    "typed", ["*M-MARKER", "*MARKER", "!MARKER", '"MARKER', "a, MARKER", "[MARKER]"]
)
def test_a_mistyped_password_is_not_echoed(apply, typed):
    result = apply(f"destinations:\n  d: {{service: postgres, config: {{password: {typed} }}}}")
    assert (result.exit_code, "MARKER" in result.output) == (2, False)


@pytest.mark.parametrize("typed", ["0123", "no", "1e3", "2024-01-01"])
def test_a_password_stays_as_it_was_typed(apply, typed):
    apply(GOOD.replace('"${SHOP_SECRET}"', typed))
    assert store.load().connections["shop"].settings.secrets() == {"password": typed}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("- a", "should be keys with values"),
        ("a: &a [*a]", "nested over 20 deep"),
        ("[" * 5000, "nested over 20 deep"),
    ],
    ids=["empty", "list", "loop", "deep"],
)
def test_a_file_that_is_no_configuration_is_refused(apply, text, said):
    result = apply(text)
    assert (result.exit_code, said in result.stderr) == (2, True)


def test_apply_prints_the_difference(apply, monkeypatch):
    assert apply(GOOD).stdout == "+ destination warehouse (duckdb)\n+ connection shop (postgres)\n"
    assert apply(GOOD).stdout == "No changes.\n"
    monkeypatch.setenv("SHOP_SECRET", "another-secret")
    changed = GOOD.replace("15m", "0 2 * * *")
    for options in (["--dry-run"], []):
        assert apply(changed, *options).stdout == textwrap.dedent("""\
            ~ connection shop
                every: 15m → 0 2 * * *
                config.password: ****** → ******
            """)
    assert Connection.objects.get().schedule.every == "0 2 * * *"


def test_nothing_is_removed_without_prune(apply):
    apply(GOOD)
    without = GOOD.partition("connections:")[0]
    assert apply(without).stdout == "No changes.\n"
    assert apply(without, "--prune").stdout == "- connection shop (what has landed stays)\n"
    assert (Connection.objects.count(), Destination.objects.count()) == (0, 1)


def test_an_export_applies_unchanged_and_holds_no_secret(project, apply):
    apply(GOOD.replace("database: shop", 'database: "$${odd}"'))
    exported = project.run("export").stdout
    expected = yaml.safe_load(GOOD) | {"version": 1}
    expected["destinations"]["warehouse"]["config"]["path"] = str(
        project.folder / "warehouse.duckdb"
    )
    expected["connections"]["shop"]["config"]["database"] = "$${odd}"
    assert yaml.safe_load(exported) == expected
    assert apply(exported).stdout == "No changes.\n"


def test_a_secret_typed_in_the_file_is_exported_as_a_variable(project, apply):
    apply(GOOD.replace("${SHOP_SECRET}", "typed"))
    assert "password: ${SHOP_PASSWORD}" in project.run("export").stdout


def test_json_and_yaml_anchors_say_the_same(project, apply):
    apply(GOOD)
    as_json = project.folder / "headrace.json"
    as_json.write_text(json.dumps(yaml.safe_load(GOOD), indent="\t"), encoding="utf-8-sig")
    assert project.run("apply", as_json).stdout == "No changes.\n"
    assert (
        apply(GOOD.replace("user: reader", "<<: &login {user: reader, host: x}")).stdout
        == "No changes.\n"
    )


def test_an_unknown_name_gets_the_nearest(project, apply):
    assert "There are no connections yet" in project.run("sync").stderr
    apply(GOOD)
    for command in ("sync", "check"):
        result = project.run(command, "shpo")
        assert (result.exit_code, "Did you mean `shop`?" in result.stderr) == (2, True)

"""Every command and example in the manual, as a reader would type it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections import Counter

import jsonschema
import pytest
import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

from headrace.contract import registry
from headrace.contract.catalogue import listing
from headrace.control.jobs import blob_settings
from headrace.control.json_schema import json_schema
from headrace.control.keys import Keyring
from headrace.engine.choices import Choices, TableChoice
from headrace.engine.job import Job, Observer
from headrace.engine.sync import sync
from headrace_frontend.guide import fill
from headrace_frontend.settings_form import SettingsForm
from tests.rig.destinations import SQLiteWarehouse
from tests.rig.docs import PAGES, ROOT, example, examples
from tests.rig.postgres import free_port
from tests.rig.service import require
from tests.rig.sheets import FakeSheets
from tests.rig.warehouses import DuckDBWarehouse

SHOP = """CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (17), (18);
    CREATE TABLE orders (id int PRIMARY KEY, email text);
    INSERT INTO orders VALUES (1, 'ada@example.com')"""
# How many each page has. They are run below, and in test_into, test_orchestrators and
# test_python_source, so a new one needs a test there first.
PROGRAMS = {
    **dict.fromkeys(("docs/api.md", "docs/configuration.md", "docs/sources/webhooks.md"), 1),
    "docs/existing-tables.md": 2,
    "docs/orchestrators.md": 4,
    "docs/writing-a-source.md": 2,
}
# Their configurations need a server, a class or a tap. Those tests and test_singer sync them.
APPLIED_ELSEWHERE = (
    "docs/existing-tables.md",
    "docs/sources/singer.md",
    "docs/writing-a-source.md",
)
# test_service runs scripts/run, and the Compose file's commands, as there is no Docker engine.
# The other scripts are this suite, and the benchmarks.
NOT_RUN = ("scripts/", "docker compose")


def every(*languages):
    return [
        pytest.param(str(page.relative_to(ROOT)), text, id=f"{page.stem}-{language}-{number}")
        for page in PAGES
        for language in languages
        for number, text in enumerate(examples(page, language))
    ]


@pytest.fixture(scope="module")
def editor():
    jsonschema.Draft7Validator.check_schema(schema := json_schema())
    return jsonschema.Draft7Validator(schema)


def whole(written):
    """The configuration of which an example shows a part."""
    if written.keys() & {"columns", "transform"}:
        written = {"tables": {"t": written}}
    login = {"host": "localhost", "database": "shop", "user": "reader"}
    shop = {"service": "postgres", "config": login, "destination": "warehouse"}
    if not written.keys() & {"connections", "destinations"}:
        shop, written = shop | written, {}
    duckdb = {"service": "duckdb", "config": {"path": "warehouse.duckdb"}}
    return {"destinations": {"warehouse": duckdb}, "connections": {"shop": shop}} | written


@pytest.mark.parametrize(("page", "text"), every("yaml"))
def test_each_configuration_applies(page, text, project, editor, monkeypatch):
    if "analytics" in (
        written := yaml.safe_load(text)
    ):  # dbt's profile, which test_after_sync runs
        return
    editor.validate(document := whole(written))
    if page in APPLIED_ELSEWHERE:
        return
    for name in re.findall(r"\$\{(\w+)", text):
        monkeypatch.setenv(
            name,
            json.dumps(FakeSheets("https://oauth2.googleapis.com").key())
            if "SHEETS" in name
            else "a-long-secret-123",
        )
    (project.folder / "rules.py").write_text(example("docs/existing-tables.md", "python"))
    project.file.write_text(yaml.safe_dump(document))
    project.apply("--no-checks")
    exported = yaml.safe_load(project.do("export").stdout)
    editor.validate(exported)
    for section in ("destinations", "connections"):
        assert exported[section].keys() == document[section].keys()


@pytest.mark.parametrize(
    "wrong",
    [
        {"evry": "1h"},
        {"service": "postgress"},
        {"config": {"hots": "localhost"}},
        {"config": {"port": "many"}},
        {"tables": {"t": {"mode": "histroy"}}},
        {"tables": {"t": {"pattern": "*.csv"}}},
    ],
)
def test_an_editor_finds_mistakes(editor, wrong):
    assert editor.is_valid(whole({"config": {"port": "${PORT}", "password": 123}}))
    assert not editor.is_valid(whole(wrong))


def test_the_schema_needs_no_home(project, editor):
    assert json.loads(project.do("schema").stdout) == editor.schema
    assert not project.home.exists()


@pytest.fixture
def shop(project, source, duck, monkeypatch):
    """As the pages suppose it: synced three times, each with a change."""
    source.sql(SHOP)
    project.connect(source, duck)
    for number in (2, 3, 4):
        source.sql(f"INSERT INTO orders VALUES ({number})")
        project.sync()
    (project.folder / "analytics" / "models").mkdir(parents=True)
    monkeypatch.chdir(project.folder)
    return project


@pytest.fixture
def mail_url():
    (server := Controller(Sink(), "127.0.0.1", free_port())).start()
    yield f"mailto://127.0.0.1:{server.port}?from=headrace@example.com&to=ops@example.com"
    server.stop()


@pytest.fixture
def served(service, data, duck):
    (data / "orders.csv").write_text("id\n1\n2\n")
    service.connect("webhooks", duck, name="app", config={"token": "a-token-for-the-tests"})
    service.configuration = service.connect(data, duck)
    return service


@pytest.mark.parametrize(("page", "text"), every("sh"))
def test_each_command_works(page, text, request, monkeypatch):
    for line in text.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if line.startswith(NOT_RUN):
            assert program == "docker" or os.access(ROOT / program, os.X_OK)
        elif program == "export":
            for word in words:
                monkeypatch.setenv(*word.split("="))
        elif words == ["serve"]:
            assert request.getfixturevalue("service").http.get("/health").status_code == 200
        elif program == "curl":
            served = request.getfixturevalue("served")
            line = line.replace("http://localhost:8000", served.url)
            line = line.replace("KEY:SECRET", ":".join(served.key))
            token = {"HOOK_TOKEN": "a-token-for-the-tests"}
            answer = subprocess.check_output(line, shell=True, env=os.environ | token)
            assert json.loads(answer)["code"] == "Success"
        else:
            assert program == "headrace"
            run_headrace(words, request)
    if "HEADRACE_BLOBS" in text:
        assert blob_settings().bucket == "acme"


def run_headrace(words, request):
    shop = request.getfixturevalue("shop")
    if words[0] in ("backup", "restore"):  # these go by the control database's own file
        assert shop.call(*words).returncode == 0
        return
    if "--to" in words:
        words[-1] = json.loads(shop.do("history", "shop", "--json").stdout)["syncs"][1]["id"]
    if words[:2] == ["alerts", "add"]:
        words[-1] = request.getfixturevalue("mail_url")
    *words, file = words if ">" in words else [*words, ">", "output"]
    result = shop.run(*words[:-1], answer="y\n")
    assert result.exit_code == 0, result.output
    (shop.folder / file).write_text(result.stdout)


@pytest.mark.skipif("HEADRACE_TESTS_SET_UP" not in os.environ, reason="needs scripts/test")
def test_the_benchmarks_load_and_their_scripts_take_the_manuals_options():
    """To run them takes an hour."""
    for page, text in (each.values for each in every("sh")):
        for line in re.findall("(?m)^scripts/(?:benchmark|faults) +--.*", text):
            program, *words = shlex.split(line, comments=True)
            usage = subprocess.check_output([ROOT / program, "--help"], text=True)
            assert [word for word in words if not word.isdigit() and word not in usage] == [], page
    modules = ", ".join(f"benchmarks.{file.stem}" for file in ROOT.glob("benchmarks/[a-z]*.py"))
    modules = modules.replace("benchmarks.with_dlt", "benchmarks")  # it runs in dlt's environment
    subprocess.run([sys.executable, "-c", f"import {modules}"], cwd=ROOT, check=True)


def typed_from_the_guide(side, service, path, then=""):
    """What the guide's command prints, as the form fills it in for that path."""
    form = SettingsForm(registry.settings_class(side, service), None, {"path": str(path)})
    [line] = re.findall("(?s)```sh\n(.*?)```", fill(listing(side, service).guide, form, {}))
    require(shutil.which(program := line.split()[0]), program)
    return subprocess.check_output(line, shell=True, input=then, text=True)


@pytest.mark.parametrize(
    ("kind", "table"), [(DuckDBWarehouse, "shop.orders"), (SQLiteWarehouse, "shop__orders")]
)
def test_a_guides_command_opens_what_has_landed(project, data, kind, table):
    (data / "orders.csv").write_text("id\n40\n2\n")
    project.connect(data, warehouse := kind(project.folder / "Zoë's warehouse.db")).sync()
    asked = f".mode list\nSELECT sum(id) FROM {table};"
    answer = typed_from_the_guide("destination", warehouse.service, warehouse.path, asked)
    assert answer.split()[-1] == "42"


def test_the_guides_command_gives_a_sqlite_source_its_log(tmp_path):
    (file := SQLiteWarehouse(tmp_path / "Zoë's app.db")).sql("CREATE TABLE t (v)")
    typed_from_the_guide("source", "sqlite", file.path)
    assert file.sql("PRAGMA journal_mode") == [("wal",)]


def test_no_program_is_without_a_test():
    assert Counter(each.values[0] for each in every("python", "sql")) == PROGRAMS


@pytest.mark.parametrize(("page", "text"), every("json", "toml"))
def test_each_document_parses(page, text):
    assert (json.loads if text.startswith("{") else tomllib.loads)(text)


def test_the_clients_examples_run(served, duck, capsys):
    key, secret = served.key
    given = {"key": key, "secret": secret, "configuration": served.configuration}
    exec(example("docs/api.md", "python").replace("http://localhost:8000", served.url), given)
    assert capsys.readouterr().out == "2\n"
    exec(example("docs/sources/webhooks.md", "python"), given | {"frame": [{"id": 1}]})
    assert served.client.sync("app", wait=True).tables["signups"].inserted == 1


def test_the_readmes_configuration_syncs(source, project, duck, monkeypatch):
    source.sql("CREATE TABLE t AS SELECT 1 AS v")
    login = source.role("GRANT SELECT ON t TO {}")
    monkeypatch.setenv("SHOP_PASSWORD", login["password"])
    ours = f"port: {login['port']}, database: {login['database']}, user: {login['user']}"
    text = example("README.md", "yaml").replace("port: 5432, database: shop, user: reader", ours)
    project.file.write_text(text)
    monkeypatch.chdir(project.folder)
    exec(example("docs/configuration.md", "python"), ran := {})
    assert (ran["result"].status, duck.values("t", "v")) == ("success", [1])


def test_the_example_source_syncs(duck, tmp_path):
    defined = {}
    exec(example("docs/writing-a-source.md", "python", 1), defined)
    service = registry.destination_class("duckdb")
    for up_to in (3, 2):
        source = defined["Squares"](defined["SquaresSettings"](up_to=up_to))
        destination, choices = service(service.settings_class(**duck.config)), {"*": TableChoice()}
        keys = Keyring(["k" * 16])
        sync(
            Job("shop", "shop", source, destination, Choices(choices), b"", keys, tmp_path),
            Observer(),
        )
    assert duck.rows("squares", "square, _deleted", "TRUE") == [(1, False), (4, False), (9, True)]

"""A source of one's own, named as `module:Class`."""

import json
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headrace.client import ApiError, Client
from headrace.contract.added import DeclaredSettings
from headrace.contract.testkit.source import SourceKit
from tests.rig.docs import example

PAGE = "docs/writing-a-source.md"
TOKEN = "s3cret/t@ken"
DESTINATION = "destinations: {warehouse: {service: duckdb, config: {path: warehouse.duckdb}}}\n"
HEAD = "from headrace_connectors.python import SimpleSource\nclass Own(SimpleSource):\n"


class ShopServer(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["X-Token"] == TOKEN else 401)
            self.end_headers()
            self.wfile.write(json.dumps(self.server.items).encode())

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url, self.items = f"http://127.0.0.1:{self.server_port}", []

    def write(self, items):
        self.items = [{"id": key, "name": name} for key, name in items.items()]

    def source(self, token=TOKEN):
        exec(example(PAGE, "python"), defined := {})
        return defined["Shop"](defined["ShopSettings"](url=self.url, token=token))

    def broken_source(self):
        return self.source("wrong")


@pytest.fixture
def driver():
    with ShopServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def shop(driver, project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    (project.folder / "shop.py").write_text(example(PAGE, "python"))
    written = example(PAGE, "yaml").replace("https://shop.example.com", driver.url)
    project.file.write_text(DESTINATION + written)
    return driver


def own(project, body):
    (project.folder / "own.py").write_text(f"{HEAD}    keys = {{'t': 'id'}}\n    {body}\n")
    connection = "connections: {shop: {service: 'own:Own', destination: warehouse}}"
    project.file.write_text(DESTINATION + connection)
    return project


class TestTheExample(SourceKit):
    resends = True


def test_the_example_drifts_and_deletes(shop, project, duck):
    shop.items = [{"id": 1, "name": "a", "note": "x"}, {"id": 2, "name": "b"}]
    project.sync()
    shop.items = [{"id": 1, "name": "a", "tags": [1]}]
    assert project.sync().counts("items") == (0, 1, 1)
    rows = duck.rows("items", "id, note, tags, _deleted", "TRUE")
    assert rows == [(1, None, "[1]", False), (2, None, None, True)]
    assert project.sync().counts("items") == (0, 0, 0)


def test_its_secret_is_one_though_the_file_is_lost(shop, project):
    project.apply()
    (project.folder / "shop.py").unlink()
    exported = project.run("export").stdout
    assert f"service: {project.folder}/shop.py:Shop" in exported
    assert "token: ${SHOP_TOKEN}" in exported
    failed = project.run("sync")
    assert (failed.exit_code, "could not be imported" in failed.stderr) == (2, True)
    assert "It must be beside" in failed.stderr
    for code, cure in (
        ("def (", "Correct the error in it."),
        ("import absent", "Install `absent`"),
    ):
        (project.folder / "shop.py").write_text(code)
        assert cure in project.run("sync").stderr


def test_a_wrong_setting_is_named_and_nothing_is_stored(shop, project):
    project.file.write_text(project.file.read_text().replace("token:", "tokn:"))
    refused = project.run("apply", project.file)
    assert (refused.exit_code, "Did you mean `token`?" in refused.stderr) == (2, True)
    assert TOKEN not in refused.output
    assert "connections: {}" in project.run("export").stdout


@pytest.mark.parametrize(
    "body",
    [
        "import datetime; return [{'id': 1, 'v': datetime.date(2024, 1, 2)}]",
        "import pyarrow; yield pyarrow.table({'id': [1], 'v': pyarrow.array([19724], 'date32')})",
        "import polars as p; return p.DataFrame({'id': [1], 'v': [19724]}).cast({'v': p.Date})",
    ],
    ids=["dicts", "arrow", "frame"],
)
def test_rows_are_dicts_or_arrow(project, duck, body):
    own(project, f"def rows(self, table): {body}").sync()
    assert duck.rows("t", "id, v") == [(1, date(2024, 1, 2))]


def test_a_source_that_raises_half_way_deletes_nothing(project, duck):
    own(project, "def rows(self, table): yield from ({'id': n} for n in (1, 2))").sync()
    failed = own(project, "def rows(self, table): yield {'id': 1}; 1 / 0").attempt()
    assert "raised ZeroDivisionError, on line 4 of own.py" in failed.error
    assert duck.values("t", "id") == [1, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [("pass", "has no method `rows`"), ("def (", "SyntaxError"), ("pass\nOwn = 1", "not a source")],
)
def test_what_is_no_source_is_refused(project, body, message):
    refused = own(project, body).attempt()
    assert (refused.exit_code, message in refused.stderr) == (2, True)


def test_only_an_admin_has_code_run(service, duck, tmp_path):
    ran = tmp_path / "ran"
    (tmp_path / "own.py").write_text(
        f"{HEAD}    keys = {{'t': []}}\n    rows = lambda *_: [{{'v': 1}}]\nopen('{ran}', 'w')"
    )
    entry = {"service": f"{tmp_path}/own.py:Own", "destination": "warehouse", "every": "manual"}
    service.client.apply(
        {"destinations": {"warehouse": {"service": "duckdb", "config": duck.config}}}
    )
    editor = Client(service.url, *service.new_key("editor"))
    with pytest.raises(ApiError, match="Only an admin"):
        editor.apply({"connections": {"shop": entry}})
    assert not ran.exists()
    service.client.apply({"connections": {"shop": entry}})
    with pytest.raises(ApiError, match="Only an admin"):
        editor.apply({"connections": {"other": entry}})
    assert editor.sync("shop", wait=True).tables["t"].inserted == 1


def test_declared_settings_are_typed_and_keep_what_they_do_not_know_secret():
    login = {"type": "object", "properties": {"key": {"type": "string", "secret": True}}}
    limits = {"type": "object", "properties": {"most": {"type": ["integer", "null"]}}}
    properties = {"json": {"type": "boolean"}, "n": {"type": "integer"}}
    model = DeclaredSettings.of({"properties": properties | {"login": login, "limits": limits}})
    given = {"json": "true", "n": "many", "login": {"key": "007"}, "limits": {"most": "5"}}
    settings = model.model_validate(given | {"other": "x"})
    assert settings.public() == {"json": True, "n": "many", "limits": {"most": "5"}}
    assert settings.secrets() == {"login": '{"key": "007"}', "other": "x"}
    assert settings.values() == given | {"json": True, "limits": {"most": 5}, "other": "x"}


def test_print_in_a_function_leaves_json_output_whole(project):
    own(project, "def rows(self, table): print('fetching'); yield {'id': 1}")
    assert "fetching" in project.sync().stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def rows(self, table): yield {'id': 1, 'tags': {1, 2}}", "cannot be stored"),
        ("keys = ['t']; rows = lambda *_: []", "is a dict of tables"),
    ],
    ids=["set", "keys"],
)
def test_a_slip_is_named(project, body, message):
    assert message in own(project, body).attempt().stderr

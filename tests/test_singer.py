"""Singer taps: installed, run and added to the catalogue."""

import json
import os
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from headrace.client import ApiError, Client
from headrace.contract import Checkpoint, Rows, Selection, registry
from headrace.contract.added import DeclaredSettings
from headrace.contract.testkit.source import Replica, SourceKit
from headrace.control.models import AddedSource
from headrace_connectors.singer import Singer
from tests.rig import taps
from tests.rig.browser import browsing
from tests.rig.docs import example
from tests.rig.service import Service, require, until
from tests.rig.taps import CLASSIC, ITEM, SCHEMA, WHOLE, activate, record, state, stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="taps run only on Linux")

SECRET = "s3cret/t@ken"
DELETING = ITEM | {"_sdc_deleted_at": {"type": ["null", "string"], "format": "date-time"}}
DESTINATION = "destinations: {warehouse: {service: duckdb, config: {path: warehouse.duckdb}}}\n"


@pytest.fixture(scope="module", autouse=True)
def wheels(tmp_path_factory):
    taps.package(folder := tmp_path_factory.mktemp("wheels"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("PIP_NO_INDEX", "1")
        patch.setenv("PIP_FIND_LINKS", f"{folder} {taps.REAL}")
        yield folder


@pytest.fixture(scope="module")
def classic(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classic")
    return made(Singer.describe(CLASSIC, folder), folder)


@pytest.fixture
def tap(classic, project):
    """Already in the catalogue, which spares each test an install."""
    project.run("export")  # which makes the home
    AddedSource.objects.create(service=CLASSIC, facts=json.dumps(asdict(classic.added)))
    (folder := registry.shelf.folder(CLASSIC)).parent.mkdir()
    folder.symlink_to(classic.folder)
    return taps.Scripted(project.folder)


@pytest.fixture
def real_taps():
    require((taps.REAL / "installed").exists(), "tap-jsonl")


def made(added, folder):
    own = {"added": added, "folder": folder, "settings_class": DeclaredSettings.of(added.schema)}
    return type("Tap", (Singer,), own)


def opened(kind, **config):
    return kind(kind.settings_class(**config))


class Driver(taps.Scripted):
    def write(self, items):
        self.plays(stream(*(record(key, name=name) for key, name in items.items()), metadata=WHOLE))

    def source(self):
        return opened(self.kind, **self.config())

    def broken_source(self):
        return opened(self.kind, script=f"{self.folder}/{SECRET}")


class TestTheKit(SourceKit):
    resends = True

    @pytest.fixture
    def driver(self, classic, tmp_path):
        (driver := Driver(tmp_path)).kind = classic
        return driver


def test_a_failing_tap_keeps_its_last_state_and_stops_no_other_stream(tap, project, duck):
    failing = stream(record(1), state(1), record(2), {"fail": "the quota is spent"})
    other = stream(record(7), state(7), name="other")
    failed = project.connect(tap.plays(failing, other), duck).attempt()
    assert (failed.exit_code, duck.values("items", "id"), duck.values("other", "id")) == (
        1,
        [1],
        [7],
    )
    assert re.search("exited with code 1.*RuntimeError: the quota is spent»", failed.error)
    tap.plays(stream(record(2), state(2)), other)
    project.sync()
    assert [run["state"] for run in tap.runs()] == [None, None, {"at": 1}, {"at": 7}]
    project.sync("--full")
    assert duck.values("items", "id") == [1, 2]  # it may begin at a start date


def test_a_whole_stream_loses_rows_only_when_it_is_read_to_its_end(tap, project, duck):
    def attempt(*says):
        return project.connect(tap.plays(stream(*says, metadata=WHOLE)), duck).attempt()

    attempt(record(1), record(2), state(2))
    assert attempt(record(1), state(1), {"fail": "gone"}).exit_code == 1
    assert "not a Singer message" in attempt(record(1), '{"type": "REC').error
    assert attempt().counts("items") == (0, 0, 0)  # it never came to the stream
    assert attempt(record(1)).counts("items") == (0, 0, 1)
    assert attempt(SCHEMA).counts("items") == (0, 0, 1)
    assert {run["state"] for run in tap.runs()} == {None}


def test_a_new_version_replaces_the_old_once_it_is_activated(tap, project, duck, small_commits):
    def left(*says):
        project.connect(tap.plays(stream(*says)), duck).attempt()
        return duck.values("items", "id")

    assert left(activate(1), record(1, 1), record(2, 1), state("first")) == [1, 2]
    assert left(activate(1), record(3, 1), state("changes")) == [1, 2, 3]
    assert left(activate(2), record(1, 2), state("half"), {"fail": ""}) == [1, 2, 3]
    assert left(record(1, 2), state("half"), record(3, 2), activate(2)) == [1, 3]
    assert tap.runs()[-1]["state"] == {"at": "changes"}
    assert left(record(1, 3)) == [1, 3]
    assert left(record(3, 3), activate(3)) == [1, 3]  # not all of it came in this run


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_reported_deletions_apply_in_order(tap, project, duck, mode):
    def left(*says):
        tables = {"items": {"mode": mode}}
        project.connect(tap.plays(stream(*says, fields=DELETING)), duck, tables).sync()
        return duck.rows("items", "id, name", "_active" if mode == "history" else "NOT _deleted")

    one, two = (record(n, 1, _sdc_deleted_at="2024-01-02T03:04:05Z") for n in (1, 2))
    left(*(record(n, 1, name=name) for n, name in enumerate("abc", 1)), activate(1))
    assert left(one, two, record(2, 1, name="back")) == [(2, "back"), (3, "c")]
    assert left(record(3, 2, name="c"), activate(2)) == [(3, "c")]


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_a_stream_that_reports_deletions_can_change_its_key(tap, project, warehouse, mode):
    first = [record(n, name=name) for n, name in enumerate("abc")]
    project.connect(
        tap.plays(stream(*first, fields=DELETING)), warehouse, {"items": {"mode": mode}}
    ).sync()
    gone = record(1, name="b", _sdc_deleted_at="2024-01-01T00:00:00Z")
    tap.plays(stream(first[0], gone, fields=DELETING))
    project.connect(tap, warehouse, {"items": {"primary_key": ["name"], "mode": mode}}).sync()
    live = "_active" if mode == "history" else "NOT _deleted"
    assert warehouse.values("items", "name", live) == ["a", "c"]


def test_a_record_that_stops_meeting_the_filter_is_deleted(tap, project, duck):
    tables = {"items": {"filter": "loud <> 'B'", "transform": {"loud": {"sql": "upper(name)"}}}}
    for last, left in (("c", ["A", "C"]), ("b", ["A"])):
        tap.plays(stream(record(1, name="a"), record(2, name=last), fields=DELETING))
        project.connect(tap, duck, tables).sync()
        assert duck.values("items", "loud") == left


def test_numbers_are_exact_and_what_defies_its_schema_is_kept(tap, project, warehouse):
    fields = {
        "id": {"type": "integer"},
        "count": {"type": ["integer", "null"]},
        "price": {"type": "number"},
        "seen": {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "null"}]},
        "born": {"type": "string", "format": "date"},
        "flag": {"type": "boolean"},
        "tags": {"type": "array"},
    }
    exact = (
        '{"type": "RECORD", "stream": "items", "record": {"id": 1, "count": 18446744073709551616, '
        '"price": 0.12345678901234567891, "seen": "2024-01-02T03:04:05.5+01:00", "flag": true, '
        '"born": "2024-01-02T00:00:00Z", "tags": [1.10000000000000000001, NaN], "extra": "x"}}'
    )
    odd = {"count": "many", "price": "N/A", "seen": "2024-01-02T25:00:00", "born": "2024-02-30"}
    project.connect(tap, warehouse)
    tap.plays(stream(exact, record(2, flag="maybe", tags="none", **odd), fields=fields))
    project.sync()
    moment = "seen AT TIME ZONE 'UTC'"
    assert warehouse.rows("items", f"count, price, {moment}, born, extra", "id = 1") == [
        (
            2**64,
            Decimal("0.12345678901234567891"),
            datetime(2024, 1, 2, 2, 4, 5, 500_000),
            date(2024, 1, 2),
            "x",
        )
    ]
    tags = [text.replace(" ", "") for text in warehouse.values("items", "tags::text")]
    assert set(tags) == {'[1.10000000000000000001,"NaN"]', '"none"'}
    assert warehouse.values("items", "flag") == ["maybe", "true"]
    assert json.loads(*warehouse.values("items", "_rescued::text", "id = 2")) == odd
    tap.plays(stream(record(1), fields=fields))
    project.sync()
    assert warehouse.values("items", "extra") == [None, None]
    assert warehouse.values("items", "flag") == ["maybe", None]


def test_only_what_is_chosen_is_asked_for(tap, project, duck):
    child = stream(record(1, name="private"), metadata={"parent-tap-stream-id": "parent"})
    tap.plays(stream(record(9), name="parent"), child, stream(name="other"))
    project.connect(tap, duck, {"items": {"columns": {"name": "block"}}}).sync()
    [run] = tap.runs()
    assert [
        (entry["stream"], *each["breadcrumb"][1:])
        for entry in run["catalog"]["streams"]
        for each in entry["metadata"]
        if each["metadata"]["selected"]
    ] == [("parent",), ("parent", "id"), ("items",), ("items", "id")]
    assert (duck.values("items", "id"), "private" in duck.dump()) == ([1], False)


def test_records_that_would_be_missed_fail_their_stream(tap, project, duck):
    renamed = stream(record(1) | {"stream": "alias"})
    failed = project.connect(
        tap.plays(renamed, stream({"type": "BATCH"}, name="b")), duck
    ).attempt()
    assert re.search("(?s)did not list.*batch_config", failed.error)


def test_secrets_reach_the_tap_and_nothing_else(tap, project, duck, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "ours")
    config = {"config_json": json.dumps({"login": {"key": SECRET}, "page": 5})}
    config |= {"ids": ["007"], "sandbox": False, "account": "12"}
    tap.plays(stream(record(1), state("a bookmark"), {"fail": f"{SECRET} ?{quote(SECRET)}"}))
    failed = project.connect(tap, duck, config=config).attempt()
    assert "RuntimeError: ****** ?******" in failed.error
    project.attempt()
    run = tap.runs()[-1]
    given = {"login": {"key": SECRET}, "page": 5, "ids": ["007"], "sandbox": False, "account": "12"}
    assert (run["config"], run["state"]) == (given | tap.config(), {"at": "a bookmark"})
    assert not {"WAREHOUSE_PASSWORD", "HEADRACE_HOME", "PIP_FIND_LINKS"} & run["env"].keys()
    written = f"{run['argv']}{project.home_bytes()}{duck.dump()}{project.run('export').stdout}"
    assert not re.search("s3cret|a bookmark", written)


RENEWING = """#!{python} -IS
import json, os, pathlib, sys
file = pathlib.Path(sys.argv[sys.argv.index("--config") + 1])
config = json.loads(file.read_text())
issued = pathlib.Path(config["script"]).with_name("issued")
if config["login"]["refresh_token"] != issued.read_text():
    sys.exit("invalid_grant")
config["login"]["refresh_token"] = f"renewed-{{os.getpid()}}"
issued.write_text(config["login"]["refresh_token"])
file.write_text(json.dumps(config | {{"start_date": config["start_date"] + " moved"}}))
print("now", issued.read_text(), file=sys.stderr, flush=True)
if issued.with_name("down").exists():
    sys.exit(1)
os.execv("{tap}", ["tap", *sys.argv[1:]])
"""


@pytest.fixture
def renewing(tap, classic):
    """The same tap, which at every run first spends its refresh token and writes back the next."""
    installed = json.loads(next(classic.folder.glob("*/receipt.json")).read_text())
    (folder := registry.shelf.folder(CLASSIC)).unlink()
    (program := folder.resolve() / "1/tap").parent.mkdir(parents=True)
    program.write_text(RENEWING.format(python=sys.executable, tap=installed["executable"]))
    program.chmod(0o700)
    program.with_name("receipt.json").write_text(
        json.dumps(installed | {"executable": str(program)})
    )
    return tap


def test_a_token_that_the_tap_writes_back_is_kept(renewing, project, duck):
    def attempt(token, start_date, client_secret="one"):
        login = {"refresh_token": token, "client_secret": client_secret}
        config = {"login": login, "start_date": start_date}
        return project.connect(renewing, duck, config=config).attempt()

    issued, down = (renewing.folder / name for name in ("issued", "down"))
    renewing.plays(stream(record(1)))
    issued.write_text("first")
    assert attempt("first", "2024").counts("items") == (1, 0, 0)
    assert renewing.runs()[-1]["config"]["start_date"] == "2024 moved"  # by that run alone

    down.touch()
    assert "now ******" in project.attempt().error
    down.unlink()
    assert attempt("first", "2025", "two").exit_code == 0
    assert renewing.runs()[-1]["config"]["login"]["client_secret"] == "two"
    assert issued.read_bytes() not in project.home_bytes()

    issued.write_text("second")
    assert attempt("second", "2025").exit_code == 0


def test_a_silent_tap_is_ended_with_its_sync(tap, project, duck):
    failed = project.connect(tap.plays(stream({"hang": 1})), duck, timeout=1).attempt()
    assert "has not answered" in failed.error
    until(lambda: not any(map(taps.is_running, tap.hanging())), 10)


def test_a_killed_sync_leaves_no_tap_running(project, duck):
    tap = taps.Scripted(project.folder).plays(stream({"hang": 1}))
    with project.spawn("sync", "-f", project.connect(tap, duck).file) as sync:
        assert all(map(taps.is_running, until(tap.hanging)))
        sync.kill()
    until(lambda: not any(map(taps.is_running, tap.hanging())), 10)


def test_memory_and_checkpoints_do_not_follow_the_stream(classic, tmp_path):
    source = opened(classic, **taps.Scripted(tmp_path).plays(stream({"flood": 30_000})).config())
    [table], rows, checkpoints = source.discover(), 0, 0
    tracemalloc.start()
    for message in source.read([Selection(table, table.columns, table.key)], {}, Replica()):
        rows += message.batch.num_rows if isinstance(message, Rows) else 0
        checkpoints += isinstance(message, Checkpoint)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (rows, peak < 12 << 20, checkpoints < 100) == (30_000, True, True)


def test_workers_install_the_recorded_version_once(classic, tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        taps.package(tmp_path, version)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    kind = made(classic.added, tmp_path / "folder")
    (killed := kind.folder / "1/bin").mkdir(parents=True)
    config = taps.Scripted(tmp_path).plays(stream()).config()
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: opened(kind, **config).discover(), range(2)))
    installed = [each.name for each in kind.folder.glob("*/lib/*/*/*.dist-info")]
    assert (installed, killed.exists()) == (["tap_classic-1.0.dist-info"], False)
    assert Singer.describe(CLASSIC, kind.folder).version == "2.0"


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("tap-classic", "Write `singer:PACKAGE`"),
        ("singer:--pre", "not a tap's package"),
        ("singer:tap-classic --pre", "not a tap's package"),
        ("singer:tap @ https://me:word@127.0.0.1/tap.whl", "has a login"),
        ("singer:tap-absent", "No matching distribution"),
        ("singer:library", "has no command"),
    ],
)
def test_what_is_no_tap_is_refused(project, wheels, service, message):
    taps.package(wheels, name="library", command="")
    refused = project.run("source", "add", service)
    assert (refused.exit_code > 0, message in refused.stderr) == (True, True), refused.stderr
    assert project.run("source", "list").stdout == ""


def test_the_commands_list_and_remove(tap, project, duck, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "shop.py").write_text(example("docs/writing-a-source.md", "python"))
    assert project.run("source", "add", "shop:Shop").exit_code == 0
    listed = project.run("source", "list").stdout.splitlines()
    assert [re.split(r"\s{2,}", line.strip()) for line in listed if re.search(r"\w", line)] == [
        ["Source", "Version", "About"],
        ["singer:tap-classic", "1.0", "Says what its script says"],
        [f"{project.folder}/shop.py:Shop", "The items of our shop."],
    ]
    assert project.run("source", "remove", "shop:Shop").exit_code == 0
    applied = project.connect(tap.plays(stream()), duck).run("apply", project.file)
    assert "Nothing has been read with this login" in applied.stderr
    assert "still uses" in project.run("source", "remove", CLASSIC).stderr


def test_tap_jsonl_as_in_the_manual(real_taps, project, data, duck):
    written = example("docs/sources/singer.md", "yaml").replace("/srv/exports", str(data))
    project.file.write_text(DESTINATION + written)
    (data / "a.jsonl").write_text('{"id": 1, "paid": 1.25, "day": "2024-01-02", "to": {"a": 1}}\n')
    assert project.sync().counts("orders") == (1, 0, 0)
    assert duck.rows("orders", 'paid, day, "to"') == [(1.25, date(2024, 1, 2), '{"a":1}')]
    assert project.sync().counts("orders") == (0, 0, 0)
    project.file.write_text(re.sub(".*path: .*jsonl.*\n", "", project.file.read_text()))
    assert "config.path: The tap needs this setting." in project.attempt().stderr


def test_tap_github_resumes_a_child_stream(real_taps, project, duck):
    """With no token, since the tap would test one against GitHub itself."""
    when = "2024-01-02T03:04:05Z"
    repository = {"id": 5, "name": "r", "owner": {"login": "o"}, "updated_at": when}
    issue = {"id": 1, "type": None, "title": "Leak", "body": "", "updated_at": when}
    with taps.github({"/orgs/o/repos": [repository], "/repos/o/r/issues": [issue]}) as server:
        config = {"organizations": ["o"], "api_url_base": server.url}
        tap = SimpleNamespace(service="singer:meltanolabs-tap-github", config=lambda: config)
        project.connect(tap, duck, {"issues": {}}).sync()
        issue |= {"title": "Fixed", "updated_at": "2024-02-02T00:00:00Z"}
        assert project.sync().counts("issues") == (0, 1, 0)
    assert "since=2024-01-02T03" in server.asked[-1]
    assert duck.rows("issues", "repo, title") == [("r", "Fixed")]
    unmarked = {"auth_token": SECRET, "auth_app_keys": [SECRET], "org_auth_app_keys": {"o": []}}
    settings = registry.settings_class("source", tap.service)(**unmarked, user_agent="us")
    assert settings.public() == {"user_agent": "us"}


def test_an_admin_adds_taps_by_the_api_and_the_dashboard(tmp_path, duck):
    by_url = f"{CLASSIC} @ {taps.package(tmp_path).as_uri()}#egg=tap-classic"
    script = taps.Scripted(tmp_path).plays(stream(record(1))).config()
    with Service(tmp_path) as service, browsing(service.serve()) as dashboard:
        admin, editor = service.client, Client(service.url, *service.new_key("editor"))
        admin.apply({"destinations": {"warehouse": {"service": "duckdb", "config": duck.config}}})
        with pytest.raises(ApiError, match="Only an admin"):
            editor.request("POST", "metadata/connector-types", {"service": CLASSIC})
        added = admin.request("POST", "metadata/connector-types", {"service": CLASSIC})
        assert (added["name"], *added["config"]["properties"]) == ("tap-classic", "config_json")

        dashboard.join().page.goto("/add/connection")
        dashboard.fill(Package_or_class="singer:tap-absent")
        dashboard.press("Add source")
        dashboard.sees("could not be installed")
        dashboard.inspect("catalogue-added")
        dashboard.press(f"Remove {CLASSIC}")
        dashboard.sees("leaves the catalogue")
        dashboard.inspect("remove-source")
        dashboard.press("Remove")
        dashboard.sees("is removed")
        dashboard.fill(Package_or_class=by_url)
        dashboard.press("Add source")
        dashboard.fill(Settings_as_JSON=json.dumps(script))
        dashboard.inspect("connect-tap")
        dashboard.press("Save & test")
        dashboard.sees("All checks passed")
        dashboard.follow("Choose tables")
        dashboard.sees("items")
        for page in ("", "connections/tap_classic", "connections/tap_classic/setup"):
            dashboard.page.goto(f"/{page}")
            dashboard.sees("tap-classic")

        path = f"metadata/connector-types/{quote(by_url, safe='')}"
        assert editor.request("GET", path)["id"] == by_url
        with pytest.raises(ApiError, match="still uses"):
            admin.request("DELETE", path)
        admin.request("DELETE", "connections/tap_classic")
        admin.request("DELETE", path)
        assert list(service.home.glob("added/*/*/bin")) == []

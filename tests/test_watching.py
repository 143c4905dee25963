"""The commands that show and hold up connections, on the home and on a server; and `people`."""

import json
import re
from types import SimpleNamespace

import pytest

from headrace.cli import terminal
from headrace.control.accounts import invitation_for
from headrace.control.models import Connection, User
from headrace_connectors import demo
from tests.rig.postgres import free_port

TABLES = {"*": {}, "people": {"primary_key": ["id"], "columns": {"email": "hash"}}, "tmp": False}


@pytest.fixture(params=["home", "server"])
def run(request, project, data, duck):
    (data / "people.csv").write_text("id,email\n1,ada@example.com\n")
    (data / "tmp.csv").write_text("v\n1\n")
    place = []
    if request.param == "server":
        service = request.getfixturevalue("service")
        place = ["--url", service.url, "--key", service.key[0], "--secret", service.key[1]]
    project.connect(data, duck, TABLES, every="manual").apply(*place)
    return lambda *words: project.run(*words, *place)


def test_a_connection_is_followed_from_the_shell(run, data, duck):
    def printed(*words):
        [found] = json.loads(run(*words, "--json").stdout).values()
        return found

    assert [each["status"] for each in printed("status")] == ["not synced"]
    assert "has no sync yet" in run("logs", "shop").stderr
    assert "Sync it first" in run("rows", "shop", "people").stderr
    assert [tuple(each.values()) for each in printed("tables", "shop")] == [
        ("people", "shop.people", ["id"], {"id": "keep", "email": "hash"}, ""),
        ("tmp", "", [], {"v": "keep"}, ""),
    ]
    assert re.search(r"people +shop.people +id +id, email \(hash\)", run("tables", "shop").stdout)

    run("sync", "shop")
    [row] = json.loads(run("rows", "shop", "people", "--json").stdout)["rows"]
    assert (row["id"], len(row["email"])) == ("1", 64)
    assert re.search(rf"1 +{row['email']}", run("rows", "shop", "people").stdout)
    assert "It has: people." in run("rows", "shop", "tmp").stderr
    (data / "bad.csv").write_text('v\n"open\n')
    run("sync", "shop")
    failed, first = printed("history", "shop")
    assert (failed["status"], first["tables"]["people"]["inserted"]) == ("failed", 1)
    assert re.search(rf"{first['id']} +success .* 1 +0 +0", run("history", "shop").stdout)
    assert re.search(r"Failed +shop +files .*when asked(?s:.*)bad.csv", run("status").stdout)
    assert re.search("error +bad: bad.csv", run("logs", "shop").stdout)
    assert "created shop.people" in run("logs", "shop", "--sync", first["id"]).stdout
    assert "is of `shop`" in run("logs", "other", "--sync", first["id"]).stderr
    assert "no such sync" in run("logs", "shop", "--sync", 999).stderr

    run("pause", "shop")
    assert [(s["status"], s["waits"]) for s in printed("status", "shop")] == [
        ("paused", "once resumed")
    ]
    run("resume", "shop")
    assert [each["status"] for each in printed("status")] == ["failed"]
    assert "No sync is queued" in run("cancel", "shop").stderr
    for command in (
        "status",
        "history",
        "logs",
        "tables",
        "tasks",
        "upload",
        "pause",
        "resume",
        "cancel",
    ):
        refused = run(command, "shpo")
        assert (refused.exit_code, "Did you mean `shop`?" in refused.stderr) == (2, True), command

    odd = data / "ü 100%?.csv"
    odd.write_text("v\n1\n")
    assert "does not read uploads" in run("upload", "shop", odd).stderr
    made = run("upload", "sent", odd, data / "tmp.csv", "--destination", "warehouse")
    assert "headrace resume sent" in made.stderr
    run("upload", "sent", "--remove", odd.name)
    assert "has no file" in run("upload", "sent", "--remove", odd.name).stderr
    assert re.findall(r"(\S+\.csv) +(\d+)", run("upload", "sent").stdout) == [("tmp.csv", "4")]
    run("resume", "sent"), run("sync", "sent")
    assert duck.sql("SELECT v FROM sent.tmp") == [(1,)]


def test_a_queued_sync_is_cancelled(project, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    project.connect(data, duck).apply()
    sync = Connection.objects.get().syncs.create(trigger="api")
    project.do("cancel", "shop")
    sync.refresh_from_db()
    assert sync.status == "cancelled"


def test_people_are_invited_again_and_removed(project):
    first = project.do("people", "invite", "Ada@example.com", "--role", "admin").stdout
    again = project.do("people", "invite", "ada@example.com").stdout
    assert [bool(invitation_for(link.strip().split("/")[-1])) for link in (first, again)] == [
        False,
        True,
    ]
    assert "last admin" in project.run("people", "remove", "ada@example.com").stderr
    assert "not an email address" in project.run("people", "invite", "bob").stderr
    project.do("people", "invite", "bob@example.com")
    assert re.search("bob@example.com +editor +invited", project.do("people", "list").stdout)
    project.do("people", "disable", "bob@example.com")
    assert "switched off" in project.do("people", "list").stdout
    project.do("people", "enable", "bob@example.com")
    assert User.objects.get(email="bob@example.com").is_active
    project.do("people", "remove", "bob@example.com")
    assert list(User.objects.values_list("email", "role")) == [("ada@example.com", "admin")]
    trail = project.do("audit", "--limit", 1).stdout
    assert re.findall(r"(\w+) user (\S+)", trail) == [("remove", "bob@example.com")]


def test_one_table_is_read_again(run, data, duck):
    (data / "other.csv").write_text("v\n1\n")
    run("sync", "shop")
    duck.sql("UPDATE shop.people SET email = 'by hand'; UPDATE shop.other SET v = 2")
    assert "Did you mean `people`?" in run("sync", "shop", "--full", "--table", "peple").stderr
    assert run("sync", "shop", "--full", "--table", "people").exit_code == 0
    assert (duck.values("people", "length(email)"), duck.values("other", "v")) == ([64], [2])

    run("verify", "shop")
    [[task, status]] = re.findall(r"(\d+) +verify +(\w+)", run("tasks", "shop").stdout)
    assert (status, "other: different" in run("tasks", "shop", "--task", task).stdout) == (
        "differs",
        True,
    )


def test_a_newcomers_slips_get_their_cure(project, duck):
    project.connect(SimpleNamespace(service="demo", config=dict), duck)
    assert "`sync` takes one after -f" in project.run("sync", project.file).stderr
    project.do("apply", "-f", project.file)
    assert "To bring it up to date: headrace sync shop" in project.run("verify", "shop").stderr


def test_the_demo_can_be_proven(project, duck, monkeypatch):
    project.connect(SimpleNamespace(service="demo", config=dict), duck)
    for now in (600, 1_500):
        monkeypatch.setattr(demo, "time", SimpleNamespace(time=lambda now=now: 864_000 + now))
        project.sync()
    assert project.verify()[:2] == (0, "success")


def test_a_destination_that_is_away_is_named(project, source, pg):
    source.sql("CREATE TABLE t AS SELECT 1 AS v")
    pg.config = pg.config | {"port": free_port()}
    project.connect(source, pg).apply("--no-checks")
    assert "The destination: Could not connect" in project.run("sync", "shop").stderr


def test_a_narrow_terminal_loses_no_digit_and_no_column(monkeypatch, capsys):
    monkeypatch.setattr(terminal.results, "width", 30)
    terminal.show_table(("Sync", "Table", "Rows"), [("1234567890", "[b]" + "x" * 40, 123_456_789)])
    printed = capsys.readouterr().out
    assert (printed.count("x"), printed.split()[4:7]) == (
        40,
        ["1234567890", "[b]xxxx", "123,456,789"],
    )


def test_a_destination_that_cannot_be_opened_is_called_so(project, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    project.connect(data, duck).sync()
    duck.path.write_text("not a database")
    for command in (("tables", "shop"), ("rows", "shop", "t"), ("verify", "shop"), ("sync",)):
        assert "The destination: DuckDB cannot open" in project.run(*command).stderr, command

"""What the dashboard's server does, whatever a browser sends it."""

import io
import json
import os
import re
from datetime import timedelta
from html import unescape
from urllib.parse import unquote

import pytest
from django import db
from django.conf import settings
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from headrace.contract import registry
from headrace.contract.catalogue import listings
from headrace.contract.servers.postgres import PostgresServer
from headrace.control import accounts, errands, questions, retention, store, syncs, uploads
from headrace.control.models import Applied, AuditEvent, Connection, Destination, Errand, Sync, User
from headrace.engine.personal import looks_personal
from headrace_frontend import urls
from headrace_frontend.guide import filled
from headrace_frontend.settings_form import SettingsForm
from headrace_frontend.tags import icon, prose, said
from tests.rig import crowd, postgres

HTMX = {"headers": {"HX-Request": "true"}}


@pytest.fixture
def signed_in(project):
    settings.SECRET_KEY = "for the tests"
    project.run("export")  # which makes the home

    def browser(role):
        client = Client()
        client.force_login(User.objects.get_or_create(email=f"{role}@example.com", role=role)[0])
        return client

    return browser


def run_queued():
    for sync in Sync.objects.filter(status=Sync.QUEUED):
        syncs.run_queued(sync.id)


def answered(client, response):
    """The fragment that the page would get by polling, once a worker has done its errand."""
    path, errand = re.search(r'hx-get="([^"]*)\?errand=(\d+)"', response.text).groups()
    errands.run(int(errand))
    return client.get(path, {"errand": errand}, **HTMX)


def every_path(patterns, prefix="/"):
    values = {
        "sync_id": 1,
        "task_id": 1,
        "user_id": 1,
        "service": "files",
        "setting": "url",
        "key": "k",
    }
    for pattern in patterns:
        path = prefix + str(pattern.pattern)
        if hasattr(pattern, "url_patterns"):
            yield from every_path(pattern.url_patterns, path)
        elif not re.match("/(join|login|logout|password|v1)", path):
            name = "warehouse" if "destinations" in path else "shop"
            yield re.sub(r"<(?:\w+:)?(\w+)>", lambda m, n=name: str(values.get(m[1], n)), path)


def test_each_role_is_refused_what_it_may_not_do(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).sync()
    viewer, editor, paths = (
        signed_in("viewer"),
        signed_in("editor"),
        list(every_path(urls.urlpatterns)),
    )
    trail = AuditEvent.objects.count()
    for path in paths:
        assert Client().get(path).url.startswith("/login"), path
        assert Client().post(path).url == "/login", path
        assert viewer.post(path).status_code in (403, 405), path
        if re.match("/(people|keys|audit|system|alerts|add/local)", path):
            assert {editor.get(path).status_code, editor.post(path).status_code} <= {403, 405}
    assert (AuditEvent.objects.count(), Sync.objects.count()) == (trail, 1)
    readable = {path for path in paths if viewer.get(path).status_code not in (403, 405)}
    assert {path.removeprefix("/connections/shop") for path in readable} == {
        *("/", "/jump", "/destinations", "/destinations/warehouse"),
        *("", "/head", "/syncs/1", "/logs", "/logs.txt", "/setup", "/verify", "/tasks/1"),
        *("/schema", "/schema/discover", "/schema/tables", "/schema/table"),
    }


def test_nonsense_in_any_field_gets_an_answer(signed_in, project, source, duck):
    source.sql("CREATE TABLE t (id int)")
    project.connect(source, duck).sync()
    questions.discover("shop")
    admin = signed_in("admin")
    fields = "q status page level sync before errand table show edits kind stop cron timezone do"
    fields += " setting url name destination schema timeout config-port config-url email role"
    for path in every_path(urls.urlpatterns):
        for junk in ("9" * 30, "\0", "-1", "[[[]]]", "0001-01-01T00:00+23:00", "²"):
            given = dict.fromkeys(fields.split(), junk)
            assert admin.get(path, given).status_code < 500
            if not path.endswith(("/delete", "/remove")):
                assert admin.post(path, given).status_code < 500


def test_each_page_makes_as_many_queries_however_much_there_is(signed_in, project):
    def counts(connections, syncs_each, tables):
        Connection.objects.all().delete()
        Applied.objects.all().delete()
        crowd.fill(project.folder, connections, syncs_each, tables)
        for path in crowd.pages():
            with CaptureQueriesContext(db.connection) as queries:
                assert admin.get(path).status_code == 200
            yield len(queries)

    admin = signed_in("admin")
    few, many = list(counts(40, 25, 8)), list(counts(120, 45, 130))
    assert many == few


def test_a_stored_secret_is_in_no_page_and_no_errand(signed_in, project, source, duck):
    source.sql("CREATE TABLE t AS SELECT 'a landed value' AS v")
    project.connect(source, duck).sync()
    admin, form = signed_in("admin"), {f"config-{k}": v for k, v in source.config().items()}
    form |= {"destination": "warehouse", "config-password": "", "setting": "schemas"}
    pages = [admin.get(path) for path in every_path(urls.urlpatterns) if "txt" not in path]
    pages += [
        admin.post("/connections/shop/setup", form | {"do": do}) for do in ("guide", "look_up")
    ]
    assert 'value="public"' in answered(admin, pages[-1]).text
    pages.append(
        admin.post("/connections/shop/setup", form | {"config-password": postgres.PASSWORD})
    )
    assert "All checks passed" in answered(admin, pages[-1]).text
    assert [page for page in pages if postgres.PASSWORD in page.text] == []

    for errand in Errand.objects.all():
        errands.run(errand.id)
    stored = str(list(Errand.objects.values_list()))
    assert ("first_rows" in stored, "landed value" in stored) == (True, False)

    elsewhere = form | {"do": "look_up", "config-host": "localhost"}
    assert "Enter the password again" in admin.post("/connections/shop/setup", elsewhere).text


def test_a_viewer_can_neither_read_nor_search_what_a_server_said(signed_in, project, source, duck):
    source.sql("CREATE TABLE t AS SELECT 'Ada' AS v; CREATE VIEW bad AS SELECT v::int FROM t")
    assert "Ada" in project.connect(source, duck).attempt().error
    paths = ["", "/logs", f"/syncs/{Sync.objects.get().id}", "/logs.txt", "/logs.txt?q=Ada"]

    def quoting(role):
        pages = [signed_in(role).get(f"/connections/shop{path}") for path in paths]
        return [b"Ada" in page.getvalue() for page in pages]

    assert quoting("editor") == [True] * 5
    assert quoting("viewer") == [False] * 5
    assert signed_in("viewer").get("/connections/shop/logs.txt?q=Ada").getvalue() == b""


def upload(client, name, content, folder=""):
    file = io.BytesIO(content)
    file.name = name
    given = {"do": "upload", "setting": "url", "config-url": folder, "files": file}
    page = client.post("/add/connection/files", given).text
    found = re.search(r'name="config-url" value="([^"]+)"', page)
    return found[1] if found else unescape(page)


def test_an_editor_may_read_uploads_and_no_other_path(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).apply()
    editor = signed_in("editor")
    folder = upload(editor, "../../escape.csv", b"id\n1\n", folder=str(data))
    assert list(project.folder.rglob("escape.csv")) == [uploads.folder_at(folder) / "escape.csv"]
    assert "hidden file" in upload(editor, ".t.csv", b"id\n")

    def saving(url):
        form = {"name": "mine", "destination": "warehouse", "config-url": url}
        return editor.post("/add/connection/files", form)

    outside = [data, uploads.root(), f"{folder}/../../../data"]
    assert [saving(url).status_code for url in outside] == [403] * 3
    assert "after a wildcard" in saving(f"{data}/*/../../home/uploads/x").content.decode()
    assert not Connection.objects.filter(name="mine").exists()
    assert saving(folder).status_code == 200
    assert Connection.objects.filter(name="mine").exists()
    assert editor.get("/add/destination/duckdb").status_code == 403
    assert editor.post("/connections/shop/setup", {"config-url": folder}).status_code == 403


def test_only_editors_may_send_large_bodies(signed_in):
    def sending(client, megabytes):
        claimed = {"CONTENT_LENGTH": str(megabytes << 20), "CONTENT_TYPE": "multipart/form-data"}
        return client.generic("POST", "/login", **claimed)

    assert (
        sending(Client(), 11).status_code == sending(signed_in("editor"), 2049).status_code == 413
    )


def test_uploads_that_no_connection_uses_are_removed_after_a_day(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).apply()
    used, unused, fresh = (upload(signed_in("editor"), "t.csv", b"id\n1\n") for _ in range(3))
    project.connect(uploads.folder_at(used), duck).apply()
    (by_hand := uploads.root() / "mine").mkdir()
    for folder in (used, unused, by_hand):
        os.utime(folder, (0, 0))
    retention.tidy(timezone.now())
    assert set(map(str, uploads.root().iterdir())) == {used, fresh, str(by_hand)}


def test_approval_covers_only_the_deletions_that_were_shown(signed_in, project, source, duck):
    source.sql("CREATE TABLE a AS SELECT generate_series(1, 300) id; CREATE TABLE b AS TABLE a")
    project.connect(source, duck, {"*": {"primary_key": "id"}}).sync()
    editor = signed_in("editor")

    def approve(shown):
        editor.post("/connections/shop/approve", {"sync": shown.id})
        run_queued()
        return len(duck.values("a", "id")), len(duck.values("b", "id"))

    def held_after(statement):
        source.sql(statement)
        assert project.attempt().status == "held"
        return Sync.objects.last()

    earlier, later = (
        held_after("DELETE FROM a WHERE id > 100"),
        held_after("DELETE FROM a WHERE id > 9"),
    )
    assert approve(earlier) == (300, 300)
    source.sql("DELETE FROM b")
    assert approve(later) == (9, 300)


def test_a_new_rule_is_saved_only_once_its_clearing_is_agreed(signed_in, project, data, duck):
    (data / "t.csv").write_text("id,email\n1,a@example.com\n")
    project.connect(data, duck, {"t": {"primary_key": "id"}}).apply()
    questions.discover("shop")
    project.sync()
    editor = signed_in("editor")

    def save(*edits, **more):
        page = editor.post("/connections/shop/schema/save", {"edits": json.dumps(edits), **more})
        return page.text, store.load().connections["shop"].tables["t"].choice.columns

    assert "part of the key" in save([["rule", "t", "id"], "block"], clear="on")[0]
    assert save([["rule", "t", "email"], "hash"])[1] == {}
    assert save([["rule", "t", "email"], "hash"], clear="on")[1] == {"email": "hash"}
    assert save([["rule", "t", "email"], "block"], clear="on")[1] == {"email": "block"}
    assert "cannot be a key" in save([["key", "t", "email"], True])[0]
    assert save([["rule", "t", "email"], "keep"])[1] == {"email": "keep"}


def saving(client, *edits):
    given = {"edits": json.dumps(edits), "clear": "on"}
    return client.post("/connections/shop/schema/save", given).text


def test_an_edit_touches_only_the_column_or_table_that_was_clicked(
    signed_in, project, source, duck
):
    source.sql("""
        CREATE TABLE t AS SELECT 1 id, 2 "Paid?", 3 paid1, 4 paid, 5 "Note", 6 note;
        CREATE TABLE "t*" (id int)""")
    project.connect(source, duck).sync()
    questions.discover("shop")
    editor = signed_in("editor")
    assert "would also match" in saving(editor, [["table", "t*"], False])
    saving(editor, [["rule", "t", "Paid?"], "block"], [["rule", "t", "Note"], "hash"])
    project.sync()
    assert duck.rows("t", "paid_2, paid1, paid, length(note_2), note") == [(None, 3, 4, 64, 6)]


def test_a_column_kept_out_as_new_stays_out_when_new_ones_are_taken(
    signed_in, project, source, duck
):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    project.connect(source, duck, {"t": {}}, schema_changes="block_all").sync()
    source.sql("ALTER TABLE t ADD ssn text DEFAULT '123'")
    questions.discover("shop")
    saving(signed_in("editor"), [["handling"], "ALLOW_COLUMNS"])
    source.sql("ALTER TABLE t ADD later text")
    project.sync()
    assert list(duck.columns("t")) == ["id", "later"]


def test_a_page_left_open_saves_only_what_was_edited_in_it(signed_in, project, source, duck):
    project.connect(source, duck).apply("--no-checks")
    editor = signed_in("editor")
    page = editor.get("/connections/shop/setup").text
    form = {
        name: unescape(value) for name, value in re.findall(r'name="(\S+)" value="([^"]*)"', page)
    }
    project.connect(source, duck, config={"range_rows": 5}, timeout=7).apply("--no-checks")
    editor.post("/connections/shop/setup", form | {"destination": "warehouse", "config-user": "me"})
    stored = Connection.objects.get()
    assert (stored.config["range_rows"], stored.timeout, stored.config["user"]) == (5, 7, "me")


def test_a_connection_does_not_break_the_destination_of_its_name(project, data, duck):
    project.connect(data, duck, name="warehouse").apply("--no-checks")
    assert project.run("check", "warehouse").exit_code == 1
    assert Destination.objects.get().setup_state == "connected"


def test_a_page_says_so_when_no_worker_answers(signed_in, project, data, duck):
    project.connect(data, duck).apply("--no-checks")
    editor = signed_in("editor")
    assert "No worker or scheduler has been heard from" in editor.get("/connections/shop/data").text
    Errand.objects.update(created_at=timezone.now() - timedelta(minutes=3))
    polled = editor.get("/connections/shop/data", {"errand": Errand.objects.get().id})
    assert ("No worker answered in time" in polled.text, Errand.objects.count()) == (True, 0)


def test_the_log_pages_through_every_line_once(signed_in, project, data, duck):
    project.connect(data, duck).apply("--no-checks")
    sync = Connection.objects.get().syncs.create(status="running", trigger="api")
    for number in range(450):
        sync.lines.create(level="info", message=f"Zeile {number}\nÜ")
    viewer, query, seen = signed_in("viewer"), "?q=ü", []
    while query:
        page = viewer.get(f"/connections/shop/logs{query}").text
        seen += map(int, re.findall(r"Zeile (\d+)", page))
        query = unescape("".join(re.findall(r'href="([^"]*)">Older', page)))
    assert seen == list(reversed(range(450)))
    assert viewer.get("/connections/shop/logs.txt?q=zeile").getvalue().count(b"\n") == 450


def test_signing_in_leads_back_to_the_page_but_never_to_another_host(signed_in):
    accounts.accept(accounts.invitation_for(accounts.invite(None)[6:]), "a@example.com", "x")
    login = {"email": "a@example.com", "password": "x"}
    assert Client().post(Client().get("/audit?q=1").url, login).url == "/audit?q=1"
    for elsewhere in ("//example.com", "https://example.com", "/\\example.com", "keys"):
        assert Client().post(f"/login?next={elsewhere}", login).url == "/"


@pytest.mark.parametrize("side", ["source", "destination"])
def test_every_service_has_a_guide_that_can_be_filled_in(side):
    for listed in listings(side):
        form = SettingsForm(model := registry.settings_class(side, listed.service), None, {})
        guide = filled(listed.guide, form, model.guide_facts({"webhook_url": "/"}))
        assert (bool(listed.summary and guide and icon(listed.icon)), "{{" in guide) == (
            True,
            False,
        )


def test_the_guides_sql_makes_roles_that_pass_the_checks(project, source, pg):
    source.sql('CREATE SCHEMA "a b"; CREATE TABLE "a b".t AS SELECT 1 AS v')
    for side, database, more in (
        ("source", source, {"schemas": ["a b"]}),
        ("destination", pg.database, {}),
    ):
        config = database.config(user=f"o'\"{database.name}", password="choose one", **more)
        [listed] = [each for each in listings(side) if each.service == "postgres"]
        form = SettingsForm(registry.settings_class(side, "postgres"), None, config)
        guide = filled(listed.guide, form, PostgresServer.guide_facts({}))
        sql = re.search("<pre>(.*?)</pre>", guide, re.DOTALL)[1]
        database.sql(unescape(re.sub("<[^>]*>", "", sql)))
        if side == "source":
            reader = config
    pg.config = config
    assert project.connect(source, pg, config=reader).sync().counts("a b.t") == (1, 0, 0)


@pytest.mark.parametrize(
    ("url", "given"),
    [
        ("postgres://u:p%40ss@h/d", {"user": "u", "password": "p@ss", "port": "5432"}),
        ("postgresql+psycopg2://h:6432/d?sslmode=disable", {"port": "6432", "tls": "off"}),
        ("jdbc:postgresql://h/d?user=u&password=p", {"user": "u", "password": "p", "port": "5432"}),
        ("host=h dbname=d sslmode=require", {"port": "5432", "tls": "verify"}),
    ],
)
def test_a_pasted_url_gives_settings(url, given):
    usual = {"host": "h", "database": "d", "user": "", "password": "", "tls": "auto"}
    assert PostgresServer.from_url(url) == usual | {"options": ""} | given


def test_likely_personal_data_is_told_by_name():
    personal = "EMail firstName home_phone2 billing_address DateOfBirth ip tax_id name"
    other = "id description zipper shipping email_verified address_id is_mobile file_name"
    assert [
        c for c in f"{personal} {other}".split() if looks_personal("users", c)
    ] == personal.split()
    assert not looks_personal("products", "name")


def test_a_fault_of_many_tables_is_said_once(signed_in, project, source, duck):
    names = [f"t{number:02}" for number in range(12)]
    source.sql("".join(f"CREATE TABLE {t} AS SELECT '<{t}>' AS v;" for t in [*names, "other"]))
    tables = {name: {"query": f"SELECT v::int FROM {name}"} for name in names}
    project.connect(source, duck, tables | {"other": {"cursor": "nope"}}).apply("--no-checks")
    synced = json.loads(project.run("sync", "--json").stdout)["syncs"][0]
    [other, alike] = sorted(synced["error"].splitlines())
    lead = f"{', '.join(names[:10])} and 2 more: "
    assert (other.startswith("other: "), alike.startswith(lead), alike.count("«")) == (
        True,
        True,
        1,
    )
    assert [name for name in names if f"<{name}>" in alike] == names[:10]
    page = signed_in("editor").get("/connections/shop").text
    assert (lead in page, "&lt;t01&gt;" in page, "No change" in page) == (True, True, False)
    logged = project.do("logs", "shop").stdout
    assert [logged.count(f"{name}: ") for name in names] == [1] * 12


def test_a_table_of_files_unfolds_its_format_only_if_at_fault(signed_in, project, data, duck):
    (data / "good.csv").write_text("day\n2024-04-03\n")
    (data / "unclear.csv").write_text("day\n03/04/2024\n")
    project.connect(data, duck).apply("--no-checks")
    project.do("tables", "shop")
    editor = signed_in("editor")
    for table, unfolded in (("good", False), ("unclear", True)):
        panel = editor.get(f"/connections/shop/schema/table?table={table}").text
        usual, _, more = panel.partition('<details class="more"')
        assert ("Date format" in usual, "Date format" in more) == (False, True)
        assert more.startswith(" open") == unfolded


def test_a_form_shows_the_key_by_which_a_cure_names_a_setting():
    form = SettingsForm(PostgresServer, None, {})
    assert [form[name].key for name in ("host", "tunnel_host")] == ["", "tunnel_host"]


def test_a_cure_is_copied_as_it_is():
    message = "t: `a` may not. «denied. Run: x» Run: GRANT SELECT ON `order`.* TO '<a>';"
    command = "GRANT SELECT ON `order`.* TO &#x27;&lt;a&gt;&#x27;;"
    assert f"<pre>{command}</pre>" in said({"editor": True}, message)
    assert prose(message).endswith(f"x» Run: <code>{command}</code>")


def test_a_list_of_checked_names_takes_one_on_each_line():
    model = registry.settings_class("source", "github")
    form = SettingsForm(model, {"repositories": "acme/shop\nacme/site"}, {})
    assert (form.is_valid(), form.changes()["repositories"]) == (True, ["acme/shop", "acme/site"])


def test_setup_does_not_go_on_without_a_table(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck, {"*": False}).apply()
    questions.discover("shop")
    refused = signed_in("editor").post("/connections/shop/schema/save", {"onward": "1"}, **HTMX)
    assert (refused.status_code, b"No table is chosen" in refused.content) == (400, True)


def test_nothing_is_uploaded_where_no_worker_could_read_it(
    signed_in, project, data, duck, monkeypatch
):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).apply()
    for name in ("BUCKET", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"HEADRACE_BLOBS_{name}", "acme")
    assert "Put the files in a bucket" in upload(signed_in("editor"), "t.csv", b"id\n1\n")
    assert not uploads.root().exists()


def test_an_admin_downloads_the_configuration(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).apply()
    downloaded = signed_in("admin").get("/system/headrace.yaml")
    assert downloaded.content.decode() == project.do("export").stdout


def test_an_admin_downloads_the_sources_for_dbt(signed_in, project, data, duck):
    (data / "t.csv").write_text("id\n1\n")
    project.connect(data, duck).apply()
    admin = signed_in("admin")
    assert "Nothing has landed" in answered(admin, admin.get("/system/dbt-sources")).text
    project.sync()
    [link] = re.findall(
        'href="data:[^,]*,([^"]*)', answered(admin, admin.get("/system/dbt-sources")).text
    )
    assert unquote(link) == project.do("export", "--dbt-sources").stdout


def applying(admin, file, **options):
    """The page with the file's dry run, and what presses its button."""
    with file.open("rb") as opened:
        frame = admin.post("/system/apply", {"file": opened, **options})
    waiting = str(list(Errand.objects.values_list()))
    page = frame.text + answered(admin, frame).text
    assert postgres.PASSWORD not in page + waiting + str(dict(admin.session))
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page))
    return unescape(
        page
    ), lambda **more: answered(admin, admin.post("/system/apply", form | more)).text


def test_a_file_is_stored_only_as_it_was_shown_and_agreed_to(signed_in, project, source, duck):
    source.sql("CREATE TABLE t AS SELECT 1 AS id, 'a@example.com' AS email")
    admin = signed_in("admin")
    page, _ = applying(admin, project.connect(source, duck, config={"database": "absent"}).file)
    assert ("a check failed" in page, "Apply these changes" in page) == (True, False)

    page, confirm = applying(admin, project.connect(source, duck).file)
    assert ("+ connection shop (postgres)" in page, Connection.objects.count()) == (True, 0)
    assert "It is applied" in confirm()
    assert set(AuditEvent.objects.values_list("actor", flat=True)) == {"admin@example.com"}
    project.sync()

    project.connect(source, duck, {"t": {"columns": {"email": "block"}}})
    page, confirm = applying(admin, project.file, prune="on")
    assert ("t.email: set to null" in page, "It is applied" in confirm()) == (True, False)
    project.do("upload", "meanwhile", csv_in(project.folder), "--destination", "warehouse")
    assert "than was shown" in confirm(clear="on")
    assert store.load().connections.keys() == {"shop", "meanwhile"}
    assert "It is applied" in applying(admin, project.file)[1](clear="on")
    assert store.load().connections["shop"].tables["t"].choice.columns == {"email": "block"}


def csv_in(folder):
    (file := folder / "t.csv").write_text("id\n1\n")
    return file


def test_a_sent_file_is_told_what_the_server_cannot_fill_in(signed_in, project, monkeypatch):
    monkeypatch.setenv("OF_THE_SERVER", "its own business")
    project.file.write_text("""destinations:
  warehouse: {service: duckdb, config: {path: warehouse.duckdb}}
connections:
  shop: {service: demo, destination: warehouse, owner: "${OF_THE_SERVER}"}
  files: {service: files, destination: warehouse, config: {url: "${FOLDER}"}}""")
    page, _ = applying(signed_in("admin"), project.file)
    assert "line 2: destinations.warehouse.config.path: This path is relative." in page
    assert "line 4: connections.shop.owner: <code>${OF_THE_SERVER}</code> is a variable." in page
    assert page.count("is relative") == 1
    assert ("headrace apply" in page, "its own business" in page) == (True, False)

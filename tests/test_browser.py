"""The dashboard as people use it: in Chromium, against `headrace serve`."""

import re
import signal
import socket
from pathlib import Path

from playwright.sync_api import expect

from tests.rig import postgres, ssh
from tests.rig.browser import PASSWORD, browsing
from tests.rig.service import Service, until

MARKUP = "<img src=x onerror=alert(1)>"
FOCUSED = """() => {
    const e = document.querySelector(":focus");
    return e ? (e.labels?.[0] ?? e).textContent + e.ariaLabel : "";
}"""
SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, name text, email text, phone text, city text);
    INSERT INTO customers VALUES (1, 'Ada', 'ada@example.com', '555-0100', 'London'),
        (2, 'Kofi', 'kofi@example.com', '555-0101', NULL);
    CREATE TABLE orders AS SELECT n AS id, n * 1.5 AS total FROM generate_series(1, 300) n;
    ALTER TABLE orders ADD PRIMARY KEY (id);
    CREATE TABLE scratch (v int);
    CREATE SCHEMA audit; CREATE TABLE audit.events (id int PRIMARY KEY)"""


def unfold(dashboard, table):
    dashboard.page.locator("summary").get_by_text(table, exact=True).click()


def finish_setup(dashboard):
    dashboard.press("Continue")
    dashboard.press("Start initial sync")
    dashboard.follow("See the data")


def test_from_an_empty_home_to_rows_from_postgres(dashboard, source):
    source.sql(SHOP)
    login, page = source.role(), dashboard.page
    page.goto("/")
    dashboard.sees("There is no account yet")
    dashboard.inspect("login")
    dashboard.join()
    dashboard.inspect("welcome")
    dashboard.press("Use a local DuckDB file")
    dashboard.sees("Choose a source")
    dashboard.inspect("catalogue")
    dashboard.fill(Search_sources="postg")
    expect(page.get_by_role("link", name="Files")).to_have_count(0)
    dashboard.follow("Postgres")

    dashboard.fill(Port="many")
    dashboard.press("Save & test")
    expect(dashboard.field("Host")).to_be_focused()
    expect(dashboard.field("Port")).to_have_accessible_description(re.compile("a whole number"))
    dashboard.inspect("form-errors")

    url = "postgresql://{user}:not%20it@{host}:{port}/{database}".format(**login)
    page.get_by_label("connection URL").fill(url)
    dashboard.press("Fill in")
    expect(dashboard.field("Password")).to_have_value("not it")
    dashboard.fill(Name="shop", Database="other")
    dashboard.sees("Run this in other")
    dashboard.fill(Database=source.name)
    dashboard.press("Save & test")
    dashboard.sees("refused the password")
    expect(dashboard.field("Password")).to_have_value("not it")
    expect(dashboard.field("Database")).to_have_value(source.name)
    dashboard.inspect("wrong-password")

    dashboard.fill(Password=postgres.PASSWORD)
    dashboard.press("Test again")
    dashboard.sees("may not read any table")
    dashboard.inspect("missing-grant")
    source.sql(page.locator("#checks pre").text_content())
    dashboard.press("Find schemas")
    dashboard.field("public").check()
    dashboard.press("Save & test")
    dashboard.sees("All checks passed")
    dashboard.inspect("checks-passed")

    dashboard.follow("Choose tables")
    dashboard.field("Sync scratch").uncheck()
    dashboard.sees("3 likely personal")
    unfold(dashboard, "customers")
    dashboard.field("Privacy of email").select_option("Hash")
    dashboard.field("Privacy of phone").select_option("Block")
    dashboard.sees("2 of 3 tables selected · 3 unsaved changes")
    dashboard.sees("1 likely personal")
    dashboard.inspect("tables")
    dashboard.press("Continue")
    page.get_by_role("slider").press("ArrowLeft")
    dashboard.sees("in 30 min")
    dashboard.inspect("schedule")
    dashboard.press("Start initial sync")
    dashboard.sees("302 rows changed · next in 30 min")
    dashboard.inspect("status")

    dashboard.follow("See the data")
    ada, kofi = sorted(dashboard.rows(), key=lambda row: row["id"])
    assert (ada["name"], len(ada["email"]), kofi["city"]) == ("Ada", 64, "null")
    assert list(ada) == ["id", "name", "email", "city", "_synced_at", "_deleted"]
    assert dashboard.field("Table").locator("option").all_text_contents() == ["customers", "orders"]
    dashboard.inspect("data")
    assert len(dashboard.service.client.request("GET", "connections/shop/syncs")["items"]) == 1

    dashboard.follow("Setup")
    dashboard.sees("Saved · Replace")
    assert postgres.PASSWORD not in page.content()
    dashboard.inspect("setup")


def test_a_log_is_followed_through_a_tunnel_with_a_history_and_a_query(dashboard, source, ssh_host):
    source.sql(SHOP)
    page, login = dashboard.page, source.config()
    dashboard.join().press("Use a local DuckDB file")
    dashboard.follow("Postgres")
    dashboard.fill(Name="shop", Host="localhost", Port=login["port"], Database=source.name)
    dashboard.fill(User="postgres", Password=postgres.PASSWORD)
    dashboard.field("Find changes by").select_option("Following the log")
    page.get_by_text("More options", exact=True).first.click()
    ssh_host.names["localhost"] = "127.0.0.1"
    dashboard.fill(SSH_host="127.0.0.1", SSH_port=ssh_host.port, SSH_user=ssh.USER)
    dashboard.press("Generate a key pair")
    ssh_host.authorised.append(
        page.locator("pre", has_text="ssh-ed25519").text_content().split(" ", 1)[1]
    )
    dashboard.press("Save & test")
    dashboard.sees("All checks passed")
    dashboard.inspect("log-checks")

    dashboard.follow("Choose tables")
    dashboard.sees("compare, as it has no primary key")
    dashboard.press("Add a query")
    dashboard.fill(Name="cities", Query="SELECT city, count(*) FROM customers GROUP BY 1")
    dashboard.inspect("add-query")
    dashboard.press("Add the table")
    dashboard.sees("compare, as it is a query")
    unfold(dashboard, "customers")
    dashboard.field("Mode").select_option("History")
    dashboard.sees("history · log · key id")
    dashboard.inspect("log-tables")
    dashboard.press("Continue")
    dashboard.field("Continuously").check()
    dashboard.sees("within seconds")
    dashboard.inspect("continuous")
    dashboard.press("Start initial sync")
    dashboard.sees("Following changes")
    dashboard.sees("MB of log for it")
    source.sql("UPDATE customers SET city = 'Accra' WHERE id = 2")
    dashboard.inspect("streaming")
    page.goto("/connections/shop/data?table=customers")
    until(lambda: page.reload() and len(dashboard.rows()) == 3)
    assert {row["city"] for row in dashboard.rows() if row["_active"] == "true"} == {
        "London",
        "Accra",
    }
    schemas = dashboard.service.client.request("GET", "connections/shop/schemas")["schemas"]
    assert schemas["public"]["tables"]["customers"]["sync_mode"] == "HISTORY"


def test_from_an_empty_home_to_rows_from_an_uploaded_file(dashboard, tmp_path):
    def upload(name, text, charset="cp1250"):
        (tmp_path / name).write_text(text, charset)
        dashboard.page.get_by_label("Choose files").set_input_files(tmp_path / name)
        expect(dashboard.page.get_by_label("Choose files")).to_be_enabled()

    dashboard.join().press("Use a local DuckDB file")
    dashboard.follow("Files")
    upload("people.pdf", "")
    dashboard.sees("people.pdf cannot be read")
    upload("people.csv", "id;Full Name;email\n1;Zoë;z@example.com\n2;Łucja;b@example.com\n")
    upload("stray.csv", "id\n")
    dashboard.press("Remove stray.csv")
    expect(dashboard.page.locator(".files li")).to_have_text([re.compile("people.csv")])
    dashboard.press("Save & test")
    dashboard.sees("All checks passed")
    dashboard.inspect("upload")

    dashboard.follow("Choose tables")
    dashboard.sees("Cannot be read")
    unfold(dashboard, "people")
    dashboard.field("Charset").fill("latin-99")
    dashboard.field("Charset").blur()
    expect(dashboard.field("Charset").locator("..")).to_contain_text("No encoding has this name")
    dashboard.inspect("table-at-fault")
    dashboard.field("Charset").fill("cp1250")
    dashboard.field("Charset").blur()
    expect(dashboard.page.get_by_text("No encoding has this name")).to_have_count(0)
    dashboard.press("Save changes")
    dashboard.sees("2 likely personal")
    unfold(dashboard, "people")
    dashboard.field("id is part of the key").check()
    dashboard.field("Privacy of email").select_option("Block")
    finish_setup(dashboard)
    assert {row["full_name"] for row in dashboard.rows()} == {"Zoë", "Łucja"}
    assert "email" not in dashboard.rows()[0]

    dashboard.follow("Setup")
    upload("people.csv", "id;Full Name;email\n1;Zoé;z@example.com\n")
    dashboard.sees("39 bytes")
    dashboard.press("Sync now")
    dashboard.sees("~1 −1")
    dashboard.follow("Data")
    landed = {row["full_name"]: row["_deleted"] for row in dashboard.rows()}
    assert landed == {"Zoé": "false", "Łucja": "true"}


def test_running_a_connection(dashboard, service, source, duck):
    def syncs():
        return service.client.request("GET", "connections/shop/syncs")["items"]

    source.sql(SHOP)
    service.connect(source, duck)
    page = dashboard.join().page
    page.goto("/connections/shop")
    dashboard.inspect("never-synced")
    page.get_by_role("button", name="Sync now").dblclick(delay=150)
    dashboard.sees("302 rows changed")
    assert len(syncs()) == 1

    source.sql("DELETE FROM orders WHERE id > 50")
    dashboard.press("Sync now")
    dashboard.sees("Deletions are held")
    dashboard.inspect("held")
    dashboard.press("Review the deletions")
    dashboard.sees("Mark 250 rows deleted?")
    dashboard.inspect("approve")
    dashboard.press("Mark them deleted")
    dashboard.sees("250 rows changed")
    assert len(duck.values("orders", "id")) == 50

    page.get_by_role("switch").click()
    dashboard.sees("Paused · last synced")
    expect(page.get_by_role("button", name="Sync now")).to_be_disabled()
    page.get_by_role("switch").click()
    dashboard.field("More actions").click()
    dashboard.press("Re-sync everything…")
    dashboard.sees("4 tables")
    dashboard.inspect("resync")
    dashboard.press("Re-sync")
    dashboard.sees("0 rows changed")

    dashboard.follow("Schema")
    unfold(dashboard, "customers")
    dashboard.field("Privacy of email").select_option("Hash")
    dashboard.press("Save changes")
    dashboard.sees("Tick this to go ahead")
    dashboard.inspect("schema-clearing")
    page.get_by_label("Clear what has landed").check()
    dashboard.press("Save changes")
    dashboard.sees("The next sync goes by it")
    page.goto("/connections/shop/data?table=customers")
    assert "email" not in dashboard.rows()[0]

    dashboard.follow("Logs")
    dashboard.sees("admin@example.com approved held deletions")
    dashboard.inspect("logs")
    dashboard.field("Level").select_option("Warnings and errors")
    expect(page.locator(".log tbody tr")).to_have_count(2)
    dashboard.fill(Search_the_log="gone from")
    expect(page.locator(".log tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        dashboard.follow("Download")
    [line] = download.value.path().read_text().splitlines()
    assert "warning sync=2 orders: 250 rows are gone" in line
    page.goto("/connections/shop/syncs/1")
    dashboard.sees("+300")
    dashboard.inspect("sync")

    service.client.request("PATCH", "connections/shop", {"schedule_type": "manual"})
    dashboard.follow("Setup")
    dashboard.sees("Controlled by the API")
    dashboard.press("Let Headrace schedule it again")
    dashboard.field("By a cron line").check()
    dashboard.fill(Cron_line="every day")
    dashboard.sees("Write an interval")
    dashboard.fill(Cron_line="30 6 * * *", Time_zone="Asia/Tokyo")
    dashboard.sees("06:30 JST")
    dashboard.press("Save schedule")
    dashboard.sees("timezone: Asia/Tokyo")

    dashboard.press("Delete connection")
    page.get_by_role("dialog").get_by_role("button", name="Delete connection").click()
    dashboard.sees("What it had landed stays")
    assert len(duck.values("orders", "id")) == 50


def test_a_running_sync_is_followed_live_and_can_be_cancelled(dashboard, service, source, duck):
    source.sql("""
        CREATE TABLE early AS SELECT n AS id FROM generate_series(1, 5000) n;
        CREATE TABLE late (id int)""")
    service.connect(source, duck)
    page = dashboard.join().page
    with source.connect() as holder:
        holder.cursor().execute("LOCK late")
        page.goto("/connections/shop")
        dashboard.press("Sync now")
        dashboard.sees("5,000 rows read")
        expect(page.get_by_role("row", name="early")).to_contain_text(re.compile(r"5,000\s+[1-9]"))
        dashboard.inspect("running")

        cancel = page.get_by_role("button", name="Cancel sync")
        cancel.focus()
        expect(page.locator(".sentence")).not_to_have_text(page.locator(".sentence").inner_text())
        expect(cancel).to_be_focused()
        page.locator("#sync-now").dblclick(force=True)  # which selects its label
        page.evaluate("document.querySelector('#sync-now').className = 'not-redrawn'")
        expect(page.locator(".not-redrawn")).to_have_count(0)
        cancel.press("Enter")
        expect(page.locator("#head .pill")).to_have_text("Cancelled")
    holder.close()


def test_failures_come_first_and_users_text_stays_text(dashboard, service, source, duck, data):
    source.sql(f"""
        CREATE TABLE "{MARKUP}" (id int PRIMARY KEY, "{MARKUP} email" text);
        INSERT INTO "{MARKUP}" VALUES (1, '{MARKUP}');
        CREATE VIEW broken AS SELECT "{MARKUP} email"::int AS v FROM "{MARKUP}" """)
    (data / "t.csv").write_text("id\n1\n")
    long_name = "a_connection_with_a_very_long_name_" + "x" * 28
    service.connect(data, duck, name=long_name, every="15m")
    service.connect(source, duck)
    service.http.post("/v1/connections/shop/sync")
    until(lambda: service.connection()["failed_at"])
    page = dashboard.join().page
    expect(page.locator("td .name")).to_have_text(["shop", long_name])
    expect(page).to_have_title("(1) Connections · Headrace")
    dashboard.inspect("connections")
    page.get_by_role("link", name="1 Failing", exact=True).click()
    dashboard.fill(Search_connections="files")
    dashboard.sees("No connection matches")
    assert page.url.endswith("/?q=files&status=bad")
    dashboard.inspect("no-match")

    failed = service.client.request("GET", "connections/shop/syncs")["items"][0]["id"]
    for tab in ("", "/logs", f"/syncs/{failed}", "/data", "/schema"):
        page.goto(f"/connections/shop{tab}")
        if tab == "/schema":
            unfold(dashboard, MARKUP)
            dashboard.field(f"Privacy of {MARKUP} email").select_option("Hash")
            dashboard.sees("1 unsaved change")
        dashboard.sees(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        dashboard.inspect(f"failing{tab.replace('/', '-')}")
    dashboard.follow("Discard")

    page.goto("/add/connection/postgres")
    dashboard.fill(User=f'"; DROP TABLE t; -- {MARKUP}')
    dashboard.sees(f'CREATE ROLE """; DROP TABLE t; -- {MARKUP}" LOGIN')


def test_people_keys_and_a_viewer(dashboard, service, data, duck):
    (data / "t.csv").write_text("id,email\n1,a@example.com\n")
    service.connect(data, duck)
    service.client.sync("shop", wait=True)
    page = dashboard.join().page
    dashboard.follow("API keys")
    dashboard.fill(Label="Airflow")
    dashboard.press("Make key")
    dashboard.sees("Copy the secret now")
    key = tuple(page.locator(".notice pre").all_text_contents())
    dashboard.inspect("keys")
    assert service.http.get("/v1/connections", auth=key).status_code == 200
    dashboard.press("Revoke Airflow")
    dashboard.press("Revoke")
    dashboard.sees("The key is revoked")
    assert service.http.get("/v1/connections", auth=key).status_code == 401

    dashboard.follow("People")
    dashboard.press("Edit admin@example.com")
    page.get_by_role("dialog").get_by_label("Role").select_option("Viewer")
    dashboard.press("Save")
    dashboard.sees("This is the last admin")
    dashboard.fill(Email="reader@example.com")
    dashboard.field("Role").select_option("Viewer")
    dashboard.press("Make an invitation")
    link = page.locator(".notice pre").text_content()
    dashboard.inspect("people")
    for name, path in {"audit": "/audit", "system": "/system", "password": "/password"}.items():
        page.goto(path)
        dashboard.inspect(name)
    dashboard.fill(Current_password=PASSWORD, New_password="another long one")
    dashboard.press("Change password")
    dashboard.sees("Your password is changed")

    dashboard.new_session()
    page = dashboard.join(link).page
    for path in ("", "/schema", "/logs", "/setup"):
        page.goto(f"/connections/shop{path}")
        if path == "/schema":
            unfold(dashboard, "t")
            dashboard.sees("Likely personal")
        usable = page.locator("main :is(button, input, select):visible")
        reading = "[data-copy], [role=search] *"
        assert usable.evaluate_all(f"all => all.filter(e => !e.matches('{reading}')).length") == 0
        dashboard.inspect(f"viewer{path.replace('/', '-')}")
    page.goto("/connections/shop/data")
    dashboard.sees("You may not do that")
    dashboard.inspect("forbidden")
    page.goto("/nowhere")
    dashboard.inspect("not-found")
    assert [error.split()[-2] for error in dashboard.errors] == ["403", "(Not"]
    dashboard.errors.clear()


def test_a_destination_that_hangs_holds_up_no_page(dashboard, pg):
    page = dashboard.join().page
    dashboard.follow("Destinations")
    dashboard.inspect("no-destinations")
    dashboard.follow("Add destination")
    dashboard.follow("Postgres")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config = pg.config | {"port": mute.getsockname()[1]}
        dashboard.fill(**{key.capitalize(): value for key, value in config.items()})
        dashboard.press("Save & test")
        states = page.locator("#checks li .ends")
        expect(states).to_have_text(["Connect and log inRunning", "Write a tableWaiting"])
        dashboard.inspect("checks-running")
    dashboard.sees("Could not connect to Postgres")

    page.reload()
    dashboard.fill(Port=pg.config["port"])
    dashboard.press("Test")
    dashboard.sees("Enter the password again")
    expect(dashboard.field("Password")).to_be_focused()
    dashboard.fill(Password=pg.config["password"])
    dashboard.press("Save & test")
    expect(page.locator("#head .pill")).to_have_text("Reachable")
    dashboard.inspect("destination")
    dashboard.follow("Destinations")
    dashboard.inspect("destinations")


def test_the_keyboard_is_enough(dashboard, service):
    def reach(name):
        """By Tab alone."""
        for _ in range(80):
            keys.press("Tab")
            if name in page.evaluate(FOCUSED):
                return
        raise AssertionError(f"Tab never reached {name}")

    def choose(name, then):
        reach(name)
        keys.press("Enter")
        dashboard.sees(then)

    page = dashboard.join().page
    keys = page.keyboard
    choose("Use a local DuckDB file", "Choose a source")
    keys.press("/")
    keys.type("shop")
    expect(page.locator(".tiles li")).to_have_count(1)
    choose("Demo shop", "Setup guide")
    choose("Save & test", "All checks passed")
    choose("Choose tables", "2 of 2 tables selected")
    reach("Sync orders")
    keys.press("Space")
    dashboard.sees("1 unsaved change")
    choose("Continue", "The next three runs")
    choose("Start initial sync", "500 rows changed")
    choose("More actions", "Re-sync everything")
    choose("Delete…", "Delete this connection?")
    keys.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(dashboard.field("More actions")).to_be_focused()

    keys.press("?")
    dashboard.sees("Keyboard shortcuts")
    keys.press("Escape")
    choose("Light or dark", "Sign out")
    page.goto("/destinations")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 19, 24)")
    keys.press("Control+k")
    dashboard.sees("Jump to a connection")
    dashboard.inspect("jump")
    keys.type("dem")
    keys.press("Enter")
    dashboard.sees("500 rows changed")

    service.process.send_signal(signal.SIGINT)
    service.process.wait()
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    dashboard.sees("The server is not answering")
    dashboard.errors.clear()


def test_edits_to_many_tables_outlast_searching_and_paging(dashboard, service, source, duck):
    source.sql("; ".join(f"CREATE TABLE t{n:03} (id int, at date)" for n in range(230)))
    service.connect(source, duck)
    page = dashboard.join().page
    page.goto("/connections/shop/schema")
    page.on("dialog", lambda question: question.accept())
    dashboard.field("Sync t000").uncheck()
    dashboard.sees("1 unsaved change")
    dashboard.follow("Logs")
    page.go_back()
    expect(dashboard.field("Sync t000")).to_be_checked()

    dashboard.press("Select none")
    expect(dashboard.field("Sync t000")).not_to_be_checked()
    dashboard.press("Next")
    dashboard.field("Sync t150").check()
    unfold(dashboard, "t150")
    dashboard.field("Cursor").select_option("at")
    dashboard.sees("cursor on at")
    dashboard.fill(Search_tables="t22")
    dashboard.sees("10 tables of 230")
    dashboard.press("Select all")
    dashboard.field("When the source grows").select_option("Take nothing new")
    dashboard.sees("11 of 230 tables selected · 221 unsaved changes")
    dashboard.press("Save changes")
    dashboard.sees("The next sync goes by it")
    expect(dashboard.field("Search tables")).to_have_value("t22")

    source.sql("CREATE TABLE newer (id int)")
    synced = service.client.sync("shop", wait=True).tables
    assert set(synced) == {"t150", *(f"t22{n}" for n in range(10))}


def test_somebody_elses_source_gets_everything_from_its_settings_and_guide(tmp_path, cold_starts):
    plugin = {"PYTHONPATH": str(Path(__file__).with_name("plugin")), "PYTHONDONTWRITEBYTECODE": "1"}
    with Service(tmp_path, **plugin) as service, browsing(service.serve()) as dashboard:
        dashboard.join().press("Use a local DuckDB file")
        dashboard.sees("pip install 'weather[radar]'")
        dashboard.inspect("catalogue-missing-extra")
        dashboard.follow("Weather")
        dashboard.press("Find stations")
        expect(dashboard.field("Token")).to_be_focused()
        dashboard.fill(Token="Oslo\nLima")
        dashboard.press("Find stations")
        dashboard.field("Lima harbour").check()
        dashboard.field("Unit").select_option("Kelvin")
        dashboard.field("Hourly").uncheck()
        dashboard.page.get_by_text("More options").click()
        dashboard.fill(Measures="wind, gusts\nrain\n", Limits="wind: 12")
        dashboard.sees("Ask for Lima harbour in kelvin, and never show token.")
        dashboard.press("Save & test")
        dashboard.sees("Look outside")
        dashboard.inspect("plugin")
        dashboard.follow("Choose tables")
        finish_setup(dashboard)
        assert list(dashboard.rows()[0].values())[:5] == [
            "'Lima harbour'",
            "'kelvin'",
            "False",
            "('wind, gusts', 'rain')",
            "{'wind': 12}",
        ]
        dashboard.follow("Setup")
        dashboard.press("Save & test")
        dashboard.sees("All checks passed")
        assert [each["action"] for each in service.client.request("GET", "audit")["items"][:2]] == [
            "sync",
            "change",
        ]

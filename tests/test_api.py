"""The REST API and its clients, against a running server."""

import json
import re

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import headrace
from tests.rig.service import until

AIRFLOW = {"User-Agent": "airflow_provider_fivetran/1.1.4"}
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
SECRET = "MARK@ER/secret"


@pytest.fixture
def people(source):
    source.sql("""CREATE TABLE "People" (id int PRIMARY KEY, "eMail" text, ssn text);
        INSERT INTO "People" VALUES (1, 'a@example.com', '1');
        CREATE SCHEMA sales; CREATE TABLE sales.orders AS SELECT 1 AS id""")
    return source


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json().get("data") if status < 300 else response.json()


def test_a_connection_is_made_synced_and_removed_as_fivetrans_clients_do(service, people, pg):
    http = service.http
    group = answer(http.post("/v1/groups", json={"name": "Main warehouse"}), 201)["id"]
    assert answer(http.get("/v1/groups")) == {"items": []}
    body = {"group_id": group, "service": "postgres", "config": pg.config, "region": "EU"}
    destination = answer(http.post("/v1/destinations/", json=body), 201)
    assert [destination[key] for key in ("id", "setup_status", "region")] == [
        group,
        "connected",
        "EU",
    ]
    assert (destination["config"]["password"], destination["config"]["port"]) == (
        "******",
        str(pg.config["port"]),
    )

    body |= {
        "config": people.config(schema_prefix="shop", update_method="XMIN"),
        "sync_frequency": 360,
    }
    headers = {"Content-Type": "application/json;version=2", "Accept": "application/json;version=2"}
    made = answer(http.post("/v1/connectors", content=json.dumps(body), headers=headers), 201)
    assert (made["id"], made["schema"], made["every"], made["succeeded_at"]) == (
        "shop",
        "shop",
        "6h",
        None,
    )
    assert (made["status"]["setup_state"], made["status"]["sync_state"]) == ("connected", "paused")
    assert {test["status"] for test in made["setup_tests"]} == {"PASSED"}
    assert answer(http.post("/v1/connectors", json=body), 409)["code"] == "AlreadyExists"
    assert answer(http.post("/v1/connectors/shop/force"), 409)["code"] == "Conflict"

    answer(http.patch("/v1/connectors/shop", json={"paused": False, "schedule_type": "manual"}))
    service.client.wait(answer(http.post("/v1/connectors/shop/force/"))["id"])
    [synced] = answer(http.get(f"/v1/groups/{group}/connectors?schema=shop"))["items"]
    assert re.fullmatch(TIME, synced["succeeded_at"])
    assert (synced["schedule_type"], synced["sync_frequency"], synced["next_sync_at"]) == (
        "manual",
        360,
        None,
    )
    assert pg.sql("SELECT e_mail FROM shop_public.people") == [("a@example.com",)]

    daily = {"schedule_type": "auto", "sync_frequency": 1440, "daily_sync_time": "14:00"}
    assert daily.items() <= answer(http.patch("/v1/connections/shop", json=daily)).items()
    assert answer(http.delete(f"/v1/groups/{group}"), 409)["message"].endswith(
        "still uses `Main_warehouse`."
    )
    for path in ("connections/shop", f"groups/{group}"):
        answer(http.delete(f"/v1/{path}"))
    assert answer(http.get("/v1/connections/shop"), 404)["code"] == "NotFound_Connector"
    assert answer(http.get(f"/v1/destinations/{group}"), 404)["code"] == "NotFound_Destination"
    assert pg.tables("shop_public") == {"people"}
    trail = [
        (event["action"], event["subject"]) for event in answer(http.get("/v1/audit"))["items"]
    ]
    assert [action for action, subject in trail if subject == "connection shop"] == [
        *("remove", "change", "sync", "change", "create")
    ]


def test_schemas_are_chosen_before_the_first_sync(service, people, pg):
    service.connect(people, pg)
    schemas = "/v1/connections/shop/schemas"
    found = answer(service.http.get(schemas))
    table = found["schemas"]["public"]["tables"]["People"]
    assert (found["schema_change_handling"], table["name_in_destination"]) == (
        "ALLOW_ALL",
        "people",
    )
    assert found["schemas"]["sales"]["name_in_destination"] == "shop_sales"
    assert answer(service.http.get(f"{schemas}/shop/tables/people/columns")) == {
        "columns": table["columns"]
    }

    column = f"{schemas}/public/tables/People/columns"
    answer(service.http.patch(f"{column}/id", json={"enabled": False}), 400)
    answer(service.http.patch(f"{column}/eMail", json={"hashed": True}))
    patch = {"schema_change_handling": "BLOCK_ALL", "schemas": {"sales": {"enabled": False}}}
    changed = answer(service.http.patch(schemas, json=patch))
    assert (changed["schema_change_handling"], changed["schemas"]["sales"]["enabled"]) == (
        "BLOCK_ALL",
        False,
    )
    people.sql("CREATE TABLE later (id int)")
    service.client.sync("shop", wait=True)
    people.sql('ALTER TABLE "People" ADD phone text')
    assert list(service.client.sync("shop", wait=True).tables) == ["People"]
    assert (list(pg.columns("people")), pg.values("people", "length(e_mail)")) == (
        ["id", "e_mail", "ssn"],
        [64],
    )

    refused = answer(service.http.patch(f"{column}/ssn", json={"enabled": False}), 409)
    assert "shop.people.ssn: set to null" in refused["message"]
    answer(
        service.http.patch(f"{column}/ssn", json={"enabled": False, "clear_landed_values": True})
    )
    answer(service.http.patch(schemas, json={"schema_change_handling": "ALLOW_ALL"}))
    people.sql("CREATE TABLE newest (id int)")
    reloaded = answer(service.http.post(f"{schemas}/reload", json={"exclude_mode": "EXCLUDE"}))
    assert reloaded["schemas"]["public"]["tables"]["newest"]["enabled"] is False
    service.client.sync("shop", wait=True)
    assert pg.values("people", "ssn") == [None]
    lineage = answer(service.http.get("/v1/metadata/connectors/shop/columns"))["items"]
    assert {"name_in_source": "eMail", "name_in_destination": "e_mail"}.items() <= lineage[
        1
    ].items()


def test_switching_things_off_and_on_uncovers_nothing(service, people, pg):
    people.sql("CREATE TABLE salaries AS SELECT 1 AS v")
    rules = {"eMail": "hash", "*ssn*": "block"}
    service.connect(people, pg, tables={"*": {}, "salaries": False, "People": {"columns": rules}})
    schemas = "/v1/connections/shop/schemas"
    for path in ("public/tables/People/columns/eMail", "public"):
        for enabled in (False, True):
            body = iter([json.dumps({"enabled": enabled}).encode()])  # sent in chunks
            shown = answer(service.http.patch(f"{schemas}/{path}", content=body))["schemas"]
            email = shown["public"]["tables"]["People"]["columns"]["eMail"]
            assert (shown["public"]["enabled"] and email["enabled"]) == enabled
    for handling in ("BLOCK_ALL", "ALLOW_ALL"):
        answer(service.http.patch(schemas, json={"schema_change_handling": handling}))
    people.sql('ALTER TABLE "People" ADD spouse_ssn text')
    service.client.sync("shop", wait=True)
    assert (pg.tables(), list(pg.columns("people"))) == ({"people"}, ["id", "e_mail"])
    assert pg.values("people", "length(e_mail)") == [64]


def test_a_viewer_is_not_shown_what_an_error_quotes(service, people, pg):
    people.sql('CREATE VIEW failing AS SELECT "eMail"::int FROM "People"')
    service.connect(people, pg)
    *_, failed = service.client.watch(service.client.sync("shop").id)
    viewer = service.new_key("viewer")
    for path in ("status", "connections/shop", f"syncs/{failed.id}", f"syncs/{failed.id}/logs"):
        full, shown = (
            service.http.get(f"/v1/{path}", auth=key).text for key in (service.key, viewer)
        )
        assert ("a@example" in full, "a@example" in shown, "22P02" in shown) == (True, False, True)


def test_apply_neither_revives_nor_keeps_what_one_side_removed(service, people, pg):
    document = service.connect(people, pg, tables={"People": {}, "sales.orders": {}})
    column = "connections/shop/schemas/public/tables/People/columns/ssn"
    service.client.request("PATCH", column, {"enabled": False})
    tables = document["connections"]["shop"]["tables"]
    tables["public.People"] = {"columns": {"ssn": "keep"}}
    with pytest.raises(headrace.NotApplied, match="are the same table"):
        service.client.apply(document)
    del tables["People"], tables["public.People"]
    with pytest.raises(headrace.NotApplied, match=r"People\.columns\.ssn: \(not set\) in the file"):
        service.client.apply(document)
    service.client.request("DELETE", "connections/shop")
    with pytest.raises(headrace.NotApplied, match="in the file, but removed"):
        service.client.apply(document)
    assert service.client.apply(document, overwrite=True).difference[0].startswith("+ connection")


def test_a_re_sync_reads_only_its_scope_and_waits_while_paused(service, people, pg):
    service.connect(people, pg)
    service.client.sync("shop", wait=True)
    pg.sql("UPDATE shop.people SET ssn = 'edited'; UPDATE shop_sales.orders SET id = 9")
    answer(service.http.post("/v1/connections/shop/resync", json={"scope": {}}), 400)
    service.client.pause("shop")
    started = answer(
        service.http.post("/v1/connections/shop/schemas/tables/resync", json={"public": ["People"]})
    )
    assert service.connection()["status"]["sync_state"] == "paused"
    service.client.resume("shop")
    service.client.wait(started["id"])
    assert (pg.values("people", "ssn"), pg.sql("SELECT id FROM shop_sales.orders")) == (
        ["1"],
        [(9,)],
    )
    assert service.client.sync("shop", full=True, wait=True).tables["sales.orders"].updated == 1


def test_held_deletions_fail_a_sync_until_they_are_approved(service, data, duck):
    (data / "t.csv").write_text("v\n1\n2\n")
    service.connect(data, duck, tables={"t": {"brake": {"rows": 1}}})
    service.client.sync("shop", wait=True)
    (data / "t.csv").write_text("v\n")
    with pytest.raises(headrace.SyncFailed, match="--allow-deletes"):
        service.client.sync("shop", wait=True)
    held = service.connection()
    assert held["failed_at"] > held["succeeded_at"]
    assert service.client.sync("shop", allow_deletes=True, wait=True).tables["t"].deleted == 2
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["headrace_syncs_total", "shop", "success"] == 2
    assert samples["headrace_rows_total", "deleted", "shop"] == 2


def test_airflow_first_sees_its_own_sync_as_still_running(service, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    service.connect(data, duck)

    def look():
        seen = answer(service.http.get("/v1/connectors/shop", headers=AIRFLOW))
        return seen["status"]["sync_state"], seen["succeeded_at"]

    assert look() == ("scheduled", "1970-01-01T00:00:00.000000Z")
    answer(service.http.post("/v1/connectors/shop/force", headers=AIRFLOW))
    ended = until(lambda: service.connection()["succeeded_at"])
    assert [look(), look()] == [("syncing", "1970-01-01T00:00:00.000000Z"), ("scheduled", ended)]


def test_a_secret_is_write_only_and_stays_with_its_host(service, people, pg):
    reader = people.role("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {}")
    people.sql(f"ALTER ROLE {reader['user']} PASSWORD %s", SECRET)
    service.connect(people, pg, config=reader | {"password": SECRET})
    config, path = service.connection()["config"], "/v1/connections/shop"
    replies = [service.http.patch(path, json={"config": config})]
    assert answer(replies[0])["status"]["setup_state"] == "connected"
    for moved in (config | {"host": "localhost"}, {"port": 1}):
        replies.append(service.http.patch(path, json={"config": moved}))
        assert "Enter the password again" in answer(replies[-1], 400)["message"]
    for given in (
        {"host": "localhost", "password": SECRET},
        {"password": [SECRET]},
        {"password": SECRET + "x"},
    ):
        replies.append(service.http.patch(path, json={"config": given}))
    assert [reply.status_code for reply in replies[-3:]] == [200, 400, 200]
    assert answer(replies[-1])["status"]["setup_state"] == "broken"

    replies += [service.http.get(f"/v1/{each}") for each in ("export", "audit", "connections")]
    stored = b"".join(path.read_bytes() for path in service.home.rglob("*") if path.is_file())
    assert "MARK" not in f"{[reply.text for reply in replies]} {stored} {service.log()}"


def test_the_servers_own_files_and_variables_are_out_of_reach(service, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    (data / "key.csv").symlink_to(service.home / "secret.keys")
    (service.folder / "link").symlink_to(service.home / "control.sqlite3")
    for path in (service.home / "secret.keys", service.folder / "link"):
        with pytest.raises(
            headrace.ApiError, match=r"config\.url: This path leads to Headrace's own state"
        ):
            service.connect(path, duck)
    document = service.connect(data, duck, owner="${HEADRACE_HOME}")
    with pytest.raises(headrace.SyncFailed, match=r"key\.csv: This path leads to Headrace's own"):
        service.client.sync("shop", wait=True)
    assert (duck.tables(), "owner: $${HEADRACE_HOME}" in service.client.export()) == ({"t"}, True)

    editor = headrace.Client(service.url, *service.new_key("editor"))
    editor.pause("shop")
    document["connections"]["shop"]["config"]["url"] = str(service.folder)
    with pytest.raises(headrace.ApiError, match="Only an admin may set a path"):
        editor.apply(document)
    ambient = {"url": "s3://acme", "auth": "ambient", "endpoint": "http://127.0.0.1:1"}
    document["connections"]["shop"]["config"] = ambient
    with pytest.raises(headrace.ApiError, match="Only an admin may use the server's own cloud"):
        editor.apply(document)


def test_every_route_refuses_a_stranger_and_every_write_a_viewer(service, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    service.connect(data, duck)
    viewer, revoked = service.new_key("viewer"), service.new_key("admin")
    assert service.call("apikey", "revoke", revoked[0]).returncode == 0
    before = answer(service.http.get("/v1/audit"))
    routes = [
        ("/metrics", {"get": None}),
        *service.http.get("/v1/openapi.json").json()["paths"].items(),
    ]
    assert len(routes) > 30
    for route, methods in routes:
        path = re.sub(r"{\w+}", "shop", re.sub(r"{(sync|task|user)_id}", "1", route))
        for method in methods:
            assert service.http.request(method, path, auth=None).status_code == 401, route
            refused = service.http.request(method, path, auth=viewer).status_code == 403
            assert refused == (
                method != "get"
                or route in ("/v1/audit", "/v1/api-keys", "/v1/alert-channels", "/v1/alerts")
                or route.endswith("/rows")
            ), route
    assert answer(service.http.get("/v1/audit")) == before

    guesses = [service.http.get("/v1/users", auth=revoked) for _ in range(11)]
    assert [guess.status_code for guess in guesses] == [401] * 10 + [429]
    assert (guesses[-1].headers["Retry-After"], service.http.get("/v1/users").status_code) == (
        "600",
        200,
    )


def test_bad_requests_name_their_fault(service):
    cases = [
        ("POST groups", b"{", 400, "The body is not JSON"),
        ("POST groups", b"\xff", 400, "not JSON in UTF-8"),
        ("POST groups", b"[" * 100_000, 400, "nested too deep"),
        ("POST groups", b'{"name": 1}', 400, "name: Input should be a valid string"),
        ("POST groups", b'{"name": "a\\u0000"}', 400, "name: This has a NUL"),
        ("POST groups", b" " * (11 << 20), 413, "over 10 MB"),
        ("GET groups?limit=0", b"", 400, "limit: "),
        ("PUT groups", b"", 405, "not allowed"),
        ("GET ", b"", 404, "no such endpoint"),
        ("GET nothing", b"", 404, "no such endpoint"),
        ("GET syncs/" + "9" * 30, b"", 404, "no such sync"),
        (
            "POST apply",
            b'{"configuration": {"conections": {}}}',
            400,
            "Did you mean `connections`?",
        ),
    ]
    for request, body, status, said in cases:
        method, path = request.split(" ")
        assert (
            said
            in answer(service.http.request(method, f"/v1/{path}", content=body), status)["message"]
        )


def test_an_odd_content_type_is_no_fault(service):
    odd = {"Content-Type": "application/json; charset=rot13; a*=bogus''%41"}
    assert answer(service.http.get("/v1/groups?limit=1", headers=odd)) == {"items": []}


def test_lists_come_in_pages(service, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    for name in "abc":
        service.connect(data, duck, name=name)
    first = answer(service.http.get("/v1/connections?limit=2"))
    last = answer(service.http.get(f"/v1/connections?limit=2&cursor={first['nextCursor']}"))
    assert [item["id"] for item in first["items"] + last["items"]] == ["a", "b", "c"]
    assert (first["next_cursor"], list(last)) == (first["nextCursor"], ["items"])
    described = answer(service.http.get("/v1/metadata/connector-types/postgres"))
    assert described["config"]["properties"]["password"]["format"] == "password"


def test_apply_keeps_what_was_changed_by_other_means(service, people, pg):
    document = service.connect(people, pg, every="0 2 * * *")
    shop = document["connections"]["shop"]
    service.http.patch("/v1/connections/shop", json={"paused": True, "schedule_type": "manual"})
    service.http.patch(
        "/v1/connections/shop/schemas/public/tables/People/columns/ssn", json={"hashed": True}
    )
    shop["every"] = "0 3 * * *"
    applied = service.client.apply(document)
    assert applied.difference == ["~ connection shop", "    every: 0 2 * * * → 0 3 * * *"]
    assert {"connections.shop.paused: true", "connections.shop.api_controlled: true"} < set(
        applied.kept
    )
    assert "connections.shop.tables.People.columns.ssn: hash" in applied.kept

    service.http.patch("/v1/connections/shop", json={"sync_frequency": 5})
    shop["every"] = "0 4 * * *"
    with pytest.raises(
        headrace.NotApplied, match=r"every: 0 4 \* \* \* in the file, but changed to 5m"
    ):
        service.client.apply(document)
    assert service.connection()["every"] == "5m"
    service.client.apply(document, overwrite=True)
    assert (service.connection()["every"], service.connection()["paused"]) == ("0 4 * * *", False)


def test_a_file_cannot_send_a_secret_that_it_never_had_to_another_host(service, people, pg):
    document = service.connect(people, pg)
    service.http.patch("/v1/connections/shop", json={"config": {"password": SECRET}})
    document["connections"]["shop"]["config"]["host"] = "localhost"
    with pytest.raises(headrace.ApiError, match="Enter the password again"):
        service.client.apply(document)


def test_the_commands_act_on_a_server(service, data, project, duck, monkeypatch):
    (data / "t.csv").write_text("v\n1\n")
    monkeypatch.setenv("HEADRACE_API_KEY", service.key[0])
    monkeypatch.setenv("HEADRACE_API_SECRET", service.key[1])
    there = ("--url", service.url)
    synced = project.connect(data, duck, every="manual").sync(*there)
    assert (synced.counts("t"), "created shop.t" in synced.stderr) == ((1, 0, 0), True)
    assert "✓ shop: Find files" in project.run("check", "shop", *there).stdout
    assert yaml.safe_load(project.run("export", *there).stdout)["connections"].keys() == {"shop"}

    service.client.request("PATCH", "connections/shop", {"every": "0 1 * * *"})
    conflict = project.connect(data, duck, every="0 2 * * *").run("apply", project.file, *there)
    assert (conflict.exit_code, "--overwrite" in conflict.stderr) == (2, True)
    assert project.run("export", *there, "--secret", "wrong").exit_code == 2
    assert not project.home.exists()


def submit(browser, path, **fields):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(path).text)[1]
    return browser.post(path, data=fields | {"csrfmiddlewaretoken": token})


def test_the_first_start_prints_a_link_that_makes_the_admin_once(service):
    link = re.search(r"http://\S+(/join/\S+)", service.log())[1]
    login = {"email": "Admin@example.com", "password": "long enough, surely"}
    with httpx.Client(base_url=service.url) as browser:
        assert browser.get("/").headers["Location"] == "/login"
        assert browser.post(link, data=login).status_code == 403
        assert "too short" in submit(browser, link, **login | {"password": "brief"}).text
        assert submit(browser, link, **login).status_code == 302
        assert "admin@example.com</span><small>Admin" in browser.get("/").text
        assert browser.get(link).status_code == 404
    [admin] = answer(service.http.get("/v1/users"))["items"]
    assert "last admin" in answer(service.http.delete(f"/v1/users/{admin['id']}"), 409)["message"]

    invited = answer(service.http.post("/v1/users", json={"email": "v@example.com"}), 201)
    again = answer(service.http.post(f"/v1/users/{invited['id']}/invitation"))
    with httpx.Client(base_url=service.url) as browser:
        assert browser.get(invited["invitation_url"]).status_code == 404
        submit(browser, again["invitation_url"], **login)
        assert "v@example.com</span><small>Viewer" in browser.get("/").text
    with httpx.Client(base_url=service.url) as browser:
        assert submit(browser, "/login", **login).status_code == 302
        tries = [submit(browser, "/login", **login | {"password": "guess"}) for _ in range(10)]
        assert all("do not match" in each.text for each in tries)
        assert submit(browser, "/login", **login).status_code == 429


def test_the_reference_page_needs_no_other_host(service):
    page = service.http.get("/v1/docs", auth=None)
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self'")
    assets = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page.text)
    assert [(asset[:8], service.http.get(asset).status_code) for asset in assets] == [
        ("/static/", 200)
    ] * 3

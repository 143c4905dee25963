"""Events, from the request to the warehouse, on a running server."""

import gzip
import itertools
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import httpx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from headrace.client import NotApplied, SyncFailed
from headrace_connectors.webhooks.settings import curl_line
from tests.rig import buckets
from tests.rig.hooks import MARK, TOKEN, Hook
from tests.rig.service import Service, descendants, until
from tests.rig.warehouses import DuckDBWarehouse


@pytest.fixture(params=["duck", "pg", "snow"])
def anywhere(shared, request):
    return Hook(shared, request.getfixturevalue(request.param))


def test_each_field_becomes_a_typed_column_of_its_endpoints_table(hook, duck):
    event = '{"id": 9007199254740993, "ok": true, "price": 1.10, '
    event += '"zip": "007", "tags": [1.50], "no": null}'
    hook.connect().send(event, {}, {"_event_id": "theirs"})
    hook.send("a=1", endpoint="Sign-Ups", Content_Type="application/x-www-form-urlencoded")
    hook.send(gzip.compress(b"<e><a>2</a></e>"), endpoint="Sign-Ups", Content_Encoding="gzip")
    assert hook.sync().tables["events"].inserted == 3
    assert duck.rows("events", "id, ok, price, zip, tags, _event_id_2") == [
        (2**53 + 1, True, Decimal("1.1"), "007", "[1.50]", None),
        (None, None, None, None, None, "theirs"),
        (None,) * 6,
    ]
    assert (duck.values("sign_ups", "a"), hook.waiting()) == (["1", "2"], 0)
    assert (hook.sync().tables["events"].inserted, hook.sync().warnings) == (0, [])


def test_packed_keeps_each_event_whole(hook, duck):
    hook.connect(format="packed").send('[{"b": 1.10, "a": null}, {"data": {}}]').sync()
    assert duck.values("events", "data") == ['{"b":1.10,"a":null}', '{"data":{}}']


def test_equal_bodies_are_two_rows_and_a_retry_is_one(hook, duck):
    hook.connect(idempotency_header="Webhook-Id").send({"n": 1}, {"n": 1})
    for _ in range(2):
        with ThreadPoolExecutor(4) as senders:
            list(senders.map(lambda _: hook.send({"n": 2}, Idempotency_Key="a"), range(4)))
        hook.send({"n": 3}, Webhook_Id="b").sync()
    assert duck.values("events", "n") == [1, 1, 2, 3]


@pytest.mark.parametrize("declared", [{"key": "o.id"}, {"tables": {"*": {"primary_key": "o.id"}}}])
def test_an_event_replaces_the_row_that_has_its_key(hook, duck, declared):
    hook.connect(**declared).send({"o": {"id": 1}, "v": "a", "w": 1}, Idempotency_Key="first")
    hook.send({"v": "keyless"}, {"v": "keyless"}).sync()
    hook.send({"o": {"id": 1}, "v": "b"}, {"o": {"id": 2}, "v": "x"}, {"o": {"id": 2}, "v": "y"})
    counts = hook.send({"o": {"id": 1}, "v": "a"}, Idempotency_Key="first").sync().tables["events"]
    assert (counts.inserted, counts.updated) == (1, 1)
    assert duck.rows("events", "v, w") == [("b", None), *[("keyless", None)] * 2, ("y", None)]


def test_in_history_each_event_of_a_key_is_a_version(hook, duck):
    hook.connect({"events": {"mode": "history", "primary_key": ["id"]}})
    hook.send([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}]).sync()
    hook.send({"id": 1, "v": "c"}, {"v": "keyless"}).sync()
    versions = duck.rows("events", "_valid_from, _valid_to, v, _active", "id = 1")
    assert [version[2:] for version in versions] == [("a", False), ("b", False), ("c", True)]
    assert [version[1] for version in versions[:2]] == [version[0] for version in versions[1:]]


def test_what_is_refused_is_not_stored(hook, shared):
    hook.connect()
    assert hook.post({}, X_Headrace_Token="wrong").status_code == 401
    assert hook.post("{").json()["message"].startswith("The body is not JSON at line 1, column 2")
    assert hook.post({}, endpoint="a/b").status_code == 404
    assert hook.post(gzip.compress(b" " * (11 << 20))).status_code == 413
    assert shared.http.post("/webhooks/absent", json={}).status_code == 404
    assert shared.http.get(f"/webhooks/{hook.name}").status_code == 405
    viewer = shared.new_key("viewer")
    assert shared.http.post(f"/webhooks/{hook.name}", json={}, auth=viewer).status_code == 401
    for length, status in ((11 << 20, b"413"), (100, b"400")):
        with socket.create_connection(("127.0.0.1", shared.port)) as sender:
            head = f"X-Headrace-Token: {TOKEN}\r\nHost: h\r\nContent-Length: {length}"
            sender.sendall(f"POST /webhooks/{hook.name} HTTP/1.1\r\n{head}\r\n\r\n{{}}\n".encode())
            sender.shutdown(socket.SHUT_WR)
            assert sender.recv(100).split()[1] == status
    assert hook.waiting() == 0


def test_a_new_token_and_a_deletion_count_at_once(hook, shared):
    hook.connect().send({}).connect(token="a-new-one")
    assert hook.post({}).status_code == 401
    hook.connect().send({})
    shared.client.request("DELETE", f"connections/{hook.name}")
    assert hook.post({}).status_code == 404


def test_no_event_blocks_the_ones_behind_it(anywhere):
    odd = [1, {"a": 1}, 1.5, "text", True, [], 10**50, "nul\0"]
    hook, warehouse = (
        anywhere.connect({"*": {"columns": {"absent": "hash", "*secret": "hash"}}}),
        anywhere.warehouse,
    )
    for value in odd[:3]:
        hook.send({"n": value, "": value, "N": {"deep": [value, "\0", 10**50]}}).sync()
    hook.send(*({"n": value, "x\0y": value, "é" * 300: value, "order": 1} for value in odd[3:]))
    hook.send({"n": "last", "s": '{"a": "\\ud800", "x_secret": [1e999999999, "\\ud800"]}'}).sync()
    landed = warehouse.rows("events", "n")
    assert {("1",), ("1.5",), ("text",), ("true",), ("[]",), (str(10**50),), ("last",)} < set(
        landed
    )
    assert [json.loads(n) for (n,) in landed if n and n.startswith("{")] == [{"a": 1}]
    assert (len(landed), hook.waiting()) == (9, 0)


def test_fields_beyond_a_tables_room_are_kept_together(shared, pg):
    hook = Hook(shared, pg).connect({"*": {"columns": {"f1700": "block", "f1701": "hash"}}})
    for start in (0, 900):
        hook.send({f"f{n}": "x" * 23 for n in range(start, start + 900)} | {"f1700": MARK}).sync()
    [first, second] = pg.rows("events", "f0, _more")
    assert (first[0], len(first[1]), len(second[1]["f1701"])) == ("x" * 23, 600, 64)
    assert not hook.is_in_clear(MARK)


EVENT = {
    "email": MARK,
    "ssn": MARK,
    "user": {"email": MARK, "cards": [{"number": MARK, "brand": "visa"}], "city": "Lagos"},
    "payload": json.dumps({"email": MARK}),
}
RULES = {"email": "hash", "ssn": "block", "*.email": "hash", "user.cards.number": "block"}


@pytest.mark.parametrize("format_", ["unpacked", "packed"])
@pytest.mark.parametrize("late", [False, True], ids=["before", "after landing"])
def test_rules_reach_nested_fields_and_packed_bodies(shared, pg, format_, late):
    hook = Hook(shared, pg).connect(format=format_).send(EVENT)
    if late:
        hook.sync()
    hook.connect({"events": {"columns": RULES | {"phone": "hash"}}}, format=format_).sync()
    hook.connect({"events": {"columns": RULES | {"phone": "hash", "a.b": "block"}}}, format=format_)
    hook.send(EVENT | {"phone": MARK}).sync()
    columns = "data" if format_ == "packed" else "to_jsonb(events)"
    first, second = (
        row for (row,) in pg.sql(f"SELECT {columns} FROM shop.events ORDER BY _received_at")
    )
    digest = second["phone"]
    for row in (first, second):
        assert (len(digest), row["email"], row.get("ssn")) == (64, digest, None)
        assert row["user"] == {"email": digest, "cards": [{"brand": "visa"}], "city": "Lagos"}
        assert json.loads(row["payload"]) == {"email": digest}
    assert not hook.is_in_clear(MARK)


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({"*": "block", "user": "keep"}, {"user": {"city": "Lagos", "name": "Ada"}}),
        ({"data.ssn": "block", "data.user.name": "block"}, {"user": {"city": "Lagos"}}),
        ({"data": "block"}, {}),
    ],
)
def test_a_packed_field_can_be_named_either_way(hook, duck, rules, kept):
    hook.connect({"*": {"columns": rules}}, format="packed")
    hook.send({"ssn": 1, "user": {"city": "Lagos", "name": "Ada"}}).sync()
    assert list(map(json.loads, duck.values("events", "data"))) == [kept]


def test_a_rule_covers_other_spellings_of_its_table_and_its_path(hook, duck):
    rules = dict.fromkeys(("*.phone_number", "*.email", "paypal.payer"), "block")
    hook.connect({"*": {}, "SignUps": {"columns": rules}})
    event = {
        "email": MARK,
        "form[email]": MARK,
        "u": {"phoneNumber": MARK},
        "PayPal": {"payer": MARK},
    }
    hook.send(event, endpoint="sign-ups").sync()
    assert (duck.tables(), hook.is_in_clear(MARK)) == ({"sign_ups"}, False)


def test_unpacking_does_not_uncover_what_was_named_as_packed(hook, duck):
    tables = {"*": {"columns": {"data.ssn": "block"}}}
    hook.connect(tables, format="packed").send({"ssn": MARK}).sync()
    with pytest.raises(NotApplied, match="does not cover `ssn`"):
        hook.connect(tables)
    hook.connect({"*": {"columns": {"ssn": "block"}}}).send({"ssn": MARK}).sync()
    assert not hook.is_in_clear(MARK)


def test_equal_values_have_one_hash_whenever_their_rule_came(shared, pg):
    hook, event = Hook(shared, pg), '{"to": {"zip": 1.50, "a": "é"}, "u": {"email": "a"}}'
    for rule in ("keep", "hash", "keep", "hash"):
        hook.connect({"*": {"columns": {"to": rule, "u.email": rule}}}).send(event).sync()
    [(whole, nested)] = set(pg.rows("events", "\"to\", u->>'email'"))
    assert (len(whole), len(nested)) == (64, 64)


def test_a_key_used_again_after_its_week_is_a_new_event(hook, shared, duck):
    hook.connect().send({"n": 1}, Idempotency_Key="weekly").sync()
    with closing(sqlite3.connect(shared.home / "control.sqlite3", timeout=30)) as control, control:
        control.execute("DELETE FROM control_receipt")
    hook.send({"n": 2}, Idempotency_Key="weekly").sync()
    assert duck.values("events", "n") == [1, 2]


def test_one_tiny_number_leaves_room_for_ordinary_ones(hook, duck):
    hook.connect().send({"p": 1.2345678901234567e-21}).sync()
    hook.send({"p": 12.5}, {"p": 10**12}).sync()
    assert duck.values("events", "p") == [Decimal("12.5"), 10**12, None]


def test_events_that_no_entry_takes_are_warned_of(hook):
    hook.connect({"events": {}}).send({}, endpoint="signups")
    assert hook.sync().warnings == [
        "Events for `signups` wait, as no entry under `tables` takes it."
    ]


def test_events_are_taken_while_paused_and_while_the_warehouse_is_down(hook, duck):
    hook.connect(paused=True).send({"n": 1})
    hook.connect()
    duck.path.write_text("not a database")
    with pytest.raises(SyncFailed):
        hook.sync()
    duck.path.unlink()
    hook.send({"n": 2}).sync()
    assert duck.values("events", "n") == [1, 2]


@pytest.mark.parametrize("cloud", buckets.CLOUDS)
def test_events_wait_encrypted_in_the_users_bucket(hook, duck, cloud):
    with buckets.running(cloud) as bucket:
        hook.connect().send({"v": "in the inbox"})
        hook.connect(**bucket.config).send({"v": MARK}, {"v": "second"})
        assert [MARK.encode() in content for content in bucket.objects().values()] == [False] * 2

        hook.connect(**bucket.another().config).send({"v": "elsewhere"})
        with pytest.raises(SyncFailed, match=f"2 of its events cannot be read.*{bucket.name}"):
            hook.sync()
        assert duck.values("events", "v") == ["elsewhere", "in the inbox"]
        hook.connect(**bucket.config).sync()
        assert (len(duck.values("events", "v")), bucket.objects(), hook.waiting()) == (4, {}, 0)
    assert hook.post({}).status_code == 503


def test_a_full_disk_gets_503_and_never_200(service, duck):
    hook = Hook(service, duck).connect().send({"n": 1})
    with closing(sqlite3.connect(service.home / "control.sqlite3", timeout=30)) as control:
        full = "BEFORE INSERT ON control_parcel BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
        control.execute(f"CREATE TRIGGER full_disk {full}")
        answer = hook.post({"n": 2}, Idempotency_Key="k")
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")
        control.execute("DROP TRIGGER full_disk")
    hook.send({"n": 2}, Idempotency_Key="k").sync()
    assert duck.values("events", "n") == [1, 2]


def test_an_inbox_from_before_the_last_sync_lands_nothing_twice_and_skips_nothing(service, duck):
    hook, file = Hook(service, duck).connect().send({"n": 1}), service.home / "control.sqlite3"
    with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as control:
        control.execute("CREATE TEMP TABLE kept AS SELECT * FROM control_parcel")
        for more in ([], [{"n": 2}, {"n": 3}]):
            hook.send(*more).sync()
            control.execute("INSERT INTO control_parcel SELECT * FROM kept")
        control.execute("UPDATE sqlite_sequence SET seq = 1 WHERE name = 'control_parcel'")
    hook.send({"n": 4}, {"n": 5}).sync()
    assert (duck.values("events", "n"), hook.waiting()) == ([1, 2, 3, 4, 5], 0)


@pytest.mark.parametrize("control", ["sqlite", "postgres"])
def test_killing_web_and_worker_under_load_loses_and_doubles_nothing(
    tmp_path, request, pg, control
):
    environment = {}
    if control == "postgres":  # with two web processes, whose commits race
        environment["HEADRACE_DATABASE_URL"] = request.getfixturevalue("source").psql()[-1]
    with Service(tmp_path, **environment) as service:
        hook, urls = Hook(service.serve(), pg).connect(), [service.url]
        if control == "postgres":
            service.start("web", "--port", port := buckets.free_port())
            urls.append(f"http://127.0.0.1:{port}")
        numbers, acknowledged, stop = itertools.count(), [], threading.Event()
        pause = 0

        def send(url):
            with httpx.Client(headers={"X-Headrace-Token": TOKEN}) as sender:
                while not stop.wait(pause):
                    with suppress(httpx.TransportError):
                        answer = sender.post(
                            f"{url}/webhooks/{hook.name}", json={"n": (n := next(numbers))}
                        )
                        acknowledged.extend([n] * (answer.status_code == 200))

        def kill(process):
            pid = re.findall(rf"Started {process} as process (\d+)", service.log())
            ours = [each for each in map(int, pid) if each in set(descendants(service.process.pid))]
            os.killpg(ours[-1], signal.SIGKILL)

        def after_more_events():
            target = len(acknowledged) + 150
            until(lambda: len(acknowledged) > target)

        with ThreadPoolExecutor(6) as senders:
            sending = [senders.submit(send, urls[n % len(urls)]) for n in range(6)]
            try:
                for process in ("worker", "web", "worker", "web"):
                    after_more_events()
                    started = service.client.sync(hook.name)
                    until(
                        lambda s=started: service.client.request("GET", f"syncs/{s.id}")[
                            "started_at"
                        ]
                    )
                    kill(process)
                    pause = 0.1  # a trickle will do while it recovers
                    service.client.wait(started.id)
                    pause = 0
            finally:
                stop.set()
        assert [each.result() for each in sending] == [None] * 6
        hook.sync()
    landed = pg.values("events", "n")
    assert len(landed) == len(set(landed))
    assert set(acknowledged) <= set(landed)


@pytest.mark.parametrize("auth", ["token", "github", "stripe", "none"])
def test_the_curl_line_works(hook, shared, auth):
    line = curl_line(f"{shared.url}/webhooks/{hook.connect(auth=auth).name}", auth)
    ran = subprocess.run(
        ["bash", "-c", line], env=os.environ | {"TOKEN": TOKEN}, capture_output=True
    )
    assert json.loads(ran.stdout)["data"] == {"events": 1}


def test_the_api_makes_one_from_fivetrans_settings_and_shows_its_token_once(hook, shared):
    config = {"schema": "web", "table": "clicks", "sync_format": "Packed"}
    body = {"group_id": hook.connect().name, "service": "webhooks", "config": config}
    first = shared.client.request("POST", "connections", body)
    headers = {"X-Fivetran-Secret-Token": first["config"]["token"]}
    assert shared.http.post("/webhooks/web", json={}, headers=headers, auth=None).status_code == 200
    assert shared.connection("web")["config"]["token"] == "******"
    config |= {"table": "views", "auth_method": "TOKEN_BASED", "auth_secret": TOKEN}
    second = shared.client.request("POST", "connections", body)
    assert (second["id"], second["schema"], second["config"]["token"]) == (
        "web_views",
        "web.views",
        "******",
    )


ROWS = [
    {
        "n": 2**62,
        "f": 0.1,
        "price": Decimal("1.50"),
        "day": date(2024, 2, 29),
        "seen": datetime(2024, 1, 1, 0, 0, 0, 1, UTC),
        "raw": b"\0\xff",
        "zip": "007",
        "ok": True,
        "tags": [1, 2],
    }
]


@pytest.mark.parametrize("kind", [list, pa.Table.from_pylist, pd.DataFrame, pl.DataFrame])
def test_a_logged_table_keeps_its_types(hook, shared, duck, kind):
    assert shared.client.log(hook.connect().name, "t", kind(ROWS)) == 1
    hook.sync()
    columns = ", ".join(ROWS[0]).replace("seen", "epoch_us(seen)")
    expected = ROWS[0] | {"seen": 1_704_067_200_000_001, "tags": "[1,2]"}
    assert duck.rows("t", columns) == [tuple(expected.values())]
    kinds = "integer float decimal date timestamptz binary text boolean json"
    assert [duck.columns("t")[name] for name in ROWS[0]] == kinds.split()


def test_logging_drops_no_index_and_bends_no_value(hook, shared, duck):
    mixed = {"when": [date(2020, 1, 1), datetime(2020, 1, 2, 3, 4)], "o": [{"id": 1}, {"x": 2}]}
    frame = pd.DataFrame({"id": [1, 2], "v": pd.Series([1.5, True], dtype=object)} | mixed)
    for _ in range(2):
        shared.client.log(hook.connect(key="o.id").name, "t", frame.set_index("id"))
    hook.sync()
    assert duck.rows("t", 'id, v, "when", o') == [
        (1, "1.5", '"2020-01-01"', '{"id":1}'),
        *[(2, "true", '"2020-01-02T03:04:00"', '{"x":2}')] * 2,
    ]
    shared.client.log(
        hook.connect(format="packed").name, "p", [{"n": 1, "f": 0.5, "o": {"a": True}}]
    )
    hook.sync()
    assert duck.values("p", "data") == ['{"n":1,"f":0.5,"o":{"a":true}}']


def test_logging_goes_in_batches_and_is_safe_to_repeat(service, tmp_path):
    duck = DuckDBWarehouse(tmp_path / "w.duckdb")
    hook, frame = Hook(service, duck).connect(), pa.table({"n": range(25_000)})
    service.client.log(hook.name, "t", frame[:10_000], idempotency_key="día 1")
    os.killpg(int(re.search(r"Started web as process (\d+)", service.log())[1]), signal.SIGKILL)
    assert service.client.log(hook.name, "t", frame, idempotency_key="día 1") == 25_000
    hook.sync()
    assert duck.values("t", "n") == list(range(25_000))


def test_a_scheduled_sync_with_no_events_leaves_snowflake_asleep(shared, snow):
    hook = Hook(shared, snow).connect().send({"n": 1})
    hook.sync()
    with snow.watching() as sent:
        shared.client.request("PATCH", f"connections/{hook.name}", {"sync_frequency": 60})
        until(lambda: [s.status for s in shared.client.syncs(hook.name)] == ["success"] * 2)
    assert sent == []

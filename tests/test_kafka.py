"""Kafka as a source, over TCP."""

import json
import socket
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka import Consumer, TopicPartition
from pydantic import ValidationError

from headrace.contract import documents
from headrace.contract.records import NotANumber, column
from headrace.contract.testkit.source import SourceKit
from headrace.engine.job import Step
from headrace_connectors.kafka import Kafka, consuming
from headrace_connectors.kafka.settings import KafkaSettings, TopicSettings
from tests.rig import kafka as rig
from tests.rig.project import At, crash
from tests.rig.service import until
from tests.rig.tls import certificate as certificate_of
from tests.test_browser import finish_setup

KEYED = {"t": {"keyed": True}}
LOGIN = {"user": "ada", "password": "open sesame"}


@pytest.fixture
def cluster():
    with rig.MockCluster() as running:
        yield running


@pytest.fixture
def broker():
    with rig.broker() as running:
        yield running


@pytest.fixture
def registry():
    with rig.registry() as running:
        yield running


@pytest.fixture
def certificate(tmp_path):
    """Made out to localhost: its text, and a file that also has its key."""
    own = certificate_of("localhost")
    (tmp_path / "server.pem").write_text(own.pem + own.key)
    return own.pem, tmp_path / "server.pem"


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def numbered(numbers):
    return [{"n": number} for number in numbers]


def failed_check(server, tables=(), **config):
    settings = KafkaSettings(**server.config() | config)
    with closing(Kafka(settings, dict.fromkeys(tables, TopicSettings()))) as source:
        error = next((check.error for check in source.check() if check.error), None)
    assert not error or error.cure
    assert not any(secret in str(error) for secret in settings.secrets().values())
    return error and str(error)


def refusal(project):
    synced = project.attempt()
    assert synced.exit_code
    return synced.stderr


def raws(warehouse):
    cells = warehouse.values("t", "CAST(_rescued AS text)", "_rescued IS NOT NULL")
    return sorted(json.loads(cell)["_raw"] for cell in cells)


class Driver:
    def __init__(self, cluster, closed_port):
        self.cluster, self.closed_port, self.items = cluster, closed_port, {}

    def write(self, items):
        for key in self.items.keys() | items.keys():
            if key not in items or self.items.get(key, ...) != items[key]:
                value = rig.encoded({"id": key, "name": items[key]}) if key in items else None
                self.cluster.producer.produce("items", value, str(key))
        self.cluster.send("items")
        self.items = dict(items)

    def source(self):
        return Kafka(KafkaSettings(**self.cluster.config()), {"items": TopicSettings(keyed=True)})

    def broken_source(self):
        return Kafka(KafkaSettings(bootstrap_servers=f"127.0.0.1:{self.closed_port}", **LOGIN))


class TestKit(SourceKit):
    @pytest.fixture
    def driver(self, closed_port, monkeypatch):
        monkeypatch.setattr(consuming, "_BATCH_MESSAGES", 8)
        with rig.MockCluster(brokers=3) as cluster:
            yield Driver(cluster, closed_port)


def test_each_message_is_a_row(cluster, project, warehouse):
    headers = [("trace", b"a"), ("trace", b"\xff"), ("flag", None)]
    body = '{"n": 1, "price": 0.1234567890123456789, "at": "2024-01-31", "user": {"x": 1.10}}'
    cluster.send("shop.Orders", body, key="Zoë", partition=2, headers=headers, timestamp=86_400_001)
    cluster.send("shop.Orders", {"n": 2}, {"n": 2}, None, key=b"\0\0\0\1")
    cluster.send("_schemas", {"n": 1})
    assert project.connect(cluster, warehouse).sync().counts("shop.Orders") == (4, 0, 0)
    assert warehouse.tables() == {"shop_orders"}
    assert warehouse.rows("shop_orders", "_partition, _offset, _key, n") == [
        *((0, offset, r"\x00000001", n) for offset, n in enumerate([2, 2, None])),
        (2, 0, "Zoë", 1),
    ]
    columns = 'price, "at", CAST("user" AS text), CAST(_headers AS text), _received_at'
    [(price, at, user, headers, received)] = warehouse.rows("shop_orders", columns, "n = 1")
    assert (price, at) == (Decimal("0.1234567890123456789"), "2024-01-31")
    assert user.replace(" ", "") == '{"x":1.10}'
    assert json.loads(headers) == {"trace": ["a", r"\xff"], "flag": None}
    assert received == datetime(1970, 1, 2, 0, 0, 0, 1000, UTC)
    assert project.sync().counts("shop.Orders") == (0, 0, 0)
    assert project.sync("--full").counts("shop.Orders") == (0, 0, 0)
    with closing(Consumer({"bootstrap.servers": cluster.servers, "group.id": "headrace"})) as peer:
        assert peer.committed([TopicPartition("shop.Orders", 0)], 30)[0].offset < 0


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches_are_read(codec, project, duck):
    with rig.MockCluster(**{"compression.codec": codec}) as cluster:
        cluster.send("t", *numbered(range(200)))
        assert project.connect(cluster, duck).sync().counts("t") == (200, 0, 0)


def test_no_field_is_lost_to_its_name(cluster, project, warehouse):
    names = ["_key", "_key#", "_Offset", "_raw", "_event_id", "_rescued", "", "\ud800", "a\0b"]
    cluster.send("t", {name: f"value {n}" for n, name in enumerate(names)}, "{", key="ours")
    project.connect(cluster, warehouse).sync()
    assert warehouse.rows("t", "_key, _offset, _key_2") == [
        ("ours", 0, "value 0"),
        ("ours", 1, None),
    ]
    assert all(f"value {n}" in warehouse.dump() for n in range(len(names)))
    assert raws(warehouse) == ["{"]


def test_what_cannot_be_decoded_is_rescued(cluster, project, warehouse):
    texts = ["", "not JSON", '{"n": 1, "n": 2}', '{"n": 1} x', '{"n": 1e999999999999999999999}']
    texts += ["[" * 101 + "]" * 101, "[" * 50_000, '{"n": 0.' + "1" * 20_000 + "}"]
    binary = [b'{"n": "\xff"}', b"\0", rb"\xff"]
    cluster.send("t", *texts, *binary)
    project.connect(cluster, warehouse).sync()
    cluster.send(
        "t", '\ufeff {"n": 1}\n', b'\0\0\0\0\7{"n": 2}', "[1, 2]", '{"n": NaN}', "nor this"
    )
    [warning] = project.sync().warnings
    assert "could not be decoded" in warning
    assert warehouse.values("t", "n", "n < 3") == [1, 2]
    assert warehouse.values("t", "_offset", "value IS NOT NULL") == [13]
    cells = warehouse.values("t", "CAST(_rescued AS text)", "_rescued IS NOT NULL")
    kept = sorted(raw for cell in cells if (raw := json.loads(cell).get("_raw")) is not None)
    assert kept == sorted([*texts, "nor this", *(f"\\x{each.hex()}" for each in binary)])


@pytest.mark.parametrize("texts", [["[1", "2]", "3,4,5"], ['{"n": 1}, {"n": 2}'], [""]])
def test_messages_cannot_run_into_each_other(texts, cluster, project, duck):
    cluster.send("t", *texts)
    project.connect(cluster, duck).sync()
    assert raws(duck) == sorted(texts)


@pytest.mark.parametrize(
    "values",
    [
        [Decimal("1.50"), None, 100, Decimal("-0.0"), Decimal("10.0"), NotANumber("NaN"), 2**70],
        [Decimal("1E+2"), Decimal("1.0E-7"), Decimal("1E+999")],
        [Decimal("1" * 500 + ".0"), 1],
        [None, {"a": '\ud800\u2028\x7f\0",é', "b": [0.1, 2**70, NotANumber("NaN")]}, None, [], {}],
        [{"a": Decimal("1.10")}, ["", ","]],
    ],
)
def test_a_column_spells_its_values_as_each_is_spelled_alone(values):
    alone = [None if value is None else documents.text_of(value) for value in values]
    assert column(values)[1].to_pylist() == alone


def test_messages_that_share_no_field(cluster, project, duck):
    cluster.send("t", *({f"f{number}": number} for number in range(1_010)))
    assert project.connect(cluster, duck).sync().counts("t") == (1_010, 0, 0)
    assert (duck.values("t", "f1", "f1 = 1"), duck.values("t", "_more", "_offset = 1009")) == (
        [1],
        ['{"f1009":1009}'],
    )


def test_odd_times_and_headers_hold_nothing_up(broker, project, duck):
    [log] = broker.create("t")
    for number, time in enumerate([-1, 1_700_000_000 * 10**9]):
        log.add({"n": number}, time=time)
    log.add({"n": 2}, headers=[(b"\xff", b"a")])
    began = datetime.now(UTC).replace(microsecond=0)
    project.connect(broker, duck, {"t": {"mode": "history"}}).sync()
    assert duck.values("t", "n") == [0, 1, 2]
    assert "not UTF-8" in duck.values("t", "_headers")[0]
    assert all(began <= at <= datetime.now(UTC) for at in duck.values("t", "_received_at", "n < 2"))


def test_raw_and_a_change_of_format(cluster, project, duck):
    cluster.send("t", {"n": 1}, b"\xff")
    project.connect(cluster, duck, config={"format": "raw"}).sync()
    assert duck.values("t", "value") == [r"\xff", '{"n": 1}']
    project.connect(cluster, duck, {"*": {"format": "json"}}, config={"format": "raw"}).sync()
    assert (duck.rows("t", "n, value"), raws(duck)) == ([(1, None), (None, None)], [r"\xff"])


@pytest.mark.parametrize("step", [Step.READ, Step.APPLIED, Step.COMMITTED])
def test_a_failed_load_and_a_new_partition(step, broker, project, duck, small_commits):
    [log] = broker.create("t")
    log.add({"n": 0})
    project.connect(broker, duck).sync()
    log.add(*numbered(range(1, 101)))
    project.sync_with(At(1, crash, only=step))
    broker.topics["t"].append(added := rig.Partition())
    added.add(*numbered(range(101, 110)))
    project.sync()
    assert duck.values("t", "n") == list(range(110))


def test_a_first_load_resumes(cluster, project, duck, small_commits, monkeypatch):
    monkeypatch.setattr(consuming, "_BATCH_MESSAGES", 20)
    for partition in range(4):
        cluster.send("t", *numbered(range(partition, 200, 4)), partition=partition)
    assert project.connect(cluster, duck).sync_with(At(2, crash, only=Step.COMMITTED)) is None
    left = 200 - len(duck.values("t", "n"))
    assert 0 < left < 200
    assert project.sync().counts("t") == (left, 0, 0)
    assert duck.values("t", "n") == list(range(200))


def test_only_committed_messages_land(broker, project, duck):
    log, only_aborted = broker.create("t", 2)
    log.add(*numbered(range(5)))
    del log.batches[0], log.batches[2], log.batches[3]  # compacted
    for each in (log, only_aborted):
        each.begin({"n": -1}, {"n": -2})
        each.finish(commit=False)
    log.begin({"n": 5})
    log.finish(commit=True)
    project.connect(broker, duck).sync()
    assert duck.values("t", "n") == [1, 4, 5]

    log.first = log.end  # the marker was passed, so nothing is lost with it
    log.begin({"n": 6})
    log.add({"n": 7})
    assert project.sync().counts("t") == (0, 0, 0)
    log.finish(commit=True)
    project.sync()
    assert duck.values("t", "n") == [1, 4, 5, 6, 7]


def test_a_sync_ends_where_the_topic_did_at_its_start(broker, project, duck):
    [log] = broker.create("t")
    log.add({"n": 0})
    project.connect(broker, duck).apply()
    broker.before_fetch = lambda: log.add({"n": log.end})
    assert project.run("sync", "shop").exit_code == 0
    assert duck.values("t", "n") == [0]
    broker.before_fetch = lambda: None
    project.sync()
    assert duck.values("t", "n") == list(range(log.end))


def test_it_only_reads(broker, project, duck):
    broker.create("t")[0].add({"n": 1})
    assert "no topic `tt`" in refusal(project.connect(broker, duck, {"t": {}, "tt": {}}))
    project.connect(broker, duck).sync()
    assert duck.values("t", "n") == [1]
    assert not broker.would_create
    reading = {rig.VERSIONS, rig.METADATA, rig.LIST_OFFSETS, rig.FETCH, rig.FIND_COORDINATOR}
    assert broker.asked <= reading


def test_offsets_lost_to_retention_hold_their_table(cluster, project, duck):
    cluster.send("t", {"n": 0})
    project.connect(cluster, duck).sync()
    for number in range(1, 9):
        cluster.send("t", {"n": number, "padding": "x" * 900_000})
    cluster.send("other", {"n": 1})
    for _ in range(2):
        assert "deleted offsets 1 to 3 of partition 0" in refusal(project)
    assert (duck.values("t", "n"), duck.values("other", "n")) == ([0], [1])
    project.sync("--full")
    assert duck.values("t", "n") == [0, 4, 5, 6, 7, 8]
    project.sync()


def test_offsets_lost_during_a_sync(broker, project, duck):
    [log] = broker.create("t")
    log.add({"n": 0})
    project.connect(broker, duck).sync()
    log.add(*numbered(range(1, 5)))
    broker.before_fetch = lambda: setattr(log, "first", 3)
    assert "deleted offsets 1 to 2 of partition 0" in refusal(project)


def test_what_expires_as_a_first_load_begins_is_not_lost(broker, project, duck):
    [log] = broker.create("t")
    log.add(*numbered(range(5)))
    project.connect(broker, duck).apply()
    broker.before_fetch = lambda: setattr(log, "first", 3)
    assert project.run("sync", "shop").exit_code == 0
    assert duck.values("t", "n") == [3, 4]


@pytest.mark.parametrize(("has_ids", "count"), [(True, 1), (True, 3), (False, 1)])
def test_a_topic_that_is_made_anew_holds(has_ids, count, broker, project, duck):
    def create(numbers, time):
        broker.create("t")[0].add(*numbered(numbers), time=0 if has_ids else time)
        if not has_ids:
            broker.ids.clear()

    create([-2, -1], 1)
    project.connect(broker, duck).sync()
    create(range(count), 2)
    said = refusal(project)
    assert "made anew" in said
    assert ("offset 2 on in partition 0" if has_ids else "offsets 1 to 1 of partition 0") in said
    project.sync("--full")
    assert duck.values("t", "n") == list(range(-2, count))


def test_a_keyed_topic_is_mirrored(cluster, project, warehouse):
    cluster.send("t", {"n": 1, "old": True}, {"n": 2}, key="a")
    cluster.send("t", {"n": 3}, key="b")
    cluster.send("t", {"n": 4}, None, key="c")
    cluster.send("t", None, key="never there")
    cluster.send("t", {"n": 5}, {"n": 5}, None)
    cluster.send("t", b"\xff", key="d")
    cluster.send("t", {"n": 6}, key="")
    project.connect(cluster, warehouse, KEYED).sync()
    keyless = [(None, 5), (None, 5), (None, None)]
    assert warehouse.rows("t", "_key, n") == [("", 6), ("a", 2), ("b", 3), ("d", None), *keyless]
    assert warehouse.rows("t", "n", "old") == []
    assert (warehouse.deleted("t", "_key, n"), raws(warehouse)) == ([("c", 4)], [r"\xff"])

    cluster.send("t", None, key="b")
    assert project.sync().counts("t") == (0, 0, 1)
    cluster.send("t", {"n": 7}, key="c")
    cluster.send("t", {"n": 8}, key="d")
    for options in ((), ("--full",)):
        project.sync(*options)
        assert warehouse.rows("t", "_key, n") == [("", 6), ("a", 2), ("c", 7), ("d", 8), *keyless]
        assert (warehouse.deleted("t", "_key, n"), raws(warehouse)) == ([("b", 3)], [])


def test_a_keyed_topic_may_begin_with_a_tombstone(cluster, project, warehouse):
    cluster.send("t", None, key="a")
    project.connect(cluster, warehouse, KEYED).sync()
    cluster.send("t", {"n": 1}, {"n": 2}, key="a")
    project.sync()
    assert warehouse.values("t", "n") == [2]


def test_a_keyed_topic_has_a_history(cluster, project, warehouse):
    for second, value in enumerate([{"n": 1}, "{", None, {"n": 1}], start=1):
        cluster.send("t", value, key="a", timestamp=second * 1000)
    project.connect(cluster, warehouse, {"t": {"keyed": True, "mode": "history"}}).sync()
    cluster.send("t", None, key="a", timestamp=5000)
    project.sync()
    found = warehouse.rows("t", "_valid_from, _valid_to, n, _deleted, _active", "TRUE")
    assert [(began.timestamp(), ended.timestamp(), *rest) for began, ended, *rest in found] == [
        (1, 2, 1, False, False),
        (2, 3, None, True, False),
        (4, 5, 1, True, False),
    ]
    assert raws(warehouse) == ["{"]


def test_what_a_row_is_cannot_change_unasked(cluster, project, duck):
    cluster.send("t", {"n": 1}, {"n": 2}, key="a")
    assert "`keyed: true`" in refusal(project.connect(cluster, duck, {"t": {"primary_key": ["n"]}}))
    project.connect(cluster, duck).sync()
    assert "drop the table" in refusal(project.connect(cluster, duck, KEYED))
    duck.sql("DROP TABLE shop.t")
    project.sync()
    assert duck.values("t", "n") == [2]


@pytest.mark.parametrize("mode", ["mirror", "history"])
@pytest.mark.parametrize(
    ("late", "warehouse"), [(False, "duck"), (True, "duck"), (True, "pg")], indirect=["warehouse"]
)
def test_privacy_rules(mode, late, cluster, project, warehouse):
    def send(key):
        value = {"n": 1, "email": "secret 1", "user": {"phone": "secret 2", "city": "Lagos"}}
        cluster.send("t", value, key=f"secret {key}", headers={"token": "secret 3"})
        cluster.send("t", '{"email": "secret 4"', key=f"secret broken {key}")

    entry = {"keyed": True, "mode": mode}
    rules = {"email": "hash", "user.phone": "block", "_key": "hash", "_headers.token": "block"}
    send("a")
    if late:
        project.connect(cluster, warehouse, {"t": entry}).sync()
    project.connect(cluster, warehouse, {"t": entry | {"columns": rules}})
    project.apply("--yes")
    project.sync()
    send("b")
    cluster.send("t", None, key="secret a")
    assert project.sync().counts("t") == (2, 0, 1)
    assert "secret" not in warehouse.dump()
    assert "Lagos" in warehouse.dump()
    assert b"secret 1" not in project.home_bytes()
    [first, second] = raws(warehouse)
    assert first == second


def test_a_late_rule_for_a_field_that_only_an_undecoded_message_has(cluster, project, duck):
    cluster.send("t", '{"email": "secret"')
    project.connect(cluster, duck).sync()
    project.connect(cluster, duck, {"t": {"columns": {"email": "block"}}})
    project.apply("--yes")
    assert project.sync().counts("t") == (0, 0, 0)
    assert "secret" not in duck.dump()


def record(name, **fields):
    listed = [{"name": field, "type": type_} for field, type_ in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def test_avro(cluster, registry, project, duck):
    address = record("shop.Address", city="string", code="bytes")
    registry.register(address, "a/b")
    money = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
    day = {"type": "int", "logicalType": "date"}
    old = registry.register(record("Order", n="int", total=money, day=day))
    new = record("Order", n="double", to=["null", "shop.Address"])
    new = registry.register(new, refers_to={"a/b": address})
    total = Decimal("1234567890123456789012.34")
    first = old({"n": 1, "total": total, "day": date(2024, 2, 29)})
    broken = [first[:-1], first + b"\0", (999).to_bytes(5), b"\xffnot framed"]
    cluster.send("t", first, first, *broken, new({"n": 2.5, "to": {"city": "Oslo", "code": b"\1"}}))
    cluster.send("t", registry.register("string")("bare"))
    project.connect(cluster, duck, config=registry.config()).sync()
    assert duck.rows("t", 'n, total, day, "to"', "n > 0") == [
        *[(1, total, date(2024, 2, 29), None)] * 2,
        (2.5, None, None, r'{"city":"Oslo","code":"\\x01"}'),
    ]
    assert duck.values("t", "value", "value IS NOT NULL") == ["bare"]
    assert raws(duck) == sorted(f"\\x{each.hex()}" for each in broken)
    fetched = [path for path in registry.asked if path != "/subjects"]
    assert len(fetched) == len(set(fetched))


def test_avro_whose_defaults_do_not_fit(cluster, registry, project, duck):
    """A registry takes such a schema, and its own clients read it."""
    inner = record("Inner", city="string")
    registry.register(inner, "inner")
    framed = registry.register(record("R", who="string", to="Inner"), refers_to={"inner": inner})
    for entry in filter(None, registry.pages.values()):
        entry["schema"] = entry["schema"].replace('"string"', '"string", "default": null')
    cluster.send("t", framed({"who": "Ada", "to": {"city": "Oslo"}}))
    assert not project.connect(cluster, duck, config=registry.config()).sync().warnings
    assert duck.rows("t", 'who, "to"') == [("Ada", '{"city":"Oslo"}')]


@pytest.mark.parametrize("schema", ["bytes", {"type": "bytes"}])
def test_avro_that_is_only_bytes_has_no_length(schema, cluster, registry, project, duck):
    prefix = registry.register(schema)(b"")[:5]
    cluster.send("t", prefix + b"\2a", prefix + b"hello")
    project.connect(cluster, duck, config=registry.config()).sync()
    assert duck.values("t", "value") == [b"\2a", b"hello"]


def test_an_avro_decimal_is_not_rounded_to_its_precision(cluster, registry, project, duck):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
    framed = registry.register(record("R", total=money))
    cluster.send("t", framed({"total": (1234567).to_bytes(3)}))
    project.connect(cluster, duck, config=registry.config()).sync()
    assert duck.values("t", "total") == [Decimal("12345.67")]


def test_a_page_that_is_no_schema_makes_no_message_undecoded(cluster, registry, project, duck):
    cluster.send("t", registry.register(record("R", n="int"))({"n": 1}))
    registry.pages["/schemas/ids/1"] = {"status": "ok"}
    said = refusal(project.connect(cluster, duck, config=registry.config()))
    assert "not that of a schema registry" in said


@pytest.mark.parametrize("status", [401, 503, 307])
def test_a_registry_that_fails_makes_no_message_undecoded(status, cluster, registry, project, duck):
    cluster.send("t", registry.register(record("R", n="int"))({"n": 1}))
    cluster.send("other", {"n": 1})
    tables = {"t": {}, "other": {"format": "json"}}
    project.connect(cluster, duck, tables, config=registry.config()).apply()
    registry.status = status
    assert str(status) in refusal(project)
    assert (duck.tables(), "/elsewhere" in registry.asked) == ({"other"}, False)
    registry.status = None
    project.sync()
    assert duck.values("t", "n") == [1]


def test_the_registrys_check(cluster, certificate, closed_port):
    cluster.send("t", "")
    with rig.registry(certificate[1]) as registry:
        config = registry.config()
        assert "certificate is not trusted" in failed_check(cluster, **config)
        assert not failed_check(cluster, **config, verify_cert=False)
        config |= {"tls_ca": certificate[0], "security_protocol": "PLAINTEXT"}
        assert not failed_check(cluster, **config)
        for change, said in [
            ({"schema_registry_password": "wrong one"}, "refused the login"),
            ({"schema_registry_url": f"{registry.url}/ui"}, "not that of a schema registry"),
            ({"schema_registry_url": f"http://127.0.0.1:{closed_port}"}, "does not answer"),
        ]:
            assert said in failed_check(cluster, **config | change)


def test_the_registrys_login_goes_to_no_proxy(cluster, registry, monkeypatch):
    cluster.send("t", "")
    with rig.registry() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        failed = failed_check(cluster, **registry.config())
    assert (proxy.asked, registry.asked, failed) == ([], ["/subjects"], None)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_logging_in_over_tls(mechanism, certificate, project, duck):
    with rig.broker(certificate[1]) as broker:
        broker.host, broker.login = "localhost", (mechanism, *LOGIN.values())
        broker.create("t")[0].add({"n": 1})
        config = {"bootstrap_servers": f"localhost:{broker.port}", "tls_ca": certificate[0]}
        config |= {"sasl_mechanism": mechanism, **LOGIN}
        project.connect(broker, duck, config=config).sync()
        assert duck.values("t", "n") == [1]
        assert b"sesame" not in project.home_bytes()
        assert "refused the login" in failed_check(broker, **config | {"password": "wrong one"})


def test_tls_is_verified(certificate):
    with rig.broker(certificate[1]) as broker:
        broker.create("t")
        named = {"bootstrap_servers": f"localhost:{broker.port}", "security_protocol": "ssl"}
        assert "not trusted" in failed_check(broker, **named)
        assert "another name" in failed_check(broker, tls_ca=certificate[0])
        assert not failed_check(broker, security_protocol="SSL", verify_cert=False)
        assert "`security_protocol`" in failed_check(broker)


def test_each_check_gives_its_cure(broker, closed_port):
    assert "No broker answers" in failed_check(broker, bootstrap_servers=f"127.0.0.1:{closed_port}")
    assert "`security_protocol`" in failed_check(broker, security_protocol="SSL")
    assert "sees no topic" in failed_check(broker)
    broker.create("orders")
    assert "Did you mean `orders`?" in failed_check(broker, ["order"])
    assert not failed_check(
        broker, bootstrap_servers=f"127.0.0.1:{closed_port},localhost:{broker.port}"
    )
    broker.login = ("PLAIN", *LOGIN.values())
    assert "`user`" in failed_check(broker)
    assert "`sasl_mechanism`" in failed_check(broker, sasl_mechanism="SCRAM-SHA-256", **LOGIN)
    broker.unreadable.add("orders")
    assert "User:ada --operation Read --topic orders" in failed_check(broker, **LOGIN)


def test_a_topic_that_may_not_be_read_fails_alone(broker, project, duck):
    for topic in ("t", "closed"):
        broker.create(topic)[0].add({"n": 1})
    broker.unreadable.add("closed")
    assert "may not read `closed`" in refusal(project.connect(broker, duck))
    assert duck.tables() == {"t"}
    project.connect(broker, duck, {"*": {}, "closed": False, "gone": False}).sync()


def test_a_damaged_batch_is_not_passed_over(broker, project, duck):
    [log] = broker.create("t")
    log.add(*numbered(range(3)))
    whole, log.batches[1] = log.batches[1], log.batches[1].replace(b": 1", b": 7")
    assert "BAD_MSG" in refusal(project.connect(broker, duck))
    log.batches[1] = whole
    project.sync()
    assert duck.values("t", "n") == [0, 1, 2]


def test_a_partition_that_never_comes_ends_the_sync(broker, project, duck, monkeypatch):
    monkeypatch.setattr(consuming, "_STALL_SECONDS", 0.5)
    [log] = broker.create("t")
    log.add({"n": 0}, {"n": 1})
    del log.batches[1]
    assert "does not answer" in refusal(project.connect(broker, duck))


def test_only_loopback_goes_without_tls_unasked(broker):
    def protocol(servers, **more):
        return KafkaSettings(bootstrap_servers=servers, **more).protocol

    assert protocol(["localhost:1", "[::1]:2"]) == "PLAINTEXT"
    assert protocol("localhost:1, kafka.example.com") == "SSL"
    assert protocol("kafka.example.com:1", **LOGIN) == "SASL_SSL"
    broker.create("t")
    broker.host = "127.1"  # leads to loopback, but not by its spelling
    assert "without TLS" in failed_check(broker)
    assert not failed_check(broker, security_protocol="PLAINTEXT")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"bootstrap_servers": "PLAINTEXT://localhost:1"}, "host:port"),
        ({"bootstrap_servers": "localhost:70000"}, "host:port"),
        ({"security_protocol": "SASL_SSL"}, "needs a user"),
        ({"security_protocol": "SSL", **LOGIN}, "takes no user"),
        ({"user": "ada"}, "password"),
        ({"format": "avro"}, "registry"),
        ({"schema_registry_url": "http://registry.example.com"}, "https://"),
        ({"tls_ca": "ca.pem"}, "BEGIN CERTIFICATE"),
    ],
)
def test_settings_that_cannot_work_are_refused(config, said):
    with pytest.raises(ValidationError, match=said):
        KafkaSettings(**{"bootstrap_servers": "localhost:1"} | config)


def test_a_continuous_connection_streams(service, cluster, pg):
    cluster.send("t", {"n": 0}, key="0")
    service.connect(cluster, pg, every="continuous", tables=KEYED)
    until(lambda: "t" in pg.tables())
    for number in (1, 2):
        cluster.send("t", {"n": number}, key=str(number), partition=number)
        until(lambda number=number: number in pg.values("t", "n"))
    cluster.send("t", None, key="0")
    until(lambda: pg.values("t", "n") == [1, 2])
    assert len(service.client.request("GET", "connections/shop/syncs")["items"]) == 1
    service.client.request("PATCH", "connections/shop", {"paused": True})
    until(lambda: service.connection()["status"]["sync_state"] != "syncing", 30)


def test_from_an_empty_home_to_rows(dashboard, cluster):
    cluster.send("shop.orders", {"name": "Zoe"}, {"name": "Zoë"}, key="1")
    dashboard.join().press("Use a local DuckDB file")
    dashboard.follow("Kafka")
    dashboard.fill(Bootstrap_servers=cluster.servers)
    dashboard.press("Save & test")
    dashboard.sees("All checks passed")
    dashboard.inspect("connection-kafka")
    dashboard.follow("Choose tables")
    dashboard.page.get_by_text("shop.orders", exact=True).click()
    dashboard.field("Keyed").check()
    dashboard.inspect("tables-kafka")
    finish_setup(dashboard)
    assert [(row["_key"], row["name"]) for row in dashboard.rows()] == [("1", "Zoë")]

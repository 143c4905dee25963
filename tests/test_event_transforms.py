"""Transforms and filters on events, which may be nested and cannot always be read again."""

import json

import pytest

from headrace.client import SyncFailed
from headrace.control import store
from headrace.control.jobs import job_for
from headrace.engine.sample import sample
from tests.rig import kafka as rig
from tests.rig.hooks import MARK

ADA = {"id": 1, "name": " ada ", "total": 5, "user": {"email": MARK, "home": {"city": "Bath"}}}


@pytest.fixture(params=["unpacked", "packed"])
def connect(hook, request):
    return lambda **table: hook.connect({"events": table}, format=request.param)


@pytest.fixture
def cluster():
    with rig.MockCluster() as running:
        yield running


def test_columns_are_made_from_fields_however_they_are_packed(connect, duck):
    transform = {
        "who": {"from": "name", "steps": ["trim", "title"]},
        "city": {"from": "user.home.city"},
        "twice": {"sql": "total * 2"},
        "recent": {"sql": "year(_received_at) > 2020"},
        "uid": {"generate": "uuid"},
    }
    hook = connect(transform=transform, filter="total > 0")
    hook.send(ADA, {"total": 0}, {"total": 1, "user": "nobody"}, {"other": 1})
    synced = hook.sync()
    assert (synced.tables["events"].inserted, synced.warnings, hook.waiting()) == (2, [], 0)
    assert duck.rows("events", "who, city, twice, recent") == [
        ("Ada", "Bath", 10, True),
        (None, None, 2, True),
    ]
    assert (len(set(duck.values("events", "uid"))), "other" in duck.dump()) == (2, False)


def test_a_field_is_changed_in_place_or_renamed(hook, duck):
    transform = {"name": {"steps": ["trim"]}, "amount": {"rename": "total"}}
    hook.connect({"events": {"transform": transform}}).send(ADA).sync()
    assert duck.rows("events", "name, amount") == [("ada", 5)]
    assert "total" not in duck.columns("events")


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_an_event_that_is_filtered_out_deletes_the_row_of_its_key(hook, duck, mode):
    hook.connect({"events": {"primary_key": ["id"], "filter": "open", "mode": mode}})
    hook.send({"id": 1, "open": True}, {"id": 2, "open": True}).sync()
    hook.send({"id": 1, "open": False, "note": MARK}, {"id": 3, "open": False, "note": MARK})
    counts = hook.sync().tables["events"]
    assert (counts.inserted, counts.deleted, MARK in duck.dump()) == (0, 1, False)
    current = "_active" if mode == "history" else "NOT _deleted"
    assert duck.values("events", "id", current) == [2]


def test_a_misspelled_filter_loses_no_event(connect, duck):
    hook = connect(filter="totl > 0").send(ADA)
    with pytest.raises(
        SyncFailed, match="No event has had a value for `totl`, which `filter` tests"
    ):
        hook.sync()
    assert hook.waiting() == 1
    assert connect(filter="total > 0").sync().tables["events"].inserted == 1
    assert (hook.send({"id": 2}).sync().tables["events"].inserted, hook.waiting()) == (0, 0)


def test_nor_does_one_that_tests_a_column_no_longer_made(hook):
    table = {"filter": "amount > 0", "transform": {"amount": {"rename": "total"}}}
    hook.connect({"events": table}).send(ADA).sync()
    with pytest.raises(SyncFailed, match="a value for `amount`"):
        hook.connect({"events": {"filter": "amount > 0"}}).send(ADA).sync()


@pytest.mark.parametrize(
    "condition", ["total > 3", "gone IS NULL", "(\"user\"->>'email') LIKE '%@example.com'"]
)
def test_a_filter_sees_each_event_as_it_came(connect, condition):
    hook = connect(filter=condition, columns={"user.email": "hash"})
    hook.send(ADA | {"total": 10, "gone": None}, ADA | {"total": "7"})
    assert hook.sync().tables["events"].inserted == 2


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"primary_key": ["person"]}, "an event's own fields"),
        ({"columns": {"person": "hash"}}, "Give the rule to the field"),
        ({"columns": {"person.email": "block"}}, "Give the rule to the field"),
    ],
)
def test_keys_and_rules_do_not_go_by_a_new_name(hook, table, said):
    with pytest.raises(Exception, match=said):
        hook.connect({"events": table | {"transform": {"person": {"rename": "user"}}}})


def test_taking_a_nested_field_admits_no_more_than_that(cluster, project, duck):
    cluster.send("t", {"n": 1})
    project.connect(cluster, duck, {"t": {}}, schema_changes="block_all").sync()
    cluster.send("t", ADA)
    table = {"transform": {"city": {"from": "user.home.city"}}}
    project.connect(cluster, duck, {"t": table}, schema_changes="block_all").sync()
    assert (set(duck.values("t", "city")), MARK in duck.dump()) == ({"Bath", None}, False)
    shown = sample(job_for(store.load(), "shop"), "t")
    assert ("city" in shown.types, MARK in str(shown.rows)) == (True, False)


def test_a_new_filter_does_not_let_a_topic_be_doubled(cluster, project, duck):
    cluster.send("t", {"n": 1}, key="a")
    project.connect(cluster, duck, {"t": {}}).sync()
    refused = project.connect(cluster, duck, {"t": {"keyed": True, "filter": "n > 0"}}).attempt()
    assert "would be doubled" in refused.stderr


def test_an_erased_value_stays_out_whatever_the_transform_becomes(cluster, project, duck):
    cluster.send("t", {"email": "Ada@x.com"}, {"email": "alan@x.com"})
    project.connect(cluster, duck, {"t": {}}).sync()
    project.connect(cluster, duck, {"t": {"transform": {"mail": {"rename": "email"}}}}).sync()
    project.do("erase", "shop", "t", "--column", "mail", "--key", "Ada@x.com", "--yes")
    for transform in ({}, {"email": {"steps": ["lower"]}}):
        project.connect(cluster, duck, {"t": {"transform": transform}}).sync()
        assert ("ada@" in duck.dump().lower(), "alan@" in duck.dump()) == (False, True)


def test_a_field_that_no_event_has_had_is_pointed_out(hook):
    hook.connect({"events": {"transform": {"who": {"from": "nmae"}}}}).send(ADA)
    assert hook.sync().warnings == [
        "events: no event has had `nmae` yet, so what is made from it is empty. "
        "Did you mean `name`?"
    ]


def test_a_failing_step_names_its_event_which_waits(connect, duck):
    hook = connect(transform={"n": {"from": "name", "type": "integer"}}).send(ADA)
    with pytest.raises(SyncFailed, match=r"`n` failed on the row with _event_id = \w+-0"):
        hook.sync()
    connect(transform={"n": {"from": "total", "type": "integer"}}).sync()
    assert duck.values("events", "n") == [5]


TAKING_THE_ADDRESS = {
    "named": {"from": "user.email", "steps": ["lower"]},
    "whole": {"from": "user"},
    "picked": {"sql": "\"user\"->>'email'"},
    "amount": {"from": "total"},
}


@pytest.mark.parametrize(
    ("field", "rule", "late"),  # every pair of them
    [
        *(("user.email", "hash", False), ("user.email", "block", True)),
        *(("*.email", "hash", True), ("*.email", "block", False)),
        *(("user", "hash", True), ("user", "block", False)),
    ],
)
def test_a_made_column_does_not_leak_a_nested_field(connect, duck, field, rule, late):
    if late:
        connect(transform=TAKING_THE_ADDRESS).send(ADA).sync()
        assert duck.rows("events", "named, picked") == [(MARK, MARK)]
    hook = connect(transform=TAKING_THE_ADDRESS, columns={field: rule})
    for _ in range(2):
        hook.send(ADA).sync()
    assert (hook.is_in_clear(MARK), set(duck.values("events", "amount"))) == (False, {5})


def test_a_field_that_is_named_as_it_is_queried_does_not_leak(hook):
    table = {"transform": TAKING_THE_ADDRESS, "columns": {"data.user.email": "block"}}
    hook.connect({"events": table}, format="packed").send(ADA).sync()
    assert not hook.is_in_clear(MARK)


def test_rules_reach_into_an_object_that_a_transform_unwraps(hook):
    table = {
        "transform": {"body": {"sql": "decode(from_hex(body))"}},
        "columns": {"*.email": "block"},
    }
    hook.connect({"events": table}).send({"body": json.dumps(ADA).encode().hex()}).sync()
    assert ("Bath" in hook.warehouse.dump(), hook.is_in_clear(MARK)) == (True, False)


def test_a_copied_object_has_the_same_hashes_as_the_original(hook, duck):
    hook.connect({"events": {"transform": TAKING_THE_ADDRESS, "columns": {"*.email": "hash"}}})
    hook.send(ADA).sync()
    [(user, whole, *others)] = duck.rows("events", '"user", whole, named, picked')
    assert {json.loads(user)["email"], json.loads(whole)["email"]} == set(others)


def test_a_topic_is_shaped_and_read_again_when_that_changes(cluster, project, warehouse):
    cluster.send("t", {"n": 1}, {"n": 2}, {"n": 3}, "not JSON")
    project.connect(cluster, warehouse, {"t": {"filter": "n > 1"}})
    assert project.sync().counts("t") == (3, 0, 0)
    table = {"filter": "n < 3", "transform": {"m": {"sql": "n * 10 + _offset"}}}
    assert project.connect(cluster, warehouse, {"t": table}).sync().counts("t") == (1, 1, 1)
    assert warehouse.rows("t", "n, m", "NOT _deleted AND n > 0") == [(1, 10), (2, 21)]
    assert (project.sync().counts("t"), project.verify()[0]) == ((0, 0, 0), 0)


def test_a_tombstone_passes_any_filter(cluster, project, duck):
    table = {"keyed": True, "filter": "n > 0", "transform": {"m": {"from": "n", "type": "text"}}}
    cluster.send("t", {"n": 1}, key="a")
    project.connect(cluster, duck, {"t": table}).sync()
    cluster.send("t", None, key="a")
    assert (project.sync().counts("t"), duck.values("t", "m", "_deleted")) == ((0, 0, 1), ["1"])


def test_events_are_not_kept_in_an_existing_table(cluster, project, duck):
    into = {"table": "theirs", "keys": ["n"], "fields": {"n": "n"}}
    refused = project.connect(cluster, duck, {"t": {"into": into}}).attempt()
    assert (refused.exit_code, "never tell all" in refused.stderr) == (2, True)

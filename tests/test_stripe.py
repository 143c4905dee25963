"""Stripe, against localstripe. A stand-in has what that lacks: old events, prices and disputes."""

import json
import sys
import time
from pathlib import Path

import httpx
import pytest

from headrace.contract.testkit.source import Replica, SourceKit
from tests.rig.api import Answer, Api, made
from tests.rig.buckets import VENVS, Server
from tests.rig.service import require
from tests.test_github import as_items

KEY = "sk_test_12345"
FAST = {"api_key": KEY, "requests_per_minute": 1e9}


class LocalStripe(Server):
    service = "stripe"

    def config(self):
        return {"url": self.url} | FAST

    def post(self, path, **data):
        return self.http.post(path, json=data).raise_for_status().json()["id"]


@pytest.fixture
def stripe():
    require((VENVS / "localstripe/installed").exists(), "localstripe")
    with LocalStripe() as server:
        script = Path(__file__).parent / "rig/localstripe_server.py"
        server.launch(sys.executable, "-P", script, server.port, PYTHONPATH=VENVS / "localstripe")
        with httpx.Client(base_url=f"{server.url}/v1", auth=(KEY, "")) as server.http:
            yield server


def test_localstripe_lands_and_its_events_bring_edits_and_deletes(stripe, project, duck):
    customers = [stripe.post("customers", email=f"{n}@example.com") for n in range(105)]
    card = {"number": "4242424242424242", "exp_month": 1, "exp_year": 2090, "cvc": "123"}
    stripe.post(f"customers/{customers[0]}/sources", source=stripe.post("tokens", card=card))
    product = {"name": "Tea"}
    plan = stripe.post("plans", amount=500, currency="eur", interval="month", product=product)
    for amount in range(1, 12):
        stripe.post("invoiceitems", customer=customers[0], amount=amount, currency="eur")
    stripe.post("subscriptions", customer=customers[0], items=[{"plan": plan}])
    stripe.post("refunds", charge=stripe.http.get("charges").json()["data"][0]["id"])
    stripe.post("coupons", id="a b/c", duration="once", percent_off=5)
    project.connect(stripe, duck, {"*": {}, "prices": False, "disputes": False, "balance_*": False})
    project.sync()
    assert duck.values("customers", "id") == sorted(customers)
    for table in ("subscriptions", "invoices", "charges", "refunds", "products", "coupons"):
        assert len(duck.values(table, "id")) == 1, table
    lines = json.loads(*duck.values("invoices", "lines"))
    assert sorted(line["amount"] for line in lines["data"]) == [*range(1, 12), 500]

    stripe.post(f"customers/{customers[1]}", email="new@example.com")
    stripe.http.delete(f"customers/{customers[2]}")
    stripe.post("customers")
    assert project.sync().counts("customers") == (1, 1, 1)
    assert duck.deleted("customers") == [(customers[2],)]
    assert project.sync().counts("customers") == (0, 0, 0)


def test_a_refund_that_no_event_names_arrives_with_the_next_sync(stripe, project, duck):
    card = {"number": "4242424242424242", "exp_month": 1, "exp_year": 2090, "cvc": "123"}
    customer = stripe.post("customers", source=stripe.post("tokens", card=card))
    charge = stripe.post("charges", customer=customer, amount=500, currency="eur")
    first = stripe.post("refunds", charge=charge, amount=100)
    project.connect(stripe, duck, {"refunds": {}}).sync()
    second = stripe.post("refunds", charge=charge, amount=200)
    project.sync()
    assert duck.values("refunds", "id") == sorted([first, second])


class StandIn(Api):
    """Newest first, as Stripe lists. Its clock runs an hour late, so that events are settled."""

    service = "stripe"

    def __init__(self):
        super().__init__(token=KEY, page_size=15)
        self.lists, self.clock = {"events": [], "customers": []}, int(time.time()) - 3_600

    def config(self):
        return {"url": self.url} | FAST

    def answer(self, asked):
        if asked.headers["Authorization"] != f"Bearer {KEY}":
            return Answer({}, 401)
        kind, _, key = asked.path.removeprefix("v1/").partition("/")
        records, query = self.lists[kind], asked.query
        if key:
            return Answer(
                next((r for r in records if r["id"] == key), {"id": key, "deleted": True})
            )
        records = [r for r in records if r.get("created", 0) >= int(query.get("created[gte]", 0))]
        if kind == "prices":
            records = [r for r in records if r["active"] == (query.get("active") != "false")]
        if kind == "subscription_items":
            if query.keys() - {"subscription", "limit", "starting_after"}:
                return Answer({}, 400)
            if not (records := [r for r in records if r["subscription"] == query["subscription"]]):
                return Answer({}, 404)
        if after := query.get("starting_after"):
            records = records[[record["id"] for record in records].index(after) + 1 :]
        return Answer({"data": records[:15], "has_more": len(records) > 15})

    def write(self, items):
        before = {int(record["id"]): record["name"] for record in self.lists["customers"]}
        self.lists["customers"] = [{"id": str(key), "name": name} for key, name in items.items()]
        for key, _ in before.items() ^ items.items():
            self.clock += 1
            data = {"object": {"id": str(key), "object": "customer"}}
            self.lists["events"].insert(
                0, {"id": f"e{self.clock}", "created": self.clock} | {"data": data}
            )

    def source(self, **config):
        return as_items(made("stripe", self.config() | config), "customers")

    def broken_source(self):
        return self.source(api_key="rk_mistaken")


@pytest.fixture
def driver():
    with StandIn() as server:
        yield server


class TestKit(SourceKit):
    pass


def test_only_the_records_that_events_name_are_fetched(driver):
    driver.write({1: "a", 2: "b"})
    (replica := Replica()).sync(driver.source())
    driver.write({1: "a", 2: "c"})
    driver.asked = []
    replica.sync(driver.source())
    assert [asked.path for asked in driver.asked] == ["v1/events", "v1/customers/2"]


def test_a_pause_that_outlasts_the_events_ends_in_a_full_listing(driver):
    driver.write({1: "a", 2: "b"})
    (replica := Replica()).sync(driver.source())
    driver.write({2: "c"})
    driver.lists["events"] = []
    replica.state["listed_at"] -= 29 * 86_400
    replica.sync(driver.source(list_all_hours=28 * 24))
    assert replica.items == {2: "c"}


def test_expired_events_stay_and_inactive_prices_land(driver, project, duck):
    driver.write({1: "a"})
    driver.lists["prices"] = [{"id": "p1", "active": True}, {"id": "p2", "active": False}]
    project.connect(driver, duck, {"events": {}, "prices": {}}, config={"list_all_hours": 0}).sync()
    driver.lists["events"] = []
    assert project.sync().counts("events") == (0, 0, 0)
    assert duck.rows("prices", "id, active") == [("p1", True), ("p2", False)]


def test_a_list_within_a_record_lands_whole(driver, project, duck):
    def subscribe(count):
        items = [{"id": f"si{n}", "subscription": "s1"} for n in range(count)]
        url = "/v1/subscription_items?subscription=s1"
        listed = {"object": "list", "data": items[:10], "has_more": count > 10, "url": url}
        record = {"id": "s1", "object": "subscription", "items": listed}
        driver.lists |= {"subscriptions": [record], "subscription_items": items}
        event = {"id": f"e{count}", "created": driver.clock + count, "data": {"object": record}}
        driver.lists["events"].insert(0, event)
        return listed | {"data": items, "has_more": False}

    project.connect(driver, duck, {"subscriptions": {}})
    for count in (16, 31):  # by the listing, and then by an event
        whole = subscribe(count)
        project.sync()
        assert json.loads(*duck.values("subscriptions", "items")) == whole
    subscribe(32)
    driver.lists["subscription_items"] = []
    assert "went while a list in it" in project.attempt().error
    assert json.loads(*duck.values("subscriptions", "items")) == whole


def test_disputes_and_balance_transactions_land(driver, project, duck):
    driver.lists["disputes"] = [{"id": "d1"}]
    driver.lists["balance_transactions"] = [{"id": "t1", "created": driver.clock}]
    project.connect(driver, duck, {"disputes": {}, "balance_transactions": {}}).sync()
    driver.lists["balance_transactions"].insert(0, {"id": "t2", "created": driver.clock + 1})
    assert project.sync().counts("balance_transactions") == (1, 0, 0)
    assert str(driver.clock) in [asked.query.get("created[gte]") for asked in driver.asked]
    assert duck.values("disputes", "id") == ["d1"]

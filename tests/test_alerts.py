"""Alerts, to a receiver of webhooks and a mail server on loopback."""

import base64
import hmac
import json
import re
from datetime import timedelta
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from django.utils import timezone

from headrace.control import alerts, channels, tasks
from headrace.control.models import Notice, Schedule, Standing, Task
from tests.rig.api import Answer, Api
from tests.rig.postgres import free_port
from tests.rig.service import until
from tests.rig.syncs import ITEMS


class Receiver(Api):
    status = 200

    def answer(self, asked):
        return Answer(status=self.status)

    def news(self):
        """The kinds of alert since it was last asked."""
        self.last, self.asked = [json.loads(each.body) for each in self.asked], []
        return [each["type"] for each in self.last]


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def shop(project, source, duck, receiver):
    source.sql(ITEMS)
    project.secret = project.do(
        "alerts", "add", "ops", f"{receiver.url}/in/a%20@b:c?a=b"
    ).stdout.strip()
    project.connect(source, duck, fresh_within="1h").sync()
    return project


def review(**later):
    alerts.review(timezone.now() + timedelta(**later))
    for channel in channels.due():
        channels.deliver(channel)


def test_each_incident_is_told_once_and_so_is_its_end(shop, source, duck, receiver):
    assert receiver.news() == []
    source.sql("CREATE VIEW bad AS SELECT 1 / (t - 10) AS v FROM t")
    shop.attempt(), shop.attempt()
    assert receiver.news() == ["failed"]
    assert receiver.last[0]["data"]["cause"].startswith("bad: ")
    source.sql("DROP VIEW bad; INSERT INTO t SELECT generate_series(4, 200)")
    shop.sync(), shop.sync()
    assert receiver.news() == ["recovered"]

    source.sql("DELETE FROM t")
    shop.attempt(), shop.attempt()
    assert receiver.news() == ["held"]
    shop.sync("--allow-deletes")
    assert receiver.news() == ["recovered"]

    source.sql("ALTER TABLE t ADD r int; INSERT INTO t VALUES (1, 1, 'a', 1)")
    shop.sync()
    assert receiver.news() == ["schema_changed"]
    for key in (2, 3):
        source.sql("INSERT INTO t VALUES (%s, 1, 'a', 'NaN')", key)
        shop.sync()
    assert receiver.news().count("rescued") == 1

    duck.sql("UPDATE shop.t SET s = 'by hand'")
    shop.verify(), shop.verify(), shop.verify("--repair")
    assert receiver.news() == ["differs", "recovered"]


def test_lateness_a_growing_log_and_broken_settings_are_told(shop, source, duck, receiver):
    review(minutes=59), review(minutes=61), review(minutes=62)
    assert receiver.news() == ["late"]
    shop.sync()
    for gigabytes in (6, 4, 7, 1):
        Standing.objects.update(retained_bytes=gigabytes * 10**9)
        review()
    assert receiver.news() == ["recovered", "log_growing", "recovered"]
    shop.connect(source, duck, config={"password": "not-the-password"}).apply("--no-checks")
    shop.run("sync")
    assert receiver.news() == ["broken"]
    assert "not-the-password" not in str(receiver.last)


def test_a_scheduled_verification_that_fails_is_told_once(shop, source, duck, receiver):
    def verified_on_schedule():
        Schedule.objects.update(next_verify_at=timezone.now())
        tasks.queue_scheduled(timezone.now())
        tasks.run_queued(Task.objects.first().id)
        review()
        return receiver.news()

    shop.connect(source, duck, every="manual", verify_every="1d").apply()
    source.sql("CREATE VIEW bad AS SELECT 1 / (t - 10) AS v FROM t")
    assert (shop.verify()[1], receiver.news()) == ("failed", [])
    assert verified_on_schedule() == ["unverified"]
    assert receiver.last[0]["data"]["cause"].startswith("bad: ")
    assert verified_on_schedule() == []
    source.sql("DROP VIEW bad")
    assert verified_on_schedule() == ["recovered"]

    Task.objects.filter(id=Task.objects.first().id).update(status="running", token="of the dead")
    tasks.recover()
    assert re.findall(
        r"(sent|sending) +ops +shop (could not|has rec)", shop.do("alerts", "history").stdout
    ) == [
        ("sending", "could not"),
        ("sent", "has rec"),
        ("sent", "could not"),
    ]


def test_a_webhook_is_signed_and_tried_again_in_order(shop, receiver):
    receiver.status = 500
    review(hours=2)
    shop.sync()
    [first] = receiver.asked
    assert Notice.objects.first().error == "The receiver answered 500."
    receiver.status = 204
    Notice.objects.update(due_at=timezone.now())
    review()
    again = receiver.asked[1]
    assert receiver.news() == ["late", "late", "recovered"]
    assert (again.target, again.headers["Webhook-Id"]) == (
        "/in/a%20@b:c?a=b",
        first.headers["Webhook-Id"],
    )
    signed = "{Webhook-Id}.{Webhook-Timestamp}.".format_map(again.headers).encode() + again.body
    digest = hmac.digest(base64.b64decode(shop.secret.removeprefix("whsec_")), signed, "sha256")
    assert again.headers["Webhook-Signature"] == f"v1,{base64.b64encode(digest).decode()}"


def test_mail_goes_to_the_owner_too_with_names_as_text(project, data, duck):
    mails = []

    class Box:
        async def handle_DATA(self, server, session, envelope):
            mails.append(envelope)
            return "250 OK"

    (server := Controller(Box(), hostname="127.0.0.1", port=free_port())).start()
    try:
        url = f"mailto://127.0.0.1:{server.port}?from=headrace@example.com&to=ops@example.com"
        project.do("alerts", "add", "mail", url, "--only", "failed")
        project.do("alerts", "test", "mail")
        (data / "<b>.csv").write_text("id\n1\n1\n")
        tables = {"t": {"pattern": "*.csv", "primary_key": ["id"]}}
        project.connect(data, duck, tables, owner="owner@example.com").attempt()
    finally:
        server.stop()
    recipients = [sorted(each.rcpt_tos) for each in mails]
    assert recipients == [["ops@example.com"], ["ops@example.com", "owner@example.com"]]
    mail = message_from_bytes(mails[1].content, policy=policy.default)
    assert mail["Subject"] == "shop has failed"
    assert (mail.get_content_type(), "<b>.csv" in mail.get_content()) == ("text/plain", True)
    failed = project.run("alerts", "test", "mail")
    assert (failed.exit_code, "did not take it" in failed.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nonsense://token-1234"], "nor a URL that Apprise knows"),
        (["http://example.com/token-1234"], "must start with https://"),
        (["https://example.com/?token-1234\tx"], "is not a valid URL"),
        (["https://example.com/token-1234", "--only", "fail"], "Did you mean `failed`?"),
    ],
)
def test_a_wrong_channel_is_refused_without_its_secret(project, arguments, said):
    refused = project.call("alerts", "add", "ops", *arguments)
    assert (refused.returncode, said in refused.stderr) == (2, True)
    assert "token-1234" not in refused.stderr


def test_a_server_sends_them_with_a_link(service, data, duck, receiver):
    made = service.client.request("POST", "alert-channels", {"name": "ops", "url": receiver.url})
    assert made["secret"].startswith("whsec_")
    service.client.request("POST", "alert-channels/ops/test")
    (data / "t.csv").write_text("id\n1\n1\n")
    service.connect(data, duck, tables={"t": {"pattern": "t.csv", "primary_key": ["id"]}})
    service.client.sync("shop")
    until(lambda: len(receiver.asked) == 2)
    assert receiver.news() == ["test", "failed"]
    assert receiver.last[1]["data"]["link"] == f"{service.url}/connections/shop"
    assert receiver.url not in service.http.get("/v1/alert-channels").text
    assert [each["kind"] for each in service.client.request("GET", "alerts")["items"]] == ["failed"]

"""What falls due when, what a queued sync goes through, and what is kept."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django import db
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from headrace.api import connection_shapes
from headrace.control import queue, recorder, retention, scheduler, syncs
from headrace.control.audit import Actor
from headrace.control.edits import connection_named, edit
from headrace.control.models import LogLine, Schedule, Sync
from headrace.control.status import statuses

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def shop(data, project, duck):
    (data / "t.csv").write_text("v\n1\n")

    def configured(tables=None, **settings):
        project.connect(data, duck, tables, **settings).apply()
        return connection_named("shop")

    return configured


def run_what_is_queued():
    for sync in Sync.objects.filter(status=Sync.QUEUED):
        syncs.run_queued(sync.id)


def ticks(*times):
    """The times at which a sync was started."""
    started = []
    for now in times:
        scheduler.tick(now)
        started += [now] * Sync.objects.filter(status=Sync.QUEUED).update(status="success")
    return started


@pytest.mark.parametrize(
    ("first", "clocks"),
    [
        ((2027, 3, 27), ["27 02:30", "28 03:00", "29 02:30"]),
        ((2027, 10, 30), ["30 02:30", "31 02:30", "01 02:30"]),
    ],
    ids=["spring", "autumn"],
)
def test_a_daily_cron_line_runs_once_a_day_over_a_clock_change(shop, first, clocks):
    shop(every="30 2 * * *", timezone="Europe/Berlin")
    start = datetime(*first, tzinfo=BERLIN).astimezone(UTC)
    started = ticks(*(start + timedelta(minutes=30 * step) for step in range(140)))
    assert [f"{time.astimezone(BERLIN):%d %H:%M}" for time in started] == clocks


def test_missed_runs_collapse_into_one_and_an_interval_does_not_drift(shop):
    shop(every="15m")
    start = timezone.now()
    times = [
        start + timedelta(minutes=each) for each in (0, 14, 15.5, 30, 1470, 1470.1, 1484, 1485)
    ]
    assert ticks(*times) == [times[place] for place in (0, 2, 3, 4, 7)]


@pytest.mark.parametrize(
    "off", [{"every": "manual"}, {"paused": True}, {"api_controlled": True}], ids=str
)
def test_nothing_is_scheduled_when_it_is_off(shop, off):
    shop(**off)
    assert ticks(timezone.now(), timezone.now() + timedelta(days=400)) == []


def test_a_table_can_sync_less_often_than_its_connection(shop, data, duck):
    (data / "slow.csv").write_text("v\n1\n")
    connection = shop({"*": {}, "slow": {"every": "1d"}}, every="1m")
    for value, trigger, slow in ((1, "schedule", 1), (2, "schedule", 1), (3, "api", 3)):
        for table in ("t", "slow"):
            (data / f"{table}.csv").write_text(f"v\n{value}\n")
        queue.request(Actor.shell(), connection, trigger)
        run_what_is_queued()
        assert (duck.values("t", "v"), duck.values("slow", "v")) == ([value], [slow])


def test_a_lost_message_is_sent_again_and_a_doubled_one_does_nothing(shop, project):
    sync = queue.request(Actor.shell(), shop(every="manual"), "api")
    first_sent = Sync.objects.get().sent_at - timedelta(minutes=1)
    Sync.objects.update(sent_at=first_sent)
    scheduler.tick(timezone.now())
    assert Sync.objects.get().sent_at > first_sent
    syncs.run_queued(sync.id)
    once = Sync.objects.get().result()
    syncs.run_queued(sync.id)
    assert (once.status, Sync.objects.get().result()) == ("success", once)
    assert set(once.phases) == {"discover", "read", "load"}
    assert once.schema_changes == [("t", "created shop.t")]


def test_a_source_that_does_not_answer_times_out_and_retries_end(source, project, duck):
    source.sql("CREATE TABLE t AS SELECT 1 AS v")
    project.connect(source, duck, every="manual", timeout=0.3).apply()
    queue.request(Actor.shell(), connection_named("shop"), "api")
    with closing(source.connect()) as holder:
        holder.cursor().execute("LOCK t")
        run_what_is_queued()
        sync = Sync.objects.get()
        assert (sync.status, sync.attempt, sync.not_before > timezone.now()) == ("queued", 2, True)
        Sync.objects.update(attempt=len(queue.BACKOFF) + 1, not_before=timezone.now())
        run_what_is_queued()
    sync = Sync.objects.get()
    assert (sync.status, "has not answered for 0.3 s" in sync.error) == ("failed", True)
    assert connection_named("shop").standing.failed_at == sync.finished_at


def test_a_retry_is_the_next_run_and_waits_for_no_mended_setting(shop, project):
    connection, soon = shop(every="1h"), timezone.now() + timedelta(seconds=80)
    Schedule.objects.update(next_run_at=soon + timedelta(hours=1))
    connection.syncs.create(attempt=4)
    for mend in (
        lambda: project.run("check", "shop"),
        lambda: edit(Actor.shell(), "connections", "shop", lambda entry: entry.update(timeout=9)),
    ):
        Sync.objects.update(not_before=soon)
        assert (statuses()[0].next_run_at, queue.due().count()) == (soon, 0)
        assert connection_shapes.shown(connection_shapes.connections().get()).next_sync_at == soon
        mend()
        assert queue.due().count() == 1


def test_a_long_sync_gives_way_and_its_re_read_goes_on(
    source, project, duck, small_commits, monkeypatch
):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 6)")
    project.connect(source, duck, config={"range_rows": 2}).connect(
        source, duck, name="other"
    ).sync()
    duck.sql("DELETE FROM shop.t WHERE id > 1")
    monkeypatch.setattr(recorder, "TURN_SECONDS", 0)
    long = queue.request(Actor.shell(), connection_named("shop"), "api", reread=["*"])
    connection_named("other").syncs.create(not_before=timezone.now() - timedelta(minutes=1))
    landed = []
    while Sync.objects.get(id=long.id).status == Sync.QUEUED:
        syncs.run_queued(long.id)
        landed.append(len(duck.rows("t", "id")))
        assert len(landed) < 10
    assert (landed[:3], Sync.objects.get(id=long.id).tables["t"]["inserted"]) == ([2, 4, 6], 5)


def test_a_scheduled_compare_rests_nine_times_as_long_as_it_scanned(source, project, duck):
    source.sql("CREATE VIEW t AS SELECT pg_sleep(0.3)::text AS v")
    project.connect(source, duck).sync()
    Schedule.objects.update(next_run_at=timezone.now())
    queue.request(Actor.shell(), connection_named("shop"), "schedule")
    run_what_is_queued()
    rest = Schedule.objects.get().next_run_at - Sync.objects.latest("id").started_at
    assert rest > timedelta(seconds=2.7)


def test_a_tick_makes_the_same_queries_for_any_number_of_connections(data, project, duck):
    counts = []
    for connections in (2, 20):
        for number in range(connections):
            project.connect(data, duck, name=f"c{number}")
        project.apply("--no-checks")
        Sync.objects.all().delete()
        with CaptureQueriesContext(db.connection) as queries:
            scheduler.tick(timezone.now() + timedelta(days=connections))
        assert Sync.objects.count() == connections
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_history_is_bounded(shop, monkeypatch):
    connection, now = shop(), timezone.now()
    monkeypatch.setattr(retention, "SYNCS_PER_CONNECTION", 3)
    waiting = connection.syncs.create()
    made = [
        connection.syncs.create(status="success", finished_at=now - timedelta(days=age))
        for age in (1, 1, 31, 1, 1)
    ]
    made[0].lines.create(message="gone with its sync")
    retention.tidy(now)
    assert list(Sync.objects.order_by("id")) == [waiting, *made[3:]]
    assert not LogLine.objects.exists()

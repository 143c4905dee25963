"""Files in S3, Azure and GCS, against their stand-ins, and by SFTP."""

import gzip
import json
import os
import re
from contextlib import ExitStack, closing
from functools import cache, partial
from html import unescape
from itertools import count

import httpx
import pytest
from playwright.sync_api import expect

from headrace.contract import catalogue, registry
from headrace.contract.servers.bucket import BucketSettings
from headrace.contract.testkit.source import SourceKit
from headrace.engine.job import Step
from headrace_connectors.files.places import ranges
from headrace_connectors.s3 import S3Settings
from headrace_frontend.guide import filled
from headrace_frontend.settings_form import SettingsForm
from tests.rig import buckets, ssh
from tests.rig.formats import as_parquet, in_every_format
from tests.rig.project import At
from tests.rig.sources import failed_check
from tests.test_browser import finish_setup, unfold
from tests.test_browser_databases import set_up

ROWS = [{"id": 1, "name": "Zoë"}, {"id": 2, "name": None}]
KEYED = {"t": {"primary_key": ["id"]}}
SCHEMES = {"s3": "s3", "azure": "az", "gcs": "gs"}


class Place:
    """A folder `in` there."""

    service = "files"

    def __init__(self, put, settings, wrong):
        self._put, self.settings, self.wrong = put, settings, wrong

    def config(self):
        return self.settings

    def put(self, name, content):
        self._put(f"in/{name}", content if isinstance(content, bytes) else content.encode())

    def write(self, items):
        self.put("items.parquet", as_parquet([{"id": k, "name": v} for k, v in items.items()]))

    def source(self, **changes):
        service = registry.source_class(self.service)
        return service(service.settings_class(**self.settings | changes))

    def broken_source(self):
        return self.source(**self.wrong)


@pytest.fixture(scope="module")
def clouds():
    with ExitStack() as servers:
        yield cache(lambda storage: servers.enter_context(buckets.running(storage)))


def in_bucket(bucket):
    login = {k: v for k, v in bucket.config.items() if k not in ("storage", "bucket")}
    root = SCHEMES[bucket.config["storage"]]
    settings, wrong = {"url": f"{root}://{bucket.name}/in"} | login, {"url": f"{root}://absent/in"}
    return Place(BucketSettings(**bucket.config).open_bucket().put, settings, wrong)


@pytest.fixture
def s3(clouds):
    bucket = clouds("s3").another()
    place = in_bucket(bucket)
    del place.settings["url"]
    place.settings |= {"bucket": bucket.name, "prefix": "in/"}
    place.service, place.wrong, place.server = "s3", {"bucket": "absent"}, bucket.server
    return place


@pytest.fixture
def sftp(ssh_host, data):
    def put(name, content):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_bytes(content)
        os.utime(data / name, (moment := next(seconds), moment))

    ssh_host.folder, seconds = bytes(data), count(1_700_000_000)
    url = f"sftp://{ssh.USER}@127.0.0.1:{ssh_host.port}/in"
    login = {"url": url, "password": ssh.PASSWORD, "host_key": ssh_host.key.get_fingerprint()}
    return Place(put, login, {"password": "not-the-password"})


@pytest.fixture(params=["s3", "azure", "gcs", "sftp"])
def place(request, clouds):
    if request.param in ("s3", "sftp"):
        return request.getfixturevalue(request.param)
    return in_bucket(clouds(request.param).another())


class TestPlaces(SourceKit):
    @pytest.fixture
    def driver(self, place):
        return place


def test_every_format_is_read_there(place, project, duck, monkeypatch):
    monkeypatch.setattr(ranges, "_LEAST", 2_000)
    for name, content in (files := in_every_format(ROWS)).items():
        place.put(name, content)
    for name in ("_tmp/a.csv", ".a.csv", "_SUCCESS", "ü #?%41/day=1/a+b.csv"):
        place.put(name, "id,name\n1,Zoë\n2,\n")
    project.connect(place, duck).sync()
    tables = [*(name.partition(".")[0] for name in files), "ü_41"]
    landed = {table: duck.rows(table, "id, name") for table in duck.tables()}
    assert landed == dict.fromkeys(tables, [(1, "Zoë"), (2, None)])  # noqa: RUF024


@pytest.mark.parametrize(("path", "tables"), [("a.csv", {"a"}), ("[ab]*.csv", {"a", "ab"})])
def test_a_url_may_name_one_file_or_a_glob(clouds, sftp, project, duck, path, tables):
    for name, place in (("s3", in_bucket(clouds("s3").another())), ("sftp", sftp)):
        for file in ("a.csv", "a.csv.gz", "ab.csv", "c.csv", "a/b.csv"):
            place.put(file, "v\n1\n")
        config = {"url": f"{place.settings['url']}/{path}"}
        project.connect(place, duck, name=name, config=config).sync(name=name)
        assert duck.tables(name) == tables


@pytest.mark.parametrize("place", ["s3", "azure", "sftp"], indirect=True)
def test_a_file_that_is_rewritten_while_it_is_read_lands_nothing(place, project, duck):
    rows = "".join(f"{n},{'x' * 1000}\n" for n in range(50_000))
    place.put("t.csv", f"id,v\n{rows}")
    project.connect(place, duck, KEYED)
    rewrite = partial(place.put, "t.csv", f"id,w\n{rows}")
    errors = project.sync_with(At(1, rewrite, Step.READ)).errors
    assert ("changed while it was read" in errors[0], duck.tables()) == (True, set())


@pytest.mark.parametrize(
    ("place", "setting"), [("s3", "bucket"), ("azure", "url"), ("gcs", "url")], indirect=["place"]
)
def test_a_missing_buckets_cure_names_a_setting_that_the_source_has(place, setting):
    assert failed_check(place.broken_source()).cure == f"Create it, or check `{setting}`."


def test_the_checks_refuse_a_partition_of_a_lake_table(place):
    for name in ("t/_delta_log/0.json", "t/day=1/a.csv", "u/day=1/a.csv"):
        place.put(name, "id\n1\n")
    setting = "url" if "url" in place.settings else "prefix"
    top = place.settings[setting].rstrip("/")
    assert str(failed_check(place.source(**{setting: f"{top}/t/day=1"}))) == (
        "/in/t/day=1 is inside the lake table at /in/t, whose files hold old rows too. "
        f"Set `{setting}` to that folder."
    )
    with closing(place.source(**{setting: f"{top}/u/day=1"})) as beside:
        assert [check.error for check in beside.check()] == [None, None]


def test_a_login_that_may_list_only_its_prefix_passes_the_checks(s3):
    def answer(request):
        if "prefix=in%2F&" not in request.path:
            return 403, {}, "<Error><Code>AccessDenied</Code></Error>"
        return 200, {}, httpx.get(s3.server.url + request.path).text

    s3.put("t.csv", "id\n1\n")
    s3.server.publish(s3.settings["bucket"])
    with buckets.answering(answer) as front:
        assert next(s3.source(endpoint=front.url).check()).error is None


def test_a_sync_with_no_change_only_lists(s3, project, duck):
    for name, content in in_every_format(ROWS).items():
        s3.put(name, content)
    project.connect(s3, duck).sync()
    before = len(s3.server.requests())
    assert project.run("sync", "shop").exit_code == 0
    assert ["list-type=2" in line for line in s3.server.requests()[before:]] == [True]


def test_s3_takes_csv_where_the_name_does_not_tell(s3, project, duck):
    s3.put("0000_part_00", "id:name\n1:a\n")
    s3.put("0001_part_00.gz", gzip.compress(b"id:name\n2:b\n"))
    project.connect(s3, duck, config={"table": "t", "delimiter": ":"}).sync()
    assert duck.rows("t", "id, name") == [(1, "a"), (2, "b")]


def test_the_guides_policy_is_enough_and_each_part_of_it_needed(s3, project, duck):
    s3.put("t.csv", "id\n1\n")
    guide = catalogue.listing("source", "s3").guide
    shown = filled(guide, SettingsForm(S3Settings, None, {}), S3Settings.guide_facts(s3.settings))
    text = re.sub("<[^>]+>", "", re.search("<pre>(.*?)</pre>", shown, re.DOTALL)[1])
    policy = json.loads(unescape(text))
    for place, cure in ((0, "s3:GetObject"), (1, "s3:ListBucket")):
        with s3.server.enforcing(policy | {"Statement": [policy["Statement"][place]]}) as login:
            assert cure in project.connect(s3, duck, config=login).attempt().stderr
    with s3.server.enforcing(policy) as login:
        project.connect(s3, duck, config=login).sync()
        wrong = login | {"secret_access_key": "wrong"}
        assert "refused the login" in project.connect(s3, duck, config=wrong).attempt().stderr


def test_s3_by_a_role_by_the_servers_own_credentials_and_with_none(s3, project, duck, monkeypatch):
    def signed_by(**login):
        s3.settings = where | login
        with buckets.answering(forward) as front:
            project.connect(s3, duck, config={"endpoint": front.url}).sync("--full")
        signatures = (r.headers.get("Authorization", "=/") for r in front.requests)
        return {re.search("=(.*?)/", signature)[1][:4] for signature in signatures}

    def forward(request):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        url = s3.server.url + request.path
        reply = httpx.request(request.command, url, content=request.body, headers=headers)
        return reply.status_code, {"ETag": reply.headers.get("ETag", "")}, reply.text

    s3.put("t.csv", "id\n1\n")
    s3.server.publish(s3.settings["bucket"])
    where = {name: s3.settings[name] for name in ("bucket", "prefix")}
    key = {"access_key_id": "MINE", "secret_access_key": "secret"}
    role = {"role_arn": "arn:aws:iam::123456789012:role/reader", "external_id": "ours"}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "HOST")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert signed_by(**key) == {"MINE"}
    assert signed_by(**key, **role) == {"MINE", "ASIA"}
    assert signed_by(**role) == {"HOST", "ASIA"}
    assert signed_by(auth="ambient") == {"HOST"}
    assert signed_by(auth="public") == {""}


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"url": "s3://acme/in"}, "Give a key, or set `auth`"),
        ({"url": "gs://acme"}, "A gs:// URL needs this"),
        ({"url": "az://a_b c"}, "only the bucket's name"),
        ({"url": "ftp://host/in"}, "starts with s3, gs, az or sftp"),
        ({"url": "sftp://user:MARK@host/in"}, "any password in `password`"),
        ({"url": "sftp://user@host/in"}, "needs this, or `password`"),
        ({"url": "s3://acme", "auth": "public", "endpoint": "http://store"}, "https://"),
    ],
)
def test_a_wrong_place_is_refused_by_name(project, duck, config, said):
    refused = project.connect(Place(None, config, None), duck).attempt()
    assert (refused.exit_code, said in refused.stderr, "MARK" in refused.stderr) == (2, True, False)


@pytest.mark.parametrize("word", ["Delta Lake", "Hudi", "Google Cloud Storage", "GCS", "SFTP"])
def test_the_catalogues_search_finds_files_by(word):
    assert word in catalogue.listing("source", "files").summary


def test_a_link_that_leads_nowhere_fails_alone(sftp, data, project, duck):
    sftp.put("t.csv", "id\n1\n")
    next(data.rglob("t.csv")).with_name("gone.csv").symlink_to("nowhere")
    assert "gone.csv" in project.connect(sftp, duck).attempt().error
    assert duck.values("t", "id") == [1]


def test_an_sftp_hosts_key_is_pinned(sftp, ssh_host, project, duck):
    sftp.put("t.csv", "id\n1\n")
    project.connect(sftp, duck, config={"host_key": ""}).sync()
    ssh_host.stop()
    ssh_host.start()
    assert "set `host_key` to the new one" in project.attempt().error


def test_from_an_empty_home_to_rows_from_s3_and_sftp(dashboard, s3, sftp, ssh_host):
    page = dashboard.page
    for place in (s3, sftp):
        place.put("t.csv", "id;day\n1;03/04/2024\n")
    dashboard.join().press("Use a local DuckDB file")
    dashboard.follow("Files")
    expect(dashboard.field("Access key ID")).to_be_hidden()
    dashboard.fill(Path_or_URL="s3://acme")
    expect(dashboard.field("Access key ID")).to_be_visible()
    dashboard.fill(Path_or_URL=sftp.settings["url"])
    expect(dashboard.field("Access key ID")).to_be_hidden()
    dashboard.press("Generate a key pair")
    ssh_host.authorised.append(page.locator("pre", has_text="ssh-ed25519").text_content())
    dashboard.press("Save & test")
    dashboard.sees("All checks passed")
    dashboard.inspect("connection-sftp")

    set_up(dashboard, "connection", "lake", "s3", s3.settings)
    dashboard.follow("Choose tables")
    unfold(dashboard, "t")
    dashboard.sees("may have the day or month first")
    dashboard.inspect("unclear-dates")
    dashboard.field("Date format").fill("DD/MM/YYYY")
    dashboard.field("Date format").blur()
    dashboard.press("Save changes")
    dashboard.sees("The next sync goes by it")
    finish_setup(dashboard)
    assert [row["day"] for row in dashboard.rows()] == ["2024-04-03"]

"""Logins, TLS and secrets, as the sources that speak HTTP share them."""

import logging
import re
import socket
import ssl
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from urllib.parse import parse_qsl, quote

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from headrace.client import ApiError
from headrace.contract import registry
from headrace_connectors.web import client, wire
from tests.rig.api import Answer, Api, made
from tests.rig.tls import certificate, key_pem
from tests.test_rest import ITEMS, items, read

MARKER = "m@rker/s3cret"
PEM = serialization.Encoding.PEM


@pytest.fixture
def api():
    with Api() as server:
        server.lists["items"] = items(1)
        yield server


@pytest.fixture
def other():
    with Api() as server:
        server.lists["items"] = items(2)
        yield server


@pytest.fixture
def names(monkeypatch):
    """A stub resolver, under which nothing but loopback can be connected to."""
    known, real, connect, beyond = {}, socket.getaddrinfo, socket.socket.connect, []

    def resolve(host, *more, **options):
        address = known.get(host, host)
        ip_address(address)
        return real(address, *more, **options)

    def guarded(self, address):
        if isinstance(address, tuple) and not ip_address(address[0]).is_loopback:
            beyond.append(address)
            raise OSError
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket.socket, "connect", guarded)
    yield known
    assert beyond == []


@pytest.mark.parametrize(
    ("config", "header", "value"),
    [
        ({"auth": "basic", "username": "ann", "password": "pw"}, "Authorization", "Basic YW5uOnB3"),
        ({"auth": "header", "secret_headers": "X-App: a\nX-Key: b\n"}, "X-Key", "b"),
        ({"auth": "bearer", "token": "abc\n"}, "Authorization", "Bearer abc"),
    ],
)
def test_each_login_is_sent(api, config, header, value):
    assert (read(api, config=config)[1], api.asked[0].headers[header]) == ([1], value)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"url": "http://example.com"}, "Use https://"),
        ({"url": "https://ann:pw@example.com"}, "Leave the login"),
        ({"url": "ftp://example.com"}, "Give a URL"),
        ({"auth": "bearer"}, "`auth: bearer` needs this"),
        ({"headers": {"Authorization": "x"}}, "is a secret"),
        ({"headers": {"Host": "x"}}, "sets `Host` itself"),
        ({"token_url": "http://example.com"}, "Use https:// in `token_url`"),
        ({"client_certificate": "x"}, "as PEM text"),
    ],
)
def test_unsafe_settings_are_refused(config, said):
    with pytest.raises(ValueError, match=said):
        made("rest", {"url": "https://example.com"} | config)


@pytest.mark.parametrize("how", ["redirect", "link"])
def test_credentials_do_not_go_to_another_origin(api, other, how):
    def send_on(asked):
        url = other.url + asked.target
        if how == "redirect":
            return Answer(b"", 307, {"Location": url})
        return Answer([], headers={"Link": f'<{url}>; rel="next"'})

    api.intercept = send_on
    for login in ({"auth": "header", "secret_headers": f"X-Key: {MARKER}"}, {"auth": "bearer"}):
        config = login | {"token": MARKER, "query": f"key={MARKER}"}
        assert set(read(api, config=config)[1]) == {2}
    assert api.asked[0].query == {"key": MARKER}
    assert "s3cret" not in str([(asked.target, str(asked.headers)) for asked in other.asked])


@pytest.mark.parametrize("where", ["url", "token_url", "redirect", "link"])
def test_link_local_is_refused_before_connecting(api, names, where):
    names["inner.test"], url = "169.254.7.7", "https://inner.test/items"
    oauth = {"auth": "client_credentials", "client_id": "a", "client_secret": "b"}
    config = {"url": {"url": url}, "token_url": oauth | {"token_url": url}}.get(where)
    headers = {"Location": url, "Link": f'<{url}>; rel="next"'}
    api.intercept = lambda _: Answer([], 302 if where == "redirect" else 200, headers)
    assert "link-local" in read(api, config=config)[1]


def test_a_redirect_cannot_drop_tls(api, other, names):
    names["plain.test"] = "127.0.0.1"
    url = f"http://plain.test:{other.server_port}/items"
    api.intercept = lambda _: Answer(b"", 302, {"Location": url})
    assert ("without TLS" in read(api)[1], other.asked) == (True, [])
    assert read(api, config={"tls": "off"})[1] == [2]


def test_tls_is_verified_and_a_client_certificate_shown_only_at_home(tmp_path, names, monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0)
    ours, theirs = certificate("api.test"), certificate("client")
    (tmp_path / "server.pem").write_text(ours.pem + ours.key)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=theirs.pem)
    context.load_cert_chain(tmp_path / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    names.update(dict.fromkeys(("api.test", "else.test"), "127.0.0.1"))
    with Api(tls=context) as api, Api(tls=context) as other:
        api.lists["items"] = items(1)
        config = {"url": f"https://api.test:{api.server_port}", "passphrase": MARKER}
        assert "is not trusted" in read(api, config=config)[1]
        config["tls_ca"] = ours.pem
        assert (read(api, config=config)[1] != [1], api.asked) == (True, [])
        config["client_certificate"] = theirs.pem + key_pem(theirs.private, MARKER.encode())
        assert read(api, config=config)[1] == [1]
        misnamed = {"url": f"https://else.test:{api.server_port}"}
        assert "is not trusted" in read(api, config=config | misnamed)[1]
        elsewhere = f"https://api.test:{other.server_port}/items"
        api.intercept = lambda _: Answer(b"", 302, {"Location": elsewhere})
        assert (read(api, config=config)[1] != [1], other.asked) == (True, [])


class Issuer:
    """Each refresh token is good for one use."""

    def __init__(self, api, *, takes_basic=True):
        self.api, self.issued, self.takes_basic, self.fails = api, 0, takes_basic, False
        self.seconds = 0
        api.token, api.intercept = "none yet", self.answer
        self.config = {"token_url": f"{api.url}/token", "client_id": "app", "client_secret": "shh"}
        self.config |= {"auth": "refresh_token", "refresh_token": "refresh-0", "token": ""}

    def answer(self, asked):
        if asked.path != "token":
            return self.fails and Answer({"echo": [self.api.token, f"refresh-{self.issued}"]}, 400)
        form = dict(parse_qsl(asked.body.decode()))
        by_header = asked.headers["Authorization"] == f"Basic {b64encode(b'app:shh').decode()}"
        if not (by_header if self.takes_basic else form.get("client_secret") == "shh"):
            return Answer({"error": "invalid_client"}, 401)
        time.sleep(self.seconds)
        if form.get("refresh_token") not in (None, f"refresh-{self.issued}"):
            return Answer({"error": "invalid_grant"}, 400)
        self.issued += 1
        self.api.token = f"access-{self.issued}"
        return Answer({"access_token": self.api.token, "refresh_token": f"refresh-{self.issued}"})


def test_a_check_that_races_a_failing_sync_refreshes_once(api, project, duck):
    issuer = Issuer(api)
    project.connect(api, duck, {"items": ITEMS}, config=issuer.config)
    assert project.call("apply", project.file, "--no-checks").returncode == 0
    issuer.fails, issuer.seconds = True, 1
    with ThreadPoolExecutor() as pool:
        ran = pool.map(lambda command: project.call(command, "shop"), ("check", "sync"))
        told = [each.stdout + each.stderr for each in ran]
    assert (["answered 400" in each for each in told], issuer.issued) == ([True, True], 1)

    issuer.fails, issuer.seconds, api.token = False, 0, "revoked"
    assert project.call("apply", project.file, "--overwrite", "--no-checks").returncode == 0
    assert project.call("sync").returncode == 0
    assert (duck.values("items", "id"), issuer.issued) == ([1], 2)
    kept = str([told, project.home_bytes(), project.call("export").stdout, duck.dump()])
    assert re.findall("refresh-[12]|access-[12]", kept) == []


@pytest.mark.parametrize("takes_basic", [True, False])
def test_client_credentials_get_a_token(api, project, duck, takes_basic):
    config = Issuer(api, takes_basic=takes_basic).config | {"auth": "client_credentials"}
    project.connect(api, duck, {"items": ITEMS}, config=config).sync()
    wrong = config | {"client_secret": "no"}
    assert (
        "invalid_client"
        in project.connect(api, duck, {"items": ITEMS}, config=wrong).attempt().error
    )


@pytest.mark.parametrize("service", ["rest", "url", "files"])
def test_no_secret_is_logged_exported_or_kept(api, project, duck, caplog, monkeypatch, service):
    def echo(status):
        return lambda asked: Answer(
            [{"id": 1}] if status == 200 else {"you sent": [asked.target, str(asked.headers)]},
            status,
            {"Link": f'<{asked.target}>; rel="self"', "ETag": '"1"'},
        )

    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0)
    config = {"url": f"{api.url}/items?key={quote(MARKER, '')}"}
    if service != "files":
        config |= {"auth": "basic", "username": "ann", "password": MARKER}
    api.service, api.config, told = service, lambda: config, ""
    project.connect(api, duck, {"items": ITEMS if service == "rest" else {}})
    for status in (200, 401, 500):
        api.intercept = echo(status)
        told += str(project.attempt()) + project.run("check", "shop").output
    assert (api.asked[0].query, "401" in told, "500" in told) == ({"key": MARKER}, True, True)
    told += caplog.text + project.run("export").stdout + duck.dump() + str(project.home_bytes())
    assert "s3cret" not in told
    assert b64encode(f"ann:{MARKER}".encode()).decode() not in told


def test_a_server_that_cannot_be_reached_is_given_its_reason():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = httpx.URL(f"http://127.0.0.1:{closed.getsockname()[1]}/?key=k")
        with httpx.HTTPTransport() as transport, pytest.raises(httpx.ConnectError) as raised:
            wire.send(transport, httpx.Request("GET", url), 1, "url")
    assert wire.failure(raised.value, url).detail == "Connection refused"


def test_a_new_host_needs_the_secrets_again(service, duck, api, other):
    api.token = MARKER
    service.connect(api, duck, tables={"items": ITEMS})

    def patch(**config):
        service.client.request("PATCH", "connections/shop", {"config": config})

    masked = service.connection()["config"]
    assert masked["token"] == "******"
    patch(**masked)
    assert service.client.sync("shop", wait=True).tables["items"].inserted == 1
    for moved in ({"url": other.url}, {"token_url": other.url}, {"tls": "off"}):
        with pytest.raises(ApiError, match=r"is checked, has changed\. Enter the token"):
            patch(**masked | moved)
    assert (other.asked, "s3cret" in service.log()) == ([], False)


@pytest.mark.parametrize(
    ("service", "more"),
    [
        *((service, {}) for service in ("url", "files")),
        ("github", {"token": "t", "repositories": ["a/b"]}),
        ("stripe", {"api_key": "k"}),
    ],
)
def test_the_address_follows_the_host(service, more):
    settings = registry.settings_class("source", service)
    first, second = (settings(url=f"https://{host}.example.com", **more) for host in "ab")
    assert first.address() != second.address()


def test_a_short_key_stays_behind_and_an_option_goes_on(api, other):
    api.intercept = lambda asked: Answer(b"", 302, {"Location": other.url + asked.target})
    assert read(api, config={"query": "apiKey=k3y&format=csv"})[1] == [2]
    assert other.asked[0].query == {"format": "csv"}


@pytest.mark.parametrize(
    ("query", "target"),
    [
        (f"key={MARKER}", lambda asked: f"/login?back={quote(asked.target, '')}"),
        ("sheet=1234567890", lambda asked: asked.target),
    ],
    ids=["a key within a value", "what may choose the file"],
)
def test_a_link_that_can_go_neither_with_a_value_nor_without_is_refused(api, other, query, target):
    api.intercept = lambda asked: Answer(b"", 302, {"Location": other.url + target(asked)})
    assert "a value of `query`" in read(api, config={"query": query})[1]
    assert other.asked == []

"""Reaching a database: by URL, with driver options, through SSH, on a standby."""

import subprocess
import threading
from contextlib import suppress

import asyncssh
import psycopg2
import pytest

from headrace.contract import FixSettings
from headrace.contract.errors import cut_command
from headrace.contract.servers.postgres import PostgresServer
from headrace.engine.job import Observer
from tests.rig import postgres
from tests.rig.service import until
from tests.test_setup import tls_only  # noqa: F401


@pytest.fixture
def table(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 5000)")


def test_a_url_stands_for_the_login_and_is_never_stored(source, table, project, pg):
    login = source.role("GRANT SELECT ON t TO {}", "ALTER ROLE {} PASSWORD 'MARK@/#'")
    url = "postgres://{user}:MARK%40%2F%23@{host}:{port}/{database}?ApplicationName=mine".format(
        **login
    )
    source.config = lambda **_: {"url": url}
    assert project.connect(source, pg).attempt().counts("t") == (5000, 0, 0)
    exported = project.run("export").stdout
    assert ("application_name: mine" in exported, "MARK" in exported) == (True, False)


@pytest.mark.parametrize(
    ("options", "taken"),
    [
        (
            "connectTimeout=5&application_name=a%20b",
            {"connect_timeout": "5", "application_name": "a b"},
        ),
        ({"connect_timeout": 5}, {"connect_timeout": "5"}),
        (
            "enabledTLSProtocols=TLSv1.2",
            {"ssl_min_protocol_version": "TLSv1.2", "ssl_max_protocol_version": "TLSv1.2"},
        ),
    ],
)
def test_options_are_put_in_the_drivers_words(source, options, taken):
    settings = PostgresServer(**source.config(options=options))
    opened = settings.connect()
    assert taken.items() <= opened.info.dsn_parameters.items()
    opened.close()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"options": "socketFactory=x"}, "`socketFactory` is not an option"),
        ({"options": {"passfile": "/x"}}, "`passfile` is not an option"),
        ({"options": "enabledTLSProtocols=TLSv1"}, "must list TLSv1.2 or TLSv1.3"),
        ({"options": "words"}, "as a=1&b=2"),
        ({"url": "postgres://u:MARK/x@host/db"}, "write `/` as %2F"),
        ({"url": "postgres://u:12/MARK@host/db"}, "write `/` as %2F"),
        ({"url": "postgres://u:p@MARK@elsewhere/db"}, "`url` and `host` differ"),
        ({"url": "postgres://u:MARK@elsewhere/db"}, "`url` and `host` differ"),
        ({"tunnel_host": "bastion"}, "A tunnel needs this"),
        ({"tunnel_private_key": "MARK"}, "not a private key"),
    ],
)
def test_a_wrong_way_to_connect_is_refused_by_name(source, project, duck, config, said):
    refused = project.connect(source, duck, config=config).attempt()
    assert (refused.exit_code, said in refused.stderr, "MARK" in refused.stderr) == (2, True, False)


@pytest.mark.parametrize("kind", ["generated", "ssh-rsa", "ecdsa-sha2-nistp256"])
def test_both_ends_go_through_a_tunnel_by_key(source, table, project, pg, ssh_host, kind):
    key, passphrase = PostgresServer.generate("tunnel_private_key"), ""
    if kind != "generated":
        passphrase = "open sesame"
        key = (
            asyncssh.generate_private_key(kind).export_private_key("pkcs8-pem", passphrase).decode()
        )
    config = ssh_host.config(tunnel_private_key=key, tunnel_password=passphrase)
    pg.config |= config
    assert "refused user `jumper`" in project.connect(source, pg, config=config).attempt().stderr
    ssh_host.authorised.append(PostgresServer.guide_facts(config)["tunnel_public_key"])
    assert project.connect(source, pg, config=config, method="log").sync().counts("t")[0] == 5000
    assert set(ssh_host.forwarded) == {("127.0.0.1", source.server.port)}
    until(lambda: not ssh_host.connections)


def test_the_host_key_is_pinned_on_first_use(source, table, project, duck, ssh_host):
    project.connect(source, duck, config=ssh_host.config()).sync()
    ssh_host.stop()
    ssh_host.start()
    ssh_host.forwarded.clear()
    shown = ssh_host.key.get_fingerprint()
    assert (f"showed the key {shown}" in project.attempt().error, ssh_host.forwarded) == (True, [])
    project.connect(source, duck, config=ssh_host.config(tunnel_host_key=shown)).sync()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"host": "inner.test"}, "does not offer TLS"),
        ({"host": "unknown.test", "tls": "off"}, "did not connect to unknown.test"),
        ({"tunnel_port": 0}, "Could not connect to the SSH host"),
        ({"tunnel_password": "wrong"}, "refused user `jumper`"),
    ],
)
def test_a_tunnels_failure_has_its_cause(source, project, duck, ssh_host, config, said):
    ssh_host.names["inner.test"] = "127.0.0.1"
    config = {key: value or postgres.free_port() for key, value in config.items()}
    assert said in project.connect(source, duck, config=ssh_host.config(**config)).attempt().stderr


def test_the_cure_for_an_untrusted_certificate_prints_the_one_to_pin(tls_only, ssh_host):  # noqa: F811
    def refusal(**config):
        with pytest.raises(FixSettings) as raised:
            PostgresServer(**database.config(**config)).connect()
        return cut_command(raised.value.explain(()))

    database, certificate = tls_only
    _, command = refusal(tls="verify")
    assert subprocess.check_output(command, shell=True, text=True, timeout=30) == certificate
    words, _ = refusal(
        tls="verify", **ssh_host.config(tunnel_host_key=ssh_host.key.get_fingerprint())
    )
    assert words.endswith("what this prints on 127.0.0.1.")
    assert "`tls_ca` is not a certificate" in refusal(tls="pin", tls_ca=certificate[:200])[0]


class Conflicting(Observer):
    """While a range is being read, has the primary clear away the rows that it is reading."""

    def __init__(self, primary, standby):
        self.primary, self.standby, self.left, self.lines = primary, standby, 3, []

    def step(self, table, step, rows):
        if step == "read" and rows and self.left:
            self.left -= 1
            self.primary.sql("UPDATE t SET v = v + 1, stamp = now()")
            self.primary.sql("VACUUM t")
            replayed(self.primary, self.standby)

    def log(self, level, message, table=None):
        self.lines.append(message)


def replayed(primary, standby):
    [(written,)] = primary.sql("SELECT pg_current_wal_insert_lsn() - 40")
    until(lambda: holds(standby, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))


def holds(standby, condition):
    with suppress(psycopg2.OperationalError):  # it cancels the test's own reads too
        return standby.sql(condition)[0][0]


@pytest.mark.parametrize("entry", [{}, {"cursor": "stamp"}], ids=["compare", "cursor"])
def test_a_standby_syncs_through_a_tunnel_though_reads_are_cancelled(
    source, project, duck, ssh_host, entry
):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, v int, stamp timestamptz);
        INSERT INTO t SELECT n, 0, now() FROM generate_series(1, 3000) n""")
    stop = threading.Event()

    def write():
        while not stop.wait(0.05):
            source.sql("""UPDATE t SET v = v + 1, stamp = now() WHERE id = 1;
                INSERT INTO t SELECT max(id) + 1, 0, now() FROM t""")

    with postgres.standby(source.server, "max_standby_streaming_delay=0") as server:
        standby = postgres.Database(server, source.name)
        project.connect(standby, duck, {"t": entry}, config=ssh_host.config(range_rows=500))
        (writer := threading.Thread(target=write)).start()
        try:
            for _ in range(2):
                conflicts = Conflicting(source, standby)
                assert project.sync_with(conflicts).errors == []
                assert any("Going on" in line for line in conflicts.lines)
        finally:
            stop.set()
            writer.join()
        cancelled = "SELECT sum(confl_snapshot) > 0 FROM pg_stat_database_conflicts"
        until(lambda: holds(standby, cancelled))
        source.sql("DELETE FROM t WHERE id = 7")
        replayed(source, standby)
        project.sync()
        assert duck.rows("t", "id, v, stamp") == source.sql("TABLE t ORDER BY id")
        conflicts.left = 10_000  # it gives up, and says why
        source.sql("UPDATE t SET v = -1")
        replayed(source, standby)
        assert "keeps cancelling the read" in project.sync_with(conflicts).errors[0]
        refused = project.connect(standby, duck, method="log").attempt()
        assert "This server is a standby" in refused.stderr

"""Wrong settings name their cause and cure, give away no secret, and change nothing."""

from importlib.resources import files
from urllib.parse import quote

import pytest

from headrace.contract import FixSettings
from headrace.contract.servers.network import resolve
from headrace.contract.servers.postgres import PostgresServer
from headrace.control.models import Connection
from tests.rig import postgres
from tests.rig.tls import certificate as certificate_of

SECRET = "MARK@ER/p w'\\"


@pytest.fixture
def table(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (lambda _: {"password": SECRET}, "refused the password of user `postgres`. Check `user` and `password`."),
        (lambda _: {"user": "nobody"}, "refused the password of user `nobody`"),
        (lambda _: {"database": "absent"}, "has no database `absent`. Check `database`."),
        (lambda _: {"port": postgres.free_port()}, "«Connection refused» Check `host` and `port`"),
        (lambda _: {"host": "a..b"}, "The host `a..b` was not found. Check `host`"),
        (lambda _: {"tls": "verify"}, "does not offer TLS. Turn on `ssl` there, or set `tls: off`"),
        (lambda source: source.role(), 'GRANT SELECT ON ALL TABLES IN SCHEMA "public" TO "role_'),
        (lambda s: s.role(f"REVOKE CONNECT ON DATABASE {s.name} FROM PUBLIC"), "GRANT CONNECT ON DATABASE"),
    ],
    ids=["password", "user", "database", "port", "host", "tls", "select", "connect"],
)  # fmt: skip
def test_a_wrong_setting_names_cause_and_cure(source, table, project, duck, wrong, said):
    refused = project.connect(source, duck, config=wrong(source)).attempt()
    assert (refused.exit_code, refused.status, said in refused.error) == (1, "failed", True)
    assert (Connection.objects.exists(), duck.path.exists()) == (False, False)
    assert "A check failed, so nothing was changed. `apply --no-checks`" in refused.stderr

    project.apply("--no-checks")
    checked, synced = project.run("check", "shop"), project.attempt()
    assert (checked.exit_code, said in checked.stdout) == (1, True)
    assert "MARK" not in f"{refused} {checked.output} {synced}"


def test_a_destination_without_the_privilege_is_given_the_grant(source, table, project, pg):
    pg.config = pg.database.role()
    grant = project.connect(source, pg).attempt().error.partition("Run: ")[2]
    pg.sql(grant)
    project.apply()
    assert project.sync().counts("t") == (1, 0, 0)


def test_the_guides_script_makes_a_role_that_can_sync(source, table, project, duck):
    guide = files("headrace_connectors.postgres").joinpath("guide.md").read_text()
    script = guide.split("```")[1].removeprefix("sql")
    source.sql(
        script.replace("{{user|sql_name}}", "headrace").replace("{{schemas|sql_name}}", "public")
    )
    source.sql("CREATE TABLE later AS SELECT 1 AS v")
    project.connect(source, duck, config={"user": "headrace", "password": "choose one"}).sync()
    assert duck.tables() == {"t", "later"}


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"tt": {}}, "`tt` under `tables` matches nothing in the source. Did you mean `t`?"),
        ({"t": {"cursor": "vv"}}, "`cursor` names `vv`, which is not a column. Did you mean `v`?"),
        ({"t": {"primary_key": ["Id"]}}, "`primary_key` names `Id`, which is not a column."),
    ],
    ids=["table", "cursor", "key"],
)
def test_what_the_source_lacks_is_a_wrong_configuration(source, table, project, duck, tables, said):
    refused = project.connect(source, duck, tables).attempt()
    assert (refused.exit_code, said in refused.error) == (2, True)


def test_a_password_is_in_no_file_and_no_output(source, table, project, pg):
    reader = source.role("GRANT SELECT ON t TO {}")
    source.sql(f"ALTER ROLE {reader['user']} PASSWORD %s", SECRET)
    project.connect(source, pg, config=reader | {"password": SECRET})
    results = [project.call("sync", "-f", project.file)]
    source.sql(f"ALTER ROLE {reader['user']} PASSWORD 'changed'")
    results += [project.call(*command) for command in (["sync"], ["check", "shop"], ["export"])]
    assert [result.returncode for result in results] == [0, 1, 1, 0]
    written = f"{results} {project.home_bytes()} {pg.dump()}"
    assert not any(part in written for part in ("MARK@ER", quote("MARK@ER"), "Traceback"))


@pytest.mark.parametrize("address", ["169.254.0.1", "fe80::1", "::ffff:169.254.0.1"])
def test_a_link_local_address_is_refused_before_connecting(address):
    with pytest.raises(FixSettings, match="link-local"):
        resolve(address)


@pytest.fixture(scope="module")
def tls_only(server):
    """A database that takes only TLS, and its certificate, made out to localhost."""
    own = certificate_of("localhost")
    certificate, key = own.pem, own.key.encode()
    with postgres.running() as secured:
        secured.stop()
        secured.write(secured.data / "server.crt", certificate.encode())
        secured.write(secured.data / "server.key", key)
        secured.write(secured.data / "pg_hba.conf", b"hostssl all all 127.0.0.1/32 md5")
        secured.start("ssl=on")
        with secured.database() as database:
            database.sql("CREATE TABLE t AS SELECT 1 AS v")
            yield database, certificate


@pytest.mark.parametrize(
    ("settings", "trusted", "said"),
    [
        ({"host": "localhost"}, "its own", None),
        ({"tls": "pin"}, "its own", None),
        ({}, "its own", "was made out to another name"),
        ({"tls": "verify"}, None, "is not trusted"),
        ({"tls": "pin"}, "another", "is not trusted"),
        ({"tls": "off"}, None, "pg_hba.conf"),
    ],
    ids=["verified", "pinned", "wrong name", "unknown authority", "wrong pin", "off"],
)
def test_tls_is_verified(tls_only, project, duck, settings, trusted, said):
    database, certificate = tls_only
    authority = {"its own": certificate, "another": certificate_of("localhost").pem}.get(trusted)
    synced = project.connect(database, duck, config=settings | {"tls_ca": authority}).attempt()
    assert said in synced.error if said else synced.counts("t") == (1, 0, 0)


@pytest.mark.parametrize(("host", "mode"), [("192.0.2.1", "verify-full"), ("127.0.0.1", "prefer")])
def test_tls_is_required_beyond_loopback(host, mode):
    with PostgresServer(host=host, database="d", user="u").dsn() as dsn:  # connects to nothing
        assert f"sslmode={mode} " in dsn


def test_a_duckdb_path_must_not_be_another_kind_of_file(source, table, project, duck):
    duck.__init__(project.folder / "old.csv")
    duck.path.write_text("a\n1\n")
    assert "DuckDB cannot open" in project.connect(source, duck).attempt().error

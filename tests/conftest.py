import gc
import subprocess
from pathlib import Path

import pytest
from django.contrib.contenttypes.management import create_contenttypes
from django.db.models.signals import post_migrate

from headrace.contract import HeadraceError, Source, registry
from headrace.control import broker
from headrace.engine import reading
from tests.rig import postgres, snowflake, ssh, warm
from tests.rig.browser import browsing
from tests.rig.project import Project
from tests.rig.service import Service, require
from tests.rig.tls import certificate
from tests.rig.warehouses import DuckDBWarehouse, PostgresWarehouse

pytest_plugins = ["tests.rig.bigquery", "tests.rig.mariadb", "tests.rig.sql_server"]
pytest_plugins += ["tests.rig.destinations", "tests.rig.hooks"]

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


def pytest_collection_finish():
    """What the tests have imported lasts, and need not be searched for garbage again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
    # Nor does anything use the permissions and content types that Django remakes after each test.
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    post_migrate.disconnect(create_contenttypes)


@pytest.fixture(scope="session", autouse=True)
def no_public_authority(tmp_path_factory):
    """No test has business with one, and each client would spend 50 ms on loading them all."""
    (trusted := tmp_path_factory.mktemp("tls") / "trusted.pem").write_text(certificate("none").pem)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS"):
            patch.setenv(name, str(trusted))
        yield


@pytest.fixture(scope="session", autouse=True)
def warm_starts():
    warm.prepare()
    Service.popen = warm.Popen


@pytest.fixture
def cold_starts(monkeypatch):
    """Each command is the installed program, from its first import on."""
    monkeypatch.setattr(Service, "popen", subprocess.Popen)


@pytest.fixture(scope="session")
def server():
    require(postgres.programs(), "Postgres")
    with postgres.running(
        *("fsync=off", "full_page_writes=off", "shared_buffers=32MB", "autovacuum_naptime=1h"),
        "wal_level=logical",
        "max_replication_slots=30",
        "track_commit_timestamp=on",
        "timezone=America/Los_Angeles",
        "datestyle=German",
    ) as server:
        yield server


@pytest.fixture
def source(server):
    with server.database() as database:
        yield database


@pytest.fixture
def duck(tmp_path):
    return DuckDBWarehouse(tmp_path / "warehouse.duckdb")


@pytest.fixture
def pg(server):
    with server.database() as database:
        yield PostgresWarehouse(database)


@pytest.fixture(scope="session")
def snowflake_account():
    with snowflake.running() as account:
        yield account


@pytest.fixture
def snow(snowflake_account):
    with snowflake_account.database() as warehouse:
        yield warehouse


@pytest.fixture(params=["duck", "pg"])
def warehouse(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["duck", "pg", "lite", "maria", "snow", "big"])
def any_warehouse(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def project(tmp_path, monkeypatch, transactional_db):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HEADRACE_SECRET_KEYS", raising=False)
    for holder, name in (
        (registry, "shelf"),
        (Source, "vault"),
    ):  # a command binds them to its home
        monkeypatch.setattr(holder, name, getattr(holder, name))
    broker.app.cache_clear()  # its folder is in the home
    return Project(tmp_path)


@pytest.fixture
def service(tmp_path):
    """`headrace serve`, up and healthy, with an admin's client."""
    with Service(tmp_path) as running:
        yield running.serve()


@pytest.fixture
def dashboard(service):
    """Chromium on that server. It must log no error and ask no other host for anything."""
    with browsing(service) as opened:
        yield opened


@pytest.fixture
def ssh_host():
    with ssh.running() as host:
        yield host


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def small_commits(monkeypatch):
    """Commit at every checkpoint, as a large table would."""
    monkeypatch.setattr(reading, "UNIT_ROWS", 0)


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the public samples are not beside the checkout, in ../shared/samples")
    return SAMPLES


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """An error keeps a server's own words out of its text, and a failed test needs them."""
    try:
        return (yield)
    except HeadraceError as error:
        error.add_note(error.detail)
        raise

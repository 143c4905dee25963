import os
from pathlib import Path

import pytest

from headrace.engine import reading
from tests.rig import postgres
from tests.rig.project import Project
from tests.rig.warehouses import DuckDBWarehouse, PostgresWarehouse

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


@pytest.fixture(scope="session")
def server():
    if postgres.programs() is None:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("Postgres's server programs are not installed")
    with postgres.running(
        "fsync=off", "timezone=America/Los_Angeles", "datestyle=German"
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


@pytest.fixture(params=["duck", "pg"])
def warehouse(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def project(tmp_path, monkeypatch, transactional_db):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("HEADRACE_SECRET_KEYS", raising=False)
    return Project(tmp_path)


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

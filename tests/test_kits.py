"""Every source and destination, through the shared test kits."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from headrace.contract import registry
from headrace.contract.testkit.destination import DestinationKit
from headrace.contract.testkit.samples import SAMPLES
from headrace.contract.testkit.source import SourceKit
from tests.rig import snowflake
from tests.rig.postgres import free_port


def build(service, **settings):
    return service(service.settings_class(**settings))


class PostgresDriver:
    def __init__(self, database):
        self.database = database
        database.sql("CREATE TABLE items (id int PRIMARY KEY, name text)")

    def write(self, items):
        self.database.sql("DELETE FROM items WHERE id <> ALL(%s)", list(items))
        self.database.sql(
            """INSERT INTO items SELECT * FROM unnest(%s, %s) ON CONFLICT (id) DO UPDATE
            SET name = excluded.name WHERE items.name IS DISTINCT FROM excluded.name""",
            list(items),
            list(items.values()),
        )

    def source(self, **changes):
        config = self.database.config(range_rows=7, **changes)
        return build(registry.source_class("postgres"), **config)

    def broken_source(self):
        return self.source(password="not-the-password")


class FileDriver:
    def __init__(self, path, write_table):
        self.path, self.write_table = path, write_table

    def write(self, items):
        self.write_table(pa.table({"id": list(items), "name": list(items.values())}), self.path)

    def source(self):
        return build(registry.source_class("files"), url=self.path.parent)

    def broken_source(self):
        return build(registry.source_class("files"), url=self.path.parent / "absent")


class TestPostgresSource(SourceKit):
    @pytest.fixture
    def driver(self, source):
        return PostgresDriver(source)


class TestCsvSource(SourceKit):
    @pytest.fixture
    def driver(self, data):
        return FileDriver(data / "items.csv", pyarrow.csv.write_csv)


class TestParquetSource(SourceKit):
    @pytest.fixture
    def driver(self, data):
        return FileDriver(data / "items.parquet", pyarrow.parquet.write_table)


class TestDuckDBDestination(DestinationKit):
    @pytest.fixture
    def destination(self, duck):
        return build(registry.destination_class("duckdb"), **duck.config)

    @pytest.fixture
    def broken_destination(self, duck):
        duck.path.write_text("not a database")
        return build(registry.destination_class("duckdb"), **duck.config)


class TestPostgresDestination(DestinationKit):
    @pytest.fixture
    def destination(self, pg):
        return build(registry.destination_class("postgres"), **pg.config)

    @pytest.fixture
    def broken_destination(self, pg):
        return build(registry.destination_class("postgres"), **pg.database.role())


class TestSQLiteDestination(DestinationKit):
    @pytest.fixture
    def destination(self, lite):
        return build(registry.destination_class("sqlite"), **lite.config)

    @pytest.fixture
    def broken_destination(self, lite):
        lite.path.write_text("not a database")
        return build(registry.destination_class("sqlite"), **lite.config)


class TestMySQLDestination(DestinationKit):
    @pytest.fixture
    def destination(self, maria):
        return build(registry.destination_class("mysql"), **maria.config)

    @pytest.fixture
    def broken_destination(self, maria):
        reader = maria.database.user(f"GRANT SELECT ON {maria.database.name}.* TO {{}}")
        return build(registry.destination_class("mysql"), **reader)


class TestBigQueryDestination(DestinationKit):
    @pytest.fixture
    def destination(self, big):
        return build(registry.destination_class("bigquery"), **big.config)

    @pytest.fixture
    def broken_destination(self, big):
        nowhere = {"endpoint": f"http://127.0.0.1:{free_port()}"}
        return build(registry.destination_class("bigquery"), **big.config | nowhere)


class TestSnowflakeDestination(DestinationKit):
    @pytest.fixture
    def sampled_types(self):
        """The stand-in spells a decimal(2,2)'s 0.5 as .5."""
        return [type_ for type_ in SAMPLES if snowflake.REAL or str(type_) != "decimal(2,2)"]

    @pytest.fixture
    def destination(self, snow):
        return build(registry.destination_class("snowflake"), **snow.config)

    @pytest.fixture
    def broken_destination(self, snow):
        nowhere = {"host": "127.0.0.1", "port": free_port()}
        return build(registry.destination_class("snowflake"), **snow.config | nowhere)

"""Snowflake as a destination."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from headrace.contract import Check, FixSettings, Kind, checked
from headrace.contract.destination import Capabilities, Destination
from headrace.contract.servers.snowflake import SnowflakeAccount, identifier
from headrace_destinations.snowflake.dialect import SnowflakeDialect
from headrace_destinations.sql.deferred import DeferredWarehouse, rehearse_staging
from headrace_destinations.sql.warehouse import rehearsal_schema

_RESERVED = "constraint current_date current_time current_timestamp current_user localtime"


class Snowflake(Destination):
    settings_class = SnowflakeAccount
    settings: SnowflakeAccount
    capabilities = Capabilities(
        name_bytes=255,
        reserved_columns=frozenset([*_RESERVED.split(), "localtimestamp"]),
        decimal_digits=38,
        unheld_values={Kind.TIME: "24:.*"},
        parses_json=True,
        bills_for_waking=True,
    )

    def check(self) -> Iterator[Check]:
        own = {"Create, stage, write and drop a table": self._rehearse}
        return checked({**self.settings.account_checks(), **own})

    @contextmanager
    def open(self, *, create: bool = True) -> Iterator[DeferredWarehouse]:
        with closing(self.settings.connect()) as opened:
            yield DeferredWarehouse(
                SnowflakeDialect(opened, identifier(self.settings.database)),
                like_fivetran=self.like_fivetran,
            )

    def _rehearse(self) -> None:
        schema, database = rehearsal_schema(), identifier(self.settings.database)
        with closing(self.settings.connect()) as opened:
            sql = SnowflakeDialect(opened, database, schema)
            try:
                sql.create_schema(schema)
            except FixSettings:
                raise self.settings.lacks(f"CREATE SCHEMA ON DATABASE {database}") from None
            try:
                rehearse_staging(sql)
            finally:
                sql.run(f"DROP SCHEMA {sql.schema(schema)}")

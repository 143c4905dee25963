"""A Snowflake database as a source."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, model_validator

from headrace.contract import Check, Selection, Shown, checked
from headrace.contract.servers.snowflake import SnowflakeAccount
from headrace_connectors.snowflake.catalog import Catalog
from headrace_connectors.snowflake.scan import SnowflakeScan
from headrace_connectors.snowflake.session import Session
from headrace_connectors.sql import RangeRows, SqlSource
from headrace_connectors.sql.billed import Relation


class SnowflakeSettings(SnowflakeAccount):
    warehouse: str = Field(
        "", description="What runs the queries. By default, the user's.", examples=["HEADRACE"]
    )
    source_schema: Annotated[str, Shown(look_up="Find schemas")] = Field(
        "", description="The schema to read. By default, all.", examples=["PUBLIC"]
    )
    range_rows: RangeRows = 245_760

    @model_validator(mode="before")
    @classmethod
    def _as_a_file_may_call_it(cls, given: Any) -> Any:
        """It is not stored as `schema`, which in the API's `config` is where tables land."""
        if not isinstance(given, dict) or "source_schema" in given:
            return given
        return {"source_schema" if name == "schema" else name: v for name, v in given.items()}


class Snowflake(SqlSource[Relation]):
    settings_class = SnowflakeSettings
    settings: SnowflakeSettings
    dialect = "snowflake"

    @cached_property
    def _session(self) -> Session:
        return Session(self.settings)

    def catalog(self) -> Catalog:
        return Catalog(self._session, self.settings.source_schema)

    def check(self) -> Iterator[Check]:
        own = {"Find tables": self.catalog().require_a_table}
        return checked({**self.settings.account_checks(), **own})

    def look_up(self, setting: str) -> list[str]:
        return self.catalog().all_schemas()

    def scan(self, selection: Selection) -> SnowflakeScan:
        relation = self.relations[selection.table.id]
        return SnowflakeScan(self._session, relation, selection, self.settings.range_rows)

    def disconnect(self) -> None:
        self._session.close()

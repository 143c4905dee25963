"""A MySQL or MariaDB server as a destination. Each schema is a database of its own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from headrace.contract import Check, FixData, Kind, checked
from headrace.contract.destination import Capabilities, Destination, Target
from headrace.contract.servers.mysql import MySQLServer
from headrace_destinations.mysql.dialect import MySQLDialect
from headrace_destinations.mysql.existing import MySQLExisting
from headrace_destinations.sql.deferred import DeferredWarehouse, rehearse_staging
from headrace_destinations.sql.warehouse import rehearsal_schema


class MySQL(Destination):
    settings_class = MySQLServer
    settings: MySQLServer
    capabilities = Capabilities(
        name_bytes=64,
        reserved_columns=frozenset({"db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"}),
        decimal_digits=65,
        decimal_scale=30,
        unheld_values={Kind.FLOAT: "nan|-?inf|-0"},
        event_columns=190,  # a row must fit in 8 KB, and a cell can take 41 bytes of that
    )

    def check(self) -> Iterator[Check]:
        return checked(
            {
                "Connect and log in": lambda: self.settings.connect().close(),
                "Create, write and drop a database": self._rehearse,
            }
        )

    @contextmanager
    def open(self, *, create: bool = True) -> Iterator[DeferredWarehouse]:
        with closing(self.settings.connect()) as link:
            yield DeferredWarehouse(MySQLDialect(link), like_fivetran=self.like_fivetran)

    @contextmanager
    def existing(self, table: str) -> Iterator[MySQLExisting]:
        with closing(self.settings.connect()) as link:
            yield MySQLExisting(MySQLDialect(link), table)

    def check_schema(self, schema: str) -> None:
        """Rights are by database. The server looks at them before it looks for the table."""
        with closing(self.settings.connect()) as link:
            sql = MySQLDialect(link)
            new, absent = (sql.table(Target(schema, name)) for name in ("#new", "#absent"))
            for statement in (
                f"CREATE TABLE {new} LIKE {absent}",
                f"INSERT INTO {absent} VALUES ()",
            ):
                with suppress(FixData):
                    sql.run(statement)

    def _rehearse(self) -> None:
        schema = rehearsal_schema()
        with closing(self.settings.connect()) as link:
            sql = MySQLDialect(link, schema)
            sql.create_schema(schema)
            try:
                rehearse_staging(sql)
                [table] = (sql.table(Target(schema, name)) for name in sql.table_names(schema))
                sql.look_up(table, ["id"])
                sql.run(sql.updating(table, {"id": "2"}, "t.id = 1"))
                sql.run(sql.deleting(table, "t.id = s.id", "(SELECT 2 AS id)"))
            finally:
                sql.run(f"DROP DATABASE {sql.quote(schema)}")

"""How the loader speaks to BigQuery.

A write is one script, from BEGIN to COMMIT, which BigQuery finishes or undoes by itself. A
transaction in a session would outlive a killed sync, and lock its tables for up to a day.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from headrace.contract import HeadraceError, Kind, Type
from headrace.contract.destination import BOOKKEEPING_SCHEMA, Superseded, Target
from headrace.contract.servers.bigquery import translated_errors
from headrace_destinations.bigquery.api import Api
from headrace_destinations.bigquery.grammar import BigQueryGrammar, dataset_of, our_name, qualified
from headrace_destinations.sql.cells import plain
from headrace_destinations.sql.deferring import DeferringDialect
from headrace_destinations.sql.dialect import Merge, Row, merge_unless_there
from headrace_destinations.sql.parquet import parquet_files

_TRAVELLING = {
    Kind.BOOLEAN: "BOOLEAN",
    Kind.INTEGER: "INTEGER",
    Kind.FLOAT: "FLOAT",
    Kind.BINARY: "BYTES",
}
_STANDARD_NAMES = {"TIMESTAMP": "timestamp_tz", "INTEGER": "int64"}
_UNSAID_BOUNDS = {"NUMERIC": (38, 9), "BIGNUMERIC": (76, 38)}
_TAKEN_OVER = "Another sync has taken over"


class BigQueryDialect(BigQueryGrammar, DeferringDialect):
    def __init__(self, api: Api, scratch_schema: str = BOOKKEEPING_SCHEMA) -> None:
        super().__init__(scratch_schema)
        self._api = api

    def run(self, sql: str) -> list[Row]:
        job = self._api.query(sql)
        if sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE", "MERGE")):
            return [(job.num_dml_affected_rows or 0,)]
        with translated_errors():
            return [row.values() for row in self._api.rows(job)]

    def query(self, sql: str) -> list[Row]:
        return self.run(self._as_if_changed(sql))

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        job = self._api.query(sql)
        with translated_errors():
            for page in self._api.rows(job, size).pages:
                if rows := [row.values() for row in page]:
                    yield rows

    def merge(self, merge: Merge) -> None:
        super().merge(replace(merge, updates=qualified(merge.updates)))

    def fence(self, table: str, values: Mapping[str, str], where: str) -> None:
        self.change(table, self.updating(table, values, where))
        self.change(table, f"ASSERT @@row_count = 1 AS '{_TAKEN_OVER}'")

    def commit(self) -> None:
        changes, self._changes = self._changes, []
        try:
            self._api.query(_transaction([sql for _, sql in changes], "COMMIT"))
        except HeadraceError as error:
            raise Superseded if _TAKEN_OVER in error.detail else error from None

    def load(self, table: str, rows: pa.RecordBatchReader, types: Mapping[str, Type]) -> int:
        """Decimals and times travel as text, so that nothing hangs on how Parquet's are read."""
        kinds = {name: types[name] for name in rows.schema.names}
        raw, loaded = self.scratch_target(), False
        travelling = [_TRAVELLING.get(type_.kind, "STRING") for type_ in kinds.values()]
        values = [
            f"c{n}" if type_.kind in _TRAVELLING else self.cast(f"c{n}", type_)
            for n, type_ in enumerate(kinds.values())
        ]
        batches = ([plain(batch[name], type_) for name, type_ in kinds.items()] for batch in rows)
        try:
            for file in parquet_files(batches):
                self._api.load(file, raw.schema, raw.table, travelling)
                loaded = True
            columns = self.listed(kinds)
            read = f"SELECT {', '.join(values)} FROM {self.table(raw)}"
            return self.execute(f"INSERT INTO {table} ({columns}) {read}") if loaded else 0
        finally:
            with suppress(HeadraceError):  # the next claim drops what is left
                self.define(f"DROP TABLE IF EXISTS {self.table(raw)}")

    def insert_once(self, table: str, row: Mapping[str, str], key: Sequence[str]) -> int:
        """A MERGE that only inserts would not wait its turn, so this one could also update."""
        unused = f" WHEN MATCHED AND FALSE THEN UPDATE SET {key[0]} = s.{key[0]}"
        return self.execute(merge_unless_there(table, row, key) + unused)

    def table_names(self, schema: str) -> set[str]:
        return self._api.tables(dataset_of(schema))

    def columns(self, schemas: Collection[str]) -> list[Row]:
        return [
            (schema, table, our_name(column))
            for schema in sorted(schemas)
            for table, column in self._api.columns(dataset_of(schema))
        ]

    def types(self, target: Target) -> list[Row]:
        described = []
        for column in self._api.schema(dataset_of(target.schema), target.table):
            name, kind = our_name(column.name.lower()), column.field_type
            bounds = (column.precision, column.scale or 0)
            digits = bounds if column.precision else _UNSAID_BOUNDS.get(kind, (0, 0))
            described.append((name, _STANDARD_NAMES.get(kind, kind), *digits, column.max_length))
        return described

    def create_schema(self, schema: str) -> None:
        self._api.create_dataset(dataset_of(schema))

    def table(self, target: Target) -> str:
        """In one pair of quotes, or the table's name would hide a column of the same name."""
        return self.quote(f"{self._api.project}.{dataset_of(target.schema)}.{target.table}")

    def _as_if_changed(self, query: str) -> str:
        """Makes the waiting changes to the tables that it reads, and takes them back after it.
        Such a query gives whole numbers, which wait in a variable: a script's answer is that of
        its last statement.

        Those of the missing set read the landed table, but only at keys that were not sent. So
        they come out the same without the MERGE, which is the dear part.
        """
        changes = [sql for table, sql in self._changes if table in query]
        if not changes:
            return query
        assert query.startswith(("SELECT count(*) ", "SELECT 1 ")), "not a question of how many"
        tried = _transaction([*changes, f"SET answer = ARRAY({query})"], "ROLLBACK")
        return f"DECLARE answer ARRAY<INT64>;\n{tried};\nSELECT * FROM UNNEST(answer)"


def _transaction(statements: list[str], end: str) -> str:
    return ";\n".join(["BEGIN TRANSACTION", *statements, f"{end} TRANSACTION"])

"""BigQuery as a destination. Each schema is a dataset."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from headrace.contract import Check, FixSettings, Kind, checked, require_installed
from headrace.contract.destination import Capabilities, Destination
from headrace.contract.servers.bigquery import BigQueryProject
from headrace_destinations.bigquery.api import Api
from headrace_destinations.bigquery.dialect import BigQueryDialect
from headrace_destinations.sql.deferred import DeferredWarehouse, rehearse_staging
from headrace_destinations.sql.warehouse import rehearsal_schema

require_installed("google.cloud.bigquery")


class BigQuery(Destination):
    settings_class = BigQueryProject
    settings: BigQueryProject
    capabilities = Capabilities(
        name_bytes=300,
        decimal_digits=38,
        unheld_values={Kind.TIME: "24:.*", Kind.FLOAT: "-0"},
        bills_for_waking=True,
    )

    def check(self) -> Iterator[Check]:
        return checked(
            {
                "Log in": lambda: self.settings.connect().close(),
                "Create, load, query and drop a dataset": self._rehearse,
            }
        )

    @contextmanager
    def open(self, *, create: bool = True) -> Iterator[DeferredWarehouse]:
        with closing(self.settings.connect()) as client:
            yield DeferredWarehouse(BigQueryDialect(Api(client)), like_fivetran=self.like_fivetran)

    def _rehearse(self) -> None:
        dataset = rehearsal_schema()
        with closing(self.settings.connect()) as client:
            api = Api(client, patient=False)
            try:
                api.create_dataset(dataset)
                try:
                    rehearse_staging(BigQueryDialect(api, dataset))
                finally:
                    api.drop_dataset(dataset)
            except FixSettings as error:
                if "accessDenied" not in error.cause:
                    raise
                project = f"the project {self.settings.project}"
                raise self.settings.lacks("BigQuery User", project) from None

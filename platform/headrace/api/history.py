"""Our own additions: syncs, their logs, and the configuration as a whole."""

from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field

from headrace.api.endpoint import Endpoint, operation
from headrace.api.wire import Body, Page, Query, page
from headrace.control import edits, errands, questions, queue
from headrace.control.export import export
from headrace.control.models import LogLine, Role, Sync
from headrace.control.status import statuses
from headrace.results import (
    ApplyResult,
    CheckResult,
    LogResult,
    RowsResult,
    StatusResult,
    SyncResult,
    TableResult,
)


class Statuses(Endpoint):
    @operation()
    def get(self, query: Query) -> Page[StatusResult]:
        """Of every connection, as the dashboard lists them: what needs attention first."""
        return page(statuses(), query, lambda each: each)


class Discovered(BaseModel):
    tables: list[TableResult]


class Discover(Endpoint):
    @operation(Role.EDITOR)
    def post(self, connection_id: str) -> Discovered:
        """Asks the source what it has."""
        name = edits.connection_named(connection_id).name
        return Discovered(tables=errands.ask(questions.tables, name))


class RowsQuery(BaseModel):
    table: str = Field(description="As a file names it: `orders`, or `sales.orders`. Required.")


class Rows(Endpoint):
    @operation(Role.EDITOR)
    def get(self, connection_id: str, query: RowsQuery) -> RowsResult:
        """The first 50 rows of a landed table."""
        name = edits.connection_named(connection_id).name
        return errands.ask(questions.rows_of, name, query.table)


class Syncs(Endpoint):
    @operation()
    def get(self, connection_id: str, query: Query) -> Page[SyncResult]:
        """The newest first."""
        return page(edits.connection_named(connection_id).syncs.order_by("-id"), query, Sync.result)


class WaitQuery(BaseModel):
    wait: bool = Field(False, description="Hold the answer for up to half a second, until it ends.")


class OneSync(Endpoint):
    @operation()
    def get(self, sync_id: int, query: WaitQuery) -> SyncResult:
        """With each table's progress, while it runs."""
        if query.wait:
            queue.await_end(sync_id)
        return queue.numbered(sync_id).result()


class LogQuery(Query):
    level: Literal["", "info", "warning", "error"] = ""


class Logs(Endpoint):
    @operation()
    def get(self, sync_id: int, query: LogQuery) -> Page[LogResult]:
        lines = queue.numbered(sync_id).lines.all()
        return page(
            lines.filter(level=query.level) if query.level else lines, query, LogLine.result
        )


class ApplyBody(Body):
    configuration: dict[str, Any] = Field(description="A file's content. `${…}` is not expanded.")
    dry_run: bool = False
    prune: bool = False
    checks: bool = True
    overwrite: bool = False
    clear_landed_values: bool = False


class Apply(Endpoint):
    @operation(Role.EDITOR)
    def post(self, body: ApplyBody) -> ApplyResult:
        """A conflict or a failed check is still a 200, with `stored` false."""
        options = body.model_dump(exclude={"configuration"})
        return errands.ask(questions.apply, body.configuration, asdict(self.actor), options)


class Exported(BaseModel):
    yaml: str


class ExportQuery(BaseModel):
    dbt_sources: bool = Field(False, description="What has landed, as dbt's sources.yml.")


class Export(Endpoint):
    @operation()
    def get(self, query: ExportQuery) -> Exported:
        return Exported(
            yaml=errands.ask(questions.sources_for_dbt) if query.dbt_sources else export()
        )


class Checked(BaseModel):
    checks: list[CheckResult]


class Checks(Endpoint):
    @operation(Role.EDITOR)
    def post(self, name: str) -> Checked:
        """The setup checks of a connection or a destination, as `headrace check` shows them."""
        return Checked(checks=errands.ask(questions.check, name))

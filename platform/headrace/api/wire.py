"""The shapes that several endpoints share."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from django.db.models import Model, QuerySet
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from headrace.results import CheckResult

Item = TypeVar("Item")
Row = TypeVar("Row", bound=Model)

Time = Annotated[
    datetime, PlainSerializer(lambda time: f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}", str)
]


class Body(BaseModel):
    """Unknown fields are ignored: Fivetran's clients send many that mean nothing here."""

    model_config = ConfigDict(hide_input_in_errors=True)


class Echoes(Body):
    """Fields that mean nothing here, kept so that Terraform sees no drift."""

    echoed_fields: ClassVar[tuple[str, ...]]

    def remember(self, rows: QuerySet[Any]) -> None:
        given = self.model_dump(include=set(self.echoed_fields), exclude_none=True)
        for row in rows if given else ():
            rows.update(echoed=row.echoed | given)


Word = Annotated[str, Field(max_length=100)]


class Failure(BaseModel):
    code: str
    message: str


class Query(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^[0-9]{0,9}$")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    # Dagster reads the second spelling. Both are left out on the last page.
    next_cursor: str | None = Field(None, exclude_if=lambda cursor: cursor is None)
    nextCursor: str | None = Field(None, exclude_if=lambda cursor: cursor is None)


def page(
    rows: QuerySet[Row] | Sequence[Any], query: Query, show: Callable[[Any], Item]
) -> Page[Item]:
    start = int(query.cursor or 0)
    found = list(rows[start : start + query.limit + 1])
    cursor = str(start + query.limit) if len(found) > query.limit else None
    items = [show(row) for row in found[: query.limit]]
    return Page(items=items, next_cursor=cursor, nextCursor=cursor)


class SetupTest(BaseModel):
    title: str
    status: Literal["PASSED", "WARNING", "FAILED"]
    message: str

    @classmethod
    def of(cls, check: CheckResult) -> "SetupTest":
        return cls(
            title=f"{check.subject}: {check.title}",
            status="FAILED" if check.errors else "WARNING" if check.warnings else "PASSED",
            message="\n".join([*check.errors, *check.warnings]),
        )


SetupTests = Annotated[list[SetupTest] | None, Field(exclude_if=lambda tests: tests is None)]

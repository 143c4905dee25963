"""The files of a connection that reads uploads."""

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field

from headrace.api.endpoint import Endpoint, operation
from headrace.api.wire import Page, Query, page
from headrace.contract import Misconfigured
from headrace.control import connection_uploads
from headrace.control.models import Role
from headrace.results import UploadResult


class Uploads(Endpoint):
    @operation()
    def get(self, connection_id: str, query: Query) -> Page[UploadResult]:
        return page(connection_uploads.listed(connection_id), query, lambda each: each)


class UploadQuery(BaseModel):
    destination: str = Field(
        "", description="If there is no such connection, make it, paused and landing here."
    )


class OneUpload(Endpoint):
    @extend_schema(request={"application/octet-stream": OpenApiTypes.BINARY})
    @operation(Role.EDITOR)
    def put(self, connection_id: str, file: str, query: UploadQuery) -> UploadResult:
        """The body is the file itself, of up to 2 GB. It replaces any of the same name."""
        if not (size := self.request.headers.get("Content-Length", "")).isdecimal():
            raise Misconfigured("Send the file as the body, with its Content-Length.")
        return connection_uploads.put(
            self.actor, connection_id, file, self.request.read, int(size), query.destination
        )

    @operation(Role.EDITOR)
    def delete(self, connection_id: str, file: str) -> None:
        """The rows that it has landed stay."""
        connection_uploads.remove(self.actor, connection_id, file)

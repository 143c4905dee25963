"""Fivetran's clients spell one path in several ways, and none of them may be redirected."""

import re
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse

Handler = Callable[[HttpRequest], HttpResponse]


def one_spelling(handle: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith("/v1/"):
            path = request.path_info.removesuffix("/").replace("\0", "\ufffd")
            request.path_info = re.sub(
                r"^(/v1(/groups/[^/]+)?)/connectors\b", r"\1/connections", path
            )
        return handle(request)

    return middleware


def always_json(application: Callable[..., Any]) -> Callable[..., Any]:
    """Around the WSGI application, since Django fails on an odd charset before any middleware."""

    def call(environ: dict[str, Any], start_response: object) -> Any:
        if environ["PATH_INFO"].startswith("/v1"):
            environ["CONTENT_TYPE"] = "application/json"
        return application(environ, start_response)

    return call

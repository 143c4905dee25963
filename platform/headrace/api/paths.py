"""Fivetran's clients spell one path in several ways, and none of them may be redirected."""

import re
from collections.abc import Callable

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

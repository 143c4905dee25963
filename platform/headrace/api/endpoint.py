"""What every endpoint shares: the key, the role, the body, the envelope and the errors."""

import base64
import inspect
import json
import logging
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, get_type_hints

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, TypeAdapter, ValidationError, create_model
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headrace.api.wire import Failure
from headrace.contract import HeadraceError, Misconfigured, TryAgain
from headrace.contract.errors import without_detail
from headrace.control import accounts
from headrace.control.audit import Actor
from headrace.control.models import Role
from headrace.control.refusals import AlreadyExists, Conflict, Forbidden, NotFound

MAX_DEPTH = 30

logger = logging.getLogger(__name__)


class Unauthenticated(HeadraceError):
    def __init__(self) -> None:
        super().__init__("Send an API key and its secret by HTTP Basic authentication.")


_FAILURES: list[tuple[type[Exception], int, str]] = [
    (Unauthenticated, 401, "AuthFailed"),
    (accounts.Throttled, 429, "TooManyRequests"),
    (Forbidden, 403, "Forbidden"),
    (AlreadyExists, 409, "AlreadyExists"),
    (Conflict, 409, "Conflict"),
    (TryAgain, 503, "Unavailable"),
    (HeadraceError, 400, "InvalidInput"),
]


class Endpoint(APIView):
    http_method_names = ["get", "post", "put", "patch", "delete"]
    actor: Actor

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """In place of content negotiation too: the answer is JSON whatever was asked for."""
        self.format_kwarg = None
        request.accepted_renderer, request.accepted_media_type = (
            self.get_renderers()[0],
            "application/json",
        )
        given = request.headers.get("Authorization", "")
        actor = actor_by_key(given, request.META.get("REMOTE_ADDR", ""))
        if actor is None:
            raise Unauthenticated
        self.actor = actor

    def handle_exception(self, exc: Exception) -> Response:
        status, code, message = _describe(exc)
        headers = {
            401: {"WWW-Authenticate": 'Basic realm="Headrace"'},
            429: {"Retry-After": str(accounts.THROTTLE_WINDOW.seconds)},
        }
        return Response({"code": code, "message": message}, status, headers=headers.get(status))


def actor_by_key(authorization: str, address: str) -> Actor | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        key, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return None
    return accounts.actor_for_key(key, secret, address) if scheme.lower() == "basic" else None


def operation(
    role: Role = Role.VIEWER, status: int = 200
) -> Callable[[Callable[..., Any]], Callable[..., Response]]:
    """A handler's annotations are its contract: `body` and `query` are parsed by theirs, the
    return value goes into the envelope, and all three into the OpenAPI file."""

    def decorate(handler: Callable[..., Any]) -> Callable[..., Response]:
        hints = get_type_hints(handler)
        body, query, returns = hints.get("body"), hints.get("query"), TypeAdapter(hints["return"])

        @wraps(handler)
        def serve(view: Endpoint, request: Request, **path: Any) -> Response:
            view.actor.require(role)
            if body:
                path["body"] = _parsed(body, _json_of(request))
            if query:
                path["query"] = _parsed(query, _text_only(request.query_params.dict()))
            data = returns.dump_python(handler(view, **path), mode="json", by_alias=True)
            if view.actor.role == Role.VIEWER:
                data = _without_details(data)
            envelope = {"code": "Success", "message": "Done."}
            return Response(envelope if data is None else envelope | {"data": data}, status)

        failures = dict.fromkeys((400, 401, 403, 404, 409, 413, 429, 503), Failure)
        described: Callable[..., Response] = extend_schema(
            operation_id=re.sub(r"(?<!^)(?=[A-Z])|\.", "_", handler.__qualname__).lower(),
            description=f"{inspect.getdoc(handler) or ''} Needs the role {role}.".strip(),
            request=body,
            parameters=_parameters(query) if query else None,
            responses={status: _envelope(hints["return"]), **failures},
            auth=[{"key": []}],  # type: ignore[list-item]
        )(serve)
        return described

    return decorate


def _describe(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, NotFound):
        return 404, f"NotFound_{error.kind}", str(error)
    if isinstance(error, RequestDataTooBig):
        return 413, "InvalidInput", "The body is over 10 MB."
    if isinstance(error, SuspiciousOperation):
        return 400, "InvalidInput", "The request is malformed."
    if isinstance(error, APIException):
        return error.status_code, "InvalidInput", str(error.detail)
    for kind, status, code in _FAILURES:
        if isinstance(error, kind):
            return status, code, str(error)
    logger.error("A request failed.", exc_info=error)
    return 500, "InternalError", "Headrace failed. Its log has the cause."


def _json_of(request: Request) -> object:
    # Django takes a body with no Content-Length for an empty one.
    chunked = "chunked" in request.headers.get("Transfer-Encoding", "").lower()
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0
    content = request.META["wsgi.input"].read(limit + 1) if chunked else request.body
    if len(content) > limit:
        raise RequestDataTooBig
    try:
        return _text_only(json.loads(content.strip() or b"{}", parse_constant=str))
    except json.JSONDecodeError as error:
        raise Misconfigured(f"The body is not JSON: {error}.") from None
    except (ValueError, RecursionError):
        raise Misconfigured("The body is not JSON in UTF-8, or is nested too deep.") from None


def _text_only(value: Any, place: tuple[str, ...] = ()) -> Any:
    """Refuses what JSON can spell and no database can store."""
    if len(place) > MAX_DEPTH:
        raise Misconfigured(f"The body is nested over {MAX_DEPTH} deep.")
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise Misconfigured(f"{'.'.join(place) or 'body'}: This has a NUL or half a character.")
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _text_only(inner, (*place, _text_only(str(key), place)))
    return value


def _without_details(value: Any) -> Any:
    """What a server said of an error may quote a row's values, which a viewer may not see."""
    if isinstance(value, dict):
        return {key: _without_details(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_details(inner) for inner in value]
    return without_detail(value) if isinstance(value, str) else value


def _parsed(model: type[BaseModel], data: object) -> BaseModel:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        faults = (
            f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}." for e in invalid.errors()
        )
        raise Misconfigured(" ".join(faults)) from None


def _parameters(query: type[BaseModel]) -> list[OpenApiParameter]:
    properties = query.model_json_schema()["properties"]
    return [OpenApiParameter(name, schema) for name, schema in properties.items()]


@cache
def _envelope(data: Any) -> type[BaseModel]:
    fields: dict[str, Any] = {} if data is type(None) else {"data": data}
    name = re.sub(r"\W", "", data.__name__) if fields else "Empty"
    return create_model(f"{name}Answer", code=str, message=str, **fields)

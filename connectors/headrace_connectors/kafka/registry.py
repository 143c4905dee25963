"""Avro, by the schemas in a registry that has Confluent's API."""

import io
import json
from contextlib import closing
from typing import Any
from urllib.parse import quote

import httpx

from headrace.contract import FixData, FixSettings, HeadraceError, TryAgain, documents
from headrace.contract.records import Record, plain
from headrace_connectors import avro
from headrace_connectors.kafka.decoding import FRAME_BYTES, VALUE, Records
from headrace_connectors.kafka.settings import KafkaSettings
from headrace_connectors.web import tls
from headrace_connectors.web.oauth import basic
from headrace_connectors.web.wire import body_of, send

_SECONDS = 20
_MOST_MEGABYTES = 64
_NO_SUCH_SCHEMA = 40403
_REMEMBERED = 1_000
_BYTES = "bytes"


class Registry:
    def __init__(self, settings: KafkaSettings) -> None:
        self._url = settings.schema_registry_url
        trust = tls.context(settings.tls_ca, None, verifies=settings.verify_cert)
        self._transport = httpx.HTTPTransport(verify=trust)
        login = settings.schema_registry_user, settings.schema_registry_password.get_secret_value()
        self._headers = {"Authorization": f"Basic {basic(*login)}"} if any(login) else {}
        self._schemas: dict[bytes, Any] = {}

    def check(self) -> None:
        if not isinstance(self._get("subjects"), list):
            raise _not_a_registry()

    def decode(self, contents: list[bytes]) -> Records:
        """A fault of the registry's is raised: it says nothing about the messages."""
        return list(map(self._record, contents))

    def close(self) -> None:
        self._transport.close()

    def _record(self, content: bytes) -> Record | None:
        if len(frame := content[:FRAME_BYTES]) < FRAME_BYTES or frame[0]:
            return None
        if frame not in self._schemas:
            if len(self._schemas) == _REMEMBERED:
                self._schemas.clear()
            self._schemas[frame] = self._schema(int.from_bytes(frame))
        if (schema := self._schemas[frame]) is None:
            return None
        if schema is _BYTES:  # a serializer writes them with no length
            return {VALUE: content[FRAME_BYTES:]}
        body = io.BytesIO(content[FRAME_BYTES:])
        try:
            wrapped: Any = avro.schemaless_reader(body, schema)
        except Exception:  # whichever the bytes or a logical type make it raise
            return None
        if body.read(1) or not documents.is_shallow(wrapped.values()):
            return None
        fields = wrapped[VALUE] if isinstance(wrapped[VALUE], dict) else wrapped
        return {name: plain(value) for name, value in fields.items()}

    def _schema(self, id_: int) -> Any:
        """None if the registry has no Avro schema of that id."""
        entry = self._get(f"schemas/ids/{id_}") if id_ < 1 << 31 else None
        if entry is None:
            return None
        if not (isinstance(entry, dict) and "schema" in entry):
            raise _not_a_registry()
        named: dict[str, Any] = {}
        try:
            if entry.get("schemaType", "AVRO") != "AVRO":
                return None
            defined = self._defined(entry, named, set())
            if (defined["type"] if isinstance(defined, dict) else defined) == _BYTES:
                return _BYTES
            # Only in a record does fastavro keep the types that a schema refers to.
            field = {"name": VALUE, "type": defined}
            return avro.parse_schema({"type": "record", "name": "_", "fields": [field]}, named)
        except HeadraceError:
            raise
        except Exception:  # a schema that fastavro refuses
            return None

    def _defined(self, entry: Any, named: dict[str, Any], met: set[str]) -> Any:
        """The entry's schema, once all that it refers to is in `named`."""
        for reference in entry.get("references") or ():
            path = f"subjects/{quote(reference['subject'], safe='')}"
            path += f"/versions/{int(reference['version'])}?deleted=true"
            if path not in met:
                met.add(path)
                avro.parse_schema(self._defined(self._get(path), named, met), named)
        return json.loads(entry["schema"], object_hook=_for_reading)

    def _get(self, path: str) -> Any:
        """Not by `web.client`, which follows redirects and takes any certificate of loopback."""
        request = httpx.Request("GET", f"{self._url}/{path}", headers=self._headers)
        try:
            with closing(send(self._transport, request, _SECONDS, "schema_registry_url")) as answer:
                content = body_of(answer, _MOST_MEGABYTES)
        except FixData:
            raise _not_a_registry(answer.status_code) from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise FixSettings(
                    "The schema registry's certificate is not trusted.",
                    "Add its authority's certificate to `tls_ca`.",
                    detail=str(error),
                ) from None
            raise TryAgain(
                "The schema registry does not answer.",
                "Check `schema_registry_url`, and that this machine may reach it.",
                detail=str(error),
            ) from None
        if answer.status_code in (401, 403):
            raise FixSettings(
                f"The schema registry refused the login ({answer.status_code}).",
                "Check `schema_registry_user` and `schema_registry_password`, and that this user "
                "may read the topics' subjects.",
            )
        if answer.is_server_error or answer.status_code == 429:
            raise TryAgain(f"The schema registry answered {answer.status_code}.", "Try again.")
        try:
            body = json.loads(content)
            if answer.is_success:
                return body
            if body["error_code"] == _NO_SUCH_SCHEMA:
                return None
        except (ValueError, LookupError, TypeError):
            pass
        raise _not_a_registry(answer.status_code)


def _for_reading(part: dict[str, Any]) -> dict[str, Any]:
    """A registry takes defaults that do not fit. fastavro refuses them, and here needs none."""
    part.pop("default", None)
    return part


def _not_a_registry(status: int = 200) -> HeadraceError:
    return FixSettings(
        f"The answer at `schema_registry_url` ({status}) is not that of a schema registry.",
        "Give the registry's own address. A redirect is not followed.",
    )

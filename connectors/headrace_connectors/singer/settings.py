"""From what a tap says of its settings to a form, and from what was given to its configuration."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from headrace.contract import Misconfigured, documents
from headrace.contract.added import DeclaredSettings, Schema

AS_JSON = "config_json"
_AS_JSON = {
    "type": "object",
    "secret": True,
    "title": "Settings as JSON",
    "description": "Those that have no field here, as in the tap's `config.json`.",
}
# Every tap of the Meltano SDK has these. They reshape or divert what discovery promised.
_OF_THE_SDK = re.compile("stream_map|faker_config|flattening_|batch_config")
# Many a tap does not mark its secrets.
SECRET = re.compile(
    r"(?i)token|secret|passw|passphrase|pwd|credential|cookie|authorization|headers|dsn"
    r"|connection_?string|(alchemy|database|connection)_ur[il]"
    r"|(?<!primary_)(?<!replication_)(?<!partition_)keys?$"
)


def schema_of(declared: Schema) -> Schema:
    own = {n: s for n, s in declared.get("properties", {}).items() if not _OF_THE_SDK.match(n)}
    schema = _marked({**declared, "properties": own})
    return {**schema, "properties": schema["properties"] | {AS_JSON: _AS_JSON}}


def configuration(settings: DeclaredSettings, schema: Schema) -> dict[str, Any]:
    given = {
        name: value if name in settings.declared else _structured(value)
        for name, value in settings.values().items()
        if name != AS_JSON
    }
    more = _structured(settings.secrets().get(AS_JSON) or "{}")
    if not isinstance(more, dict):
        raise Misconfigured(f"config.{AS_JSON}: This is not a JSON object.", 'Write `{"name": 1}`.')
    given = more | given
    for name in schema.get("required", ()):
        if name not in given and "default" not in settings.declared.get(name, {}):
            raise Misconfigured(f"config.{name}: The tap needs this setting.", "Set it.")
    return given


def secret_parts(settings: DeclaredSettings) -> set[str]:
    """A tap may quote one part of a secret that is JSON, which the engine knows only whole."""
    return set(texts_in(list(map(_structured, settings.secrets().values()))))


def _marked(schema: Any, name: str = "") -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if SECRET.search(name) and not re.search("boolean|integer|number", str(schema.get("type"))):
        schema["secret"] = True
    if "properties" in schema:
        schema["properties"] = {n: _marked(s, n) for n, s in schema["properties"].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _marked(schema[key])
    for key in schema.keys() & {"anyOf", "oneOf"}:
        schema[key] = list(map(_marked, schema[key]))
    return schema


def _structured(text: str) -> Any:
    """Digits stay text: they are as often an id."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := documents.loads(text), dict | list | bool):
            return parsed
    return text


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(inner)
    elif not isinstance(value, bool | None):
        yield str(value)

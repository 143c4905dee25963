"""A service's settings, as the API takes, shows and describes them."""

import sys
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from headrace.api.endpoint import Endpoint, operation
from headrace.api.wire import Page, Query, SetupTest, page
from headrace.contract import Misconfigured, registry
from headrace.contract.destination import Destination
from headrace.contract.source import Source
from headrace.control import errands, models
from headrace.control.config import MASK
from headrace.control.refusals import NotFound


def known_settings(
    find: Callable[[str], type[Source | Destination]], service: str, config: dict[str, Any]
) -> dict[str, Any]:
    try:
        fields = find(service).settings_class.model_fields
    except Misconfigured as error:
        raise Misconfigured(f"service: {error}") from None
    return {key: value for key, value in config.items() if key in fields}


def masked(row: models.Destination | models.Connection) -> dict[str, Any]:
    return {**row.config, **{credential.setting: MASK for credential in row.credentials.all()}}


def setup_tests(name: str) -> list[SetupTest]:
    return [SetupTest.of(check) for check in errands.ask(errands.check, name)]


class ConnectorType(BaseModel):
    id: str
    name: str
    type: str = "Source"
    description: str
    icon_url: str = ""
    link_to_docs: str = ""


class DescribedType(ConnectorType):
    config: dict[str, Any]
    auth: dict[str, Any] = {"properties": {}}


def _described(service: str) -> DescribedType:
    source = registry.source_class(service)
    module = sys.modules[source.__module__]
    return DescribedType(
        id=service,
        name=source.__name__,
        description=(module.__doc__ or "").partition("\n")[0],
        config=source.settings_class.model_json_schema(),
    )


class ConnectorTypes(Endpoint):
    @operation()
    def get(self, query: Query) -> Page[ConnectorType]:
        """The sources that are installed."""
        return page(registry.source_names(), query, _described)


class OneConnectorType(Endpoint):
    @operation()
    def get(self, service: str) -> DescribedType:
        """A source, with the JSON Schema of its settings."""
        if service not in registry.source_names():
            raise NotFound("ConnectorType", "No source of this name is installed.")
        return _described(service)

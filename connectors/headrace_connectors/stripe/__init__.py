"""Stripe as a source. `api.yaml` declares it."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from headrace.contract import Settings, Shown, TryAgain
from headrace.contract.records import Record
from headrace_connectors.rest.declared import Declared
from headrace_connectors.rest.paging import Listing
from headrace_connectors.rest.settings import Resource
from headrace_connectors.web.client import Refused
from headrace_connectors.web.settings import SecureUrl, Token

_WITHIN_RETENTION_HOURS = 28 * 24
"""Stripe keeps events for 30 days. After a longer pause, only a full listing is right."""


class StripeSettings(Settings):
    address_fields = ("url",)

    api_key: Token = Field(
        min_length=1, title="API key", description="A restricted key that can only read."
    )
    list_all_hours: Annotated[float, Shown(folded=True)] = Field(
        168,
        ge=0,
        le=_WITHIN_RETENTION_HOURS,
        title="Hours between full listings",
        description="Full listings find the few changes for which Stripe has no event.",
    )
    requests_per_minute: Annotated[float, Shown(folded=True)] = Field(
        1_200, ge=0.1, description="Your own application shares the account's rate limit."
    )
    url: Annotated[SecureUrl, Shown(folded=True)] = Field(
        "https://api.stripe.com", title="API URL", description="Another only for a stand-in."
    )


class Stripe(Declared):
    settings_class = StripeSettings
    file = Path(__file__).with_name("api.yaml")

    def completed(self, record: Record) -> Record:
        """A list in a record, such as an invoice's `lines`, is only its first page."""
        whole = {
            name: value | {"data": self._all(value["url"]), "has_more": False}
            for name, value in record.items()
            if isinstance(value, dict) and value.get("has_more") is True
        }
        return record | whole if whole else record

    def _all(self, path: str) -> list[Record]:
        settings, _ = self.declaration()
        api, paged = self._api, Resource().with_defaults(settings)
        try:
            pages = Listing(api.client, paged, api.url_of(path, paged.params), {}, bool)
            return [record for page in pages for record in page.records]
        except Refused as refused:
            if refused.status == 404:
                cause = "A record went while a list in it was being read."
                raise TryAgain(cause, "Sync again.", detail=refused.detail) from None
            raise

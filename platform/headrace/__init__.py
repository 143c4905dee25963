"""Headrace keeps a warehouse's copy of your databases and files right."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.client import ApiError, Client, NotApplied, SyncFailed

__all__ = ["ApiError", "Client", "NotApplied", "SyncFailed"]


def __getattr__(name: str) -> Any:
    """The client is imported on first use, so that the commands start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    from headrace import client

    return getattr(client, name)

"""Overlaps two stages of work that both run outside Python's lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the one before it is in use."""

    def advance() -> Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1) as maker:
        upcoming = maker.submit(advance)
        while (item := upcoming.result()) is not None:
            upcoming = maker.submit(advance)
            yield item

"""Setup checks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from headrace.contract.errors import HeadraceError


@dataclass(frozen=True)
class Check:
    title: str
    error: HeadraceError | None = None


def checked(steps: Mapping[str, Callable[[], object]]) -> Iterator[Check]:
    """Run titled steps in order, up to the first that fails."""
    for title, step in steps.items():
        try:
            step()
        except Exception as error:
            yield Check(title, HeadraceError.of(error))
            return
        yield Check(title)

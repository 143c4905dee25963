"""Keeps the destination open while there is work for it, and no longer."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from headrace.contract import HeadraceError
from headrace.contract.destination import Cramped, Destination, Warehouse

_TURN_SECONDS = 4
_PAUSE_SECONDS = 0.1  # long enough for a program that is waiting to get in


@contextmanager
def opened(destination: Destination, *, create: bool = False) -> Iterator[Warehouse]:
    with ExitStack() as stack:
        try:
            warehouse = stack.enter_context(destination.open(create=create))
        except HeadraceError as error:  # a source of the same kind would say the same
            raise error.about("The destination") from None
        yield warehouse


class Access:
    def __init__(self, destination: Destination, *, create: bool = True) -> None:
        self._destination, self._create = destination, create
        self._stack = ExitStack()
        self._warehouse: Warehouse | None = None
        self._since = 0.0

    def warehouse(self) -> Warehouse:
        exclusive = self._destination.capabilities.exclusive
        if self._warehouse and exclusive and time.monotonic() - self._since > _TURN_SECONDS:
            self.close()
            time.sleep(_PAUSE_SECONDS)
        if self._warehouse is None:
            opening = opened(self._destination, create=self._create)
            self._warehouse = self._stack.enter_context(opening)
            self._since = time.monotonic()
        return self._warehouse

    def write(self, transaction: Callable[[Warehouse], object]) -> None:
        """Repeats the transaction for as long as the destination can make more room for it."""
        while True:
            try:
                transaction(self.warehouse())
                return
            except Cramped:
                self.close()
                if not self._destination.make_room():
                    raise

    def rest(self) -> None:
        """Nothing is to be written for a moment. To come back to some takes a slow login."""
        if not self._destination.capabilities.bills_for_waking:
            self.close()

    def close(self) -> None:
        self._warehouse = None
        self._stack.close()

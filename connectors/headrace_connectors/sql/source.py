"""The base of every database source."""

from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence

from headrace.contract import (
    Checkpoint,
    Context,
    Failed,
    HeadraceError,
    Message,
    Selection,
    Source,
    State,
)
from headrace_connectors.sql.compare import changes
from headrace_connectors.sql.scan import Scan


class SqlSource(Source):
    @abstractmethod
    def scan(self, selection: Selection) -> Scan: ...

    def read(
        self, selections: Sequence[Selection], states: Mapping[str, State], context: Context
    ) -> Iterator[Message]:
        """Tables take turns, a checkpoint each, so that a huge one holds up no other."""
        turns = deque(
            (table, changes(self.scan(selection), states.get(table), context.blobs(table)))
            for selection in selections
            for table in [selection.table.id]
        )
        while turns:
            table, messages = turns.popleft()
            if context.wants(table) and (yield from _turn(table, messages)):
                turns.append((table, messages))


def _turn(table: str, messages: Iterator[Message]) -> Generator[Message, None, bool]:
    """Returns whether the table has more."""
    try:
        for message in messages:
            yield message
            if isinstance(message, Checkpoint):
                return not message.done
    except HeadraceError as error:
        yield Failed(table, error)
    return False

"""Reading tables one after another, so that one that fails stops no other."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from headrace.contract import Context, Failed, HeadraceError, Message, Selection, State

Read = Callable[[Selection, State, Context], Iterator[Message]]
"""Of one table, whose state is empty if it has none."""


def one_by_one(
    read: Read, selections: Sequence[Selection], states: Mapping[str, State], context: Context
) -> Iterator[Message]:
    for selection in selections:
        if not context.wants(table := selection.table.id):
            continue
        try:
            for message in read(selection, states.get(table, {}), context):
                yield message
                if not context.wants(table):
                    break
        except HeadraceError as error:
            yield Failed(table, error)

"""Which rule a column falls under, and hashing."""

import hmac
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from headrace.contract import Misconfigured, Type, canonical, did_you_mean
from headrace.engine.choices import Choices, Rule, fits, is_pattern, specificity
from headrace.engine.names import snake_case


@dataclass(frozen=True)
class Rules:
    """One table's rules, by column name or pattern."""

    written: Mapping[str, Rule]

    @classmethod
    def of(cls, choices: Choices, entries: Iterable[str]) -> "Rules":
        """Every matching entry counts, so that giving a table its own cannot uncover a column."""
        return cls({k: rule for e in entries for k, rule in choices.entries[e].columns.items()})

    @property
    def protects(self) -> bool:
        return any(rule is not Rule.KEEP for rule in self.written.values())

    def __call__(self, column: str) -> Rule:
        def rank(written: str) -> tuple[bool, bool, int, int]:
            closeness = specificity(written) if is_pattern(written) else 0
            strictness = list(Rule).index(self.written[written])
            return written == column, not is_pattern(written), closeness, strictness

        covering = [written for written in self.written if covers(written, column)]
        return self.written[max(covering, key=rank)] if covering else Rule.KEEP

    def gone(self, columns: Collection[str], known: Collection[str]) -> list[str]:
        """The rules whose column the source no longer has.

        Raises if a new column would land in clear beside one: it may be the old one, renamed.
        """
        gone = [
            written
            for written, rule in self.written.items()
            if rule is not Rule.KEEP and matches_any(written, known)
            if not matches_any(written, columns)
        ]
        for column in columns if gone else ():
            if column not in known and column not in self.written and self(column) is Rule.KEEP:
                raise Misconfigured(
                    f"The rule `{gone[0]}: {self.written[gone[0]]}` no longer matches a column, "
                    f"and `{column}` is new: it may be that column, renamed.",
                    f"Give `{column}` a rule of its own: hash, block or keep.",
                )
        return gone


def covers(written: str, column: str) -> bool:
    """`email` covers `Email` too, and `user_id` covers `userId`."""
    if is_pattern(written):
        spellings = (column.casefold(), snake_case(column))
        return any(fits(spelling, written.casefold()) for spelling in spellings)
    return snake_case(written) == snake_case(column) or written.casefold() == column.casefold()


def matches_any(written: str, columns: Iterable[str]) -> bool:
    return any(covers(written, column) for column in columns)


def require_matches(rules: Mapping[str, Rule], columns: Collection[str]) -> None:
    for written, rule in rules.items():
        if not matches_any(written, columns):
            raise Misconfigured(
                f"The rule `{written}: {rule}` matches no column.{did_you_mean(written, columns)}",
                "Nothing lands here until it is corrected or removed.",
            )


def hashed(values: pa.Array, type_: Type | None, key: bytes) -> pa.Array:
    """HMAC-SHA-256 of each value's canonical text, so that equal values still join."""
    distinct = canonical(values, type_).dictionary_encode()
    cells = distinct.dictionary.cast(pa.binary()).to_pylist()
    digests = pa.array([hmac.digest(key, cell, "sha256").hex() for cell in cells], pa.string())
    return digests.take(distinct.indices)

"""How SQLite spells what the loader has to say. The `headrace_` functions are in `values`."""

from collections.abc import Mapping
from typing import ClassVar

from headrace.contract import Kind, Type
from headrace.contract.destination import Target
from headrace_destinations.sql.grammar import Grammar


class SQLiteGrammar(Grammar):
    # A name with neither TEXT, BLOB nor INT in it lets SQLite turn text into a number, and one
    # with INT, as in INTERVAL, makes it try.
    type_names: ClassVar = {kind: kind.upper() for kind in Kind} | {
        Kind.DECIMAL: "DECIMAL TEXT",
        Kind.FLOAT: "REAL",
        Kind.BINARY: "BLOB",
        Kind.INTERVAL: "DURATION TEXT",
        Kind.UUID: "UUID TEXT",
        Kind.JSON: "JSON TEXT",
    }
    now = "(strftime('%Y-%m-%d %H:%M:%f+00:00', 'now'))"
    just_before = "headrace_earlier({}, 1)"
    true, false = "1", "0"  # TRUE would name a column, if there were one
    compared_as_text = ()

    def table(self, target: Target) -> str:
        return self.quote(name_of(target))

    def quoted(self, name: str) -> str:
        """In double quotes, the name of a column that is not there would be read as text."""
        return "`{}`".format(name.replace("`", "``"))

    def canonical(self, value: str, type_: Type) -> str:
        return f"headrace_canonical({value}, '{type_}')"

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        return f"headrace_{'try_cast' if leniently else 'cast'}({text}, '{type_}')"

    def shown(self, value: str, type_: Type) -> str:
        return value if type_.kind is Kind.DECIMAL else self.canonical(value, type_)

    def differ(self, one: str, other: str) -> str:
        return f"{one} IS NOT {other}"

    def any_differ(self, pairs: Mapping[str, str]) -> str:
        """As two rows, since an expression may be only 1,000 deep."""
        return self.differ(f"({', '.join(pairs)})", f"({', '.join(pairs.values())})")

    def same_or_both_null(self, one: str, other: str) -> str:
        return f"{one} IS {other}"

    def deleting(self, table: str, where: str, source: str = "") -> str:
        if source:
            where = f"_rowid_ IN (SELECT t._rowid_ FROM {source} s, {table} t WHERE {where})"
        return super().deleting(table, where)

    def emptying(self, table: str) -> str:
        return f"DELETE FROM {table}"


def name_of(target: Target) -> str:
    name = "__".join(target)
    return f"_{name}" if name.startswith("sqlite_") else name  # those are SQLite's own

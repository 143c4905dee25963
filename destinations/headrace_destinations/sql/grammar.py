"""How a warehouse spells what the loader has to say. The defaults are the standard's."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from headrace.contract import Kind, Type, types
from headrace.contract.destination import Target

ALWAYS, NEVER = "1 = 1", "1 = 0"
ONE_ROW = "(SELECT 1 AS one) one_row"  # some have no WHERE without a FROM


class Grammar(ABC):
    """Every method gives SQL, and none runs any."""

    type_names: ClassVar[Mapping[Kind, str]]
    within = ""
    """What comes before a schema's name, such as its database and a dot."""
    table_options = ""
    """What follows the columns in a CREATE TABLE."""
    key_options: ClassVar = ""
    """What follows a PRIMARY KEY."""
    name_type: ClassVar = ""
    """For a name in the bookkeeping, where text cannot be a key."""
    now: ClassVar = "CURRENT_TIMESTAMP"
    """The warehouse's clock, which every worker shares."""
    true: ClassVar = "TRUE"
    false: ClassVar = "FALSE"
    just_before: ClassVar = "{} - INTERVAL '1 millisecond'"
    compared_as_text: ClassVar[Collection[Kind]] = (Kind.FLOAT, Kind.INTERVAL, Kind.JSON)
    """Those whose `=` is loose: SQL takes -0 for 0, and 24 hours for a day."""
    system_names: Mapping[str, str] = {}
    """What the system columns are called there, if not as we call them."""

    @abstractmethod
    def canonical(self, value: str, type_: Type) -> str:
        """The canonical text of `value`."""

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        """What `cast` and `try_cast` are made of."""
        return f"CAST({text} AS {self.type_name(type_)})"

    def cast(self, value: str, type_: Type) -> str:
        """Reads canonical text as `type_`, and raises where it cannot."""
        return self.reading(value, type_, leniently=False)

    def try_cast(self, value: str, type_: Type) -> str:
        """Like `cast`, but null where it fails, if the warehouse has such a thing."""
        return self.reading(value, type_, leniently=True)

    def shown(self, value: str, type_: Type) -> str:
        """The warehouse's own text for `value`, in which a decimal has all its places."""
        return self.try_cast(value, types.TEXT)

    def quote(self, name: str) -> str:
        return self.quoted(self.stored(name))

    def listed(self, columns: Iterable[str], alias: str = "") -> str:
        prefix = f"{alias}." if alias else ""
        return ", ".join(prefix + self.quote(column) for column in columns)

    def stored(self, name: str) -> str:
        return self.system_names.get(name, name)

    def quoted(self, name: str) -> str:
        return '"{}"'.format(name.replace('"', '""'))

    def literal(self, text: str) -> str:
        return "'{}'".format(text.replace("'", "''"))

    def schema(self, name: str) -> str:
        return self.within + self.quoted(name)

    def table(self, target: Target) -> str:
        return f"{self.schema(target.schema)}.{self.quoted(target.table)}"

    def type_name(self, type_: Type) -> str:
        name = self.type_names[type_.kind]
        return name if type_.precision is None else f"{name}({type_.precision},{type_.scale})"

    def column(self, name: str, type_: Type) -> str:
        return f"{self.quote(name)} {self.type_name(type_)}"

    def instant(self, text: str) -> str:
        return self.cast(self.literal(text), types.TIMESTAMPTZ)

    def is_true(self, boolean: str) -> str:
        """A value as a condition."""
        return boolean

    def whether(self, condition: str) -> str:
        """A condition as a value."""
        return f"CASE WHEN {condition} THEN {self.true} ELSE {self.false} END"

    def differ(self, one: str, other: str) -> str:
        """Null is a value like any other."""
        return f"{one} IS DISTINCT FROM {other}"

    def any_differ(self, pairs: Mapping[str, str]) -> str:
        return " OR ".join(self.differ(one, other) for one, other in pairs.items())

    def same_or_both_null(self, one: str, other: str) -> str:
        """A condition that the warehouse can join on quickly."""
        return f"{one} IS NOT DISTINCT FROM {other}"

    def exactly(self, value: str, type_: Type) -> str:
        """`value` as it must be compared."""
        return self.cast(value, types.TEXT) if type_.kind in self.compared_as_text else value

    def as_key(self, value: str, type_: Type) -> str:
        """`value` as rows are matched by it."""
        return value

    def as_group(self, value: str, type_: Type) -> str:
        """`value` as rows are grouped by it."""
        return self.as_key(value, type_)

    def joined(self, *parts: str) -> str:
        """Texts and whole numbers, as one text."""
        return " || ".join(parts)

    def beginning(self, text: str, characters: int) -> str:
        return f"substr({text}, 1, {characters})"

    def first(self, count: int, query: str) -> str:
        return f"{query} LIMIT {count}"

    def updating(self, table: str, values: Mapping[str, str], where: str, source: str = "") -> str:
        """In `values` and `where`, the table is `t` and the source, if there is one, `s`."""
        joined = source and f" FROM {source} s"
        return f"UPDATE {table} AS t SET {assignments(values)}{joined} WHERE {where}"

    def deleting(self, table: str, where: str, source: str = "") -> str:
        """With the aliases of `updating`."""
        return f"DELETE FROM {table} AS t{source and f' USING {source} s'} WHERE {where}"

    def emptying(self, table: str) -> str:
        """Within the transaction, and if it can, leaving no old versions of the rows."""
        return f"TRUNCATE TABLE {table}"

    def adding(self, table: str, column: str, type_: Type) -> str:
        return f"ALTER TABLE {table} ADD COLUMN {self.column(column, type_)}"


def with_options(definition: str, options: str) -> str:
    """A table's options follow its columns, but come before its query."""
    parts = (options, definition) if definition.startswith("AS") else (definition, options)
    return " ".join(filter(None, parts))


def assignments(values: Mapping[str, str], prefix: str = "") -> str:
    return ", ".join(f"{prefix}{column} = {value}" for column, value in values.items())

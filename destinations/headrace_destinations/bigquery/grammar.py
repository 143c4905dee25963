"""How BigQuery spells what the loader has to say."""

import re
from collections.abc import Mapping
from typing import ClassVar

from headrace.contract import Kind, Type, types
from headrace.contract.servers.bigquery import literal, quote
from headrace_destinations.sql.grammar import Grammar

_NUMERIC_DIGITS, _NUMERIC_SCALE = 29, 9
# No column's name may begin so. One that does, even after more underscores, gets another.
_RESERVED = re.compile(
    "_+(table_|file_|partition|row_timestamp|_root__|colidentifier"
    "|change_(sequence_number|type|timestamp))"
)


class BigQueryGrammar(Grammar):
    # Its own JSON rounds numbers and drops repeated keys, and its INTERVAL ends at 10,000 years.
    type_names: ClassVar = dict.fromkeys(Kind, "STRING") | {
        Kind.BOOLEAN: "BOOL",
        Kind.INTEGER: "INT64",
        Kind.FLOAT: "FLOAT64",
        Kind.BINARY: "BYTES",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME",
        Kind.TIMESTAMP: "DATETIME",
        Kind.TIMESTAMPTZ: "TIMESTAMP",
    }
    key_options = " NOT ENFORCED"
    now = "CURRENT_TIMESTAMP()"
    just_before = "TIMESTAMP_SUB({}, INTERVAL 1 MILLISECOND)"
    compared_as_text = ()

    def quoted(self, name: str) -> str:
        return quote(f"_{name}" if _RESERVED.match(name) else name)

    def literal(self, text: str) -> str:
        return literal(text)

    def type_name(self, type_: Type) -> str:
        if type_.kind is not Kind.DECIMAL:
            return self.type_names[type_.kind]
        small = (type_.whole_digits or 0) <= _NUMERIC_DIGITS and type_.scale <= _NUMERIC_SCALE
        return f"{'' if small else 'BIG'}NUMERIC({type_.precision},{type_.scale})"

    def canonical(self, value: str, type_: Type) -> str:
        text = f"CAST({value} AS STRING)"
        match type_.kind:
            case Kind.FLOAT:  # the manual promises only an approximate text
                exact = f"SAFE_CAST({text} AS FLOAT64) = {value}"
                return f"IF({exact}, {text}, FORMAT('%.17g', {value}))"
            case Kind.BINARY:
                return f"CONCAT('\\\\x', TO_HEX({value}))"
            case Kind.TIME | Kind.TIMESTAMP:
                return f"REGEXP_REPLACE({text}, '([.][0-9]*[1-9])0+$', '\\\\1')"
            case Kind.TIMESTAMPTZ:
                utc = self.canonical(f"DATETIME({value}, 'UTC')", types.TIMESTAMP)
                return f"CONCAT({utc}, '+00')"
        return text

    def shown(self, value: str, type_: Type) -> str:
        if type_.kind is Kind.DECIMAL:
            return f"FORMAT('%.{type_.scale}f', {value})"
        return self.canonical(value, type_)

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        if type_.kind is Kind.BINARY:
            return f"{'SAFE.' * leniently}FROM_HEX(SUBSTR({text}, 3))"
        if type_.kind is Kind.DATE:  # it refuses a time of day, even midnight
            text = f"SUBSTR({text}, 1, 10)"
        return f"{'SAFE_' * leniently}CAST({text} AS {self.type_name(type_).partition('(')[0]})"

    def try_cast(self, value: str, type_: Type) -> str:
        if type_.kind is Kind.JSON:
            parsed = f"SAFE.PARSE_JSON({value}, wide_number_mode => 'round')"
            return f"IF({parsed} IS NULL, NULL, {value})"
        if type_.kind is Kind.DECIMAL:  # a cast cannot be given a precision or a scale
            fits = f"^-?0*[0-9]{{0,{type_.whole_digits}}}(?:[.][0-9]{{0,{type_.scale}}}0*)?$"
            value = f"REGEXP_EXTRACT({value}, '{fits}')"
        if type_.kind is Kind.FLOAT:  # a cast can give -0, but no column can hold it
            return f"({super().try_cast(value, type_)} + 0)"
        return super().try_cast(value, type_)

    def same_or_both_null(self, one: str, other: str) -> str:
        """An outer join or a correlated subquery needs an `=`."""
        return f"TO_JSON_STRING({one}) = TO_JSON_STRING({other})"

    def as_key(self, value: str, type_: Type) -> str:
        """NaN equals nothing, and there is no PARTITION BY a float."""
        return self.canonical(value, type_) if type_.kind is Kind.FLOAT else value

    def joined(self, *parts: str) -> str:
        return " || ".join(f"CAST({part} AS STRING)" for part in parts)

    def updating(self, table: str, values: Mapping[str, str], where: str, source: str = "") -> str:
        return super().updating(table, qualified(values), where, source)

    def deleting(self, table: str, where: str, source: str = "") -> str:
        joined = f"EXISTS (SELECT 1 FROM {source} s WHERE {where})"
        return super().deleting(table, joined if source else where)


def qualified(values: Mapping[str, str]) -> dict[str, str]:
    """For a SET, in which a bare column called `t` would stand for the whole row."""
    return {f"t.{column}": value for column, value in values.items()}


def our_name(column: str) -> str:
    return column[1:] if column[0] == "_" and _RESERVED.match(column[1:]) else column


def dataset_of(schema: str) -> str:
    """A dataset's name is ASCII. A schema's has no capitals, so no two become one."""
    return re.sub("[^A-Za-z0-9_]", lambda letter: f"U{ord(letter[0]):04X}", schema)

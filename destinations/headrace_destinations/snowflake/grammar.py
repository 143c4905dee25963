"""How Snowflake spells what the loader has to say."""

import string
from typing import ClassVar

from headrace.contract import Kind, Type, types
from headrace.contract.servers.snowflake import literal
from headrace_destinations.sql.grammar import Grammar

# Only ASCII letters change case, so that no two names become one: ß would be SS.
UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LARGEST_SCALE = 37


class SnowflakeGrammar(Grammar):
    type_names: ClassVar = {kind: kind.upper() for kind in Kind} | {
        Kind.INTEGER: "BIGINT",
        Kind.DECIMAL: "NUMBER",
        Kind.TEXT: "VARCHAR",
        Kind.TIMESTAMP: "TIMESTAMP_NTZ",
        Kind.TIMESTAMPTZ: "TIMESTAMP_TZ",
        Kind.INTERVAL: "VARCHAR",
        Kind.UUID: "VARCHAR",
        Kind.JSON: "VARIANT",
    }
    table_options = " DEFAULT_DDL_COLLATION = ''"  # an account's own could take two keys for one
    compared_as_text = ()  # as text, floats would be rounded

    def quoted(self, name: str) -> str:
        return super().quoted(name.translate(UPPER))

    def literal(self, text: str) -> str:
        return literal(text)

    def type_name(self, type_: Type) -> str:
        return "VARCHAR" if type_.scale > _LARGEST_SCALE else super().type_name(type_)

    def canonical(self, value: str, type_: Type) -> str:
        def trimmed(text: str) -> str:
            return f"REGEXP_REPLACE({text}, '[.]0*$|([.][0-9]*[1-9])0+$', '\\\\1')"

        text = f"CAST({value} AS VARCHAR)"
        match type_.kind:
            case Kind.DECIMAL if type_.scale:
                return trimmed(text)
            case Kind.FLOAT:
                short = f"REGEXP_REPLACE(LOWER({text}), '[.]0$', '')"
                whole = f"LOWER(TRIM(TO_VARCHAR({value}, '9.0000000000000000EEEE')))"
                return f"IFF(TRY_CAST({short} AS FLOAT) = {value}, {short}, {whole})"
            case Kind.BINARY:
                return f"'\\\\x' || LOWER(HEX_ENCODE({value}))"
            case Kind.DATE:
                return f"TO_VARCHAR({value}, 'YYYY-MM-DD')"
            case Kind.TIME:
                return trimmed(text)
            case Kind.TIMESTAMP:
                return trimmed(f"TO_VARCHAR({value}, 'YYYY-MM-DD HH24:MI:SS.FF6')")
            case Kind.TIMESTAMPTZ:
                utc = self.canonical(f"CONVERT_TIMEZONE('UTC', {value})", types.TIMESTAMP)
                return f"{utc} || '+00'"
            case Kind.JSON:
                return f"TO_JSON({value})"
        return text

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        lenient = "TRY_" * leniently
        if type_.kind is Kind.JSON:
            return f"{lenient}PARSE_JSON({text})"
        if type_.kind is Kind.BINARY:
            return f"{lenient}TO_BINARY(SUBSTR({text}, 3), 'HEX')"
        name = self.type_name(type_)
        return f"{lenient * (name != 'VARCHAR')}CAST({text} AS {name})"

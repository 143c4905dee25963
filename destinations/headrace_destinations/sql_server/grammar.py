"""How SQL Server spells what the loader has to say."""

from collections.abc import Mapping
from typing import ClassVar

from headrace.contract import Kind, Type
from headrace.contract.servers.sql_server import literal, quote
from headrace_destinations.sql.grammar import Grammar, assignments

TEXT = "NVARCHAR(MAX)"
_CLOCK = "HH:mm:ss.FFFFFF"  # each F is left out if it is a trailing zero, and then so is the point


class SqlServerGrammar(Grammar):
    type_names: ClassVar = dict.fromkeys(Kind, TEXT) | {
        Kind.BOOLEAN: "BIT",
        Kind.INTEGER: "BIGINT",
        Kind.DECIMAL: "DECIMAL",
        Kind.FLOAT: "FLOAT(53)",
        Kind.BINARY: "VARBINARY(MAX)",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME(6)",
        Kind.TIMESTAMP: "DATETIME2(6)",
        Kind.TIMESTAMPTZ: "DATETIMEOFFSET(6)",
        Kind.UUID: "UNIQUEIDENTIFIER",
    }
    name_type = "NVARCHAR(200) COLLATE Latin1_General_100_BIN2"
    now = "CAST(SYSUTCDATETIME() AS DATETIMEOFFSET(6))"
    just_before = "DATEADD(MILLISECOND, -1, {})"
    true, false = "CAST(1 AS BIT)", "CAST(0 AS BIT)"

    def quoted(self, name: str) -> str:
        return quote(name)

    def literal(self, text: str) -> str:
        return literal(text)

    def column(self, name: str, type_: Type) -> str:
        """In a temporary table, text would have the collation of `tempdb`."""
        is_text = self.type_name(type_) == TEXT
        return super().column(name, type_) + " COLLATE DATABASE_DEFAULT" * is_text

    def canonical(self, value: str, type_: Type) -> str:
        text = f"CAST({value} AS {TEXT})"
        match type_.kind:
            case Kind.BOOLEAN:
                return f"CASE {value} WHEN 1 THEN N'true' WHEN 0 THEN N'false' END"
            case Kind.DECIMAL if type_.scale:
                return _without_trailing(".", _without_trailing("0", text))
            case Kind.FLOAT:  # a cast keeps six digits
                *shorter, whole = (_formatted(value, f"g{digits}") for digits in (15, 16, 17))
                tries = (f"WHEN TRY_CAST({t} AS FLOAT(53)) = {value} THEN {t}" for t in shorter)
                return f"CASE {' '.join(tries)} ELSE {whole} END"
            case Kind.BINARY:
                return f"(N'\\x' + LOWER(CONVERT({TEXT}, {value}, 2)))"
            case Kind.DATE:
                return _formatted(value, "yyyy-MM-dd")
            case Kind.TIME:
                return _formatted(f"CAST({value} AS DATETIME2(6))", _CLOCK)
            case Kind.TIMESTAMP:
                return _formatted(value, f"yyyy-MM-dd {_CLOCK}")
            case Kind.TIMESTAMPTZ:
                utc = _formatted(f"SWITCHOFFSET({value}, '+00:00')", f"yyyy-MM-dd {_CLOCK}")
                return f"({utc} + N'+00')"
            case Kind.UUID:
                return f"LOWER(CAST({value} AS NCHAR(36)))"
        return text

    def shown(self, value: str, type_: Type) -> str:
        is_decimal = type_.kind is Kind.DECIMAL
        return f"CAST({value} AS {TEXT})" if is_decimal else self.canonical(value, type_)

    def reading(self, text: str, type_: Type, *, leniently: bool) -> str:
        lenient = "TRY_" * leniently
        if type_.kind is Kind.BINARY:
            return f"{lenient}CONVERT(VARBINARY(MAX), STUFF({text}, 1, 2, N'0x'), 1)"
        if type_.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
            text = f"REPLACE({text}, N'+00', N'')"  # it needs minutes; with no zone, it is UTC
        name = self.type_name(type_)
        return text if name == TEXT else f"{lenient}CAST({text} AS {name})"

    def try_cast(self, value: str, type_: Type) -> str:
        if type_.kind is Kind.JSON:  # ISJSON takes only an object or an array
            return f"CASE WHEN ISJSON(N'[' + {value} + N']') = 1 THEN {value} END"
        if "MAX" not in self.type_name(type_):  # long text makes even TRY_CAST raise
            value = f"CAST({value} AS NVARCHAR(100))"
        return super().try_cast(value, type_)

    def is_true(self, boolean: str) -> str:
        return f"{boolean} = 1"

    def differ(self, one: str, other: str) -> str:
        """IS DISTINCT FROM came only in 2022."""
        return f"EXISTS (SELECT {one} EXCEPT SELECT {other})"

    def any_differ(self, pairs: Mapping[str, str]) -> str:
        """In one subquery, since each is a join for the planner."""
        return self.differ(", ".join(pairs), ", ".join(pairs.values()))

    def same_or_both_null(self, one: str, other: str) -> str:
        return f"({one} = {other} OR {one} IS NULL AND {other} IS NULL)"

    def exactly(self, value: str, type_: Type) -> str:
        """Every collation ignores trailing spaces, and bytes ignore trailing zeros."""
        padded = "MAX" in self.type_name(type_)
        return f"(CAST({value} AS VARBINARY(MAX)) + 0x01)" if padded else value

    def as_key(self, value: str, type_: Type) -> str:
        return self.exactly(value, type_)

    def joined(self, *parts: str) -> str:
        return f"CONCAT({', '.join(parts)})"

    def beginning(self, text: str, characters: int) -> str:
        """Only under an `_SC` collation is an emoji one character."""
        return f"LEFT({text} COLLATE Latin1_General_100_CS_AS_SC, {characters})"

    def first(self, count: int, query: str) -> str:
        return query.replace("SELECT", f"SELECT TOP ({count})", 1)

    def updating(self, table: str, values: Mapping[str, str], where: str, source: str = "") -> str:
        tables = f"{table} t{source and f', {source} s'}"
        return f"UPDATE t SET {assignments(values)} FROM {tables} WHERE {where}"

    def deleting(self, table: str, where: str, source: str = "") -> str:
        return f"DELETE t FROM {table} t{source and f', {source} s'} WHERE {where}"

    def adding(self, table: str, column: str, type_: Type) -> str:
        return f"ALTER TABLE {table} ADD {self.column(column, type_)}"


def _formatted(value: str, pattern: str) -> str:
    return f"FORMAT({value}, '{pattern}', 'en-US')"


def _without_trailing(character: str, number: str) -> str:
    """RTRIM knows only spaces."""
    return f"REPLACE(RTRIM(REPLACE({number}, '{character}', ' ')), ' ', '{character}')"

"""Brings any Arrow data into the type set, losing nothing."""

import json
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import types
from headrace.contract.errors import FixData
from headrace.contract.types import Kind, Type
from headrace.contract.values import TYPE_LABEL, as_text, concat, field, matches

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_DAYS_PER_400_YEARS = 146_097
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_EXTENSIONS = {"arrow.uuid": types.UUID, "arrow.json": types.VERBATIM_JSON}


def conform(batch: pa.RecordBatch) -> pa.RecordBatch:
    """`batch` with every field labelled. One that is labelled already is taken at its word."""
    fields, arrays = [], []
    for given, values in zip(batch.schema, batch.columns, strict=True):
        if TYPE_LABEL not in (given.metadata or {}):
            type_, values = _conform(values)
            given = field(given.name, type_, values.type)
        fields.append(given)
        arrays.append(values)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def spell_moment(ticks: int, unit: str, *, zoned: bool) -> str:
    """A timestamp's canonical text, in any year and to the nanosecond."""
    days, ticks = divmod(ticks, _SECONDS_PER_DAY * _PER_SECOND[unit])
    day, era = _spell_day(days)
    return f"{day} {_spell_clock(ticks, unit)}{'+00' if zoned else ''}{era}"


def _conform(values: pa.Array) -> tuple[Type | None, pa.Array]:
    storage, is_ = values.type, pa.types
    if isinstance(values, pa.ExtensionArray):
        known = _EXTENSIONS.get(storage.extension_name)
        if known is types.UUID:
            return known, _texts([cell and str(cell) for cell in values.to_pylist()])
        return (known, values.storage.cast(pa.string())) if known else _conform(values.storage)
    if isinstance(values, pa.DictionaryArray):
        return _conform(values.dictionary_decode())
    if is_.is_null(storage):
        return None, values.cast(pa.string())
    if is_.is_boolean(storage):
        return types.BOOLEAN, values
    if is_.is_uint64(storage):
        return Type(Kind.DECIMAL, 20), values.cast(pa.decimal128(20, 0))
    if is_.is_integer(storage):
        return types.INTEGER, values.cast(pa.int64())
    if is_.is_floating(storage):
        return types.FLOAT, values.cast(pa.float64())
    if is_.is_decimal(storage):
        type_ = Type(Kind.DECIMAL, storage.precision, storage.scale)
        if storage.precision > 38:
            return type_, as_text(values)
        return type_, values.cast(pa.decimal128(storage.precision, storage.scale))
    if is_.is_string(storage) or is_.is_large_string(storage) or is_.is_string_view(storage):
        return types.TEXT, values.cast(pa.string())
    if is_.is_temporal(storage):
        return _conform_temporal(values)
    if is_.is_nested(storage):
        return types.JSON, _to_json(values)
    return types.BINARY, values.cast(pa.binary())


def _conform_temporal(values: pa.Array) -> tuple[Type, pa.Array]:
    storage = values.type
    if pa.types.is_interval(storage):
        spans = values.to_pylist()
        return types.INTERVAL, _texts(
            [s and _spell_span(s.months, s.days, s.nanoseconds, "ns") for s in spans]
        )
    if pa.types.is_date(storage):
        values = values.cast(pa.date32())
        days = values.cast(pa.int32())
        if _within(days, _FIRST_DAY, _LAST_DAY):
            return types.DATE, values
        spelled = [None if day is None else "".join(_spell_day(day)) for day in days.to_pylist()]
        return types.DATE, _texts(spelled)

    unit = storage.unit
    ticks = values.view(pa.int32() if pa.types.is_time32(storage) else pa.int64())
    if pa.types.is_time(storage):
        clocks = [None if t is None else _spell_clock(t, unit) for t in ticks.to_pylist()]
        return types.TIME, _texts(clocks)
    if pa.types.is_duration(storage):
        lengths = [None if t is None else _spell_span(0, 0, t, unit) for t in ticks.to_pylist()]
        return types.INTERVAL, _texts(lengths)

    zoned = storage.tz is not None
    type_ = types.TIMESTAMPTZ if zoned else types.TIMESTAMP
    per_day = _SECONDS_PER_DAY * _PER_SECOND[unit]
    native = values.cast(pa.timestamp("us", "UTC" if zoned else None), safe=False)
    exact = native.cast(storage, safe=False).equals(values)
    if exact and _within(ticks, _FIRST_DAY * per_day, (_LAST_DAY + 1) * per_day - 1):
        return type_, native
    moments = [None if t is None else spell_moment(t, unit, zoned=zoned) for t in ticks.to_pylist()]
    return type_, _texts(moments)


def _within(numbers: pa.Array, lowest: int, highest: int) -> bool:
    span = pc.min_max(numbers).as_py()
    return span["min"] is None or (lowest <= span["min"] and span["max"] <= highest)


def _spell_day(days: int) -> tuple[str, str]:
    cycles, days = divmod(days, _DAYS_PER_400_YEARS)  # the calendar repeats; Python's years end
    day = _EPOCH + timedelta(days)
    year = day.year + 400 * cycles
    return (f"{year:04}-{day:%m-%d}", "") if year > 0 else (f"{1 - year:04}-{day:%m-%d}", " BC")


def _spell_clock(ticks: int, unit: str) -> str:
    seconds, fraction = divmod(abs(ticks), _PER_SECOND[unit])
    nanoseconds = fraction * 10**9 // _PER_SECOND[unit]
    clock = f"{'-' * (ticks < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return clock + f".{nanoseconds:09}".rstrip("0").rstrip(".")


def _spell_span(months: int, days: int, ticks: int, unit: str) -> str:
    return f"{months} months {days} days {_spell_clock(ticks, unit)}"


def _texts(cells: list[str | None]) -> pa.Array:
    return pa.array(cells, pa.string())


def _to_json(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.StructArray):
        members = [
            concat(json.dumps(member.name, ensure_ascii=False) + ":", _json_or_null(column))
            for member, column in zip(values.type, values.flatten(), strict=True)
        ]
        text = concat("{", concat(*members, separator=","), "}")
    elif isinstance(values, pa.MapArray):
        keys = _quoted(as_text(_conform(values.keys)[1]))
        entries = concat(keys, ":", _json_or_null(values.items))
        text = concat("{", _comma_separated(values.offsets, entries), "}")
    elif pa.types.is_union(values.type):
        raise FixData("A column has an Arrow union type, which Headrace cannot read.")
    else:
        lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        items = _json_or_null(pc.list_flatten(values))
        text = concat("[", _comma_separated(offsets, items), "]")
    return pc.if_else(values.is_valid(), text, None)


def _comma_separated(offsets: pa.Array, items: pa.Array) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), ",")


def _json_or_null(values: pa.Array) -> pa.Array:
    type_, values = _conform(values)
    text = as_text(values)
    kind = type_.kind if type_ else None
    if kind is Kind.FLOAT:
        text = pc.if_else(matches(text, "nan|-?inf"), concat('"', text, '"'), text)
    elif kind not in (Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL, Kind.JSON):
        text = _quoted(text)
    return text.fill_null("null")


def _quoted(text: pa.Array) -> pa.Array:
    cells = text.to_pylist()
    return _texts([None if c is None else json.dumps(c, ensure_ascii=False) for c in cells])

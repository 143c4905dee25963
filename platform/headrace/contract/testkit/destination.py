"""Subclass `DestinationKit`, and give it `destination` and `broken_destination` fixtures."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import pyarrow as pa
import pytest

from headrace.contract import Action, Kind, ReadAgain, Type, canonical, snake_case, types
from headrace.contract.destination import (
    ACTION,
    ACTIVE,
    DELETED,
    FOREVER,
    ROW_ID,
    SYNCED_AT,
    VALID_FROM,
    VALID_TO,
    VERSION_COLUMNS,
    Applied,
    Capabilities,
    Destination,
    Mode,
    Record,
    Shape,
    Stream,
    Superseded,
    TableWriter,
    Target,
    unchanged_flag,
)
from headrace.contract.testkit import shared
from headrace.contract.testkit.samples import CONVERSIONS, SAMPLES, SPELLINGS

TARGET = Target("kits_schéma", "order")
ITEMS = Shape({"id": types.INTEGER, "name": types.TEXT}, ("id",))


@contextmanager
def writing(destination: Destination, shape: Shape = ITEMS) -> Iterator[TableWriter]:
    """A transaction on the kit's table, which the first one creates."""
    with destination.open() as warehouse:
        warehouse.claim("kit")
        records = [record for record in warehouse.records() if record.target == TARGET]
        with warehouse.write(records[0] if records else Record(TARGET, "kit", "")) as writer:
            writer.shape = shape
            if not records:
                writer.create(shape.columns)
                writer.settle("made")
            yield writer


def stream(**columns: Any) -> Stream:
    return lambda: pa.table(columns).to_reader()


def items(names: Mapping[int, str]) -> Stream:
    return stream(id=list(names), name=list(names.values()))


def in_mode(mode: Mode) -> Shape:
    return Shape({**ITEMS.columns, **VERSION_COLUMNS[mode]}, ITEMS.key, mode=mode)


def day(number: int) -> str:
    return f"2024-01-{number:02} 00:00:00+00"


def changes(*rows: tuple[Any, ...], timed: bool = True) -> Stream:
    """Each is a day, an action, an id and a name, which is `...` where it is unchanged."""
    days, actions, ids, names = zip(*rows, strict=True)
    columns = {
        "id": pa.array(ids, pa.int64()),
        "name": pa.array([None if name is ... else name for name in names], pa.string()),
        ACTION: list(map(int, actions)),
        unchanged_flag("name"): [name is ... for name in names],
    }
    times = pa.array([datetime.fromisoformat(day(number)) for number in days])
    return stream(**columns, **({VALID_FROM: times} if timed else {}))


def landed(destination: Destination, *columns: str, shape: Shape = ITEMS) -> list[tuple[Any, ...]]:
    with writing(destination, shape) as writer:
        rows = [row for batch in writer.scan() for row in batch.to_pylist()]
    return sorted((tuple(row[column] for column in columns) for row in rows), key=str)


def _keyed(columns: Mapping[str, Type]) -> Shape:
    return Shape({"id": types.INTEGER, **columns}, ("id",))


def _level(columns: Mapping[str, list[Any]]) -> dict[str, pa.Array]:
    """Made up to one length with nulls, of which each gets one at least."""
    height = max(map(len, columns.values())) + 1
    return {name: pa.array(each + [None] * (height - len(each))) for name, each in columns.items()}


def _numbered(columns: Mapping[str, Any]) -> Stream:
    return stream(id=range(max(map(len, columns.values()))), **columns)


def _by_column(destination: Destination, columns: Mapping[str, Type]) -> dict[str, list[Any]]:
    rows = landed(destination, "id", *columns, shape=_keyed(columns))
    rows.sort(key=lambda row: int(row[0]))
    return {name: [row[place] for row in rows] for place, name in enumerate(columns, 1)}


def _held_by(capabilities: Capabilities, type_: Type) -> list[Any]:
    """The engine rescues the others."""
    if type_.kind is Kind.JSON and capabilities.parses_json:
        return ['{"a":[1,null]}', "null", '"text"']
    unheld = capabilities.unheld_values.get(type_.kind, "(?!)")
    texts = canonical(pa.array(SAMPLES[type_]), type_).to_pylist()
    return [
        v for v, text in zip(SAMPLES[type_], texts, strict=True) if not re.fullmatch(unheld, text)
    ]


class DestinationKit:
    def test_every_setting_is_described(self, destination: Destination) -> None:
        shared.assert_described(destination.settings_class)

    def test_checks_pass_and_leave_nothing(self, destination: Destination) -> None:
        shared.assert_all_pass(destination.check())
        with destination.open() as warehouse:
            assert warehouse.tables(["_headrace"]) == {}

    def test_a_failed_check_has_a_cause_and_a_cure(self, broken_destination: Destination) -> None:
        shared.assert_fails_helpfully(broken_destination.check(), broken_destination.settings)

    def test_the_first_rows_are_few_and_short(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items(dict.fromkeys(range(5), "🦆 long")), distinct=True)
        with destination.open(create=False) as warehouse:
            assert warehouse.first_rows(TARGET, {"name": types.TEXT}, 2, 3) == [("🦆 l",)] * 2

    @pytest.fixture
    def sampled_types(self) -> list[Type]:
        """A stand-in may be wrong about one."""
        return list(SAMPLES)

    @pytest.mark.parametrize("spelled", [False, True], ids=["native", "spelled"])
    def test_each_type_keeps_its_canonical_text(
        self, destination: Destination, sampled_types: list[Type], spelled: bool
    ) -> None:
        typed = {snake_case(str(type_)): type_ for type_ in sampled_types}
        values = _level({n: _held_by(destination.capabilities, t) for n, t in typed.items()})
        texts = {name: canonical(values[name], type_) for name, type_ in typed.items()}
        shape, rows = _keyed(typed), _numbered(texts if spelled else values)
        with writing(destination, shape) as writer:
            writer.load_first(rows, distinct=True)
        with writing(destination, shape) as writer:
            assert writer.merge(rows, distinct=True) == Applied()
            assert [n for n, t in typed.items() if not writer.converts(n, t, types.TEXT)] == []
            writer.index()
        with writing(destination, shape) as writer:
            for name, type_ in typed.items():
                writer.retype(name, type_, types.TEXT)
            writer.settle("retyped")
        found = _by_column(destination, dict.fromkeys(typed, types.TEXT))
        assert found == {name: each.to_pylist() for name, each in texts.items()}

    def test_knows_what_converts_exactly(self, destination: Destination) -> None:
        cases = {f"case_{number}": case for number, case in enumerate(CONVERSIONS)}
        with writing(destination, _keyed({n: c.old for n, c in cases.items()})) as writer:
            writer.load_first(_numbered({n: [c.value] for n, c in cases.items()}), distinct=True)
            found = [c._replace(exact=writer.converts(n, c.old, c.new)) for n, c in cases.items()]
            assert found == CONVERSIONS
            assert writer.count_live() == 1

    def test_merge_writes_only_what_differs(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items({1: "same", 2: "a"}), distinct=True)
        before = dict(landed(destination, "id", SYNCED_AT))
        with writing(destination) as writer:
            applied = writer.merge(items({1: "same", 2: "A", 3: "new"}), distinct=True)
        after = dict(landed(destination, "id", SYNCED_AT))
        assert applied == Applied(inserted=1, updated=1)
        assert landed(destination, "id", "name") == [("1", "same"), ("2", "A"), ("3", "new")]
        assert (after["1"] == before["1"], after["2"] == before["2"]) == (True, False)

    def test_the_last_of_a_repeated_key_wins(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(stream(id=[1, 2, 1], name=["a", "b", "c"]), distinct=False)
        assert landed(destination, "id", "name") == [("1", "c"), ("2", "b")]

    def test_keys_compare_byte_for_byte_and_null_is_a_key(self, destination: Destination) -> None:
        shape = Shape({"name": types.TEXT}, ("name",), null_keys=True)
        for expected in (Applied(inserted=5), Applied()):
            with writing(destination, shape) as writer:
                keys = stream(name=["a", "A", "a ", "", None])
                assert writer.merge(keys, distinct=False) == expected

    def test_keys_that_differ_slightly_or_late_stay_apart(self, destination: Destination) -> None:
        long = "x" * 9_000
        names = ["e", "é", "e\u0301", "ss", "ß", "🦆", "🦉", "e ", f"{long}a", f"{long}b"]
        shape = Shape({"name": types.TEXT, "raw": types.BINARY, **ITEMS.columns}, ("name", "raw"))
        keys: dict[str, list[Any]] = {"name": [*names, "e"], "raw": [b"\1"] * 10 + [b"\1\0"]}
        count = len(keys["name"])
        twice = {name: cells * 2 for name, cells in keys.items()}
        with writing(destination, shape) as writer:
            rows = stream(**twice, id=range(2 * count))
            assert writer.merge(rows, distinct=False) == Applied(inserted=count)
        with writing(destination, shape) as writer:
            writer.keep(stream(**{name: cells[1:-2] for name, cells in keys.items()}))
            writer.miss_unsent(None)
            assert writer.delete_missing() == 3
        found = landed(destination, "id", DELETED, shape=shape)
        assert [int(n) - count for n, gone in found if gone == "true"] == [0, count - 2, count - 1]

    def test_reads_the_spellings_of_text_files(self, destination: Destination) -> None:
        typed = {snake_case(str(type_)): type_ for type_ in SPELLINGS}
        written = _level({name: list(SPELLINGS[t]) for name, t in typed.items()})
        read = _level({name: list(SPELLINGS[t].values()) for name, t in typed.items()})
        with writing(destination, _keyed(typed)) as writer:
            writer.load_first(_numbered(written), distinct=True)
        assert _by_column(destination, typed) == {n: each.to_pylist() for n, each in read.items()}

    def test_equal_rows_without_a_key_are_numbered(self, destination: Destination) -> None:
        shape = Shape({ROW_ID: types.TEXT}, (ROW_ID,))
        with writing(destination, shape) as writer:
            writer.load_first(stream(_id=["x", "y", "x"]), distinct=False)
        assert landed(destination, ROW_ID, shape=shape) == [("x",), ("x-2",), ("y",)]

    def test_rows_not_sent_in_a_pass_are_marked_deleted(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items({1: "a", 2: "b", 3: "c"}), distinct=True)
        with writing(destination) as writer:
            writer.merge(items({1: "a"}), distinct=True)
            writer.remember_sent()
        with writing(destination) as writer:
            writer.keep(stream(id=[3]))
            writer.miss_unsent(None)
            assert writer.delete_missing() == 1
        expected = [("a", "false"), ("b", "true"), ("c", "false")]
        assert landed(destination, "name", DELETED) == expected

    def test_a_deleted_key_can_come_back(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items({1: "a"}), distinct=True)
            writer.miss(stream(id=[1]))
            writer.delete_missing()
        with writing(destination) as writer:
            assert writer.merge(items({1: "back"}), distinct=True) == Applied(inserted=1)
        assert landed(destination, "name", DELETED) == [("back", "false")]

    def test_a_key_sent_again_leaves_the_held_set(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items({1: "a", 2: "b", 3: "c"}), distinct=True)
            writer.miss(stream(id=[1, 2]))
            writer.hold_missing()
        with writing(destination) as writer:
            writer.merge(items({1: "a"}), distinct=True)
            writer.miss(stream(id=[3]))
            assert writer.count_missing() == (2, 1)
            assert writer.delete_missing(only_held=True) == 1
        assert landed(destination, "id", DELETED) == [("1", "false"), ("2", "true"), ("3", "false")]

    def test_a_log_is_taken_in_order_and_its_gaps_are_filled(
        self, destination: Destination
    ) -> None:
        write, delete, move, truncate = Action
        with writing(destination) as writer:
            writer.load_first(items({1: "a", 2: "b", 3: "c"}), distinct=True)
        log = changes(
            *[(1, delete, 1, None), (1, move, 4, ...), (1, delete, 4, None), (1, move, 5, ...)],
            *[(1, write, 2, "B"), (1, write, 2, ...), (1, delete, 2, None)],
            *[(1, delete, 3, None), (1, write, 3, "C"), (1, delete, 9, None)],
            timed=False,
        )
        with writing(destination) as writer:
            assert writer.merge(log, distinct=False) == Applied(inserted=2, updated=2, deleted=3)
        assert landed(destination, "id", "name", DELETED) == [
            *[("1", "a", "true"), ("2", "B", "true"), ("3", "C", "false")],
            *[("4", "a", "true"), ("5", "a", "false")],
        ]
        log = changes(
            (1, write, 6, "x"), (1, truncate, None, None), (1, write, 3, "y"), timed=False
        )
        with writing(destination) as writer:
            writer.merge(log, distinct=False)
        assert [key for key, gone in landed(destination, "id", DELETED) if gone == "false"] == ["3"]
        with pytest.raises(ReadAgain), writing(destination) as writer:
            writer.merge(changes((1, write, 7, ...), timed=False), distinct=False)

    def test_history_has_no_gap_and_no_overlap(self, destination: Destination) -> None:
        shape, write, truncate = in_mode("history"), Action.WRITE, Action.TRUNCATE
        with writing(destination, shape) as writer:
            rows = stream(id=[1, 2, 3], name=["A", "x", "y"], _valid_from=[day(1)] * 3)
            assert writer.merge(rows, distinct=True) == Applied(inserted=3)
        with writing(destination, shape) as writer:
            writer.at = day(2)
            writer.miss(stream(id=[2]))
            assert writer.delete_missing() == 1
        log = changes(
            *[(3, write, 1, "unseen"), (3, write, 1, "B"), (4, write, 1, ...), (5, write, 1, "A")],
            *[(6, truncate, None, None), (7, write, 1, "A")],
        )
        with writing(destination, shape) as writer:
            assert writer.merge(log, distinct=False) == Applied(inserted=1, updated=2, deleted=2)
        columns = "id", VALID_FROM, VALID_TO, "name", ACTIVE, DELETED
        assert landed(destination, *columns, shape=shape) == [
            ("1", day(1), day(3), "A", "false", "false"),
            ("1", day(3), day(5), "B", "false", "false"),
            ("1", day(5), day(6), "A", "false", "true"),
            ("1", day(7), FOREVER, "A", "true", "false"),
            ("2", day(1), day(2), "x", "false", "true"),
            ("3", day(1), day(6), "y", "false", "true"),
        ]

    def test_append_adds_only_what_differs_from_the_latest(self, destination: Destination) -> None:
        shape = in_mode("append")
        for number, name in enumerate("ABBA", 1):
            with writing(destination, shape) as writer:
                writer.merge(stream(id=[1], name=[name], _valid_from=[day(number)]), distinct=True)
        log = changes(
            (5, Action.WRITE, 1, ...), (6, Action.DELETE, 1, None), (6, Action.MOVE, 2, ...)
        )
        with writing(destination, shape) as writer:
            assert writer.merge(log, distinct=False) == Applied(inserted=1)
        assert landed(destination, VALID_FROM, "name", DELETED, shape=shape) == [
            (day(number), name, "false") for number, name in zip((1, 2, 4, 6), "ABAA", strict=True)
        ]

    @pytest.mark.parametrize("mode", ["history", "append"])
    def test_a_mirror_gains_versions_and_loses_them(
        self, destination: Destination, mode: Mode
    ) -> None:
        shape, later = in_mode(mode), "9000-01-01 00:00:00+00"
        with writing(destination, Shape(shape.columns, shape.key)) as writer:
            writer.load_first(items({1: "a"}), distinct=True)
        with writing(destination, shape) as writer:
            began = writer.begin_versions()
        assert landed(destination, VALID_FROM, SYNCED_AT, shape=shape) == [(began, began)]
        with writing(destination, shape) as writer:
            writer.merge(stream(id=[1], name=["b"], _valid_from=[later]), distinct=True)
        copy = Record(Target(TARGET.schema, "copy"), "other", "")
        with destination.open() as warehouse, warehouse.write(copy) as writer:
            writer.shape = shape
            writer.create(shape.columns)
            writer.settle("made")
            writer.copy(TARGET)
            assert writer.count_live() == (1 if mode == "history" else 2)
        with writing(destination, shape) as writer:
            writer.end_versions()
        assert landed(destination, "name", VALID_FROM, shape=shape) == [("b", None)]

    @pytest.mark.parametrize("mode", ["mirror", "history"])
    def test_a_table_is_rebuilt_on_another_key(self, destination: Destination, mode: Mode) -> None:
        shape = in_mode(mode)
        for number, rows in enumerate(({1: "a", 2: "b"}, {7: "a", 3: "c"}), 1):
            times = {VALID_FROM: [day(number)] * 2} if mode == "history" else {}
            given = stream(id=list(rows), name=list(rows.values()), **times)
            with writing(destination, shape) as writer:
                if number == 1:
                    writer.merge(given, distinct=True)
                else:
                    writer.at, writer.shape = day(2), Shape(shape.columns, ("name",), mode=mode)
                    assert writer.rebuild(given, {"name": "name"}, None) == Applied(1, 1, 1)
        ended = [("1", "false")] if mode == "history" else []
        expected = [*ended, ("2", "true"), ("3", "false"), ("7", "false")]
        assert landed(destination, "id", DELETED, shape=shape) == expected

    def test_rows_columns_and_state_commit_together(self, destination: Destination) -> None:
        with writing(destination) as writer:
            writer.load_first(items({1: "a"}), distinct=True)
            writer.save("it's \\ one")
        with pytest.raises(InterruptedError), writing(destination) as writer:
            writer.add_column("extra", types.TEXT)
            writer.settle("wider")
            writer.merge(items({1: "b", 2: "c"}), distinct=True)
            writer.save("two")
            raise InterruptedError
        assert landed(destination, "id", "name") == [("1", "a")]
        with destination.open() as warehouse:
            [record], [columns] = warehouse.records(), warehouse.tables([TARGET.schema]).values()
        added = columns - {"id", "name", SYNCED_AT, DELETED}
        assert (record.state, added) in [("it's \\ one", set()), ("wider", {"extra"})]

    def test_a_claim_fences_off_earlier_syncs(self, destination: Destination) -> None:
        with writing(destination):
            pass
        with destination.open() as warehouse:
            [record] = warehouse.records()
            assert warehouse.empty([TARGET]) == {TARGET}
            warehouse.claim("kit")
            for stale in (record, Record(TARGET, "kit", "")):
                with pytest.raises(Superseded), warehouse.write(stale):
                    pass

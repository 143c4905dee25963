"""Delta Lake and Hudi tables: after each sync, the live rows are the table's snapshot."""

import json
import shutil
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.session import Session
from deltalake import DeltaTable, write_deltalake

from headrace.contract import registry
from headrace.contract.testkit.source import SourceKit
from headrace.engine.job import Step
from tests.rig import buckets
from tests.rig.lakes import HudiTable, actions, commit, protocol, vector_file
from tests.rig.project import At, crash

HUDI_TABLES = Path(__file__).parents[2] / "shared" / "hudi-tables"
FEED = {"delta.enableChangeDataFeed": "true"}
KEYED = {"primary_key": ["id"]}
OVERWRITE = {"compaction_payload_class": "OverwriteWithLatestAvroPayload"}
LIVE = {"mirror": "NOT _deleted", "history": "_active"}
WAYS = pytest.mark.parametrize(
    ("entry", "settings"),
    [({}, None), (KEYED, None), (KEYED, FEED)],
    ids=["keyless", "key", "feed"],
)
MODES = pytest.mark.parametrize("mode", LIVE)
VERSIONS = pytest.mark.parametrize("version", [6, 8])


@pytest.fixture
def lake(data):
    return data / "t"


@pytest.fixture
def hudi_sample(data, tmp_path):
    def unpack(name):
        if not HUDI_TABLES.is_dir():
            pytest.skip("the Hudi tables are not beside the checkout, in ../shared/hudi-tables")
        with zipfile.ZipFile(HUDI_TABLES / f"{name}.zip") as archive:
            archive.extractall(tmp_path / "unzipped")
        return (tmp_path / "unzipped" / name).rename(data / "t")

    return unpack


def rows(ids, name="a"):
    ids = list(ids)
    return pa.table({"id": ids, "name": [name] * len(ids), "part": [f"p {n % 3}%" for n in ids]})


def write(lake, ids, name="a", mode="append", **options):
    write_deltalake(lake, rows(ids, name), mode=mode, partition_by=["part"], **options)


def snapshot(lake, columns="id, name, part"):
    found = pa.table(DeltaTable(lake).scan()).select(columns.split(", ")).to_pylist()
    cells = (tuple(row.values()) for row in found)
    return sorted(cells, key=lambda row: [(cell is None, cell) for cell in row])


def spoil(files):
    """So that reading them would fail."""
    for path in list(files):
        path.write_bytes(b"\0" * path.stat().st_size)


def files_source(url):
    service = registry.source_class("files")
    return service(service.settings_class(url=url))


class DeltaDriver:
    def __init__(self, path, settings):
        self.path, self.settings = path, settings

    def write(self, items):
        names = pa.array(items.values(), pa.string())
        table = pa.table({"id": list(items), "name": names, "part": [key % 3 for key in items]})
        if not self.path.exists():
            write_deltalake(self.path, table, partition_by=["part"], configuration=self.settings)
            return
        merge = DeltaTable(self.path).merge(table, "t.id = s.id", "s", "t")
        merge = merge.when_matched_update_all().when_not_matched_insert_all()
        merge.when_not_matched_by_source_delete().execute()

    def source(self):
        return files_source(self.path.parent)

    def broken_source(self):
        return files_source(self.path.parent / "absent")


class TestDeltaSource(SourceKit):
    @pytest.fixture(params=[None, FEED], ids=["files", "feed"])
    def driver(self, request, data):
        return DeltaDriver(data / "items", request.param)


class HudiDriver(DeltaDriver):
    def __init__(self, path):
        self.path, self.table, self.items = path, HudiTable(path, 8), {}

    def write(self, items):
        for group in range(3):
            ours = [(key, name, 1) for key, name in items.items() if key % 3 == group]
            if ours:
                (self.table.update if self.items else self.table.base)(f"p/g{group}", *ours)
        for key in self.items.keys() - items.keys():
            self.table.delete(f"p/g{key % 3}", key)
        self.table.commit()
        self.items = items


class TestHudiSource(SourceKit):
    @pytest.fixture
    def driver(self, data):
        return HudiDriver(data / "items")


@WAYS
@MODES
def test_delta_follows_every_kind_of_write(data, lake, project, duck, entry, settings, mode):
    def table():
        return DeltaTable(lake)

    def merge():
        started = table().merge(rows([4, 5, 40], "merged"), "t.id = s.id", "s", "t")
        started.when_matched_update_all().when_not_matched_insert_all().execute()

    write(lake, range(9), configuration=settings)
    project.connect(data, duck, {"t": entry | {"mode": mode}})
    for writes in (
        [],
        [lambda: write(lake, range(9, 15)), lambda: table().delete("id in (1, 10)"), merge],
        [lambda: table().update({"id": "id + 100", "part": "'moved'"}, predicate="id = 2")],
        [lambda: table().optimize.compact(), lambda: table().create_checkpoint()],
        [lambda: write(lake, [3, 60], "b", "overwrite", predicate="part = 'p 0%'")],
        [lambda: table().delete("part = 'p 1%'"), lambda: write(lake, [3, 7], "c", "overwrite")],
        [lambda: table().restore(2)],
        [lambda: table().delete()],
    ):
        for each in writes:
            each()
        project.sync()
        assert duck.rows("t", "id, name, part", LIVE[mode]) == snapshot(lake)


@WAYS
def test_delta_opens_only_the_files_that_changed(data, lake, project, duck, entry, settings):
    write(lake, range(9), configuration=settings)
    project.connect(data, duck, {"t": entry}).sync()
    DeltaTable(lake).update({"name": "'b'"}, predicate="id = 3")
    project.sync()
    DeltaTable(lake).delete("id = 6")
    expected = snapshot(lake)
    spoil(lake.glob("part=p%20[12]*/*.parquet"))
    synced = project.sync()
    assert duck.rows("t", "id, name, part") == expected
    assert synced.counts("t") == ((0, 0, 1) if entry else (2, 0, 3))
    spoil(lake.rglob("*.parquet"))
    assert project.sync().counts("t") == (0, 0, 0)


def test_the_feed_gives_every_version_and_reads_no_data_file(data, lake, project, duck):
    write(lake, range(3), configuration=FEED)
    project.connect(data, duck, {"t": KEYED | {"mode": "history"}}).sync()
    for name in "bc":
        DeltaTable(lake).update({"name": f"'{name}'"}, predicate="id = 1")
    DeltaTable(lake).delete("id = 1 and name = 'c'")
    spoil(lake.glob("part=*/*.parquet"))
    project.sync()
    versions = duck.sql("SELECT name, _deleted FROM shop.t WHERE id = 1 ORDER BY _valid_from")
    assert versions == [("a", False), ("b", False), ("c", True)]


@WAYS
@pytest.mark.parametrize("loss", ["vacuum", "cleaned log", "another table", "older copy"])
def test_delta_recovers_from_a_lost_history(data, lake, project, duck, entry, settings, loss):
    write(lake, range(9), configuration=settings)
    shutil.copytree(lake, project.folder / "copy")
    write(lake, [20])
    project.connect(data, duck, {"t": entry}).sync()
    if loss in ("another table", "older copy"):
        shutil.rmtree(lake)
        if loss == "older copy":
            shutil.copytree(project.folder / "copy", lake)
        else:
            write(lake, [2, 30, 31], "new", configuration=settings)
        write(lake, [32])
    write(lake, [21])
    DeltaTable(lake).delete("id in (1, 31)")
    if loss == "vacuum":
        DeltaTable(lake).vacuum(0, dry_run=False, enforce_retention_duration=False)
        shutil.rmtree(lake / "_change_data", ignore_errors=True)
    if loss == "cleaned log":
        DeltaTable(lake).create_checkpoint()
        for path in sorted(lake.glob("_delta_log/*.json"))[:-1]:
            path.unlink()
    project.sync()
    assert duck.rows("t", "id, name, part") == snapshot(lake)


@WAYS
def test_delta_schema_changes_arrive(data, lake, project, duck, entry, settings):
    first = pa.table({"id": [1, 2], "inner": [{"a": 1}, None]})
    write_deltalake(lake, first, configuration=settings)
    project.connect(data, duck, {"t": entry}).sync()
    wider = pa.table({"id": [3], "inner": [{"a": 3, "b": "x"}], "more": [1.5]})
    write_deltalake(lake, wider, mode="append", schema_mode="merge")
    project.sync()
    assert duck.rows("t", 'id, "inner", more') == [
        (1, '{"a":1,"b":null}', None),
        (2, None, None),
        (3, '{"a":3,"b":"x"}', 1.5),
    ]
    other = pa.table({"id": [3], "more": ["text"]})
    write_deltalake(lake, other, mode="overwrite", schema_mode="overwrite")
    project.sync()
    assert duck.rows("t", "id, more") == [(3, "text")]


@WAYS
def test_a_killed_first_load_resumes(data, lake, project, duck, small_commits, entry, settings):
    write(lake, range(9), configuration=settings)
    project.connect(data, duck, {"t": entry})
    assert project.sync_with(At(2, crash, Step.COMMITTED)) is None
    landed = duck.values("t", "id")
    assert len(landed) == 6
    DeltaTable(lake).delete(f"id = {landed[0]}")
    expected = snapshot(lake)
    [other] = {n % 3 for n in landed} - {landed[0] % 3}
    spoil(lake.glob(f"part=p%20{other}*/*.parquet"))
    project.sync()
    assert duck.rows("t", "id, name, part") == expected


@pytest.mark.parametrize("entry", [{}, KEYED], ids=["keyless", "key"])
def test_the_brake_holds_an_overwrite(data, lake, project, duck, entry):
    write(lake, range(300))
    project.connect(data, duck, {"t": entry}).sync()
    write(lake, [1], mode="overwrite")
    assert project.attempt().status == "held"
    project.sync("--allow-deletes")
    assert duck.values("t", "id") == [1]


def test_a_key_may_be_given_and_taken_away(data, lake, project, duck):
    write(lake, range(9))
    for gone, entry in enumerate([KEYED, {}, KEYED, {}, {}]):
        DeltaTable(lake).delete(f"id = {gone}")
        project.connect(data, duck, {"t": entry}).sync()
        assert duck.rows("t", "id, name, part") == snapshot(lake)


def test_a_key_may_be_a_partition_alone(data, lake, project, duck):
    write(lake, range(3))
    project.connect(data, duck, {"t": {"primary_key": ["part"]}}).sync()
    DeltaTable(lake).delete("id = 1")
    assert project.sync().counts("t") == (0, 0, 1)


def test_an_empty_table_lands_with_its_columns(data, lake, project, duck):
    DeltaTable.create(lake, rows([1]).schema)
    project.connect(data, duck).sync()
    assert list(duck.columns("t")) == ["id", "name", "part"]
    write_deltalake(lake, rows([1]), mode="append")
    assert project.sync().counts("t") == (1, 0, 0)


def test_a_key_that_repeats_in_a_file_is_refused(data, lake, project, duck):
    write(lake, [1, 1])
    assert "the same key" in project.connect(data, duck, {"t": KEYED}).attempt().error
    project.connect(data, duck).sync()
    assert duck.values("t", "id") == [1, 1]


@pytest.mark.parametrize("format_", ["delta", "hudi"])
def test_a_key_that_repeats_across_files_is_refused(
    data, lake, project, duck, small_commits, format_
):
    if format_ == "delta":
        write(lake, [1, 2])
        write(lake, [1])
    else:
        table = HudiTable(lake)
        table.base("p/g", (1, "a", 1), (2, "a", 1))
        table.base("p/h", (1, "b", 1))
        table.commit()
    for _ in range(2):
        assert "the same key (id)" in project.connect(data, duck, {"t": KEYED}).attempt().error
    project.connect(data, duck, {"t": {"primary_key": []}}).sync()
    assert duck.values("t", "id") == [1, 1, 2]


def test_delta_values_and_partitions_keep_their_types(data, lake, project, duck):
    moment = datetime(2024, 2, 29, 1, 2, 3, 456, UTC)
    cells = {"d": date(2024, 2, 29), "z": moment, "n": moment.replace(tzinfo=None), "b": True}
    cells |= {"i": -7, "f": 1.5, "s": "a/b=c é", "x": Decimal("1.50")}
    table = pa.table({f"{p}{name}": [cell, None] for name, cell in cells.items() for p in "vp"})
    table = table.append_column("items", [[[{"k": b"\x01"}, None], None]])
    table = table.append_column(
        "pairs", pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8()))
    )
    write_deltalake(lake, table, partition_by=[f"p{name}" for name in cells])
    project.connect(data, duck).sync()
    for kind in "vp":
        landed = duck.rows("t", ", ".join(kind + name for name in cells))
        assert landed == [tuple(cells.values()), (None,) * len(cells)]
    assert duck.rows("t", "items, pairs") == [('[{"k":"\\\\x01"},null]', '{"k":1}'), (None, None)]


def test_a_table_of_many_batches_in_sparks_timestamps(data, lake, project, duck):
    count, far = 40_000, datetime(9999, 12, 31, tzinfo=UTC)
    lists = [None if n % 5 == 0 else [n] for n in range(count)]
    table = pa.table({"id": range(count), "seen": [far] * count, "items": lists})
    write_deltalake(lake, table)
    [path] = lake.glob("*.parquet")
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    project.connect(data, duck).sync()
    assert duck.rows("t", "seen, items", "id >= 39995")[-2:] == [(far, "[39999]"), (far, None)]


def write_as_spark(lake, table, int96=True, **footer):
    write_deltalake(lake, table)
    [path] = lake.glob("*.parquet")
    options = {"use_deprecated_int96_timestamps": int96, "store_schema": False}
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({f"org.apache.spark.{k}": v for k, v in footer.items()})


@pytest.mark.parametrize(
    ("footer", "dates", "moments"),
    [
        ({"version": "3.5.1"}, False, False),
        ({"version": "3.5.1", "legacyDateTime": ""}, True, False),
        ({"version": "3.5.1", "legacyDateTime": "", "int96": False}, True, True),
        ({"version": "3.5.1", "legacyINT96": ""}, False, True),
        ({"version": "3.0.1"}, False, True),
        ({"version": "2.4.8"}, True, True),
    ],
)
def test_sparks_legacy_calendar(data, lake, project, duck, footer, dates, moments):
    meant = [date(1, 1, 1), date(1500, 2, 28), date(1500, 3, 1), date(1582, 10, 4)]
    meant += [date(1582, 10, 15), date(2024, 1, 1)]
    plain = [(day - date(1970, 1, 1)).days for day in meant]
    julian = [day + shift for day, shift in zip(plain, (-2, 9, 10, 10, 0, 0), strict=True)]
    days = pa.array([*(julian if dates else plain), None], pa.date32())
    noons = [(day * 24 + 12) * 3600 * 10**6 for day in (julian if moments else plain)]
    table = {"id": range(7), "d": days, "z": pa.array([*noons, None], pa.timestamp("us", "UTC"))}
    table["s"] = pa.StructArray.from_arrays([days], ["d"])
    write_as_spark(lake, pa.table(table), timeZone="UTC", **footer)
    project.connect(data, duck).sync()
    assert duck.rows("t", "d, z, s") == [
        *((d, datetime(d.year, d.month, d.day, 12, tzinfo=UTC), f'{{"d":"{d}"}}') for d in meant),
        (None, None, '{"d":null}'),
    ]


@pytest.mark.parametrize("year", [1899, 1900])
def test_sparks_legacy_calendar_in_another_zone(data, lake, project, duck, year):
    table = pa.table({"z": [datetime(year, 1, 1, tzinfo=UTC)]})
    write_as_spark(lake, table, version="3.5.1", legacyINT96="", timeZone="Europe/Paris")
    error = project.connect(data, duck).attempt().error
    assert ("Spark's legacy calendar" in (error or "")) == (year < 1900)


def test_a_protected_partition_value_is_written_nowhere(data, lake, project, duck):
    write_deltalake(lake, pa.table({"id": [1], "mail": ["annsmith"]}), partition_by=["mail"])
    project.connect(data, duck, {"t": {"columns": {"mail": "hash"}}}).sync()
    write_deltalake(lake, pa.table({"id": [2], "mail": ["annsmith"]}), mode="append")
    spoil(lake.rglob("*.parquet"))
    error = project.attempt().error
    assert "not a whole Parquet file" in error
    assert "annsmith" not in error + str(duck.dump()) + str(project.home_bytes())


@WAYS
def test_deletion_vectors(data, lake, project, duck, entry, settings):
    write_deltalake(lake, pa.table({"id": range(140_000)}), configuration=settings)
    [before] = actions(lake, "add")
    inline = {"storageType": "i", "sizeInBytes": 44, "cardinality": 6}
    inline["pathOrInlineDv"] = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    stored = vector_file(lake, range(4, 60_000), list(range(0, 9000, 2)), [1, 70])
    project.connect(data, duck, {"t": entry})
    for vector in (stored, inline):
        after = before | {"deletionVector": vector}
        commit(lake, protocol("deletionVectors"), {"add": after}, {"remove": before})
        project.sync()
        assert duck.rows("t", "id") == snapshot(lake, "id")
        assert len(duck.rows("t", "id")) == 140_000 - vector["cardinality"]
        before = after


def test_a_deletion_vector_in_the_feed_ends_only_its_rows_versions(data, lake, project, duck):
    write_deltalake(lake, pa.table({"id": range(9)}), configuration=FEED)
    project.connect(data, duck, {"t": KEYED | {"mode": "history"}}).sync()
    [before] = actions(lake, "add")
    after = before | {"deletionVector": vector_file(lake, range(2, 4))}
    commit(lake, protocol("deletionVectors"), {"add": after}, {"remove": before})
    assert project.sync().counts("t") == (0, 0, 2)
    assert duck.sql("SELECT count(*) FROM shop.t") == [(9,)]


def test_an_empty_vector_and_an_empty_checkpoint_count_for_nothing(data, lake, project, duck):
    write(lake, [1])
    [before] = actions(lake, "add")
    empty = {"storageType": "i", "pathOrInlineDv": "", "sizeInBytes": 0, "cardinality": 0}
    commit(lake, {"add": before | {"deletionVector": empty}}, {"remove": before})
    (lake / f"_delta_log/{1:020}.checkpoint.parquet").touch()
    project.connect(data, duck).sync()
    assert duck.values("t", "id") == [1]


@pytest.mark.parametrize(
    ("cell", "wider", "landed"),
    [
        (pa.scalar(7, pa.int8()), "decimal(10,0)", 7),
        (pa.scalar(7, pa.int64()), "decimal(22,2)", 7),
        (pa.scalar(2**31 - 1, pa.int32()), "double", 2**31 - 1),
        (pa.scalar(0.1, pa.float32()), "double", 0.10000000149011612),
        (pa.scalar(Decimal("1.5")), "decimal(20,4)", Decimal("1.5")),
        (pa.scalar(date(2024, 2, 29)), "timestamp_ntz", datetime(2024, 2, 29)),
    ],
)
def test_type_widening(data, lake, project, duck, cell, wider, landed):
    write_deltalake(lake, pa.table({"v": pa.repeat(cell, 1)}))
    [metadata] = actions(lake, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["type"] = wider
    metadata["schemaString"] = json.dumps(schema)
    commit(lake, protocol("typeWidening"), {"metaData": metadata})
    project.connect(data, duck).sync()
    assert duck.values("t", "v") == [landed]


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_column_mapping(data, lake, project, duck, mapping):
    def column(name, number, type_="long"):
        labels = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
        return {"name": name, "type": type_, "nullable": True, "metadata": labels}

    def stored(number, type_=None):
        name = f"c{number}" if mapping == "name" else f"other{number}"
        return pa.field(name, type_ or pa.int32(), metadata={"PARQUET:field_id": str(number)})

    def metadata(*columns):
        schema = json.dumps({"type": "struct", "fields": [*columns, column("part", 4)]})
        given = {"id": "1", "format": {"provider": "parquet"}, "partitionColumns": ["part"]}
        settings = {"delta.columnMapping.mode": mapping}
        return {"metaData": given | {"schemaString": schema, "configuration": settings}}

    lake.mkdir()
    schema = pa.schema([stored(1), stored(2, pa.struct([stored(3)]))])
    pq.write_table(pa.table([[7], [(8,)]], schema=schema), lake / "a.parquet")
    add = {"add": {"path": "a.parquet", "size": 1, "partitionValues": {"c4": "9"}}}
    nested = column("s", 2, {"type": "struct", "fields": [column("inner", 3)]})
    commit(lake, protocol("columnMapping"), metadata(column("a", 1), nested), add)
    project.connect(data, duck).sync()
    assert duck.rows("t", "a, s, part") == [(7, '{"inner":8}', 9)]
    commit(lake, metadata(column("b", 1), column("a", 5), column("v", 6, "variant")))
    assert "the Delta type `variant`" in project.sync().warnings[0]
    assert duck.rows("t", "b, a") == [(7, None)]


@pytest.mark.parametrize("kind", ["parts", "sidecar"])
def test_other_checkpoints(data, lake, project, duck, kind):
    write(lake, range(9))
    DeltaTable(lake).delete("id = 1")
    DeltaTable(lake).create_checkpoint()
    log, expected = lake / "_delta_log", snapshot(lake)
    whole = pq.read_table(next(log.glob("*.checkpoint.parquet")))
    lines = [{kind: actions(lake, kind)[0]} for kind in ("protocol", "metaData")]
    shutil.rmtree(log)
    (log / "_sidecars").mkdir(parents=True)
    if kind == "parts":
        for version, n, part in ((1, 1, whole[:3]), (1, 2, whole[3:]), (2, 1, whole[:1])):
            pq.write_table(part, log / f"{version:020}.checkpoint.{n:010}.{2:010}.parquet")
    else:
        pq.write_table(whole.select(["add", "remove"]), log / "_sidecars/s.parquet")
        text = "\n".join(map(json.dumps, [*lines, {"sidecar": {"path": "s.parquet"}}]))
        (log / f"{1:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json").write_text(text)
    project.connect(data, duck).sync()
    assert duck.rows("t", "id, name, part") == expected


def adding(path):
    return {"add": {"path": path, "size": 1, "partitionValues": {}}}


@pytest.mark.parametrize(
    ("action", "named"),
    [
        (protocol("catalogManaged"), "the Delta feature `catalogManaged`"),
        ({"protocol": {"minReaderVersion": 4}}, "reader version 4"),
        (adding("%2E%2E/other.parquet"), "outside its folder"),
        (adding("file://OTHER"), "outside its folder"),
        (adding("lost.parquet"), "`lost.parquet`, which is not there"),
        ({"add": {"size": 1}}, "what a Delta table's should"),
    ],
)
def test_a_delta_table_that_cannot_be_read_fails_alone(data, lake, project, duck, action, named):
    write(lake, [1])
    project.connect(data, duck).sync()
    pq.write_table(rows([2]), data / "other.parquet")
    commit(lake, json.loads(json.dumps(action).replace("OTHER", str(data / "other.parquet"))))
    assert named in project.attempt().error
    assert (duck.values("t", "id"), duck.values("other", "id")) == ([1], [2])


def test_a_gap_in_the_log_is_refused(data, lake, project, duck):
    for number in range(3):
        write(lake, [number])
    (lake / f"_delta_log/{1:020}.json").unlink()
    assert "lacks version 1" in project.connect(data, duck, {"t": {}}).attempt().error
    checked = project.connect(data, duck).run("apply", project.file)
    assert (checked.exit_code, checked.stderr.count("lacks version 1")) == (1, 1)
    (data / "other.csv").write_text("id\n1\n")
    assert "t is left out" in project.run("apply", project.file).stderr


def test_hudi_copy_on_write(data, hudi_sample, project, duck):
    lake = hudi_sample("v6_simplekeygen_nonhivestyle")
    second = lake / ".hoodie/20240418172804498.commit"
    second.rename(project.folder / "aside")
    project.connect(lake, duck, {"t": {"format": "hudi"}}).sync()
    assert duck.rows("t", "id, is_active") == [(1, True), (2, False), (3, True)]
    (project.folder / "aside").rename(second)
    spoil(lake.glob("20/*.parquet"))
    assert project.sync().counts("t") == (1, 1, 0)
    assert duck.rows("t", "name, is_active, byte_field, decimal_field", "id IN (1, 4)") == [
        ("Alice", False, 10, Decimal("12345.6789")),
        ("Diana", True, 30, Decimal("65432.12345")),
    ]
    assert duck.values("t", "timestamp_field")[0] == datetime(2023, 4, 1, 17, 1, tzinfo=UTC)
    assert len(duck.columns("t")) == 16
    spoil(lake.rglob("*.parquet"))
    assert project.sync().counts("t") == (0, 0, 0)


@pytest.mark.parametrize("name", ["v6_trips_8i3d", "v8_trips_8i3u1d"])
@pytest.mark.parametrize("entry", [{}, {"primary_key": []}], ids=["key", "keyless"])
@MODES
def test_hudi_merge_on_read_commit_by_commit(data, hudi_sample, project, duck, name, entry, mode):
    lake = hudi_sample(name)
    timeline = lake / (".hoodie/timeline" if "v8" in name else ".hoodie")
    commits = {path: path.read_bytes() for path in sorted(timeline.glob("*commit"))}
    for path in commits:
        path.unlink()
    fares = dict(zip("ACDEFGIJ", (19.1, 27.7, 33.9, 93.5, 34.15, 43.4, 41.06, 17.85), strict=True))
    changes = [{}, {"A": 0}, {"F": None}, {"J": 0}, {"J": None}, {}, {"G": 0}]
    project.connect(data, duck, {"t": entry | {"mode": mode}})
    for path, change in zip(
        commits, changes if "v8" in name else [{}, dict.fromkeys("ACD")], strict=True
    ):
        path.write_bytes(commits[path])
        project.sync()
        fares |= change
        expected = [(f"rider-{rider}", fare) for rider, fare in fares.items() if fare is not None]
        assert duck.rows("t", "rider, fare", LIVE[mode]) == expected


@pytest.mark.parametrize(
    ("version", "properties", "names"),
    [
        (8, {}, ["base", "newer", "base", "back"]),
        (8, {"record_merge_mode": "COMMIT_TIME_ORDERING"}, ["older", "older", "back", "late"]),
        (8, OVERWRITE, ["older", "older", "back", "late"]),
        (6, {}, ["base", "newer", "back", "late"]),
        (6, OVERWRITE, ["older", "newer", "back", "late"]),
        (6, OVERWRITE | {"table_precombine_field": "absent"}, ["older", "older", "back", "late"]),
    ],
)
def test_hudi_records_are_merged_in_order(data, lake, project, duck, version, properties, names):
    table = HudiTable(lake, version, **properties)
    table.base("p/g", *((key, "base", 5) for key in range(1, 7)))
    table.commit()
    table.update("p/g", (1, "older", 4), (2, "newer", 7))
    table.delete("p/g", 3, ts=4)
    table.delete("p/g", 4, ts=5)
    table.delete("p/g", 5)
    table.delete("p/g", 6)
    table.delete("p/g", 7, ts=9)
    table.commit()
    table.update("p/g", (2, "older", 6), (6, "back", 6), (7, "late", 8))
    table.delete("p/g", 5, ts=4)
    table.commit()
    project.connect(data, duck).sync()
    assert [name for _, name in duck.rows("t", "id, name")] == names


@VERSIONS
def test_hudi_writes_count_once_committed(data, lake, project, duck, version):
    table = HudiTable(lake, version)
    retried = table.base("p/g", (1, "a", 1))
    shutil.copy(retried, str(retried).replace("g_0-1-1", "stray_0-1-2"))
    table.commit()
    table.update("p/g", (1, "late", 2))
    table.base("p/h", (2, "late", 1))
    finish = table.leave_in_flight()
    torn = table.update("p/g", (1, "torn", 9))
    torn.write_bytes(torn.read_bytes()[:-20])
    table.begin()
    table.update("p/only-logs", (3, "a", 1))
    table.commit()
    project.connect(data, duck).sync()
    assert duck.rows("t", "id, name") == [(1, "a"), (3, "a")]
    finish()
    table.update("p/g", (4, "after", 1))
    table.commit()
    project.sync()
    assert duck.rows("t", "id, name") == [(1, "late"), (2, "late"), (3, "a"), (4, "after")]


@VERSIONS
def test_hudi_archives_rolls_back_and_replaces(data, lake, project, duck, version):
    table = HudiTable(lake, version)
    table.base("p/g", (1, "a", 1), (2, "a", 1))
    table.base("q/g", (1, "same key", 1))
    table.commit()
    failed = table.instant
    rolled_back = table.update("p/g", (1, "rolled back", 9))
    table.begin()
    if version == 6:
        table.append("p/g", 0, {1: failed, 3: "0"})
    else:
        rolled_back.unlink()
    table.begin()
    table.update("p/g", (2, "b", 2))
    table.commit()
    for archived in table.timeline.glob("*commit"):
        archived.unlink()
    table.commit()
    project.connect(data, duck).sync()
    assert duck.rows("t", "id, name") == [(1, "a"), (1, "same key"), (2, "b")]
    table.base("p/clustered", (2, "b", 2))
    table.commit("replacecommit", partitionToReplaceFileIds={"p": ["g"]})
    assert project.sync().counts("t") == (0, 0, 1)
    next(table.timeline.glob("*replacecommit")).unlink()  # as a restore does
    project.sync()
    assert duck.rows("t", "id, name") == [(1, "a"), (1, "same key"), (2, "b")]


def test_a_log_that_ends_after_a_compaction_began_still_counts(data, lake, project, duck):
    table = HudiTable(lake, 8)
    table.base("p/g", (1, "a", 1))
    table.commit()
    table.update("p/g", (1, "b", 2))
    finish = table.leave_in_flight()
    table.base("p/g", (1, "a", 1))
    table.commit("commit")
    finish()
    project.connect(data, duck).sync()
    assert duck.values("t", "name") == ["b"]


@pytest.mark.parametrize("service", ["COMPACT", "CLUSTER"])
def test_a_table_service_that_ends_late_takes_no_column_away(data, lake, project, duck, service):
    table = HudiTable(lake, 8)
    table.base("p/g", (1, "a", 1))
    table.commit()
    table.types["more"] = "long"
    table.base("p/h", (2, "a", 1, 7))
    table.commit()
    del table.types["more"]
    table.base("p/g", (1, "a", 1))
    table.commit("commit", operationType=service)
    project.connect(data, duck).sync()
    assert duck.rows("t", "id, more") == [(1, None), (2, 7)]


def test_a_parquet_log_block(data, lake, project, duck):
    table = HudiTable(lake, 9)
    table.base("p/g", (1, "a", 1), (2, "a", 1))
    table.commit()
    block = pa.table({"_hoodie_record_key": ["1"], "id": [1], "name": ["b"], "ts": [2]})
    pq.write_table(block.append_column("part", [["p"]]), sink := pa.BufferOutputStream())
    table.append("p/g", 5, {}, sink.getvalue().to_pybytes())
    table.commit()
    project.connect(data, duck).sync()
    assert duck.rows("t", "id, name") == [(1, "b"), (2, "a")]


def test_a_repeated_record_key_needs_another_key(data, lake, project, duck):
    table = HudiTable(lake)
    table.base("p/g", (1, "a", 1), (1, "b", 1))
    table.base("p/h", (2, "a", 1))
    table.commit()
    for _ in range(2):
        assert "the same key" in project.connect(data, duck).attempt().error
    project.connect(data, duck, {"t": {"primary_key": []}}).sync()
    assert duck.values("t", "id") == [1, 1, 2]


def test_hudi_log_records_of_a_newer_schema(data, lake, project, duck):
    table = HudiTable(lake)
    table.base("p/g", (1, "a", 1), (2, "a", 1), (3, "a", 1))
    table.commit()
    project.connect(data, duck).sync()
    inner = {"type": "record", "name": "r", "fields": [{"name": "k", "type": "int"}]}
    table.types |= {
        "_hoodie_is_deleted": "boolean",
        "seen": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "price": {"type": "fixed", "name": "f", "size": 5}
        | {"logicalType": "decimal", "precision": 10, "scale": 2},
        "pairs": {"type": "map", "values": inner},
        "items": {"type": "array", "items": "r"},
    }
    cells = datetime(2024, 1, 2, 3, 4, 5, 6, UTC), date(1, 1, 1), Decimal("-1.25")
    table.update("p/g", (1, "b", 2, False, *cells, {"a": {"k": 1}}, [{"k": 2}]), (2, "b", 2, True))
    table.commit()
    project.sync()
    assert duck.rows("t", "id, seen, day, price, pairs, items") == [
        (1, *cells, '{"a":{"k":1}}', '[{"k":2}]'),
        (3, None, None, None, None, None),
    ]


@pytest.mark.parametrize(
    ("properties", "write", "named"),
    [
        ({"table_version": 10}, None, "table version 10"),
        ({"table_base_file_format": "ORC"}, None, "format ORC"),
        ({"bootstrap_base_path": "elsewhere"}, None, "bootstrapped"),
        ({"compaction_payload_class": "com.example.Own"}, None, "merged by `com.example.Own`"),
        ({"record_merge_mode": "CUSTOM", "compaction_payload_class": "a.Own"}, None, "by `a.Own`"),
        ({"compaction_record_merger_strategy": "1234"}, None, "the merge strategy `1234`"),
        ({}, lambda t: t.append("p/g", 4, {}), "log block of the type HFile"),
        ({}, lambda t: t.append("p/g", 1, {}, b"\0\0\0\2\0\0\0\0"), "delete block of version 2"),
        ({}, lambda t: t.update("p/g", (1, "c", 3), header={7: "true"}), "partial updates"),
        ({}, lambda t: t.update("p/g", (1, "c", 3)).write_bytes(b""), "lacks what the commit"),
        ({}, lambda t: t.base("p/h", (2, "a", 1)).unlink(), "which is not there"),
        ({}, lambda t: t.base("../h", (2, "a", 1)), "outside its folder"),
    ],
)
def test_what_a_hudi_reader_lacks_is_named(lake, project, duck, properties, write, named):
    table = HudiTable(lake, **properties)
    table.base("p/g", (1, "a", 1))
    table.commit()
    table.update("p/g", (1, "b", 2))
    if write:
        write(table)
    table.commit()
    assert named in project.connect(lake, duck, {"t": {}}).attempt().error


@pytest.fixture(scope="module")
def moto():
    with buckets.running("s3") as bucket:
        yield bucket


@pytest.fixture
def in_s3(moto, project, duck, lake):
    """Uploads what is new of the table, and syncs it."""
    bucket, sent = moto.another(), set()
    login = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = Session().create_client("s3", "us-east-1", endpoint_url=moto.server.url, **login)
    config = {key: value for key, value in bucket.config.items() if key != "storage"}
    source = SimpleNamespace(service="s3", config=lambda: config | {"prefix": "lakes/t"})

    def sync(entry):
        for path in {path for path in lake.rglob("*") if path.is_file()} - sent:
            key = f"lakes/t/{path.relative_to(lake)}"
            client.put_object(Bucket=bucket.name, Key=key, Body=path.read_bytes())
            sent.add(path)
        return project.connect(source, duck, {"t": entry}).sync().counts("t")

    return sync


@WAYS
def test_delta_in_s3(lake, duck, in_s3, entry, settings):
    write(lake, range(9), configuration=settings)
    DeltaTable(lake).create_checkpoint()
    in_s3(entry | {"format": "delta"})
    DeltaTable(lake).delete("id = 1")
    in_s3(entry | {"format": "delta"})
    assert duck.rows("t", "id, name, part") == snapshot(lake)


def test_a_sync_refuses_a_folder_that_has_become_a_lakes_partition(moto, project, duck):
    bucket = moto.another()
    login = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = Session().create_client("s3", "us-east-1", endpoint_url=moto.server.url, **login)
    config = {key: value for key, value in bucket.config.items() if key != "storage"}
    source = SimpleNamespace(service="s3", config=lambda: config | {"prefix": "t/day=1"})
    client.put_object(Bucket=bucket.name, Key="t/day=1/a.csv", Body=b"id\n1\n")
    project.connect(source, duck, config={"table": "t"}).sync()
    for key in ("t/_delta_log/0.json", "t/day=1/b.csv"):
        client.put_object(Bucket=bucket.name, Key=key, Body=b"id\n2\n")
    assert "inside the lake table at /t" in project.run("sync").output
    assert duck.values("t", "id") == [1]


@pytest.mark.parametrize(
    ("name", "count"),
    [("v6_simplekeygen_nonhivestyle", 4), ("v6_trips_8i3d", 5), ("v8_trips_8i3u1d", 6)],
)
def test_hudi_in_s3(hudi_sample, in_s3, name, count):
    hudi_sample(name)
    assert in_s3({"format": "hudi"}) == (count, 0, 0)
    assert in_s3({"format": "hudi"}) == (0, 0, 0)

"""One Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.contract import FixData, field, types
from headrace.contract.conform import spell_moment
from headrace_connectors.files.settings import FileOptions

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 32_768


class ParquetFile:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path = path
        with self._opened() as file:
            self._schema = file.schema_arrow
            self.columns = self._schema.names
            self._int96 = [
                column.path
                for column in map(file.schema.column, range(len(file.schema)))
                if column.physical_type == "INT96" and column.path in self.columns
            ]
            groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        row_bytes = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=1)
        self._batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(row_bytes, 1)))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """At least one, so that a file with no rows still has its columns."""
        yield pa.RecordBatch.from_pylist([], self._schema)
        # Spark's timestamps span more years than nanoseconds can count, and are finer than
        # microseconds. Reading them in both units gives the whole value.
        with self._opened() as file, self._opened("ns") as finer:
            fractions = finer.iter_batches(self._batch_rows, columns=self._int96)
            for batch in file.iter_batches(self._batch_rows):
                fine = next(fractions) if self._int96 else batch
                for name in self._int96:
                    if (spelled := _to_the_nanosecond(batch[name], fine[name])) is not None:
                        place = self.columns.index(name)
                        batch = batch.set_column(place, field(name, types.TIMESTAMP), spelled)
                yield batch

    @contextmanager
    def _opened(self, int96_unit: Literal["us", "ns"] = "us") -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self._path,
                buffer_size=1 << 20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise FixData(
                "It is not a whole Parquet file.",
                "If it is still being written, the next sync will read it.",
                detail=str(error),
            ) from None


def _to_the_nanosecond(coarse: pa.Array, wrapped: pa.Array) -> pa.Array | None:
    """None where microseconds say it all."""
    micros = coarse.cast(pa.int64())
    rest = pc.subtract(wrapped.cast(pa.int64()), pc.multiply(micros, 1000))  # both wrap alike
    finer = pc.and_(pc.greater(rest, 0), pc.less(rest, 1000))
    if not finer.true_count:
        return None
    pairs = zip(micros.to_pylist(), pc.if_else(finer, rest, 0).to_pylist(), strict=True)
    moments = [
        None if us is None else spell_moment(us * 1000 + ns, "ns", zoned=False) for us, ns in pairs
    ]
    return pa.array(moments, pa.string())

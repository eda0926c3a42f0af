"""Between DataFrames and blocks, by way of Arrow."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from socialrec_spark.arrow import map_in_arrow
from socialrec_spark.blocks.matrix import Columns, Matrix, concatenate, deal
from socialrec_spark.blocks.parking import park, unpark
from socialrec_spark.blocks.spread import Blocks, Layout
from socialrec_spark.blocks.table import Table
from socialrec_spark.blocks.worker import tune_worker

_PARCEL_ROWS = 4_000_000
_BATCH_BYTES = 4 << 20
_NUMPY = {"int": np.int32, "bigint": np.int64, "float": np.float32, "double": np.float64, "array<float>": np.float32}


def to_columns(frame: DataFrame, layout: Layout, width: int = 0) -> Blocks[Columns]:
    """Send each row to the block of its `row` column. Array columns must have `width` entries."""
    count, parking = layout.count, layout.parking
    nothing = {
        name: np.empty((0, width) if kind.startswith("array") else 0, _NUMPY[kind]) for name, kind in frame.dtypes
    }

    def unpack(column: pa.Array) -> np.ndarray:
        if pa.types.is_list(column.type):
            return column.flatten().to_numpy().reshape(len(column), width)
        return column.to_numpy(zero_copy_only=False)

    def parcels(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for run in _runs(batches, _PARCEL_ROWS // max(1, width // 4)):
            entries = concatenate([{name: unpack(batch[name]) for name in nothing} for batch in run])
            for block, piece in deal(entries, count):
                yield pa.record_batch(
                    [pa.array([block], pa.int32()), pa.array([pickle.dumps(park(piece, parking), 5)])],
                    ["block", "piece"],
                )

    def opened(parcel: Row) -> tuple[int, int, Columns]:
        tune_worker()
        return parcel[0], parcel[1], unpark(pickle.loads(parcel[2]), last_use=True)

    packed = map_in_arrow(frame, parcels, "block int, piece binary").select("block", F.spark_partition_id(), "piece")
    received = layout.deliver(packed.rdd.map(opened))
    return received.map(lambda pieces: concatenate([nothing, *pieces]))


def _runs(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    run, held = [], 0
    for batch in batches:
        run.append(batch)
        held += batch.num_rows
        if held >= rows:
            yield run
            run, held = [], 0
    if run:
        yield run


def to_matrix(frame: DataFrame, layout: Layout, shape: tuple[int, int]) -> Matrix:
    """From a frame of `row`, `column` and any values."""
    return Matrix.pack(to_columns(frame, layout), shape)


def to_vectors(
    frame: DataFrame, layout: Layout, size: int, width: int, missing: float | np.ndarray = 0
) -> Blocks[np.ndarray]:
    """From a frame of `row` and `vector`. Rows that it lacks are filled with `missing`."""
    count = layout.count

    def place(ids: np.ndarray, mine: Columns) -> np.ndarray:
        vectors = np.full((len(ids), width), missing, np.float32)
        vectors[mine["row"] // count] = mine["vector"]
        return vectors

    return layout.ids(size).map(place, to_columns(frame.select("row", "vector"), layout, width))


def to_table(frame: DataFrame, layout: Layout, size: int, width: int, missing: float = 0) -> Table:
    return Table(to_vectors(frame, layout, size, width, missing), size, width)


def from_table(table: Table) -> DataFrame:
    """`row` and `vector`."""
    rows = table.layout.ids(table.size).map(lambda ids, vectors: {"row": ids, "vector": vectors}, table.own)
    return to_frame(rows, "row int, vector array<float>")


def to_frame(columns: Blocks[Columns], schema: str) -> DataFrame:
    """The columns that `schema` names, as in "user int, vector array<float>". NaN becomes null."""
    fields = [(name, kind) for name, kind in (field.split() for field in schema.split(","))]

    def arrow(array: np.ndarray, kind: str) -> pa.Array:
        flat = np.ascontiguousarray(array, _NUMPY[kind]).ravel()
        if array.ndim == 1:
            return pa.array(flat, mask=np.isnan(flat) if flat.dtype.kind == "f" else None)
        return pa.ListArray.from_arrays(np.arange(len(array) + 1, dtype=np.int32) * array.shape[1], flat)

    def slices(_: int, mine: Columns) -> Iterator[tuple[bytes]]:
        rows = _BATCH_BYTES // max(1, sum(mine[name][:1].nbytes for name, _ in fields))
        for start in range(0, len(mine[fields[0][0]]), rows):
            yield (pickle.dumps([mine[name][start : start + rows] for name, _ in fields], 5),)

    def batches(received: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for batch in received:
            for piece in batch[0]:
                arrays = pickle.loads(piece.as_buffer())
                yield pa.record_batch(
                    {name: arrow(array, kind) for array, (name, kind) in zip(arrays, fields, strict=True)}
                )

    pieces = columns.layout.spark.createDataFrame(columns.rdd(slices), "piece binary", verifySchema=False)
    return map_in_arrow(pieces, batches, schema)

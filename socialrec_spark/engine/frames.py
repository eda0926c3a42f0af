"""Between DataFrames and blocks, by way of Arrow."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from socialrec_spark.engine.blocks import Blocks, Partitioning
from socialrec_spark.engine.matrix import Columns, Matrix, concatenate, partition_by_row
from socialrec_spark.engine.mmap_store import from_mmap, to_mmap
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.spark.arrow import map_in_arrow
from socialrec_spark.spark.internals import tune_worker

_MESSAGE_ROWS = 4_000_000
_BATCH_BYTES = 4 << 20
_NUMPY = {"int": np.int32, "bigint": np.int64, "float": np.float32, "double": np.float64, "array<float>": np.float32}


def to_columns(frame: DataFrame, partitioning: Partitioning, width: int = 0) -> Blocks[Columns]:
    """Send each row to the block of its `row` column. Array columns must have `width` entries."""
    count, mmap_folder = partitioning.count, partitioning.mmap_folder
    nothing = {
        name: np.empty((0, width) if kind.startswith("array") else 0, _NUMPY[kind]) for name, kind in frame.dtypes
    }

    def unpack(column: pa.Array) -> np.ndarray:
        if pa.types.is_list(column.type):
            return column.flatten().to_numpy().reshape(len(column), width)
        return column.to_numpy(zero_copy_only=False)

    def messages(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tune_worker()
        for run in _runs(batches, _MESSAGE_ROWS // max(1, width // 4)):
            entries = concatenate([{name: unpack(batch[name]) for name in nothing} for batch in run])
            for block, piece in partition_by_row(entries, count):
                payload = pickle.dumps(to_mmap(piece, mmap_folder), 5)
                yield pa.record_batch({"block": pa.array([block], pa.int32()), "piece": [payload]})

    def opened(message: Row) -> tuple[int, int, Columns]:
        tune_worker()
        return message[0], message[1], from_mmap(pickle.loads(message[2]), last_use=True)

    packed = map_in_arrow(frame, messages, "block int, piece binary").select("block", F.spark_partition_id(), "piece")
    received = partitioning.deliver(packed.rdd.map(opened))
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


def to_matrix(frame: DataFrame, partitioning: Partitioning, shape: tuple[int, int]) -> Matrix:
    """From a frame of `row`, `column` and any values."""
    return Matrix.pack(to_columns(frame, partitioning), shape)


def to_table(
    frame: DataFrame, partitioning: Partitioning, size: int, width: int, missing: ArrayLike = 0
) -> VectorTable:
    """From a frame of `row` and `vector`. Rows that it lacks are filled with `missing`."""
    count = partitioning.count

    def place(ids: np.ndarray, mine: Columns) -> np.ndarray:
        vectors = np.full((len(ids), width), missing, np.float32)
        vectors[mine["row"] // count] = mine["vector"]
        return vectors

    given = to_columns(frame.select("row", "vector"), partitioning, width)
    return compute_table(partitioning.ids(size).map(place, given), size, width)


def from_table(table: VectorTable) -> DataFrame:
    """`row` and `vector`."""
    rows = table.partitioning.ids(table.size).map(lambda ids, vectors: {"row": ids, "vector": vectors}, table.own)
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

    pieces = columns.partitioning.spark.createDataFrame(columns.rdd(slices), "piece binary", verifySchema=False)
    return map_in_arrow(pieces, batches, schema)

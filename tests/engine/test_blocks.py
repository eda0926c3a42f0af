"""How values move between blocks: whole, in order, and once for each partition."""

import mmap
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs_of, shuffled_bytes

from socialrec_spark.engine import messages, spill
from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.frames import to_columns, to_frame
from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.one_task import in_one_task
from socialrec_spark.engine.vector_table import compute_table

ROWS, COLUMNS, WIDTH = 300, 2000, 32
MASK = np.random.default_rng(0).random((ROWS, COLUMNS)) < 0.2
VECTORS = np.random.default_rng(1).random((COLUMNS, WIDTH), np.float32)


def matrix_in(partitioning, mask):
    def entries(ids):
        rows, columns = np.nonzero(mask[ids])
        return {"row": ids[rows], "column": columns.astype(np.int32)}

    return Matrix.pack(partitioning.ids(len(mask)).map(entries), mask.shape).store()


def is_mapped(array):
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


@given(st.lists(st.lists(st.integers(0, 200_000), max_size=3), max_size=4), st.integers(0, 99))
def test_messages_survive_any_order_of_their_records(sizes, seed):
    sent = [[np.arange(size, dtype=np.float64) + sender for size in some] for sender, some in enumerate(sizes)]
    records = [record for sender, arrays in enumerate(sent) for record in messages.encode(7, sender, arrays)]
    random.Random(seed).shuffle(records)
    received = [arrays for _, arrays in messages.decode(records)]
    np.testing.assert_equal(received, sent)
    assert all(array.flags.writeable and array.flags.aligned for arrays in received for array in arrays)


def test_large_inputs_go_to_the_executors_own_folder_and_leave_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 300_000)
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},/another")
    records = [record for sender in (0, 1) for record in messages.encode(0, sender, VECTORS)]
    first, second = (value for _, value in messages.decode(records, may_spill=True))
    both = spill.joined([first, second])
    assert [is_mapped(array) for array in (first, second, both)] == [False, True, True]
    np.testing.assert_array_equal(both, np.vstack([VECTORS, VECTORS]))
    assert not list(tmp_path.iterdir())
    tmp_path.rmdir()
    with pytest.raises(FileNotFoundError):
        spill.joined([first, second])


def test_traffic_and_tasks_follow_the_partitions_and_not_the_blocks(spark):
    """Each of the two partitions needs nearly every vector, and has half of them already."""
    for count in (2, 16):
        partitioning = Partitioning(spark, count, broadcast_bytes=0)
        matrix = matrix_in(partitioning, MASK)
        table = compute_table(partitioning.ids(COLUMNS).map(lambda ids: VECTORS[ids]), COLUMNS, WIDTH)
        with jobs_of(spark) as jobs:
            fetched = matrix.blocks.map(lambda block, rows: (block.columns, rows), table.at(matrix)).collect()
        for columns, rows in fetched:
            np.testing.assert_array_equal(rows, VECTORS[columns])
        assert len(fetched) == count and matrix.blocks.rdd().getNumPartitions() == 2
        assert shuffled_bytes(spark, jobs) == pytest.approx(VECTORS.nbytes, rel=0.15)


def test_one_task_is_not_sent_a_shared_table_for_each_block(spark):
    partitioning = Partitioning(spark, 16, 10**6)
    stored, ids = partitioning.each(int).store(), partitioning.ids(COLUMNS)
    shared = partitioning.share(VECTORS).map(lambda table: table[:, 1:])
    with jobs_of(spark) as jobs:
        sums = in_one_task(
            partitioning, lambda: shared.map(lambda table, k, mine: k * table[mine].sum(), stored, ids).collect()
        )
    assert sums == pytest.approx([k * VECTORS[k::16, 1:].sum() for k in range(16)])
    assert shuffled_bytes(spark, jobs) < VECTORS.nbytes / 10


@pytest.mark.parametrize(("count", "partitions"), [(1, 2), (5, 2), (5, 3)])
def test_fetched_rows_give_the_product(spark, count, partitions):
    partitioning = Partitioning(spark, count, 0, partitions)
    links = matrix_in(partitioning, MASK[:40, :60])
    source = matrix_in(partitioning, MASK[:60, :9]).blocks.map(lambda block: block.rows())

    def product(theirs):
        (indptr, pointers, _), rows = theirs
        return [np.bincount(rows.take(some).indices, minlength=9) for some in np.split(pointers, indptr[1:-1])]

    for is_stored in (False, True):
        for block, found in enumerate(links.fetch_rows(source, is_stored).map(product).collect()):
            np.testing.assert_array_equal(found, (MASK[:40, :60].astype(int) @ MASK[:60, :9])[block::count])


def test_columns_make_the_round_trip_and_nan_is_null(spark):
    partitioning, schema = Partitioning(spark, 3, 0), "row int, big bigint, value double, vector array<float>"

    def columns(ids):
        values = np.where(ids % 2, np.nan, ids)
        return {"row": ids, "big": ids.astype(np.int64) + 2**60, "value": values, "vector": VECTORS[ids % COLUMNS]}

    given = partitioning.ids(20_000).map(columns)
    frame = to_frame(given, schema)
    assert frame.where("value IS NULL").count() == 10_000
    np.testing.assert_equal(to_columns(frame, partitioning, WIDTH).collect(), given.collect())

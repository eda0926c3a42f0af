"""The input kernel as a table with a row per column: the kernel's own rows, or Nyström features."""

from collections.abc import Sequence

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, FetchedRows, Matrix
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.kgr_gram import cosines, input_kernel, nystrom_map
from socialrec_spark.kernels.sparse import SparseRows, row_sums
from socialrec_spark.models.kgr.settings import KGRSettings

type Residuals = tuple[Matrix, Matrix]
"""The same residuals, with a row per block and with a row per column."""

_BYTES_PER_VALUE = 16  # of an exact kernel in a task, copies included


def is_exact(columns: int, settings: KGRSettings) -> bool:
    if columns > settings.exactColumns:
        return False
    if (megabytes := columns**2 * _BYTES_PER_VALUE >> 20) > settings.taskMegabytes:
        raise InputError(
            f"An exact kernel of {columns:,} columns needs about {megabytes:,} MB, above taskMegabytes = "
            f"{settings.taskMegabytes:,}. Lower exactColumns."
        )
    return True


def kernel_table(sources: Sequence[Residuals], exact: bool, settings: KGRSettings) -> VectorTable:
    """A second source, of people's ratings, makes a hybrid. A column without ratings gets zeros."""
    by_column = sources[0][1]
    size, beta, summed = by_column.shape[0], settings.beta, settings.variant == "hybrid_sum"
    landmarks = np.arange(size) if exact else _most_rated(by_column, settings.landmarks)

    def combine(block: Block, own: np.ndarray, personal: np.ndarray | None = None) -> np.ndarray:
        if personal is not None:
            own = beta * own + (1 - beta) * personal if summed else own * personal
        return own * (block.counts > 0)[:, None]

    rows = by_column.blocks.map(combine, *(_against(landmarks, *sides, settings) for sides in sources))
    if exact:
        return compute_table(rows, size, size)
    rows = rows.store(now=False)
    mapping = nystrom_map(_rows_at(landmarks, rows), settings.features)
    return compute_table(rows.map(np.matmul, rows.partitioning.share(mapping)), size, mapping.shape[1])


def cells_of(block: Block, vectors: np.ndarray) -> tuple[SparseRows, np.ndarray]:
    """`vectors` are the kernel table's rows at the block's columns."""
    return block.rows(block.indices), np.require(vectors, np.float32, ["C", "W"])


def _most_rated(by_column: Matrix, count: int) -> np.ndarray:
    def leaders(ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
        first = np.lexsort((ids, -counts))[:count]
        return np.stack([ids[first], counts[first]])

    ids, counts = leaders(*np.hstack(by_column.blocks.map(lambda block: leaders(block.ids, block.counts)).collect()))
    return np.sort(ids[counts > 0])


def _rows_at(ids: np.ndarray, rows: Blocks[np.ndarray]) -> np.ndarray:
    """A few rows of a distributed array, in the order of `ids`."""
    step = rows.partitioning.count
    parts = rows.map(lambda mine, block: mine[ids[ids % step == block] // step], rows.partitioning.each(int)).collect()
    return np.concatenate(parts)[np.argsort(np.argsort(ids % step, kind="stable"))]


def _against(landmarks: np.ndarray, by_block: Matrix, by_column: Matrix, settings: KGRSettings) -> Blocks[np.ndarray]:
    """The kernel between every column and the landmarks."""
    shift = np.float32(settings.residuals == "multiplicative" and not settings.centreRatios)
    shape = settings.kernel, settings.power, settings.width

    def positions(ids: np.ndarray) -> np.ndarray:
        return np.where(np.isin(ids, landmarks), np.searchsorted(landmarks, ids), -1).astype(np.int32)

    def of_landmarks(block: Block) -> SparseRows:
        found = positions(block.columns)[block.indices]
        return SparseRows(block.indptr, found, block["residual"] + shift).keep(found >= 0)

    def length(block: Block) -> np.ndarray:
        return np.sqrt(row_sums(block.indptr, np.square(block["residual"] + shift)))

    landmark_lengths = _rows_at(landmarks, by_column.blocks.map(length))

    def compare(block: Block, theirs: FetchedRows) -> np.ndarray:
        links, rows = theirs
        cosine = cosines(links.with_values(block["residual"] + shift), rows, length(block), landmark_lengths)
        found = positions(block.ids)
        cosine[found >= 0, found[found >= 0]] = 1
        return input_kernel(cosine, *shape)

    return by_column.blocks.map(compare, by_column.fetch_rows(by_block.blocks.map(of_landmarks)))

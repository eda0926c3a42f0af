"""What kernels that work a row at a time share: bounds, a binary search and a bounded heap."""

import numpy as np

from socialrec_spark.kernels.jit import helper
from socialrec_spark.kernels.sparse import SparseRows, row_sums


def reach(links: SparseRows, neighbour_rows: SparseRows, ids: int) -> np.ndarray:
    """For each row of `links`, a bound on the distinct ids in the rows of `neighbour_rows` that it points at."""
    visits = row_sums(links.indptr, np.diff(neighbour_rows.indptr)[links.indices]).astype(np.int64)
    return np.minimum(visits, ids)


def id_bound(*parts: SparseRows) -> int:
    return 1 + max(int(rows.indices.max(initial=0)) for rows in parts)


@helper
def span(rows: SparseRows, row: int) -> range:
    """A row's entries. Unsigned, which spares each look-up numba's check for a negative index."""
    return range(np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1]))


@helper
def seek(ordered: np.ndarray, low: int, high: int, key: int) -> int:
    """The first position from `low` to `high` whose value is not below `key`."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    return low


@helper
def _worse(score: float, key: int, other_score: float, other_key: int) -> bool:
    return score < other_score or (score == other_score and key > other_key)


@helper
def offer(scores: np.ndarray, keys: np.ndarray, score: float, key: int) -> None:
    """Keep the best in a heap that starts full of -inf, with the worst at its root. Lower keys win ties."""
    if not _worse(scores[0], keys[0], score, key):
        return
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores) and _worse(scores[child + 1], keys[child + 1], scores[child], keys[child]):
            child += 1
        if not _worse(scores[child], keys[child], score, key):
            break
        scores[at], keys[at] = scores[child], keys[child]
        at = child
    scores[at], keys[at] = score, key

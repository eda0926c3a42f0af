"""Working structures of one row at a time: a hash table of ids, a binary search and a bounded heap."""

import numpy as np

from socialrec_spark.kernels.jit import helper
from socialrec_spark.kernels.sparse import Rows, row_sums


def reach(links: Rows, lent: Rows) -> np.ndarray:
    """For each row of `links`, a bound on the distinct ids in the rows of `lent` that it points at."""
    visits = row_sums(links.indptr, np.diff(lent.indptr)[links.indices]).astype(np.int64)
    return np.minimum(visits, int(lent.indices.max(initial=0)) + 1)


def new_table(most: int) -> np.ndarray:
    """Rows of (id, position). Sized by one row's work, not by all ids, so that it stays in cache."""
    return np.empty((4 * most + 2, 2), np.int32)


@helper
def clear(table: np.ndarray, most: int) -> int:
    """Make room for `most` ids, and return the mask that `locate` needs."""
    size = 2
    while size < 2 * most:
        size *= 2
    for slot in range(size):
        table[slot, 0] = -1
    return size - 1


@helper
def locate(table: np.ndarray, mask: int, key: int) -> int:
    """The slot that holds `key`, or the free one where it belongs."""
    slot = (key * 0x9E3779B1 >> 15) & mask
    while table[slot, 0] != key and table[slot, 0] >= 0:
        slot = (slot + 1) & mask
    return slot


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

"""Inner products of factor vectors: at given pairs, and the highest per user."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scratch import offer, seek
from socialrec_spark.kernels.simd import lanes_for, load, padded, times, total
from socialrec_spark.kernels.sparse import SparseRows, row_indices

_USER_TILE, _ITEM_TILE, _RUN = 256, 512, 64  # a tile of scores fits the L2 cache


def dots(indptr: np.ndarray, indices: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """own[row] · other[index] for each entry."""
    products = np.zeros(len(indices), np.float32)
    if own.shape[1]:
        _dots(indptr, indices, padded(own), padded(other), products, lanes_for(own.shape[1]))
    return products


def biased_dots(indptr: np.ndarray, indices: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The same for vectors that start with a bias."""
    return own[row_indices(indptr), 0] + other[indices, 0] + dots(indptr, indices, own[:, 1:], other[:, 1:])


@kernel
def _dots(
    indptr: np.ndarray,
    indices: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    products: np.ndarray,
    lanes: tuple[int, ...],
) -> None:
    for row in range(len(indptr) - 1):
        vector = load(own, row, lanes)
        for entry in range(indptr[row], indptr[row + 1]):
            products[entry] = total(times(vector, load(other, indices[entry], lanes)))


def keep_highest(
    scores: np.ndarray, found: np.ndarray, users: np.ndarray, ids: np.ndarray, items: np.ndarray, excluded: SparseRows
) -> None:
    """Offer every item to each user's heap, except those in the user's sorted row of `excluded`. Exact."""
    user_lengths, lengths = np.linalg.norm(users, axis=1), np.linalg.norm(items, axis=1)
    order = np.argsort(-lengths, kind="stable")
    active = np.arange(len(users))
    buffer = np.empty(_USER_TILE * _ITEM_TILE, np.float32)
    for start in range(0, len(order), _ITEM_TILE):
        tile = order[start : start + _ITEM_TILE]
        # Cauchy-Schwarz: with the longest items first, a user is done once no later item can enter.
        active = active[user_lengths[active] * lengths[tile[0]] * 1.0001 >= scores[active, 0]]
        vectors, tile_ids = np.ascontiguousarray(items[tile].T), ids[tile]
        for first in range(0, len(active), _USER_TILE):
            rows = active[first : first + _USER_TILE]
            products = buffer[: len(rows) * len(tile)].reshape(len(rows), len(tile))
            np.matmul(users[rows], vectors, out=products)
            _scan(products, rows, tile_ids, excluded.indptr, excluded.indices, scores, found)


@kernel
def _scan(
    products: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray,
    indptr: np.ndarray,
    excluded: np.ndarray,
    scores: np.ndarray,
    found: np.ndarray,
) -> None:
    for k in range(len(rows)):
        row = rows[k]
        best, keys = scores[row], found[row]
        for start in range(0, len(ids), _RUN):
            run, floor, hopeful = products[k, start : start + _RUN], best[0], False
            for at in range(len(run)):  # no branch, so it is vectorised; most runs end here
                hopeful |= run[at] >= floor
            for at in range(len(run) if hopeful else 0):
                if run[at] >= best[0]:
                    place = seek(excluded, indptr[row], indptr[row + 1], ids[start + at])
                    if place == indptr[row + 1] or excluded[place] != ids[start + at]:
                        offer(best, keys, run[at], ids[start + at])

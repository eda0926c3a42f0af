"""Each user's highest inner products over all items, found without a user-by-item join."""

import numpy as np

from socialrec_spark.blocks.index import UNKNOWN
from socialrec_spark.blocks.matrix import Columns
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.scoring import keep_highest
from socialrec_spark.kernels.sparse import Rows

type Heaps = tuple[np.ndarray, np.ndarray]


def highest(users: Blocks[np.ndarray], items: Table, excluded: Blocks[Rows], count: int) -> Blocks[Heaps]:
    """Scores and items, a row per vector in `users`, in no order. Short lists are filled with -inf.

    Items whose vectors are NaN are passed over.
    """
    count = max(1, min(count, items.size))

    def offer(best: Heaps, vectors: np.ndarray, chunk: tuple[np.ndarray, np.ndarray], seen: Rows) -> Heaps:
        scores, found = best[0].copy(), best[1].copy()
        ids, rows = chunk
        offered = (ids != UNKNOWN) & ~np.isnan(rows[:, 0])
        keep_highest(scores, found, vectors, ids[offered], rows[offered], seen)
        return scores, found

    heaps = users.map(
        lambda rows: (np.full((len(rows), count), -np.inf, np.float32), np.zeros((len(rows), count), np.int32))
    )
    for turn, chunk in enumerate(items.chunks()):
        heaps = (heaps.store() if turn else heaps).map(offer, users, chunk, excluded)
    return heaps


def ranked(users: np.ndarray, heaps: Heaps) -> Columns:
    """Heaps as entries with `rank` and `score`."""
    scores, found = heaps
    order = np.lexsort((found, -scores))
    scores, found = np.take_along_axis(scores, order, 1), np.take_along_axis(found, order, 1)
    rows, places = np.nonzero(scores > -np.inf)
    return {"row": users[rows], "column": found[rows, places], "rank": places + 1, "score": scores[rows, places]}

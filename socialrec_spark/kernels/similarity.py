"""Each user's most similar users, pruned before they leave the kernel."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scratch import clear, locate, new_table, offer, reach, seek
from socialrec_spark.kernels.sparse import Rows, owners, row_sums

_DIGITS = 1e9  # similarities that differ only by rounding must tie


def deviations(indptr: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Each rating less its row's mean, in float64."""
    means = (row_sums(indptr, ratings) / np.maximum(np.diff(indptr), 1))[owners(indptr)]
    centred = ratings - means
    # Ratings are float32, so one that equals the mean may miss it in the last bit.
    centred[np.abs(centred) <= np.finfo(np.float32).eps * np.abs(means)] = 0
    return centred


def most_similar(
    users: np.ndarray,
    mine: Rows,
    raters: Rows,
    limit: int,
    min_overlap: int = 0,
    min_similarity: float = 0.0,
    normalise: bool = True,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """User, neighbour, similarity and overlap, for pairs above both thresholds.

    `mine` points at rows of `raters`. The similarity is the sum of products over shared items, divided,
    if `normalise`, by the two lengths over those same items.
    """
    bounds = np.where(np.diff(mine.indptr) > min_overlap, reach(mine, raters), 0)
    most = int(bounds.max(initial=0))
    scores = np.full((len(users), max(1, min(limit, most))), -np.inf)
    found, overlaps = np.zeros(scores.shape, np.int32), np.zeros(scores.shape, np.int32)
    work = new_table(most), np.empty(most, np.int32), np.empty((most, 4))
    _search(users, mine, raters, bounds, min_overlap, float(min_similarity), normalise, *work, scores, found, overlaps)
    filled = scores > -np.inf
    return np.repeat(users, filled.sum(1)), found[filled], scores[filled], overlaps[filled]


@kernel
def _search(
    users: np.ndarray,
    mine: Rows,
    raters: Rows,
    bounds: np.ndarray,
    min_overlap: int,
    min_similarity: float,
    normalise: bool,
    table: np.ndarray,
    met: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
    found: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    for row in range(len(users)):
        if bounds[row] == 0:
            continue
        mask, count = clear(table, bounds[row]), 0
        for entry in range(mine.indptr[row], mine.indptr[row + 1]):
            item, x = mine.indices[entry], mine.values[entry]
            for rating in range(raters.indptr[item], raters.indptr[item + 1]):
                other, y = raters.indices[rating], raters.values[rating]
                slot = locate(table, mask, other)
                if table[slot, 0] < 0:
                    table[slot, 0], table[slot, 1], met[count] = other, count, other
                    sums[count, 0], sums[count, 1], sums[count, 2], sums[count, 3] = 1.0, x * y, x * x, y * y
                    count += 1
                else:
                    at = table[slot, 1]
                    sums[at, 0] += 1
                    sums[at, 1] += x * y
                    sums[at, 2] += x * x
                    sums[at, 3] += y * y
        best, keys = scores[row], found[row]
        for at in range(count):
            if sums[at, 0] > min_overlap and met[at] != users[row]:
                similarity = sums[at, 1]
                if normalise:
                    lengths = np.sqrt(sums[at, 2] * sums[at, 3])
                    similarity = np.rint(similarity / lengths * _DIGITS) / _DIGITS if lengths > 0 else 0.0
                if similarity > min_similarity:
                    offer(best, keys, similarity, met[at])
        for k in range(len(best)):
            if best[k] > -np.inf:
                overlaps[row, k] = sums[table[locate(table, mask, keys[k]), 1], 0]


@kernel
def pair_similarity(pairs: Rows, mine: Rows, theirs: Rows) -> np.ndarray:
    """Pearson similarity of each row of `mine` with the rows of `theirs` that `pairs` names. Rows are sorted."""
    similarity = np.zeros(len(pairs.indices), np.float32)
    for row in range(len(pairs.indptr) - 1):
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            short, one, long, other = mine, np.int64(row), theirs, np.int64(pairs.indices[pair])
            if short.indptr[one + 1] - short.indptr[one] > long.indptr[other + 1] - long.indptr[other]:
                short, one, long, other = long, other, short, one
            at, end = long.indptr[other], long.indptr[other + 1]
            xy = xx = yy = 0.0
            for entry in range(short.indptr[one], short.indptr[one + 1]):
                at = seek(long.indices, at, end, short.indices[entry])
                if at < end and long.indices[at] == short.indices[entry]:
                    xy += short.values[entry] * long.values[at]
                    xx += short.values[entry] ** 2
                    yy += long.values[at] ** 2
            if xx * yy > 0:
                similarity[pair] = xy / np.sqrt(xx * yy)
    return similarity

"""Pool the ratings of the people whom each user is linked to, and keep the best-supported items."""

from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.hashing import draw
from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.scratch import id_bound, offer, reach, span
from socialrec_spark.kernels.sparse import SparseRows

_UNSEEN = np.float32(np.inf)
_SUMS = np.dtype([("raters", np.float32), ("weight", np.float32), ("total", np.float32)])


class Ties(NamedTuple):
    """Items with as many raters are chosen by a draw from these. Without, the lower id wins."""

    seed: int
    users: np.ndarray  # a hash for each row
    items: np.ndarray  # and for each item


def weighted_means(pooled: SparseRows) -> np.ndarray:
    """For each entry and channel of what `pool` gave: the weighted mean rating, or NaN without one."""
    total, weight = pooled.values["total"], pooled.values["weight"]
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)


def pool(
    users: np.ndarray,
    links: SparseRows,
    neighbour_rows: SparseRows,
    limit: int | None,
    *,
    channels: np.ndarray | None = None,
    channel_count: int = 1,
    wanted: SparseRows | None = None,
    excluded: SparseRows | None = None,
    by_total: np.ndarray | None = None,
    ties: Ties | None = None,
) -> SparseRows:
    """`links` holds weights and points at rows of `neighbour_rows`; `channels` says what kind each link is.

    A user gets their `wanted` items in order, then up to `limit` others that are not `excluded`: those with
    most raters, or else the highest totals under the channel weights `by_total`.
    The values have a column per channel, and the fields `raters`, `weight` (Σ |weight|) and `total` (Σ weight·rating).
    """
    channels = np.zeros(len(links.indices), np.int8) if channels is None else channels
    gains = None if by_total is None else links.values * by_total[channels]
    indptr, items, _ = top_items(users, links, neighbour_rows, limit, gains, wanted, excluded, ties)
    places = np.full(id_bound(neighbour_rows, SparseRows(indptr, items, items)), -1, np.int32)
    sums = np.empty((np.diff(indptr).max(initial=0), channel_count, 3))
    pooled = np.empty((len(items), channel_count, 3), np.float32)
    _add_up(links, channels, neighbour_rows, indptr, items, places, sums, pooled)
    return SparseRows(indptr, items, pooled.view(_SUMS)[:, :, 0])


def top_items(
    users: np.ndarray,
    links: SparseRows,
    neighbour_rows: SparseRows,
    limit: int | None,
    gains: np.ndarray | None,
    wanted: SparseRows | None = None,
    excluded: SparseRows | None = None,
    ties: Ties | None = None,
) -> SparseRows:
    """The items that `pool` keeps. With `gains`, one per link, those not `wanted` hold their Σ gain·rating."""
    nothing = SparseRows(np.zeros(len(users) + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    wanted, excluded = wanted or nothing, excluded or nothing
    ids = id_bound(neighbour_rows, wanted, excluded)
    reachable = reach(links, neighbour_rows, ids)
    quotas = reachable if limit is None else np.minimum(reachable, limit)
    room = int(quotas.sum()) + len(wanted.indices)
    found = SparseRows(np.zeros(len(users) + 1, np.int64), np.empty(room, np.int32), np.zeros(room, np.float32))
    gains = np.empty(0, np.float32) if gains is None else gains.astype(np.float32)
    reserved = (wanted.indptr, wanted.indices), (excluded.indptr, excluded.indices)
    work = np.full(ids, _UNSEEN, np.float32), np.empty(ids + 1, np.int32), np.empty(quotas.max(initial=0))
    seed, *hashes = ties or Ties(0, users, np.empty(0))
    user_hashes, item_hashes = (np.array(numbers, np.int32) for numbers in hashes)
    _choose(user_hashes, item_hashes, links, gains, neighbour_rows, reserved, quotas, seed, *work, *found)
    return SparseRows(found.indptr, found.indices[: found.indptr[-1]], found.values[: found.indptr[-1]])


@kernel
def _choose(
    user_hashes: np.ndarray,
    item_hashes: np.ndarray,
    links: SparseRows,
    gains: np.ndarray,
    neighbour_rows: SparseRows,
    reserved: tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    quotas: np.ndarray,
    seed: int,
    scores: np.ndarray,
    met: np.ndarray,
    heap: np.ndarray,
    indptr: np.ndarray,
    items: np.ndarray,
    totals: np.ndarray,
) -> None:
    """One number per item stays in cache, so the full sums are left to a second pass over the few that are kept."""
    written, by_raters = np.int64(0), len(gains) == 0
    wanted_starts, wanted = reserved[0]
    for row in range(len(user_hashes)):
        for entry in range(wanted_starts[row], wanted_starts[row + 1]):
            items[written] = wanted[entry]
            written += 1
        if quotas[row]:
            _mark(reserved, row, scores, -_UNSEEN)
            count = _score(links, gains, neighbour_rows, row, scores, met)
            _mark(reserved, row, scores, _UNSEEN)
            quota = min(quotas[row], count)
            best, chosen = heap[:quota], items[written : written + quota]
            for k in range(quota):
                best[k], chosen[k] = -np.inf if quota < count else scores[met[k]], met[k]
            for item in met[:count]:
                score, scores[item] = np.float64(scores[item]), _UNSEEN
                if quota < count and score + by_raters >= best[0]:
                    if by_raters and len(item_hashes):
                        score += draw(seed, user_hashes[row], item_hashes[item])
                    offer(best, chosen, score, item)
            for k in range(quota):
                totals[written + k] = best[k]
            written += quota
        indptr[row + 1] = written


@helper
def _mark(reserved: tuple[tuple[np.ndarray, np.ndarray], ...], row: int, scores: np.ndarray, mark: np.float32) -> None:
    for starts, ids in reserved:
        for entry in range(starts[row], starts[row + 1]):
            scores[ids[entry]] = mark


@helper
def _score(
    links: SparseRows, gains: np.ndarray, neighbour_rows: SparseRows, row: int, scores: np.ndarray, met: np.ndarray
) -> np.int64:
    """Score the unseen items that one user's links reach, list them in `met`, and return their number."""
    count, nothing, one = np.uint64(0), np.float32(0), np.float32(1)
    for link in range(links.indptr[row], links.indptr[row + 1]):
        gain = gains[link] if len(gains) else one
        for rating in span(neighbour_rows, links.indices[link]):
            item = np.uint32(neighbour_rows.indices[rating])
            is_new = scores[item] == _UNSEEN
            met[count] = item  # written every time, as a branch here could not be predicted
            count += np.uint64(is_new)
            scores[item] = (nothing if is_new else scores[item]) + (
                gain * np.float32(neighbour_rows.values[rating]) if len(gains) else one
            )
    return np.int64(count)


@kernel
def _add_up(
    links: SparseRows,
    channels: np.ndarray,
    neighbour_rows: SparseRows,
    indptr: np.ndarray,
    items: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
    pooled: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        first, end = indptr[row], indptr[row + 1]
        if first == end:
            continue
        for entry in range(first, end):
            places[items[entry]] = entry - first
            for channel in range(sums.shape[1]):
                for kind in range(3):
                    sums[entry - first, channel, kind] = 0
        for link in range(links.indptr[row], links.indptr[row + 1]):
            weight, channel = np.float64(links.values[link]), channels[link]
            for rating in span(neighbour_rows, links.indices[link]):
                at = places[np.uint32(neighbour_rows.indices[rating])]
                if at >= 0:
                    sums[at, channel, 0] += 1
                    sums[at, channel, 1] += abs(weight)
                    sums[at, channel, 2] += weight * neighbour_rows.values[rating]
        for entry in range(first, end):
            for channel in range(sums.shape[1]):
                for kind in range(3):
                    pooled[entry, channel, kind] = sums[places[items[entry]], channel, kind]
        for entry in range(first, end):
            places[items[entry]] = -1

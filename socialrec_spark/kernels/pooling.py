"""Pool the ratings of the people whom each user is linked to, and keep the best-supported items."""

from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.hashing import draw
from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scratch import clear, locate, new_table, offer, reach
from socialrec_spark.kernels.sparse import Rows


class Pooled(NamedTuple):
    """Items by user. The last three have a column per channel: Σ 1, Σ |weight| and Σ weight·rating."""

    indptr: np.ndarray
    items: np.ndarray
    raters: np.ndarray
    weight: np.ndarray
    total: np.ndarray

    def rows(self) -> Rows:
        return Rows(self.indptr, self.items, self.items)

    def means(self) -> np.ndarray:
        """The weighted mean rating, or NaN without one."""
        return np.divide(self.total, self.weight, out=np.full_like(self.total, np.nan), where=self.weight > 0)


def pool(
    users: np.ndarray,
    links: Rows,
    lent: Rows,
    limit: int | None,
    *,
    channels: np.ndarray | None = None,
    channel_count: int = 1,
    wanted: Rows | None = None,
    excluded: Rows | None = None,
    by_total: np.ndarray | None = None,
    seed: int = 0,
) -> Pooled:
    """`links` holds weights and points at rows of `lent`; `channels` says what kind each link is.

    A user gets their `wanted` items in order, then up to `limit` others that are not `excluded`: those with
    most raters, ties broken by a seeded hash, or else the highest totals under the channel weights `by_total`.
    """
    nothing = Rows(np.zeros(len(users) + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    wanted, excluded = wanted or nothing, excluded or nothing
    reachable = reach(links, lent)
    quotas = reachable if limit is None else np.minimum(reachable, limit)
    bounds = reachable + np.diff(wanted.indptr) + np.diff(excluded.indptr)
    most, room = int(bounds.max(initial=0)), int(quotas.sum()) + len(wanted.indices)
    indptr, items = np.zeros(len(users) + 1, np.int64), np.empty(room, np.int32)
    pooled = np.empty((3, room, channel_count), np.float32)
    _pool(
        users,
        links,
        np.zeros(len(links.indices), np.int8) if channels is None else channels,
        lent,
        (wanted.indptr, wanted.indices),
        (excluded.indptr, excluded.indices),
        np.empty(0) if by_total is None else by_total.astype(np.float64),
        seed,
        bounds,
        quotas,
        (new_table(most), np.empty(most, np.int32), np.empty((most, channel_count, 3))),
        (np.empty(most), np.empty(most, np.int32)),
        indptr,
        items,
        pooled,
    )
    return Pooled(indptr, items[: indptr[-1]], *pooled[:, : indptr[-1]])


@kernel
def _pool(
    users: np.ndarray,
    links: Rows,
    channels: np.ndarray,
    lent: Rows,
    wanted: tuple[np.ndarray, np.ndarray],
    excluded: tuple[np.ndarray, np.ndarray],
    by_total: np.ndarray,
    seed: int,
    bounds: np.ndarray,
    quotas: np.ndarray,
    work: tuple[np.ndarray, np.ndarray, np.ndarray],
    heap: tuple[np.ndarray, np.ndarray],
    indptr: np.ndarray,
    items: np.ndarray,
    pooled: np.ndarray,
) -> None:
    table, met, sums = work
    flat, stride = sums.reshape(-1), sums.shape[1] * 3
    written = 0
    for row in range(len(users)):
        mask, count = clear(table, bounds[row]), 0
        for starts, ids in (wanted, excluded):  # these take the first positions, so they are never candidates
            for entry in range(starts[row], starts[row + 1]):
                slot = locate(table, mask, ids[entry])
                if table[slot, 0] < 0:
                    table[slot, 0], table[slot, 1] = ids[entry], count
                    count += 1
        reserved = count
        for cell in range(count * stride):
            flat[cell] = 0
        for link in range(links.indptr[row], links.indptr[row + 1]):
            source, weight, channel = links.indices[link], np.float64(links.values[link]), channels[link]
            for rating in range(lent.indptr[source], lent.indptr[source + 1]):
                item = lent.indices[rating]
                slot = locate(table, mask, item)
                if table[slot, 0] < 0:
                    table[slot, 0], table[slot, 1], met[count] = item, count, item
                    for cell in range(count * stride, (count + 1) * stride):
                        flat[cell] = 0
                    count += 1
                cell = table[slot, 1] * stride + channel * 3
                flat[cell] += 1
                flat[cell + 1] += abs(weight)
                flat[cell + 2] += weight * lent.values[rating]

        first, quota = written, min(quotas[row], count - reserved)
        for entry in range(wanted[0][row], wanted[0][row + 1]):
            items[written] = wanted[1][entry]
            written += 1
        scores, chosen = heap[0][:quota], heap[1][:quota]
        for k in range(quota):
            scores[k], chosen[k] = -np.inf, met[reserved + k]
        if 0 < quota < count - reserved:
            for at in range(reserved, count):
                score = 0.0
                for channel in range(sums.shape[1]):
                    score += sums[at, channel, 2] * by_total[channel] if len(by_total) else sums[at, channel, 0]
                offer(scores, chosen, score if len(by_total) else score + draw(seed, users[row], met[at]), met[at])
        for k in range(quota):
            items[written] = chosen[k]
            written += 1
        for entry in range(first, written):
            at = table[locate(table, mask, items[entry]), 1]
            for channel in range(sums.shape[1]):
                for kind in range(3):
                    pooled[kind, entry, channel] = sums[at, channel, kind]
        indptr[row + 1] = written

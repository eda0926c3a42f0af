"""How good lists are, over the whole catalogue and every held-out user."""

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import to_columns
from socialrec_spark.blocks.matrix import Columns, concatenate, deal
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.kernels.choice import ndcg
from socialrec_spark.kernels.sparse import find, pair_keys
from socialrec_spark.models.training import COLD_BELOW, Training

_METRICS = "ndcg", "precision", "recall", "map", "hit_rate", "novelty"
_SEGMENTS = {"all": np.inf, "cold_users": COLD_BELOW, "users_0": 1}  # users with fewer training ratings than this


class ListScoring:
    """Each held-out item is a hit, whatever its rating."""

    def __init__(self, training: Training, held_out: DataFrame, top: int) -> None:
        self.training, self.top = training, top
        # Strangers share one row and one list, but each is scored in their own right.
        rows = training.space.encode(held_out).selectExpr(
            "_row AS row", "_column AS column", "xxhash64(user) AS person"
        )
        self.held = to_columns(rows, training.space.layout).store()
        self.raters, self.catalogue = (
            int(counts.map(np.count_nonzero).sum()) for counts in (training.user_counts, training.item_counts.own)
        )

    def figures(self, lists: Blocks[Columns]) -> list[tuple[str, str, float, int]]:
        """(segment, metric, value, users) for entries with `row`, `column`, `rank` and `popularity`."""
        top, raters, count = self.top, self.raters, lists.layout.count

        def totals(listed: Columns, held: Columns, known: np.ndarray) -> np.ndarray:
            rows, values = per_person(listed, held, top, raters)
            chosen = [values[known[rows // count] < below] for below in _SEGMENTS.values()]
            return np.array([[np.nansum(part, axis=0), np.isfinite(part).sum(axis=0)] for part in chosen])

        sums = lists.map(totals, self.held, self.training.user_counts).sum()
        found = [
            (segment, metric, float(total / users), int(counts[0]))
            for segment, (added, counts) in zip(_SEGMENTS, sums, strict=True)
            for metric, total, users in zip(_METRICS, added, counts, strict=True)
            if users
        ]
        return [*found, ("all", "coverage", self._items_shown(lists) / self.catalogue, int(sums[0, 1, 0]))]

    def _items_shown(self, lists: Blocks[Columns]) -> int:
        count = lists.layout.count
        shown = lists.map(
            lambda listed, held: np.unique(listed["column"][np.isin(listed["row"], held["row"])]), self.held
        )
        gathered = shown.map(lambda items: deal({"row": items}, count)).exchange()
        return int(gathered.map(lambda pieces: len(np.unique(concatenate(pieces)["row"]))).sum())


def per_person(listed: Columns, held: Columns, top: int, raters: int) -> tuple[np.ndarray, np.ndarray]:
    """Each held-out person's row, and their metrics. Novelty is −log2 of an item's share of the raters, or NaN."""
    _, first, person, sizes = np.unique(held["person"], return_index=True, return_inverse=True, return_counts=True)
    keys, wanted = (pair_keys(entries["row"], entries["column"]) for entries in (listed, held))
    order = np.argsort(keys)
    place, found = find(keys[order], wanted)
    finder, rank = person[found], listed["rank"][order[place[found]]]
    in_order = np.lexsort((rank, finder))
    finder, rank = finder[in_order], rank[in_order]
    hits_so_far = 1 + np.arange(len(rank)) - np.searchsorted(finder, finder)

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(finder, values, len(sizes))

    rows, depth, hits = held["row"][first], np.minimum(sizes, top), total()
    owners, owner = np.unique(listed["row"], return_inverse=True)
    bits = np.bincount(owner, -np.log2(listed["popularity"] / raters)) / np.bincount(owner)
    novelty = np.where(np.isin(rows, owners), np.append(bits, np.nan)[np.searchsorted(owners, rows)], np.nan)
    return rows, np.column_stack(
        [ndcg(finder, rank, depth), hits / top, hits / sizes, total(hits_so_far / rank) / depth, hits > 0, novelty]
    )

"""A search for neighbours meets every pair of an item's raters. These are the ways to keep that within a budget."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.errors import InputError
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.sparse import SparseRows, lowest_per_row, row_sums
from socialrec_spark.progress import note, step
from socialrec_spark.settings import Seeded

_LEAST_BUDGET = 2_000_000_000
_PEARSON_PER_RATING, _COSINE_PER_RATING = 330, 100  # saved models' lists depend on the second
_LEVELS, _LEVELS_PER_DOUBLING = 256, 8


class PairSettings(Seeded):
    pairBudget: int | None = Field(None, ge=1)
    """Most pairs of ratings to compare; past it neighbours are approximate. By default at least 2 billion, and
    for each rating 330 for Pearson neighbours and 100 for the lists' similar users and items."""

    def budget(self, ratings: int, per_rating: int = _PEARSON_PER_RATING) -> int:
        return self.pairBudget or max(_LEAST_BUDGET, per_rating * ratings)


def activity(counts: np.ndarray) -> np.ndarray:
    """A user's number of ratings on a logarithmic scale, so that the sum of two stands for the product."""
    return (_LEVELS_PER_DOUBLING * np.log2(np.maximum(counts, 1))).astype(np.uint8)


@dataclass(frozen=True)
class PairCut:
    """Two users are compared if their activities add up to `least`. With 0, all are."""

    least: int
    exact: int  # pairs of ratings, as are the next two
    budget: int
    compared: int


def cut_quiet_pairs(training: TrainingSet, min_overlap: int, settings: PairSettings) -> PairCut:
    """Leave out the pairs of users who are least likely to share enough items: those who both rate little."""

    def raters_met(block: Block, item_counts: np.ndarray) -> np.ndarray:
        met = row_sums(block.indptr, item_counts[block.indices, 0])
        by_level = np.bincount(activity(block.counts), met * (block.counts > min_overlap), _LEVELS)
        return np.append(by_level, met.sum())

    *by_level, exact = training.by_user.blocks.map(raters_met, training.item_counts().at(training.by_user)).sum()
    # Taking the mix of activities to be the same for every item, the pairs by the sum of their two activities.
    at_least = np.cumsum(np.convolve(by_level, by_level)[::-1])[::-1] / exact
    budget = settings.budget(training.count)
    least = int(np.count_nonzero(at_least > budget))
    if least and not at_least[least]:
        raise _too_small(budget, int(at_least[least - 1]) + 1)
    return PairCut(least, int(exact), budget, int(at_least[least]))


def sampled_raters(
    by_item: Matrix, counts: Blocks[np.ndarray], hashes: Blocks[np.ndarray], settings: PairSettings, search: str
) -> Blocks[SparseRows]:
    """Every rater of an item meets every rater that it keeps. It keeps as many as the budget allows.

    `counts` are the raters of all items, while `by_item` may leave out items that are not needed.
    It holds `value`, and `hashes` are those of its raters.
    """
    histograms = counts.map(lambda mine: np.unique(mine, return_counts=True)).collect()
    raters, items = np.concatenate(histograms, axis=1).astype(np.float64)
    budget, seed, kept = settings.budget(int(raters @ items), _COSINE_PER_RATING), settings.seed, None

    def work(most: float) -> int:
        return int(items @ (raters * np.minimum(raters, most)))

    if work(np.inf) > budget:
        if (kept := bisect_right(range(int(raters.max())), budget, key=work) - 1) < 2:
            raise _too_small(budget, work(2))
        step(
            f"{work(np.inf):,} pairs exceed the budget: items keep {kept:,} raters each, so neighbours are approximate"
        )
    sampled = int(items[raters > kept].sum()) if kept else 0
    note(f"{search}_pairs", {"exact": work(np.inf), "budget": budget, "raters_kept": kept, "items_sampled": sampled})

    def sample(block: Block, raters: np.ndarray) -> SparseRows:
        rows = block.rows(block["value"])
        # The draw is by user alone. Hot items then keep the same users, whose overlaps stay whole.
        return lowest_per_row(rows, uniform(seed, raters[block.columns])[block.indices], kept) if kept else rows

    return by_item.blocks.map(sample, hashes)


def _too_small(budget: int, needed: int) -> InputError:
    return InputError(f"pairBudget = {budget:,} is too small to compare any users; it needs at least {needed:,}.")

"""The item ridge: how much picking one item says about picking another. docs/methods.md has the formula."""

import numpy as np

from socialrec_spark.engine.matrix import Block, FetchedRows, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.features.neighbours.budget import PairSettings
from socialrec_spark.features.neighbours.cosine import cosine_neighbours
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.neighbour_ridge import link_weights
from socialrec_spark.kernels.sparse import SparseRows, among_lowest
from socialrec_spark.progress import stage

_NEIGHBOURS = 120
_PENALTY, _PENALTY_PER_RATER = 20.0, 0.3
_ACTIVITY_POWER = -0.3
_WORK_PER_RATER = 300  # neighbours' ratings that an item's regression may read, so the work is linear in the ratings
_LEAST_RATERS = 2  # of a target; an item with one would only be tied to all that its rater has
_MOST_TARGETS = 100  # of one item; it bounds the work for each of a user's ratings


@memoised
def item_ridge(training: TrainingSet, settings: PairSettings) -> Matrix:
    """Items by items, holding `weight`: what having the row's item adds to the score of the column's."""
    by_item, user_counts = training.ratings.by_item(), training.user_count_table()
    counts = training.item_counts(), user_counts
    targets = by_item.map(lambda block: block.keep(block.expand_rows(block.counts >= _LEAST_RATERS)))
    neighbours = cosine_neighbours(
        targets, training.ratings.counted_by_user, counts, training.ratings.hashes, _NEIGHBOURS, settings, "item"
    )

    def regress(links: Block, mine: SparseRows, theirs: FetchedRows) -> Block:
        raters = np.diff(mine.indptr)
        limits = _PENALTY + _PENALTY_PER_RATER * raters, _WORK_PER_RATER * (raters + 2)
        weights = link_weights(mine, theirs[0].with_values(links["weight"]), theirs[1], *limits)
        return links.with_values(weight=weights).keep(weights > 0)

    with stage("Item ridge"):
        median = _median_activity(training)

        def weighted(block: Block, activity: np.ndarray) -> SparseRows:
            """A user's weight enters a sum of squares as its root."""
            roots = np.maximum(activity[:, 0] / median, 1) ** (_ACTIVITY_POWER / 2)
            return block.rows(roots.astype(np.float32)[block.indices])

        columns = by_item.blocks.map(weighted, user_counts.at(by_item))
        by_target = neighbours.map(regress, columns, neighbours.fetch_rows(columns))
        return by_target.transpose().map(_strongest).store(sweep=True)


def _median_activity(training: TrainingSet) -> float:
    """Among users who have ratings."""
    counts = training.ratings.counted_by_user.blocks.map(lambda block: block.counts)
    histograms = counts.map(lambda mine: np.unique(mine[mine > 0], return_counts=True)).collect()
    ratings, users = np.concatenate(histograms, axis=1)
    return float(np.quantile(ratings, 0.5, weights=users, method="inverted_cdf"))


def _strongest(block: Block) -> Block:
    return block.keep(among_lowest(block.indptr, -block["weight"], _MOST_TARGETS))

"""What is popular, over all time and lately."""

import numpy as np

from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vector_table import VectorTable, table_of_rows
from socialrec_spark.features.timeline import Timeline, decayed
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.similarity import row_means
from socialrec_spark.kernels.sparse import row_indices, row_sums

HALF_LIVES = {"trending_short": 1 / 8, "trending": 1 / 2, "trending_long": 2.0}
"""For each signal of recent popularity, in periods of the timeline."""
USUAL_TREND = "trending"
TRENDS = *HALF_LIVES, "newness"


@memoised
def item_trends(training: TrainingSet, timeline: Timeline) -> VectorTable:
    """A column for each of TRENDS."""

    def trends(block: Block) -> np.ndarray:
        ages, oldest = timeline.ages(block["time"]), np.zeros(len(block.ids), np.float32)
        np.maximum.at(oldest, row_indices(block.indptr), ages)
        counts = [row_sums(block.indptr, decayed(ages, half_life)) for half_life in HALF_LIVES.values()]
        return np.column_stack([*counts, (block.counts > 0) / (1 + oldest)])

    return table_of_rows(training.ratings.by_item(), len(TRENDS), trends)


def present_popularity(training: TrainingSet, timeline: Timeline | None, popularity: VectorTable) -> VectorTable:
    """With times, an item's share of the ratings, summed over all half-lives and all time. NaN stays NaN."""
    if timeline is None:
        return popularity
    ages = timeline.ages(timeline.times)
    worth = np.array([1 / decayed(ages, half_life).mean() for half_life in HALF_LIVES.values()], np.float32)
    trends = item_trends(training, timeline).own
    return popularity.map(lambda counts, recent: counts + recent[:, : len(worth)] @ worth[:, None], trends)


def trending(training: TrainingSet, timeline: Timeline, signal: str, popularity: VectorTable) -> VectorTable:
    """One of HALF_LIVES, or NaN where `popularity` is."""
    column, trends = [TRENDS.index(signal)], item_trends(training, timeline).own
    return popularity.map(lambda counts, recent: recent[:, column] + 0 * counts, trends)


@memoised
def rater_activity(training: TrainingSet) -> VectorTable:
    """For each item, the geometric mean of its raters' numbers of ratings."""

    def mean(block: Block, ratings: np.ndarray) -> np.ndarray:
        return np.exp(row_means(block.indptr, np.log(ratings[block.indices, 0])))[:, None]

    by_item = training.ratings.by_item()
    return table_of_rows(by_item, 1, mean, training.user_count_table().at(by_item))

"""Each group's list: much-rated items that it has not rated, in the order of how many people may like them."""

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.index import UNKNOWN
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.models.kgr.grouping import grouped, groups_of
from socialrec_spark.models.kgr.relay import Answer
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.models.training import Training
from socialrec_spark.solvers.top import highest, ranked

_CANDIDATES_PER_PLACE = 3


def group_lists(training: Training, settings: KGRSettings, predict: Answer, count: int) -> DataFrame:
    """`group, rank, item, score, prediction, spread`. By predicted rating alone, obscure items would come first."""
    rated, low, high = grouped(training, settings).by_user, training.scale.low, training.scale.high
    ids = rated.layout.ids(rated.shape[0])
    everyone = ids.map(lambda mine: np.ones((len(mine), 1), np.float32))
    popular = highest(everyone, training.item_counts, rated.blocks.map(Block.rows), count * _CANDIDATES_PER_PLACE)
    found = Matrix.pack(ids.map(ranked, popular), rated.shape)
    candidates = found.map(lambda block: block.keep(block.row_ids != UNKNOWN)).store(now=False)

    def best(block: Block, predicted: Columns) -> Columns:
        liking = (predicted["prediction"] - low) / (high - low) if high > low else 1
        score = block["score"] * liking
        rank = block.places(-score, block["rank"]) + 1
        return block.holding(**predicted, score=score, rank=rank).keep(rank <= count).entries()

    values = "rank int", "score double", "prediction double", "spread double"
    entries = candidates.blocks.map(best, predict(candidates))
    lists = groups_of(training, settings).decode(entries, training.space.items, "item", *values)
    return lists.select("group", "rank", "item", "score", "prediction", "spread")

"""Each item's most similar items: those that the same people chose."""

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.matrix import Block, Columns
from socialrec_spark.engine.solvers.top import best_first
from socialrec_spark.engine.vocabulary import decode
from socialrec_spark.features.neighbours.budget import PairSettings
from socialrec_spark.features.neighbours.cosine import cosine_neighbours
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.base.lists import Audience


def similar_items_frame(training: TrainingSet, settings: PairSettings, top: int, audience: Audience) -> DataFrame:
    """`item, rank, similar_item, score`. Only items that the audience may be offered stand in `similar_item`."""
    ratings, items = training.ratings, training.vocabulary.items
    # A neighbour's score is divided by the root of its count, so an endless count rules it out.
    counts = (
        audience.popularity(training).map(lambda rows: np.nan_to_num(rows, nan=np.inf)),
        training.user_count_table(),
    )
    found = cosine_neighbours(ratings.by_item(), ratings.counted_by_user, counts, ratings.hashes, top, settings, "item")

    def ranked(block: Block) -> Columns:
        return best_first(block.with_values(score=block["weight"]), top)

    rows = decode(found.blocks.map(ranked), ("item", items), ("similar_item", items), "rank int", "score double")
    return rows.select("item", "rank", "similar_item", "score")

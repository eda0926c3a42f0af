"""Neighbours by inner products of sparse rows. With the two sides swapped, the same code finds similar items."""

import numpy as np
from pydantic import Field

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised_rows
from socialrec_spark.engine.solvers.top import top_k_product
from socialrec_spark.engine.vector_table import VectorTable, row_counts
from socialrec_spark.features.neighbours.pearson import PairSettings, sampled_raters
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.progress import stage

_SHRINKAGE = 10  # added to a neighbour's count, or those with one entry would be everyone's nearest
_SIMILAR_ITEMS = 30


class SimilarUserSettings(PairSettings):
    listNeighbours: int = Field(100, ge=1, le=10_000)
    """Similar users, by the items that they rated, whose own items are candidates for a list."""


@memoised_rows
def similar_users(training: TrainingSet, settings: SimilarUserSettings, only: Flags | None) -> Matrix:
    """Those who rated the same items."""
    rows, flipped = training.by_user.select_rows(only), training.ratings.by_item()
    return cosine_neighbours(rows, flipped, row_counts(training.by_user), settings.listNeighbours, settings, "user")


@memoised_rows
def similar_items(training: TrainingSet, settings: PairSettings, only: Flags | None) -> Matrix:
    """Those that the same users rated."""
    rows = training.ratings.by_item().select_rows(only)
    return cosine_neighbours(rows, training.by_user, training.item_counts(), _SIMILAR_ITEMS, settings, "item")


def cosine_neighbours(
    rows: Matrix, flipped: Matrix, counts: VectorTable, limit: int, settings: PairSettings, side: str
) -> Matrix:
    """On who rated what, whatever the ratings. Popular columns count less.

    `flipped` is the whole matrix, while `rows` may leave out those whose neighbours are not wanted.
    """

    def damped(block: Block, sizes: np.ndarray) -> Block:
        lengths = np.sqrt(sizes[block.indices, 0] + _SHRINKAGE)
        return block.with_values(value=block.expand_rows(block.counts) ** -0.25 / lengths)

    mine = rows.map(lambda block: block.with_values(value=block.expand_rows(block.counts) ** -0.5))
    return top_inner_products(mine, flipped.map(damped, counts.at(flipped)), limit, settings, side)


def top_inner_products(mine: Matrix, theirs: Matrix, limit: int, settings: PairSettings, side: str) -> Matrix:
    """For each row of `mine`, the columns of `theirs` with the highest positive `weight`. Both hold `value`."""
    with stage("Similar users and items"):
        return top_k_product(mine, "value", sampled_raters(theirs, "value", settings, side), limit).store(sweep=True)

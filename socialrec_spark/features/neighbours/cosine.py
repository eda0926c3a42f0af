"""Neighbours by inner products of sparse rows. With the two sides swapped, the same code finds similar items."""

import numpy as np
from pydantic import Field

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised_rows
from socialrec_spark.engine.solvers.top import top_k_product
from socialrec_spark.engine.vector_table import Sides
from socialrec_spark.engine.vocabulary import IdHashes
from socialrec_spark.features.neighbours.budget import PairSettings, sampled_raters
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
    rows = training.by_user.select_rows(only)
    flipped, counts = (
        training.ratings.by_item().named_by(rows, only),
        (training.user_count_table(), training.item_counts()),
    )
    return cosine_neighbours(rows, flipped, counts, training.ratings.hashes, settings.listNeighbours, settings, "user")


@memoised_rows
def similar_items(training: TrainingSet, settings: PairSettings, only: Flags | None) -> Matrix:
    """Those that the same users rated."""
    rows = training.ratings.by_item().select_rows(only)
    flipped = training.ratings.counted_by_user.named_by(rows, only)
    counts = training.item_counts(), training.user_count_table()
    return cosine_neighbours(rows, flipped, counts, training.ratings.hashes, _SIMILAR_ITEMS, settings, "item")


def cosine_neighbours(
    rows: Matrix, flipped: Matrix, counts: Sides, hashes: IdHashes, limit: int, settings: PairSettings, side: str
) -> Matrix:
    """On who rated what, whatever the ratings. Popular columns count less.

    `counts` are of the whole matrix's rows and columns. `rows` may leave out those whose neighbours are not wanted,
    and its transpose `flipped` the columns that they do not need.
    """

    def damped(block: Block, sizes: np.ndarray) -> Block:
        lengths = np.sqrt(sizes[:, 0] + _SHRINKAGE)[block.indices]
        weights = block.expand_rows(np.maximum(block.counts, 1) ** -0.25) / lengths
        return block.with_values(value=weights.astype(np.float32))

    mine = rows.map(lambda block: block.with_values(value=block.expand_rows(np.maximum(block.counts, 1) ** -0.5)))
    theirs = flipped.map(damped, counts[0].at(flipped))
    return top_inner_products(mine, theirs, counts[1].own, hashes, limit, settings, side)


def top_inner_products(
    mine: Matrix,
    theirs: Matrix,
    counts: Blocks[np.ndarray],
    hashes: IdHashes,
    limit: int,
    settings: PairSettings,
    side: str,
) -> Matrix:
    """For each row of `mine`, the columns of `theirs` with the highest positive `weight`. Both hold `value`."""
    with stage("Similar users and items"):
        onward = sampled_raters(theirs, counts, hashes.items if side == "item" else hashes.users, settings, side)
        return top_k_product(mine, "value", onward, limit).store(sweep=True)

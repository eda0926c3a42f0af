"""Pseudo-ratings: what a user's trustees and neighbours thought of items that the user has not rated."""

import numpy as np
from pydantic import Field

from socialrec_spark.blocks.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.kernels.sparse import owners, row_sums
from socialrec_spark.neighbours.borrowing import Borrowed, LendingSettings, borrow
from socialrec_spark.neighbours.pearson import NeighbourSettings

SCHEMA = "trust_rating float, trustees int, neighbour_rating float, neighbours int, rating float, weight float"


class PseudoSettings(NeighbourSettings, LendingSettings):
    trustWeight: float = Field(0.2, ge=0)
    """w1: the weight of a rating borrowed from trustees. 0 leaves trust out."""
    neighbourWeight: float = Field(0.1, ge=0)
    """w2: the weight of a rating borrowed from neighbours. 0 leaves them out."""
    fullNeighbours: int = Field(5, ge=1)
    """n: where this many neighbours rated an item, their opinion replaces the trustees'."""
    maxPseudoRatings: int = Field(20, ge=0)
    """Most pseudo-ratings per user: those with most raters behind them. 0 keeps them all."""
    maxPseudoWeight: float = Field(2.0, ge=0)
    """Most weight that one user's pseudo-ratings have together, in real ratings. 0 sets no cap."""
    influenceExponent: float = Field(0.5, ge=0, le=4)
    """Trustees count by their PageRank to this power. 0 weighs them equally."""
    divideByAllTrustees: bool = False
    """Use the paper's printed formula, in which a trustee who did not rate an item counts as a zero."""


def pseudo_ratings(
    ratings: Matrix, trustees: Matrix | None, neighbours: Matrix | None, settings: PseudoSettings
) -> Matrix:
    """Users by items, holding the columns of SCHEMA. `trustees` holds each trustee's share as `weight`."""
    similar = neighbours and neighbours.map(lambda block: block.holding(weight=block["similarity"]))
    borrowed = borrow([trustees, similar], ratings, "rating", settings)
    settings = PseudoSettings.within(settings)
    return Matrix.pack(borrowed.map(lambda theirs, mine: _fuse(theirs, mine, settings), ratings.blocks), ratings.shape)


def _fuse(borrowed: Borrowed, rated: Block, settings: PseudoSettings) -> Columns:
    pooled = borrowed.pool(settings.maxPseudoRatings or None, excluded=rated.rows())
    (trustees, neighbours), (by_trust, by_neighbours) = pooled.raters.T, pooled.means().T
    if settings.divideByAllTrustees:
        by_trust = np.where(trustees > 0, pooled.total[:, 0], np.nan)  # shares sum to 1 over all trustees
    blend = np.where(trustees > 0, np.minimum(neighbours / settings.fullNeighbours, 1), 1)
    weight = (1 - blend) * settings.trustWeight + blend * settings.neighbourWeight
    rows = owners(pooled.indptr)
    if cap := settings.maxPseudoWeight:
        weight *= (cap / np.maximum(row_sums(pooled.indptr, weight), cap))[rows]
    return {
        "row": rated.ids[rows],
        "column": pooled.items,
        "trust_rating": by_trust,
        "trustees": trustees.astype(np.int32),
        "neighbour_rating": by_neighbours,
        "neighbours": neighbours.astype(np.int32),
        "rating": (1 - blend) * np.nan_to_num(by_trust) + blend * np.nan_to_num(by_neighbours),
        "weight": weight,
    }


def with_pseudo(ratings: Matrix, pseudo: Matrix) -> Matrix:
    """Real ratings and pseudo-ratings in one matrix of `rating`, `weight` and `pseudo`."""

    def merge(real: Block, borrowed: Block) -> Columns:
        ones = np.ones(len(real.indices), np.float32)
        flags = np.ones(len(borrowed.indices), bool)
        return concatenate(
            [
                real.holding(rating=real["rating"], weight=ones, pseudo=ones == 0).entries(),
                borrowed.holding(rating=borrowed["rating"], weight=borrowed["weight"], pseudo=flags).entries(),
            ]
        )

    return Matrix.pack(ratings.blocks.map(merge, pseudo.blocks), ratings.shape)

"""Pseudo-ratings: what a user's trustees and neighbours thought of items that the user has not rated."""

from functools import partial

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.neighbours.pearson import NeighbourSettings, find_neighbours
from socialrec_spark.features.neighbours.rows import NeighbourRows, NeighbourRowSettings, fetch_neighbour_rows
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.pooling import Ties, weighted_means
from socialrec_spark.kernels.sparse import row_indices, row_sums
from socialrec_spark.progress import stage

SCHEMA = "trust_rating float, trustees int, neighbour_rating float, neighbours int, rating float, weight float"


class PseudoSettings(NeighbourSettings, NeighbourRowSettings, InfluenceSettings):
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


@memoised
def find_pseudo_ratings(training: TrainingSet, settings: PseudoSettings, only: Flags | None) -> Matrix:
    """Users by items, holding the columns of SCHEMA: for everyone, or `only` for the flagged users."""
    ratings, trustees, similar = training.by_user, None, None
    if settings.trustWeight:
        trustees = training.trust.shares(settings, settings.influenceExponent).select_rows(only)
    if settings.neighbourWeight:
        similar = find_neighbours(training, settings, only).map(lambda row: row.with_values(weight=row["similarity"]))
    with stage("Pseudo-ratings"):
        fetched = fetch_neighbour_rows([trustees, similar], ratings, "rating", training.ratings.hashes, settings)
        fused = fetched.map(partial(_fuse, settings), ratings.blocks, *training.ratings.hashes)
        return Matrix.pack(fused, ratings.shape).store(sweep=True)


def pseudo_frame(training: TrainingSet, settings: PseudoSettings) -> DataFrame:
    return training.vocabulary.decode(find_pseudo_ratings(training, settings, None).entries(), SCHEMA)


def _fuse(
    settings: PseudoSettings, theirs: NeighbourRows, rated: Block, users: np.ndarray, items: np.ndarray
) -> Columns:
    ties = Ties(settings.seed, users[rated.ids], items)
    pooled = theirs.pool(settings.maxPseudoRatings or None, excluded=rated.rows(), ties=ties)
    (trustees, neighbours), (by_trust, by_neighbours) = pooled.values["raters"].T, weighted_means(pooled).T
    if settings.divideByAllTrustees:
        by_trust = np.where(trustees > 0, pooled.values["total"][:, 0], np.nan)  # shares sum to 1 over all trustees
    blend = np.where(trustees > 0, np.minimum(neighbours / settings.fullNeighbours, 1), 1)
    weight = (1 - blend) * settings.trustWeight + blend * settings.neighbourWeight
    rows = row_indices(pooled.indptr)
    if cap := settings.maxPseudoWeight:
        weight *= (cap / np.maximum(row_sums(pooled.indptr, weight), cap))[rows]
    return {
        "row": rated.ids[rows],
        "column": pooled.indices,
        "trust_rating": by_trust,
        "trustees": trustees.astype(np.int32),
        "neighbour_rating": by_neighbours,
        "neighbours": neighbours.astype(np.int32),
        "rating": (1 - blend) * np.nan_to_num(by_trust) + blend * np.nan_to_num(by_neighbours),
        "weight": weight,
    }


def with_pseudo(ratings: Matrix, pseudo: Matrix) -> Matrix:
    """Real ratings and pseudo-ratings in one matrix of `rating`, `weight` and `pseudo`."""

    def label(is_pseudo: bool, block: Block) -> Block:
        weight = block["weight"] if is_pseudo else np.ones(len(block.indices), np.float32)
        return block.with_values(rating=block["rating"], weight=weight, pseudo=np.full(len(weight), is_pseudo))

    return ratings.map(partial(label, False)).union(pseudo.map(partial(label, True)))

"""Reputation: where a short walk along trust leads, if it starts from accounts that are taken to be real.

This is TrustRank (Gyöngyi, Garcia-Molina and Pedersen, 2004), stopped early as in SybilRank (Cao et al., 2012).
"""

from math import isqrt

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.frames import from_table
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.progress import stage

_HOPS = 7


def reputation_of(training: TrainingSet) -> VectorTable:
    """Two columns: the reputation, which sums to 1 unless there is no seed, and 1 for a seed. `training` keeps it."""
    if training.reputation is None:
        with stage("Reputation"):
            seeds = _seeds(training)
            walked = training.trust.whole.personalised_ranks(seeds, _HOPS)
            total = walked.column_mean(0) * walked.size or 1
            rows = walked.own.map(lambda ranks, is_seed: np.column_stack([ranks / total, is_seed]), seeds)
            training.reputation = compute_table(rows, walked.size, 2)
    return training.reputation


def reputation_frame(training: TrainingSet) -> DataFrame:
    """`user` and `reputation`."""
    rows = from_table(reputation_of(training)).selectExpr("row AS user", "CAST(vector[0] AS DOUBLE) AS reputation")
    return training.vocabulary.users.decode(rows, "user")


def _seeds(training: TrainingSet) -> Flags:
    vocabulary = training.vocabulary
    ids = vocabulary.partitioning.ids(vocabulary.users.size)
    if vocabulary.trusted is not None:
        return ids.map(lambda mine, named: named & (mine != UNKNOWN), vocabulary.user_flags(vocabulary.trusted))
    broadest = _broadest_raters(training)
    return ids.map(lambda mine: np.isin(mine, broadest))


def _broadest_raters(training: TrainingSet) -> np.ndarray:
    """Each item has one vote, which its raters share. Of the n raters who trust someone, the √n with most votes.

    No edge that an account receives counts, and more accounts that rate the same items only thin each other's votes.
    """
    by_user, most = training.by_user, isqrt(training.vocabulary.users.size)

    def leaders(block: Block, raters: np.ndarray, edges: Block, hashes: np.ndarray) -> tuple[int, np.ndarray]:
        votes = row_sums(block.indptr, 1 / raters[block.indices, 0])
        eligible = np.column_stack([-votes, hashes[block.ids], block.ids])[(votes > 0) & (edges.counts > 0)]
        return len(eligible), _first_rows(eligible, most)

    raters, edges = training.item_counts().at(by_user), training.trust.whole.trustees.blocks
    counts, found = zip(
        *by_user.blocks.map(leaders, raters, edges, training.ratings.hashes.users).collect(), strict=True
    )
    return _first_rows(np.concatenate(found), isqrt(sum(counts)))[:, -1].astype(np.int32)


def _first_rows(table: np.ndarray, count: int) -> np.ndarray:
    """In the order of the first column, then the second, and so on."""
    return table[np.lexsort(table.T[::-1])[:count]]

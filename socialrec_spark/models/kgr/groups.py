"""Groups of people, from trust or from the user's own table, and the ratings of those groups."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.frames import to_matrix
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vocabulary import IdHashes, Vocabulary, decode, draws
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.pooling import pool, weighted_means
from socialrec_spark.kernels.sparse import rank_in_row, row_indices
from socialrec_spark.models.kgr.settings import LEAST_POOLED, POOLED_PER_USER, KGRSettings
from socialrec_spark.progress import stage

_LARGEST_CAP = 1_000


@dataclass(frozen=True)
class Groups:
    """`members` has a row per group, and holds each member's `place`: a cap keeps the first."""

    vocabulary: Vocabulary
    index: IdIndex
    members: Matrix

    @classmethod
    def of_trust(cls, vocabulary: Vocabulary, trustees: Matrix | None, seed: int) -> Self:
        """Each user's own group: themselves, then those whom they trust, the strongest trust first."""

        def oneself(ids: np.ndarray) -> Columns:
            own = ids[ids != UNKNOWN]
            return {"row": own, "column": own, "strength": np.full(len(own), np.inf, np.float32)}

        size = vocabulary.users.size
        alone = Matrix.pack(vocabulary.partitioning.ids(size).map(oneself), (size, size))
        members = alone.union(trustees) if trustees else alone
        return cls(vocabulary, vocabulary.users, _placed(members, vocabulary, vocabulary.users, seed))

    @classmethod
    def of_table(cls, vocabulary: Vocabulary, table: DataFrame, seed: int) -> Self:
        """From distinct rows of `group` and `user`."""
        index = IdIndex.build(table.select("group"), vocabulary.partitioning)
        encoded = vocabulary.users.encode(index.encode(table, "group", "row"), "user", "column")
        links = encoded.selectExpr("row", "column", "1 AS strength")
        members = to_matrix(links, vocabulary.partitioning, (index.size, vocabulary.users.size))
        return cls(vocabulary, index, _placed(members, vocabulary, index, seed))

    @property
    def owned(self) -> bool:
        """Whether each group is one user's, and goes by that user's id."""
        return self.index is self.vocabulary.users

    def capped(self, size: int) -> Self:
        return replace(self, members=self.members.map(lambda block: block.keep(block["place"] < size)))

    def cap_for(self, counts: Blocks[np.ndarray], budget: int) -> int:
        """The largest size (at least 2) at which members' `counts` sum to at most `budget`; 0 if whole groups do."""

        def by_place(block: Block, fetched: np.ndarray) -> np.ndarray:
            return np.bincount(np.minimum(block["place"], _LARGEST_CAP), fetched[block.indices], _LARGEST_CAP + 1)

        totals = np.cumsum(self.members.blocks.map(by_place, self.members.fetch_vectors(counts)).sum())
        return 0 if totals[-1] <= budget else max(2, int((totals <= budget).sum()))

    def ratings(self, personal: Matrix) -> Matrix:
        """Each group's mean `rating` of every item that a member has rated."""

        def average(block: Block, neighbour_rows: FetchedRows) -> Columns:
            pooled = pool(block.ids, *neighbour_rows, None)
            means = weighted_means(pooled)[:, 0]
            return {"row": block.ids[row_indices(pooled.indptr)], "column": pooled.indices, "rating": means}

        neighbour_rows = self.members.fetch_rows(personal.blocks.map(lambda block: block.rows(block["rating"])))
        return Matrix.pack(self.members.blocks.map(average, neighbour_rows), (self.index.size, personal.shape[1]))

    def frame(self) -> DataFrame:
        """`group` and `user`."""
        return decode(self.members.entries(), ("group", self.index), ("user", self.vocabulary.users))


def _as_users(vocabulary: Vocabulary, groups: IdIndex) -> Vocabulary:
    """With groups in the place of users. Where each is a user's own it is the same one, whose hashes are known."""
    return vocabulary if groups is vocabulary.users else replace(vocabulary, users=groups, groups=None)


def _placed(links: Matrix, vocabulary: Vocabulary, groups: IdIndex, seed: int) -> Matrix:
    def place(block: Block, ties: np.ndarray) -> Block:
        return block.with_values(place=rank_in_row(block.indptr, -block["strength"], ties) - 1)

    of_groups = _as_users(vocabulary, groups).hashes().users
    return links.map(place, draws(links, IdHashes(of_groups, vocabulary.hashes().users), seed)).store(now=False)


def groups_of(training: TrainingSet, settings: KGRSettings) -> Groups:
    size, graph = settings.maxGroupSize, training.graph
    if size == 1:
        return Groups.of_trust(training.vocabulary, None, settings.seed)
    if training.vocabulary.groups is None and not settings.personal:
        graph = training.trust
    groups = _whole_groups(training, graph, settings.seed)
    return groups.capped(size) if size else groups


@memoised
def _whole_groups(training: TrainingSet, graph: TrustGraph | None, seed: int) -> Groups:
    if (given := training.vocabulary.groups) is not None:
        return Groups.of_table(training.vocabulary, given, seed)
    return Groups.of_trust(training.vocabulary, graph.trustees if graph else None, seed)


def settled_size(training: TrainingSet, settings: KGRSettings) -> int:
    if settings.maxGroupSize is not None or training.vocabulary.groups is not None:
        return settings.maxGroupSize or 0
    budget = max(LEAST_POOLED, POOLED_PER_USER * training.vocabulary.users.size)
    return groups_of(training, settings).cap_for(training.user_counts, budget)


def grouped(training: TrainingSet, settings: KGRSettings) -> TrainingSet:
    """The groups' ratings, as if each group were a user."""
    if settings.maxGroupSize == 1:
        return training
    return _group_ratings(
        training, KGRSettings(maxGroupSize=settings.maxGroupSize, seed=settings.seed, variant=settings.variant)
    )


@memoised
def _group_ratings(training: TrainingSet, settings: KGRSettings) -> TrainingSet:
    with stage("Group ratings"):
        groups, bounds = groups_of(training, settings), (training.scale.low, training.scale.high)
        vocabulary = _as_users(training.vocabulary, groups.index)
        return TrainingSet.build(vocabulary, groups.ratings(training.by_user).store(), None, bounds)

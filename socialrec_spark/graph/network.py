"""`Network`: the packed trust edges and each user's influence, which every fold and trial shares."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Self

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.demand import Flags, OnDemand
from socialrec_spark.blocks.frames import to_frame, to_table
from socialrec_spark.blocks.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.table import Table, row_counts
from socialrec_spark.graph.hops import friends_of_friends
from socialrec_spark.graph.pagerank import InfluenceSettings, page_rank
from socialrec_spark.progress import stage
from socialrec_spark.storage import SPARK_ERRORS

_ATTEMPTS = 3

type Keeper = Callable[[Callable[[], DataFrame]], DataFrame]
"""Gives the table that its argument computes, perhaps from storage."""


class Network:
    def __init__(self, space: Space, trustees: Matrix, keep: Keeper | None = None) -> None:
        """`trustees` has a row per truster, and holds `strength`."""
        self.space, self.trustees, self._keep = space, trustees, keep
        self.known_influence: dict[InfluenceSettings, Table] = {}
        self._two_hops = OnDemand()

    @classmethod
    def of(cls, space: Space, trust: DataFrame, keep: Keeper | None = None) -> Self:
        edges = space.pack_links(trust, "truster", "trustee", "CAST(strength AS FLOAT) AS strength")
        return cls(space, edges.store(now=False), keep)

    def frame(self) -> DataFrame:
        """`truster, trustee, strength`."""
        edges = to_frame(self.trustees.blocks.map(Block.entries), "row int, column int, strength float")
        return self.space.users.decode(edges.toDF("truster", "trustee", "strength"), "truster", "trustee")

    @cached_property
    def trusters(self) -> Matrix:
        return self.trustees.transpose().store(now=False)

    @cached_property
    def friends(self) -> Matrix:
        """Edges in either direction, so a mutual pair stands twice."""

        def join(*blocks: Block) -> Columns:
            return concatenate([block.entries() for block in blocks])

        return Matrix.pack(self.trustees.blocks.map(join, self.trusters.blocks), self.trustees.shape).store(now=False)

    @cached_property
    def degrees(self) -> Table:
        """Edges from and to each user."""
        return row_counts(self.friends)

    def two_hops(self, only: Flags | None = None) -> Matrix:
        return self._two_hops.rows(
            lambda asked: friends_of_friends(self.friends, self.degrees, asked).store(sweep=True), only
        )

    def influence(self, settings: InfluenceSettings) -> Table:
        settings = InfluenceSettings.within(settings)
        if settings not in self.known_influence:
            with stage("PageRank"):
                self.known_influence[settings] = self._influence(settings, _ATTEMPTS)
        return self.known_influence[settings]

    def _influence(self, settings: InfluenceSettings, attempts: int) -> Table:
        keep = self._keep if self._keep and not self.known_influence else lambda compute: compute()
        try:
            with ExitStack() as caches:
                ranks = self.space.users.encode(keep(lambda: self.ranks(settings, caches)), "user", "row")
                vectors = ranks.selectExpr("row", "array(CAST(pagerank AS FLOAT)) AS vector")
                return to_table(vectors, self.space.layout, self.space.users.size, 1)
        except SPARK_ERRORS as error:
            # Outside a job, Pregel's checkpoints are on the executors, and go with one that is lost.
            if attempts == 1 or "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" not in str(error):
                raise
            return self._influence(settings, attempts - 1)

    def ranks(self, settings: InfluenceSettings, caches: ExitStack) -> DataFrame:
        """`user` and `pagerank`, cheap to read until `caches` closes."""
        users = self.space.users
        # With a trustee's edges in one partition, a round sends each user one message, and not one per partition.
        entries = self.trusters.blocks.map(
            lambda block: {"src": block.column_ids, "dst": block.row_ids, **block.values}
        )
        edges = to_frame(entries, "src bigint, dst bigint, strength double")
        count = int(self.trustees.blocks.map(lambda block: len(block.indices)).sum())
        ranks = page_rank(edges, users.size, count, settings, durable=self._keep is not None)
        return users.decode(caches.enter_context(ranks), "user")

    def shares(self, settings: InfluenceSettings, exponent: float) -> Matrix:
        """`weight`: each trustee's share of their truster's trust, by influence to the power `exponent`."""
        weighted = settings.weightedTrust

        def weigh(block: Block, influence: np.ndarray | None = None) -> Block:
            weight = (
                np.ones(len(block.indices))
                if influence is None
                else influence[block.indices, 0] ** np.float64(exponent)
            )
            if weighted:
                weight = weight * block["strength"]
            return block.holding(weight=block.shares(weight))

        return self.trustees.map(weigh, *([self.influence(settings).at(self.trustees)] if exponent else []))

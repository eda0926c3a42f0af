"""`TrustGraph`: the packed trust edges and each user's influence, which every fold and trial shares."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.frames import to_frame, to_table
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised, memoised_rows
from socialrec_spark.engine.solvers.top import top_k_product
from socialrec_spark.engine.vector_table import VectorTable, row_counts
from socialrec_spark.engine.vocabulary import Vocabulary, decode
from socialrec_spark.features.graph.pagerank import InfluenceSettings, page_rank
from socialrec_spark.io.storage import SPARK_ERRORS
from socialrec_spark.kernels.sparse import lowest_per_row
from socialrec_spark.progress import stage

_ATTEMPTS = 3
_TWO_HOPS_KEPT = 50
_ONWARD = 200  # the least-connected friends of each friend, who weigh most; it bounds the work at a hub


@dataclass(eq=False)
class TrustGraph:
    vocabulary: Vocabulary
    trustees: Matrix  # a row per truster, holding `strength`
    durable: bool = False  # whether Pregel may leave checkpoints in the session's folder

    def frame(self) -> DataFrame:
        """`truster, trustee, strength`."""
        users = self.vocabulary.users
        return decode(self.trustees.entries(), ("truster", users), ("trustee", users), "strength float")

    @memoised
    def trusters(self) -> Matrix:
        return self.trustees.transpose().store(now=False)

    @memoised
    def friends(self) -> Matrix:
        """Edges in either direction, so a mutual pair stands twice."""
        return self.trustees.union(self.trusters()).store(now=False)

    @memoised
    def degrees(self) -> VectorTable:
        """Edges from and to each user."""
        return row_counts(self.friends())

    @memoised_rows
    def two_hops(self, only: Flags | None) -> Matrix:
        """The strongest of those two edges away, holding `weight`: their paths, each damped by the degrees along it."""
        damped = self.damped(self.friends(), -0.5)
        onward = damped.blocks.map(lambda block: lowest_per_row(block.rows(block["weight"]), -block["weight"], _ONWARD))
        return top_k_product(damped.select_rows(only), "weight", onward, _TWO_HOPS_KEPT).store(sweep=True)

    def damped(self, edges: Matrix, power: float) -> Matrix:
        """`weight`: 1 more than the degree of each edge's far end, to this power."""
        degrees = self.degrees().at(edges)
        return edges.map(lambda block, far: block.with_values(weight=(far[block.indices, 0] + 1) ** power), degrees)

    def table_of(self, ranks: DataFrame) -> VectorTable:
        """From rows of `user` and `pagerank`."""
        users = self.vocabulary.users
        vectors = users.encode(ranks, "user", "row").selectExpr("row", "array(CAST(pagerank AS FLOAT)) AS vector")
        return to_table(vectors, self.vocabulary.partitioning, users.size, 1)

    def ranks(self, settings: InfluenceSettings, caches: ExitStack) -> DataFrame:
        """`user` and `pagerank`, cheap to read until `caches` closes."""
        users = self.vocabulary.users
        # With a trustee's edges in one partition, a round sends each user one message, and not one per partition.
        entries = self.trusters().blocks.map(
            lambda block: {"src": block.column_ids, "dst": block.row_ids, **block.values}
        )
        edges = to_frame(entries, "src bigint, dst bigint, strength double")
        count = int(self.trustees.blocks.map(lambda block: len(block.indices)).sum())
        ranks = page_rank(edges, users.size, count, settings, self.durable)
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
            return block.with_values(weight=block.shares(weight))

        return self.trustees.map(weigh, *([influence_table(self, settings).at(self.trustees)] if exponent else []))


@memoised
def influence_table(graph: TrustGraph, settings: InfluenceSettings) -> VectorTable:
    """Each user's PageRank."""
    attempts = _ATTEMPTS
    while True:
        try:
            with stage("PageRank"), ExitStack() as caches:
                return graph.table_of(graph.ranks(settings, caches))
        except SPARK_ERRORS as error:
            # Outside a job, Pregel's checkpoints are on the executors, and go with one that is lost.
            if not (attempts := attempts - 1) or "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" not in str(error):
                raise

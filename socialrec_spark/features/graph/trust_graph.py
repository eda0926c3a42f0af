"""`TrustGraph`: the packed trust edges and each user's influence, which every fold and trial shares."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.frames import to_frame, to_table
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.engine.memo import memoised, memoised_rows
from socialrec_spark.engine.solvers.top import top_k_product
from socialrec_spark.engine.vector_table import VectorTable, counted_columns, row_counts
from socialrec_spark.engine.vocabulary import Vocabulary, decode
from socialrec_spark.features.graph.pagerank import SOURCE, InfluenceSettings, WarmStart, fits_graphx, page_rank
from socialrec_spark.features.graph.warm_start import warm_start
from socialrec_spark.io.storage import SPARK_ERRORS
from socialrec_spark.kernels.sparse import group, lowest_per_row
from socialrec_spark.progress import stage
from socialrec_spark.spark.background import in_background

_EDGES = "src bigint, dst bigint, strength double"
_ATTEMPTS = 3
_ROOM_TO_SPARE = 4
_FIRST_ROUNDS, _MANY_EDGES = 20, 2_000_000
_TWO_HOPS_KEPT = 50
_ONWARD = 200  # the least-connected friends of each friend, who weigh most; it bounds the work at a hub


@dataclass(eq=False)
class TrustGraph:
    vocabulary: Vocabulary
    trustees: Matrix  # a row per truster, holding `strength`
    durable: bool = False  # whether Pregel may leave checkpoints in the session's folder
    earlier_ranks: VectorTable | None = None  # of a like graph, for PageRank to go on from
    _whole: TrustGraph | None = None

    @property
    def whole(self) -> TrustGraph:
        """With the links to discounted accounts too. It is what PageRank ranks, and what a model saves."""
        return self._whole or self

    def counting(self, counted: VectorTable) -> TrustGraph:
        """An account for which `counted` has 0 keeps its own links, but is nobody's trustee or truster."""
        trustees, trusters = (
            counted_columns(links, counted).store(now=False) for links in (self.whole.trustees, self.whole.trusters())
        )
        graph = TrustGraph(self.vocabulary, trustees, _whole=self.whole)
        vars(TrustGraph)["trusters"].remember(graph, result=trusters)
        return graph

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
        first = self.damped(self.friends().select_rows(only), -0.5)
        second = self.damped(self.friends().named_by(first, only), -0.5)
        onward = second.blocks.map(lambda block: lowest_per_row(block.rows(block["weight"]), -block["weight"], _ONWARD))
        return top_k_product(first, "weight", onward, _TWO_HOPS_KEPT).store(sweep=True)

    def damped(self, edges: Matrix, power: float) -> Matrix:
        """`weight`: 1 more than the degree of each edge's far end, to this power."""
        degrees = self.degrees().at(edges)
        return edges.map(
            lambda block, far: block.with_values(weight=((far[:, 0] + 1) ** power)[block.indices]), degrees
        )

    def table_of(self, ranks: DataFrame) -> VectorTable:
        """From rows of `user` and `pagerank`."""
        users = self.vocabulary.users
        vectors = users.encode(ranks, "user", "row").selectExpr("row", "array(CAST(pagerank AS FLOAT)) AS vector")
        return to_table(vectors, self.vocabulary.partitioning, users.size, 1)

    @memoised
    def edge_count(self) -> int:
        return int(self.trustees.blocks.map(lambda block: len(block.indices)).sum())

    def ranks(self, settings: InfluenceSettings, caches: ExitStack) -> DataFrame:
        """`user` and `pagerank`, cheap to read until `caches` closes."""
        users, start = self.vocabulary.users, self._start(settings)
        if start and not start.rounds:
            total = start.masses.agg(F.sum("mass")).collect()[0][0]
            return users.decode(start.masses.select("id", F.col("mass") / total).toDF("user", "pagerank"), "user")
        # With a trustee's edges in one partition, a round sends each user one message, and not one per partition.
        edges = to_frame(self.trusters().blocks.map(_by_truster), _EDGES)
        ranks = page_rank(edges, users.size, self.edge_count(), settings, self.durable, start)
        return users.decode(caches.enter_context(ranks), "user")

    def personalised_ranks(self, seeds: Flags, hops: int) -> VectorTable:
        """PageRank whose walks start from the seeds, and end after at most `hops` edges. Strengths play no part."""

        def with_source(block: Block, is_seed: np.ndarray) -> Columns:
            ids = block.ids[is_seed]
            from_source = {"src": np.full_like(ids, SOURCE), "dst": ids, "strength": np.ones(len(ids), np.float32)}
            return concatenate([from_source, _by_truster(block)])

        def compute() -> VectorTable:
            size, settings = self.vocabulary.users.size, InfluenceSettings(pagerankRounds=hops + 1)
            edges = to_frame(self.trusters().blocks.map(with_source, seeds), _EDGES)
            with page_rank(edges, size, self.edge_count(), settings, self.durable, personalised=True) as ranks:
                rows = ranks.where(F.col("user") != SOURCE).selectExpr(
                    "int(user) AS row", "array(float(pagerank)) AS vector"
                )
                return to_table(rows, self.vocabulary.partitioning, size, 1)

        return _retried(compute)

    def _start(self, settings: InfluenceSettings) -> WarmStart | None:
        """Most graphs settle in far fewer rounds than the worst would. On a large one it pays to stop and look."""
        earlier = self.earlier_ranks
        start = warm_start(self.trustees, self.trusters(), earlier, settings) if earlier else None
        if start or settings.pagerankRounds <= 2 * _FIRST_ROUNDS or self.edge_count() < _MANY_EDGES:
            return start
        first = compute_influence(self, settings.replace(pagerankRounds=_FIRST_ROUNDS))
        return warm_start(self.trustees, self.trusters(), first, settings)

    def is_small(self) -> bool:
        """Whether other work can be cached beside PageRank's rounds without evicting them."""
        spark, users = self.vocabulary.partitioning.spark, self.vocabulary.users.size
        return fits_graphx(spark, _ROOM_TO_SPARE * users, _ROOM_TO_SPARE * self.edge_count())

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

        return self.trustees.map(
            weigh, *([influence_table(self.whole, settings).at(self.trustees)] if exponent else [])
        )


def _by_truster(block: Block) -> Columns:
    """GraphX sorts the edges this way, which is quick only where they nearly are."""
    order = group(block.indices, len(block.columns))[1]
    return {"src": block.column_ids[order], "dst": block.row_ids[order], "strength": block["strength"][order]}


@memoised
def influence_table(graph: TrustGraph, settings: InfluenceSettings) -> VectorTable:
    """Each user's PageRank."""
    return compute_influence(graph, settings)


def compute_influence(graph: TrustGraph, settings: InfluenceSettings) -> VectorTable:
    def compute() -> VectorTable:
        with stage("PageRank"), ExitStack() as caches:
            return graph.table_of(graph.ranks(settings, caches))

    return _retried(compute)


def _retried(compute: Callable[[], VectorTable]) -> VectorTable:
    attempts = _ATTEMPTS
    while True:
        try:
            return compute()
        except SPARK_ERRORS as error:
            # Outside a job, Pregel's checkpoints are on the executors, and go with one that is lost.
            if not (attempts := attempts - 1) or "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" not in str(error):
                raise


@contextmanager
def influence_under_way(
    graph: TrustGraph, settings: InfluenceSettings, compute: Callable[[], VectorTable]
) -> Iterator[None]:
    """Inside the block, only the steps that ask for `influence_table` wait for `compute`."""
    is_small = graph.is_small()
    with in_background(graph.vocabulary.partitioning.spark, compute) as table:
        influence_table.remember(graph, settings, result=table)
        if not is_small:
            table.result()
        yield

"""PageRank through GraphFrames."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.progress import step
from socialrec_spark.settings import Settings
from socialrec_spark.spark.internals import executor_storage_bytes, graphx_ranks, make_active, unpersist_labelled
from socialrec_spark.spark.jars import ensure_graphframes
from socialrec_spark.spark.session import task_slots

SOURCE = 0  # the index of no user
_LEAST_EDGES, _MOST_EDGES = 1_000_000, 15_000_000  # per partition
_BYTES_PER_EDGE, _BYTES_PER_VERTEX = 130, 180  # as Spark counts them, for the three rounds that it holds at once


class InfluenceSettings(Settings):
    damping: float = Field(0.85, gt=0, lt=1)
    """PageRank's damping factor."""
    pagerankRounds: int = Field(50, ge=1, le=200)
    """Rounds of PageRank. Each shrinks the error by at least the damping factor. A warm start, or a graph of
    millions of edges, runs fewer if its measured error is then as small."""
    weightedTrust: bool = False
    """Share a user's trust among their trustees by the strengths in the trust input."""


@dataclass(frozen=True)
class WarmStart:
    masses: DataFrame  # `id` and `mass`, which is a rank on the scale where a user whom nobody trusts has 1 − damping
    rounds: int  # that make them as exact as `pagerankRounds` would from nothing


@contextmanager
def page_rank(
    edges: DataFrame,
    size: int,
    edge_count: int,
    settings: InfluenceSettings,
    durable: bool,
    start: WarmStart | None = None,
    personalised: bool = False,
) -> Iterator[DataFrame]:
    """`user` and `pagerank`, summing to 1, for the vertices from 1 to below `size`. Cached inside the `with`.

    `edges` holds distinct long `src` and `dst`, and `strength`. With `durable`, checkpoints go to the session's
    checkpoint folder, which the caller must clear: GraphFrames leaves them there.
    If `personalised`, every walk starts from one more vertex, SOURCE, and the ranks are on no particular scale.
    """
    spark = edges.sparkSession
    ensure_graphframes(spark)
    make_active(spark)  # Pregel looks for this thread's session
    # Every round costs each partition several tasks, so a small graph is quickest in one.
    busy = min(task_slots(spark), 1 + edge_count // _LEAST_EDGES)
    partitions = busy * (1 + edge_count // (busy * _MOST_EDGES))
    vertices = spark.range(SOURCE if personalised else 1, size, numPartitions=partitions)
    if start:
        vertices, settings = start.masses.coalesce(partitions), settings.replace(pagerankRounds=start.rounds)
    edges, label = edges.coalesce(partitions), f"PageRank {uuid.uuid4().hex}"
    in_memory = not settings.weightedTrust and fits_graphx(spark, size, edge_count)
    if not (in_memory or settings.weightedTrust):
        step("The graph outgrows Spark's memory, so PageRank takes the slower route that spills to disk")
        edges = edges.withColumn("strength", F.lit(1.0))
    try:
        with _labelled_rdds(spark, label):
            ranks = (
                by_graphx(vertices, edges, settings, personalised).select("id", F.col("rank") / (size - 1))
                if in_memory
                else by_pregel(vertices, edges, settings, durable, personalised)
            )
        yield ranks.toDF("user", "pagerank")
    finally:
        unpersist_labelled(spark, label)


def fits_graphx(spark: SparkSession, vertices: int, edges: int) -> bool:
    """GraphX caches in memory only. Once a round is evicted, each later one takes twice as long as the last."""
    return edges * _BYTES_PER_EDGE + vertices * _BYTES_PER_VERTEX <= executor_storage_bytes(spark)


def by_graphx(
    vertices: DataFrame, edges: DataFrame, settings: InfluenceSettings, personalised: bool = False
) -> DataFrame:
    """`id` and `rank`, whose mean is 1. Both routes go on from the vertices' `mass`, if they have one."""
    from graphframes import GraphFrame  # over a second to import, which every Python worker would pay

    graph = GraphFrame(vertices.select("id"), edges.select("src", "dst"))
    start = vertices if "mass" in vertices.columns else None
    return graphx_ranks(graph, settings.pagerankRounds, 1 - settings.damping, start, SOURCE if personalised else None)


def by_pregel(
    vertices: DataFrame,
    edges: DataFrame,
    settings: InfluenceSettings,
    durable: bool = False,
    personalised: bool = False,
) -> DataFrame:
    """What dangling vertices hold is dropped. Scaling to 1 at the end is the same as spreading it evenly."""
    from graphframes import GraphFrame
    from graphframes.lib import Pregel

    given = edges.groupBy("src").agg(F.sum("strength").alias("given"))
    shares = edges.join(given, "src", "inner").select("src", "dst", (F.col("strength") / F.col("given")).alias("share"))
    received = settings.damping * F.coalesce(Pregel.msg(), F.lit(0.0))
    restarts = (F.col("id") == SOURCE).cast("double") if personalised else F.lit(1.0)
    masses = (
        GraphFrame(vertices.withColumnRenamed("mass", "start"), shares)
        .pregel.setMaxIter(settings.pagerankRounds)
        .setUseLocalCheckpoints(not durable)
        .required_edge_columns("share")
        .withVertexColumn(
            "mass",
            F.col("start") if "mass" in vertices.columns else restarts,
            (1 - settings.damping) * restarts + received,
        )
        .sendMsgToDst(Pregel.src("mass") * Pregel.edge("share"))
        .aggMsgs(F.sum(Pregel.msg()))
        .run()
    )
    ranks = masses.select("id", F.col("mass") / masses.agg(F.sum("mass")).first()[0])
    masses.unpersist()
    return ranks


@contextmanager
def _labelled_rdds(spark: SparkSession, label: str) -> Iterator[None]:
    """RDDs that this thread makes meanwhile name `label` as their origin."""
    context = spark.sparkContext
    before = context.getLocalProperty("callSite.short")
    context.setLocalProperty("callSite.short", label)
    try:
        yield
    finally:
        context.setLocalProperty("callSite.short", before)  # type: ignore[arg-type]

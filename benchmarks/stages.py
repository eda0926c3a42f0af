"""Pearson neighbours and trust-group ratings beside the same results in Spark SQL, and the routes to PageRank."""

import networkx as nx
import pandas as pd
from graphframes import GraphFrame
from harness import Bench, cached, session, timed
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

import socialrec_spark as socialrec
from socialrec_spark.features.graph.pagerank import InfluenceSettings, by_graphx, by_pregel
from socialrec_spark.spark.jars import ensure_graphframes

_CAP = 20


def sql_neighbours(ratings: DataFrame) -> DataFrame:
    """Each pair is joined once, users with too few ratings are dropped first, and the result is mirrored."""
    user = Window.partitionBy("user")
    centred = ratings.select(
        "user", "item", (F.col("rating") - F.avg("rating").over(user)).alias("x"), F.count("*").over(user).alias("n")
    )
    mine = centred.where("n > 3").drop("n")
    theirs = mine.toDF("neighbour", "item", "y").hint("shuffle_hash")
    sums = mine.join(theirs, "item").where("user < neighbour").groupBy("user", "neighbour")
    similarity = F.expr("rint(try_divide(sum(x * y), sqrt(sum(x * x) * sum(y * y))) * 1e9) / 1e9")
    pairs = sums.agg(similarity.alias("similarity"), F.count("*").alias("overlap")).where(
        "overlap > 3 AND similarity > 0.5"
    )
    both = pairs.selectExpr("stack(2, user, neighbour, neighbour, user) AS (user, neighbour)", "similarity", "overlap")
    place = F.row_number().over(user.orderBy(F.desc("similarity"), "neighbour"))
    return both.withColumn("place", place).where("place <= 30").drop("place")


def sql_trust_ratings(ratings: DataFrame, trust: DataFrame) -> DataFrame:
    neighbour_rows = ratings.toDF("trustee", "item", "rating").hint("shuffle_hash")
    offers = trust.toDF("user", "trustee").join(neighbour_rows, "trustee").groupBy("user", "item")
    pooled = offers.agg(F.avg("rating").alias("trust_rating"), F.count("*").alias("trustees"))
    place = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("trustees"), F.xxhash64("user", "item")))
    unrated = pooled.join(ratings.hint("shuffle_hash"), ["user", "item"], "left_anti")
    return unrated.withColumn("place", place).where(f"place <= {_CAP}").drop("place")


def _digest(frame: DataFrame, *columns: str) -> tuple:
    """Equal for equal results. Computing it reads every row."""
    return tuple(frame.agg(F.count("*"), F.sum(F.xxhash64(*map(F.expr, columns)) % 1_000_003)).first())


def _inputs(bench: Bench) -> tuple[DataFrame, DataFrame]:
    """By default generated data in the proportions of Epinions."""
    spark, size = session(), bench.ratings
    data = bench.real or bench.generated(
        spark, socialrec.Sample(size * 10 // 135, size * 10 // 47, size, size * 3 // 4)
    )
    return cached(spark, data / "train.parquet"), cached(spark, data / "trust.parquet")


def neighbours(bench: Bench) -> None:
    ratings, _ = _inputs(bench)
    columns = "user", "neighbour", "CAST(overlap AS INT)", "CAST(similarity * 1e4 + 0.123 AS INT)"
    results = bench.race(
        "Pearson neighbours",
        lambda: _digest(socialrec.pearson_neighbours(ratings), *columns),
        {"Spark SQL": lambda: _digest(sql_neighbours(ratings), *columns)},
    )
    print("  rows and checksum:", results)


def sampled_neighbours(bench: Bench) -> None:
    """How many of the true neighbours survive a budget that is too small."""
    ratings, _ = _inputs(bench)
    pairs = int(ratings.groupBy("item").count().agg(F.sum(F.pow("count", 2))).first()[0])
    exact = socialrec.pearson_neighbours(ratings, pairBudget=pairs).cache()
    for share in (0.5, 0.25, 0.1):
        sampled = socialrec.pearson_neighbours(ratings, pairBudget=int(pairs * share))
        kept = exact.join(sampled, ["user", "neighbour"], "left_semi").count() / exact.count()
        print(f"A budget of {share:.0%} of {pairs:,} pairs keeps {kept:.0%} of the true neighbours")


def trust_ratings(bench: Bench) -> None:
    ratings, trust = _inputs(bench)
    settings = {"influenceExponent": 0, "maxPseudoRatings": _CAP, "maxLent": 10**9}
    # The two break ties at the cap by different hashes, so they agree on each user's counts of trustees.
    columns = "user", "CAST(trustees AS INT)"
    results = bench.race(
        "Trust-group ratings",
        lambda: _digest(socialrec.trust_group_ratings(ratings, trust, **settings), *columns),
        {"Spark SQL": lambda: _digest(sql_trust_ratings(ratings, trust), *columns)},
    )
    print("  rows and checksum:", results)


def pagerank(bench: Bench) -> None:
    """Each route, at the cheapest of its settings that comes within 1e-4 (L1) of NetworkX."""
    _, trust = _inputs(bench)
    ensure_graphframes(trust.sparkSession)
    edges = (
        trust.selectExpr("CAST(truster AS LONG) AS src", "CAST(trustee AS LONG) AS dst", "1.0D AS strength")
        .repartition(2, "dst")
        .cache()
    )
    vertices = edges.select(F.explode(F.array("src", "dst")).alias("id")).distinct().repartition(2).cache()
    graph = nx.from_pandas_edgelist(edges.toArrow().to_pandas(), "src", "dst", create_using=nx.DiGraph)
    truth = pd.Series(nx.pagerank(graph, tol=1e-13, max_iter=500))
    routes = {
        "fixed rounds": (lambda n: by_graphx(vertices, edges, InfluenceSettings(pagerankRounds=n)), [35, 40, 50]),
        "tol": (lambda tol: GraphFrame(vertices, edges).pageRank(0.15, tol=tol).vertices, [1e-5, 1e-6]),
        "Pregel": (lambda n: by_pregel(vertices, edges, InfluenceSettings(pagerankRounds=n)), [40, 50]),
    }
    for name, (route, settings) in routes.items():
        for setting in settings:
            seconds, found = timed(
                lambda route=route, setting=setting: route(setting).toDF("id", "rank").toArrow().to_pandas()
            )
            ranks = found.set_index("id")["rank"]
            if (error := (ranks / ranks.sum() - truth).abs().sum()) <= 1e-4:
                break
        print(f"PageRank by {name} ({setting}): {seconds:.1f} s, L1 error {error:.1e}", flush=True)

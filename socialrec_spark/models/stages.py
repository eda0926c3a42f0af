"""Each shared stage on its own, from DataFrames to a DataFrame. Keyword arguments are TrustWMF's settings."""

from contextlib import ExitStack
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import from_table
from socialrec_spark.blocks.space import Space
from socialrec_spark.graph.network import Network
from socialrec_spark.models.columns import require_columns
from socialrec_spark.models.params import ColumnSettings
from socialrec_spark.models.preparing import cleaned, pack_as_given, prepare
from socialrec_spark.models.trust_wmf import TrustWMFSettings, pseudo_frame
from socialrec_spark.neighbours.pearson import neighbours_frame


def influence(trust: DataFrame, ratings: DataFrame | None = None, **settings: Any) -> DataFrame:
    """`user, pagerank`, summing to 1 over everyone in either input."""
    chosen = TrustWMFSettings.parse(settings)
    pairs = None if ratings is None else ratings.drop("rating")  # only who rated matters here
    with cleaned(pairs, trust, ColumnSettings(), chosen.but(feedback="implicit")) as inputs:
        edges = inputs.trust
        assert edges is not None
        raters = edges.selectExpr("truster AS user", "0 AS item") if inputs.ratings is None else inputs.ratings
        space = Space.of(chosen, inputs.count("ratings", "trust"), raters, edges)
        ranks = from_table(Network.of(space, edges).influence(chosen))
    return space.users.decode(
        ranks.select(F.col("row").alias("user"), F.col("vector")[0].cast("double").alias("pagerank")), "user"
    )


def pearson_neighbours(ratings: DataFrame, **settings: Any) -> DataFrame:
    """`user, neighbour, similarity, overlap`."""
    chosen = TrustWMFSettings.parse(settings)
    require_columns(ratings, ["user", "item", "rating"])
    training, faults = pack_as_given(ratings.select("user", "item", "rating"), chosen)
    with ExitStack() as caches:
        if faults:  # most tables need no cleaning, which would take longer than the search
            training = prepare(caches.enter_context(cleaned(ratings, None, ColumnSettings(), chosen)), chosen)
        return neighbours_frame(training.space, training.neighbours(chosen))


def pseudo_ratings(ratings: DataFrame, trust: DataFrame, **settings: Any) -> DataFrame:
    """`user, item, trust_rating, trustees, neighbour_rating, neighbours, rating, weight`."""
    chosen = TrustWMFSettings.parse(settings)
    with cleaned(ratings, trust, ColumnSettings(), chosen) as inputs:
        return pseudo_frame(prepare(inputs, chosen), chosen)


def trust_group_ratings(ratings: DataFrame, trust: DataFrame, **settings: Any) -> DataFrame:
    """`user, item, trust_rating, trustees`: what a user's trustees thought of items that the user has not rated."""
    return pseudo_ratings(ratings, trust, **settings, neighbourWeight=0).select(
        "user", "item", "trust_rating", "trustees"
    )

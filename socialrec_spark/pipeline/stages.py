"""Each shared stage on its own, from DataFrames to a DataFrame. Keyword arguments are TrustWMF's settings."""

from typing import Any, cast

from pyspark.sql import DataFrame

from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.features.graph.trust_graph import TrustGraph, influence_table
from socialrec_spark.features.neighbours.pearson import neighbours_frame
from socialrec_spark.features.neighbours.pseudo import pseudo_frame
from socialrec_spark.features.preparing import pack_as_given, pack_graph, prepare
from socialrec_spark.features.reputation.discounting import discounted
from socialrec_spark.features.reputation.trust_rank import reputation_frame
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import by_id
from socialrec_spark.models.base.columns import ColumnSettings, cleaned, require_columns
from socialrec_spark.models.trust_wmf import TrustWMFSettings


def influence(trust: DataFrame, ratings: DataFrame | None = None, **settings: Any) -> DataFrame:
    """Rank users by PageRank (Brin and Page, 1998) on the trust graph.

    Args:
        trust: `truster, trustee`, and perhaps `strength`.
        ratings: `user, item`, whose users are ranked too.
        **settings: Settings of `TrustWMF`, such as `damping` and `pagerankRounds`.

    Returns:
        `user, pagerank`, summing to 1 over everyone in either input.
    """
    chosen = TrustWMFSettings.parse(settings)
    pairs = None if ratings is None else ratings.drop("rating")  # only who rated matters here
    with cleaned(pairs, trust, ColumnSettings(), chosen.replace(feedback="implicit")) as inputs:
        edges = inputs.trust
        assert edges is not None
        users, no_items = inputs.distinct("user", "ratings", "trust"), edges.sparkSession.range(0)
        vocabulary = Vocabulary.build(chosen, inputs.count("ratings", "trust"), users, no_items)
        graph = cast(TrustGraph, pack_graph(vocabulary, edges))
    ranks = by_id(influence_table(graph, chosen), vocabulary.users)
    return ranks.selectExpr("id AS user", "CAST(vector[0] AS DOUBLE) AS pagerank")


def reputation(ratings: DataFrame, trust: DataFrame, trusted: DataFrame | None = None, **settings: Any) -> DataFrame:
    """Find how far established users vouch for each account, by TrustRank on the trust graph.

    Args:
        ratings: `user, item`, from which the seeds are chosen unless they are given.
        trust: `truster, trustee`.
        trusted: `user`: accounts known to be real.
        **settings: Settings of `TrustWMF`, such as `mutualTrust`.

    Returns:
        `user, reputation`, summing to 1 over everyone in either input.
    """
    chosen = TrustWMFSettings.parse(settings).replace(feedback="implicit")
    with cleaned(ratings.drop("rating"), trust, ColumnSettings(), chosen, trusted=trusted) as inputs:
        return reputation_frame(prepare(inputs, chosen))


def pearson_neighbours(ratings: DataFrame, **settings: Any) -> DataFrame:
    """Find each user's most similar users, by the Pearson correlation of their ratings.

    Args:
        ratings: `user, item, rating`.
        **settings: Settings of `TrustWMF`, such as `neighbours`, `minOverlap` and `minSimilarity`.

    Returns:
        `user, neighbour, similarity, overlap`.
    """
    chosen = TrustWMFSettings.parse(settings)
    require_columns(ratings, ["user", "item", "rating"])
    vocabulary, matrix, faults = pack_as_given(ratings.select("user", "item", "rating"), chosen)
    if not faults:  # most tables need no cleaning, which would take longer than the search
        return neighbours_frame(TrainingSet.build(vocabulary, matrix), chosen)
    with cleaned(ratings, None, ColumnSettings(), chosen) as inputs:
        return neighbours_frame(prepare(inputs, chosen), chosen)


def pseudo_ratings(ratings: DataFrame, trust: DataFrame, **settings: Any) -> DataFrame:
    """Find the ratings that Trust-WMF adds for each user, from their trustees and their neighbours.

    Args:
        ratings: `user, item, rating`.
        trust: `truster, trustee`.
        **settings: Settings of `TrustWMF`, such as `trustWeight` and `maxPseudoRatings`.

    Returns:
        `user, item, trust_rating, trustees, neighbour_rating, neighbours, rating, weight`.
    """
    chosen = TrustWMFSettings.parse(settings)
    with cleaned(ratings, trust, ColumnSettings(), chosen) as inputs:
        return pseudo_frame(discounted(prepare(inputs, chosen), chosen), chosen)


def trust_group_ratings(ratings: DataFrame, trust: DataFrame, **settings: Any) -> DataFrame:
    """Find what a user's trustees thought of items that the user has not rated, weighted by their influence.

    Args:
        ratings: `user, item, rating`.
        trust: `truster, trustee`.
        **settings: Settings of `TrustWMF`, such as `influenceExponent` and `maxPseudoRatings`.

    Returns:
        `user, item, trust_rating, trustees`.
    """
    found = pseudo_ratings(ratings, trust, **settings, neighbourWeight=0)
    return found.select("user", "item", "trust_rating", "trustees")

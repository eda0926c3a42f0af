"""Merge new ratings and trust edges into a model's own, so that their users can be folded in."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from socialrec_spark.blocks.table import Table
from socialrec_spark.data.checks import STRAY_RANGES
from socialrec_spark.data.clean import union
from socialrec_spark.data.columns import ID_SPACES
from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.errors import InputError
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.parts import realign_table
from socialrec_spark.models.preparing import prepare
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training

_PAIR, _EDGE = ["user", "item"], ["truster", "trustee"]


def changed_users(old: Training, new: Inputs, settings: ModelSettings) -> DataFrame:
    """`user`: those whose own ratings or outgoing edges now differ, and newcomers. A row sent again changes nothing."""
    types, changed = _id_types(old, new), []
    if new.ratings is not None:
        fresh = new.ratings.withColumn("rating", F.col("rating").cast("float"))
        if settings.feedback == "explicit":  # counts add up, so every one is a change
            fresh = fresh.join(with_id_types(old.ratings_frame(), types), [*_PAIR, "rating"], "left_anti")
        changed.append(fresh.select("user"))
    if new.trust is not None and new.distrust is not None:
        fresh = new.trust.withColumn("strength", F.col("strength").cast("float"))
        if old.network:
            stored = with_id_types(old.network.frame(), types)
            fresh = fresh.join(stored, [*_EDGE, "strength"], "left_anti")
            changed.append(stored.join(new.distrust, _EDGE, "left_semi").select("truster"))
        known = with_id_types(old.space.users.frame.selectExpr("id AS trustee"), types)
        changed += [fresh.select("truster"), fresh.select("trustee").join(known, "trustee", "left_anti")]
    return union(changed).toDF("user")


def merged(old: Training, new: Inputs, settings: ModelSettings) -> Training:
    """All rows. A new rating or edge replaces an old one, counts add up, and distrust removes an edge."""
    types = _id_types(old, new)
    ratings = with_id_types(old.ratings_frame(), types)
    if new.ratings is not None and settings.feedback == "implicit":
        ratings = ratings.union(new.ratings.select(ratings.columns)).groupBy(_PAIR).agg(F.sum("rating").alias("rating"))
    elif new.ratings is not None:
        _refuse_strays(old, new.ratings)
        ratings = ratings.join(new.ratings, _PAIR, "left_anti").union(new.ratings.select(ratings.columns))
    edges = with_id_types(old.network.frame(), types) if old.network else new.trust
    if old.network and edges is not None and new.trust is not None and new.distrust is not None:
        kept = edges.join(new.trust.union(new.distrust), _EDGE, "left_anti")
        edges = kept.union(new.trust.select(edges.columns))
    rows = {"rows": old.count + new.count("ratings", "trust")}
    training = prepare(Inputs(ratings, edges, summary={"ratings": rows}), settings)
    _carry_influence(old, training, settings)
    return training


def with_id_types(frame: DataFrame, types: dict[str, DataType]) -> DataFrame:
    """With each column of ids in the type that `types` gives for `user` or `item`."""
    return frame.withColumns(
        {
            name: cast_id(F.col(name), frame.schema[name].dataType, types[ID_SPACES[name]])
            for name in frame.columns
            if name in ID_SPACES
        }
    )


def _id_types(old: Training, new: Inputs) -> dict[str, DataType]:
    """The model's own, unless a new id did not fit them."""
    given = [field for frame in (new.ratings, new.trust) if frame is not None for field in frame.schema]
    return old.space.id_types | {ID_SPACES[field.name]: field.dataType for field in given if field.name in ID_SPACES}


def _refuse_strays(old: Training, ratings: DataFrame) -> None:
    low, high = old.scale.low, old.scale.high
    reach = STRAY_RANGES * ((high - low) or 1)
    if stray := ratings.where(~F.col("rating").between(low - reach, high + reach)).first():
        raise InputError(f"The new rating {stray.rating:g} lies far outside the model's scale, {low:g} to {high:g}.")


def _carry_influence(old: Training, new: Training, settings: ModelSettings) -> None:
    """A newcomer gets the least that PageRank gives anyone."""
    key = InfluenceSettings.within(settings)
    if old.network and key in old.network.known_influence:
        table, least = (
            realign_table(old.network.known_influence[key], old.space.users, new.space.users, new.space.layout),
            (1 - settings.damping) / old.space.users.size,
        )
        new.trust.known_influence[key] = Table(
            table.own.map(lambda ranks: np.maximum(ranks, np.float32(least))), table.size, 1
        )

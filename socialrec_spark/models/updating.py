"""Merge new ratings and trust edges into a model's own, so that their users can be folded in."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.matrix import Block
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.data.clean import union
from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.parts import realign_table
from socialrec_spark.models.preparing import prepare
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training


def merged(old: Training, new: Inputs, settings: ModelSettings) -> tuple[Training, Blocks[np.ndarray]]:
    """All rows, in which a new rating replaces an old one and counts add up; and a flag for each changed user."""
    space, types = old.space, old.space.id_types
    if new.ratings is not None:
        types = {role: new.ratings.schema[role].dataType for role in types}
    elif new.trust is not None:
        types["user"] = new.trust.schema["truster"].dataType

    def overlay(stored: DataFrame | None, fresh: DataFrame | None, add: bool = False) -> DataFrame | None:
        if stored is None:
            return fresh
        *keys, value = stored.columns
        ids = [
            cast_id(F.col(key), stored.schema[key].dataType, types.get(key, types["user"])).alias(key) for key in keys
        ]
        stored = stored.select(*ids, value)
        if fresh is None:
            return stored
        fresh = fresh.select(*keys, value)
        return (
            stored.union(fresh).groupBy(*keys).agg(F.sum(value).alias(value))
            if add
            else stored.join(fresh, keys, "left_anti").union(fresh)
        )

    ratings = overlay(
        space.decode(old.by_user.blocks.map(Block.entries), "rating double"),
        new.ratings,
        settings.feedback == "implicit",
    )
    edges = None
    if old.network:
        edges = to_frame(old.network.trustees.blocks.map(Block.entries), "row int, column int, strength double")
        edges = space.users.decode(edges.toDF("truster", "trustee", "strength"), "truster", "trustee")
    rows = {"rows": old.count + new.count("ratings", "trust")}
    training = prepare(Inputs(ratings, overlay(edges, new.trust), summary={"ratings": rows}), settings)
    _carry_influence(old, training, settings)
    return training, _changed(training, new)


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


def _changed(training: Training, new: Inputs) -> Blocks[np.ndarray]:
    space, touched = training.space, []
    if new.ratings is not None:
        touched.append(new.ratings.select("user"))
    if new.trust is not None:
        touched.append(new.trust.select(F.explode(F.array("truster", "trustee")).alias("user")))
    return space.flags(space.users, union(touched)).store()

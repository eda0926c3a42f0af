"""Bring what a model holds up to date with new rows: for a fold-in, and for a warm start."""

from dataclasses import fields, is_dataclass, replace
from typing import cast

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from socialrec_spark.data.checks import STRAY_RANGES
from socialrec_spark.data.clean import union
from socialrec_spark.data.columns import ID_SPACES
from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.frames import from_table, to_table
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import influence_table
from socialrec_spark.features.preflight import PreparationSettings
from socialrec_spark.features.preparing import prepare
from socialrec_spark.features.training_set import TrainingSet

_PAIR, _EDGE = ["user", "item"], ["truster", "trustee"]


def changed_users(old: TrainingSet, new: Inputs, settings: PreparationSettings) -> DataFrame:
    """`user`: those whose own ratings or outgoing edges now differ, and newcomers. A row sent again changes nothing."""
    types, changed = _id_types(old, new), []
    if new.ratings is not None:
        fresh = new.ratings.withColumn("rating", F.col("rating").cast("float"))
        if settings.feedback == "explicit":  # counts add up, so every one is a change
            fresh = fresh.join(with_id_types(old.ratings_frame(), types), [*_PAIR, "rating"], "left_anti")
        changed.append(fresh.select("user"))
    if new.trust is not None and new.distrust is not None:
        fresh = new.trust.withColumn("strength", F.col("strength").cast("float"))
        if old.graph:
            stored = with_id_types(old.graph.frame(), types)
            fresh = fresh.join(stored, [*_EDGE, "strength"], "left_anti")
            changed.append(stored.join(new.distrust, _EDGE, "left_semi").select("truster"))
        known = with_id_types(old.vocabulary.users.frame.selectExpr("id AS trustee"), types)
        changed += [fresh.select("truster"), fresh.select("trustee").join(known, "trustee", "left_anti")]
    return union(changed).toDF("user")


def merged(old: TrainingSet, new: Inputs, settings: PreparationSettings) -> TrainingSet:
    """All rows. A new rating or edge replaces an old one, counts add up, and distrust removes an edge."""
    types = _id_types(old, new)
    ratings = with_id_types(old.ratings_frame(), types)
    if new.ratings is not None and settings.feedback == "implicit":
        ratings = ratings.union(new.ratings.select(ratings.columns)).groupBy(_PAIR).agg(F.sum("rating").alias("rating"))
    elif new.ratings is not None:
        _refuse_strays(old, new.ratings)
        ratings = ratings.join(new.ratings, _PAIR, "left_anti").union(new.ratings.select(ratings.columns))
    edges = with_id_types(old.graph.frame(), types) if old.graph else new.trust
    if old.graph and edges is not None and new.trust is not None and new.distrust is not None:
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


def _id_types(old: TrainingSet, new: Inputs) -> dict[str, DataType]:
    """The model's own, unless a new id did not fit them."""
    given = [field for frame in (new.ratings, new.trust) if frame is not None for field in frame.schema]
    return old.vocabulary.id_types | {
        ID_SPACES[field.name]: field.dataType for field in given if field.name in ID_SPACES
    }


def _refuse_strays(old: TrainingSet, ratings: DataFrame) -> None:
    low, high = old.scale.low, old.scale.high
    reach = STRAY_RANGES * ((high - low) or 1)
    if stray := ratings.where(~F.col("rating").between(low - reach, high + reach)).first():
        raise InputError(f"The new rating {stray.rating:g} lies far outside the model's scale, {low:g} to {high:g}.")


def _carry_influence(old: TrainingSet, new: TrainingSet, settings: PreparationSettings) -> None:
    """A newcomer gets the least that PageRank gives anyone."""
    if old.graph and (known := influence_table.known(old.graph, settings)):
        table = realign_table(known, old.vocabulary.users, new.vocabulary.users, new.vocabulary.partitioning)
        least = np.float32((1 - settings.damping) / old.vocabulary.users.size)
        raised = table.map(lambda ranks: np.maximum(ranks, least))
        influence_table.remember(new.trust, settings, result=raised)


def realign[T](part: T, old: Vocabulary, new: Vocabulary, name: str = "") -> T:
    """A tree of dataclasses, in which a table's rows are users if its field is called `users`, and else items."""
    if isinstance(part, VectorTable):
        indexes = (old.users, new.users) if name == "users" else (old.items, new.items)
        return cast(T, realign_table(part, *indexes, new.partitioning))
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: realign(getattr(part, f.name), old, new, f.name) for f in fields(part)})
    return part


def realign_table(table: VectorTable, old: IdIndex, new: IdIndex, partitioning: Partitioning) -> VectorTable:
    """The same vectors under another index. Ids that it lacks leave, and newcomers get the unknown id's vector."""
    moved = new.encode(by_id(table, old), "id", "row").where(f"row != {UNKNOWN}")
    unknown = table.own.map(lambda rows: rows[:1]).collect()[UNKNOWN]
    return to_table(moved, partitioning, new.size, table.width, unknown)


def by_id(table: VectorTable, index: IdIndex) -> DataFrame:
    """`id` and `vector`."""
    return index.decode(from_table(table), "row").toDF("id", "vector")

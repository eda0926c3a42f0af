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
from socialrec_spark.engine.blocks import Flags, Partitioning
from socialrec_spark.engine.frames import from_table, to_table
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Block, Matrix, concatenate
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.graph.trust_graph import TrustGraph, influence_table
from socialrec_spark.features.preflight import PreparationSettings
from socialrec_spark.features.preparing import kept_copy, pack_edges, pack_ratings
from socialrec_spark.features.timeline import measure_times
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import find, pair_keys, row_sums


def merged(old: TrainingSet, new: Inputs, settings: PreparationSettings) -> tuple[TrainingSet, Flags]:
    """All rows, and the users whose own ratings or outgoing edges now differ, or who are new.

    A new rating or edge replaces an old one, counts add up, and distrust removes an edge. Known ids keep their
    numbers, so old rows stay in their blocks and only new ones travel.
    """
    vocabulary, known_users = _extended(old, new, settings), old.vocabulary.users.size
    partitioning, users = vocabulary.partitioning, vocabulary.users.size
    changed = partitioning.ids(users).map(lambda ids: ids >= known_users)

    ratings = old.by_user.resized(vocabulary.shape, partitioning)
    if new.ratings is not None:
        if not (adds_up := settings.feedback == "implicit"):
            _refuse_strays(old, new.ratings)
        ratings, changed = _overlaid(
            ratings, pack_ratings(vocabulary, _timed_like(old, new.ratings)), "rating", adds_up, changed
        )

    edges = old.graph.whole.trustees.resized((users, users), partitioning) if old.graph else None
    if new.trust is not None and new.distrust is not None:
        given = pack_edges(vocabulary, new.trust.union(new.distrust)).store(now=False)
        edges, changed = _overlaid(edges or given.map(_emptied), given, "strength", False, changed)
        edges = edges.map(lambda block: block.keep(block["strength"] > 0)).store()
    graph = TrustGraph(vocabulary, edges) if edges else None

    training = TrainingSet.build(vocabulary, ratings, graph, old.bounds)
    if influence := carried_influence(old, vocabulary, settings):
        influence_table.remember(training.trust, settings, result=influence)
    if old.reputation:  # a newcomer has none until the next training
        training.reputation = realign_table(old.reputation, old.vocabulary.users, vocabulary.users, partitioning)
        if counted := old.ratings.counted:
            training = training.counting(realign_table(counted, old.vocabulary.users, vocabulary.users, partitioning))
    return training, changed.store()


def _extended(old: TrainingSet, new: Inputs, settings: PreparationSettings) -> Vocabulary:
    partitioning, users, items = old.vocabulary.partitioning, old.vocabulary.users, old.vocabulary.items
    suited = settings.partitioning(partitioning.spark, old.count + new.count("ratings", "trust"))
    if suited.count > 2 * partitioning.count:  # the model has outgrown its blocks
        partitioning = suited
    named = [] if new.trust is None else [new.trust.select(F.explode(F.array("truster", "trustee")))]
    if new.ratings is not None:
        named.append(new.ratings.select("user"))
        items = items.extended(new.ratings.select("item"), partitioning)
    users = users.extended(union(named), partitioning)
    distrust = _with_new_distrust(old.vocabulary.distrust, new.distrusted_pairs())
    return replace(old.vocabulary, partitioning=partitioning, users=users, items=items, distrust=distrust)


def _with_new_distrust(old: DataFrame | None, new: DataFrame | None) -> DataFrame | None:
    """`old` itself if nothing is added."""
    if old is None or new is None:
        return old if new is None else kept_copy(new)
    known = with_id_types(old, {"user": new.schema["truster"].dataType})
    added = new.subtract(known)
    return old if added.isEmpty() else kept_copy(known.union(added))


def _timed_like(old: TrainingSet, ratings: DataFrame) -> DataFrame:
    """New ratings have times if the old ones do. Without their own, they are as recent as the latest."""
    if not old.has_times:
        return ratings.drop("time")
    return ratings if "time" in ratings.columns else ratings.withColumn("time", F.lit(measure_times(old).now))


def _overlaid(old: Matrix, new: Matrix, value: str, adds_up: bool, changed: Flags) -> tuple[Matrix, Flags]:
    """Both matrices' entries, and `changed` with the rows that differ from `old`. A row sent again changes nothing."""

    def overlay(mine: Block, fresh: Block) -> tuple[Block, np.ndarray]:
        places, is_known = find(*(pair_keys(block.row_ids, block.column_ids) for block in (mine, fresh)))
        values, replaced = mine[value].copy(), places[is_known]
        values[replaced] = fresh[value][is_known] + adds_up * values[replaced]
        differs = fresh[value] > 0 if value == "strength" else np.ones(len(places), bool)  # distrust adds no edge
        differs[is_known] = values[replaced] != mine[value][replaced]
        updated = {value: values}
        if "time" in mine.values:
            updated["time"] = mine["time"].copy()
            updated["time"][places[is_known & differs]] = fresh["time"][is_known & differs]
        entries = concatenate([mine.with_values(**updated).entries(), fresh.keep(~is_known).entries()])
        return Block.pack(mine.ids, mine.step, entries), row_sums(fresh.indptr, differs) > 0

    both = old.blocks.map(overlay, new.blocks).store()
    return Matrix(both.map(lambda pair: pair[0]), old.shape), changed.map(lambda flags, pair: flags | pair[1], both)


def _emptied(block: Block) -> Block:
    return block.keep(np.zeros(len(block.indices), bool))


def with_id_types(frame: DataFrame, types: dict[str, DataType]) -> DataFrame:
    """With each column of ids in the type that `types` gives for `user` or `item`."""
    return frame.withColumns(
        {
            name: cast_id(F.col(name), frame.schema[name].dataType, types[ID_SPACES[name]])
            for name in frame.columns
            if name in ID_SPACES
        }
    )


def _refuse_strays(old: TrainingSet, ratings: DataFrame) -> None:
    low, high = old.scale.low, old.scale.high
    reach = STRAY_RANGES * ((high - low) or 1)
    if stray := ratings.where(~F.col("rating").between(low - reach, high + reach)).first():
        raise InputError(f"The new rating {stray.rating:g} lies far outside the model's scale, {low:g} to {high:g}.")


def carried_influence(old: TrainingSet, new: Vocabulary, settings: InfluenceSettings) -> VectorTable | None:
    """The model's own influence, if it has any, for the users of `new`. A newcomer gets the least there is."""
    if not (old.graph and (known := influence_table.known(old.graph.whole, settings))):
        return None
    least = min(known.own.map(lambda ranks: ranks[ranks > 0].min(initial=1)).collect())
    table = realign_table(known, old.vocabulary.users, new.users, new.partitioning)
    return table.map(lambda ranks: np.maximum(ranks, least))


def realign[T](part: T, old: Vocabulary, new: Vocabulary, name: str = "") -> T:
    """A tree of dataclasses, in which a table's rows are users if its field is called `users`, and else items.

    A matrix is left as it is.
    """
    if isinstance(part, VectorTable):
        indexes = (old.users, new.users) if name == "users" else (old.items, new.items)
        return cast(T, realign_table(part, *indexes, new.partitioning))
    if is_dataclass(part) and not isinstance(part, type | Matrix):
        return replace(part, **{f.name: realign(getattr(part, f.name), old, new, f.name) for f in fields(part)})
    return part


def realign_table(table: VectorTable, old: IdIndex, new: IdIndex, partitioning: Partitioning) -> VectorTable:
    """The same vectors under another index. Ids that it lacks leave, and newcomers get the unknown id's vector."""
    if new.begins_with(old) and table.partitioning is partitioning:
        return table.extended(new.size)
    moved = new.encode(by_id(table, old), "id", "row").where(f"row != {UNKNOWN}")
    return to_table(moved, partitioning, new.size, table.width, table.first_row())


def by_id(table: VectorTable, index: IdIndex) -> DataFrame:
    """`id` and `vector`."""
    return index.decode(from_table(table), "row").toDF("id", "vector")

"""Who asks for lists, and the table that they get."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.features.catalogue import NO_CATEGORY, categories_of
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import with_id_types

PEOPLE = "similar_users", "trustees", "trusters", "two_hop_trust"
CAUSES = "taste", "similar_items", *PEOPLE, "friends_taste", "popularity", "trending", "category"
"""The values of `led_by`."""
_LISTED = "row int, rank int, column int, score double, trusted_raters int, led_by int, because_of int"


@dataclass(frozen=True)
class Audience:
    """One-column frames of ids. Without `users`, everyone in the index gets a list."""

    users: DataFrame | None = None
    allowed: DataFrame | None = None
    blocked: DataFrame | None = None
    blocked_pairs: DataFrame | None = None  # `user` and `item`

    @classmethod
    def of(cls, users: DataFrame | None, allowed: DataFrame | None, blocked: DataFrame | None) -> Self:
        """`blocked` may have `user` beside `item`. A null there stands for everyone."""
        if blocked is None or len(blocked.columns) == 1:
            return cls(users, allowed, blocked)
        return cls(users, allowed, blocked.where("user IS NULL").select("item"), blocked.where("user IS NOT NULL"))

    def seen(self, training: TrainingSet) -> Matrix:
        """What each known user has rated, or has blocked for them."""
        if self.blocked_pairs is None:
            return training.by_user
        vocabulary = training.vocabulary
        blocked = vocabulary.pack(vocabulary.encode(self.blocked_pairs).where(f"_row != {UNKNOWN}"))
        both = training.by_user.map(Block.with_values).union(blocked)
        return both.map(lambda block: block.keep(~block.repeats())).store(now=False)

    def flags(self, training: TrainingSet) -> Blocks[np.ndarray]:
        vocabulary = training.vocabulary
        if self.users is None:
            return vocabulary.partitioning.ids(vocabulary.users.size).map(lambda ids: np.ones(len(ids), bool))
        return vocabulary.user_flags(self.users)

    def popularity(self, training: TrainingSet) -> VectorTable:
        """Each item's number of ratings, or NaN for one that must not be recommended."""
        vocabulary, rows = training.vocabulary, listable_counts(training)
        for ids, is_kept in ((self.allowed, True), (self.blocked, False)):
            if ids is not None:
                rows = rows.map(partial(_masked, is_kept), vocabulary.flags(vocabulary.items, ids))
        return compute_table(rows, vocabulary.items.size, 1)

    def addressed(self, training: TrainingSet, lists: DataFrame) -> DataFrame:
        """With ids for `row` and `column`. Every stranger gets the unknown user's list."""
        index = training.vocabulary.users
        named = (
            index.frame.toDF("user", "row")
            if self.users is None
            else index.encode(self.users.toDF("user").dropna().distinct(), "user", "row")
        )
        items = training.vocabulary.items.decode(lists.withColumnRenamed("column", "item"), "item")
        return items.join(named, "row", "inner").select("user", *items.columns[1:], F.col("row").alias("_row"))


def lists_frame(
    training: TrainingSet, entries: Blocks[Columns], audience: Audience, rated: bool, named: bool
) -> DataFrame:
    """`user, rank, item, score, trusted_raters, led_by`, then `predicted_rating` and `trustees` as asked, and
    `because_of`."""
    frame = to_frame(entries, _LISTED + (", predicted_rating double" if rated else ""))
    lists = audience.addressed(training, frame.withColumn("led_by", F.array(*map(F.lit, CAUSES))[F.col("led_by")]))
    lists = (_with_names(training, lists) if named else lists).drop("_row")
    lists = lists.select(*lists.drop("because_of").columns, "because_of")
    return training.vocabulary.items.decode(lists, "because_of", keep_unknown=True)


def with_strangers_blocks(
    lists: Callable[[DataFrame, int], DataFrame], users: DataFrame, blocked: DataFrame, index: IdIndex, top: int
) -> DataFrame:
    """Strangers share one list. So those who have blocks of their own get a longer one, from which the blocks go."""
    users = users.toDF("user")
    theirs = with_id_types(blocked.select("user"), {"user": users.schema[0].dataType})
    strangers = index.encode(theirs, "user", "row").where(f"row = {UNKNOWN}").join(users, "user", "left_semi")
    if not (most := strangers.groupBy("user").count().agg(F.max("count")).collect()[0][0]):
        return lists(users, top)
    longer = lists(strangers.select("user"), top + most)
    types = {name: longer.schema[name].dataType for name in ("user", "item")}
    kept = longer.join(with_id_types(blocked, types), ["user", "item"], "left_anti")
    ranked = kept.withColumn("rank", F.row_number().over(Window.partitionBy("user").orderBy("rank")))
    return lists(users.join(strangers, "user", "left_anti"), top).unionByName(ranked.where(F.col("rank") <= top))


def listable_counts(training: TrainingSet) -> Blocks[np.ndarray]:
    """Each item's number of ratings, or NaN if it has neither a rating nor a category."""

    def if_known(counts: np.ndarray, categories: np.ndarray | int = NO_CATEGORY) -> np.ndarray:
        return np.where((counts > 0) | (categories != NO_CATEGORY), counts, np.float32("nan"))

    found = categories_of(training.vocabulary)
    return training.item_counts().own.map(if_known, *([found.of_items.own] if found else []))


def _masked(is_kept: bool, counts: np.ndarray, flags: np.ndarray) -> np.ndarray:
    return np.where(flags[:, None] == is_kept, counts, np.float32("nan"))


def _with_names(training: TrainingSet, lists: DataFrame) -> DataFrame:
    users = training.vocabulary.users
    trustees = users.decode(
        to_frame(training.trust.trustees.entries(), "row int, column int").toDF("_row", "trustee"), "trustee"
    )
    offered = lists.where("trusted_raters > 0").select("_row", "item").join(trustees, "_row", "inner")
    backed = offered.join(training.ratings_frame().toDF("trustee", "item", "rating"), ["trustee", "item"], "left_semi")
    names = backed.groupBy("_row", "item").agg(F.sort_array(F.collect_set("trustee")).alias("trustees"))
    return lists.join(names, ["_row", "item"], "left").select(*lists.columns, "trustees")

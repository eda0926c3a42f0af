"""From a ranker to lists: filter, score, cut, and give the reasons."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels import choice
from socialrec_spark.models.lists.fitting import Ranker
from socialrec_spark.models.lists.settings import ListSettings
from socialrec_spark.models.lists.signals import SIGNALS, candidates, degrees, most_popular, offered
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage
from socialrec_spark.solvers.factors import Factors

_DISLIKE_DEVIATIONS = 0.75
_LISTED = "row int, rank int, column int, score double, trusted_raters int, led_by int"


@dataclass(frozen=True)
class Audience:
    """One-column frames of ids. Without `users`, everyone in the index gets a list."""

    users: DataFrame | None = None
    allowed: DataFrame | None = None
    blocked: DataFrame | None = None

    def flags(self, training: Training) -> Blocks[np.ndarray]:
        space = training.space
        if self.users is None:
            return space.layout.ids(space.users.size).map(lambda ids: np.ones(len(ids), bool))
        return space.flags(space.users, self.users).store()

    def popularity(self, training: Training) -> Table:
        space = training.space
        permitted = None if self.allowed is None else space.flags(space.items, self.allowed)
        if self.blocked is not None:
            free = space.flags(space.items, self.blocked).map(np.logical_not)
            permitted = free.map(np.logical_and, permitted) if permitted else free
        return offered(training, permitted)

    def addressed(self, training: Training, lists: DataFrame) -> DataFrame:
        """With ids for `row` and `column`. Every stranger gets the unknown user's list."""
        index = training.space.users
        named = (
            index.frame.toDF("user", "row")
            if self.users is None
            else index.encode(self.users.toDF("user").dropna().distinct(), "user", "row")
        )
        items = training.space.items.decode(lists.withColumnRenamed("column", "item"), "item")
        return items.join(named, "row", "inner").select("user", *items.columns[1:], F.col("row").alias("_row"))


def make_lists(
    training: Training, settings: ListSettings, ranker: Ranker, screen: Factors | None, audience: Audience
) -> Blocks[Columns]:
    """Stored entries with `rank`, `score`, the reasons, and `predicted_rating` if there is a `screen`."""
    weights, top = np.array(ranker.weights), settings.top

    def cut(block: Block, known: np.ndarray, linked: np.ndarray, verdict: Columns) -> Columns:
        score, leader = choice.utilities(block.indptr, block["signals"], choice.gates(known, linked), weights)
        reasons = {"trusted_raters": block["trusted_raters"], "led_by": leader}
        popularity = block["signals"][:, SIGNALS.index("popularity")]
        liked = block.holding(score=score, popularity=popularity, **reasons, **verdict)
        return _first(liked.keep(verdict["liked"]) if verdict else liked, top)

    with stage("Lists"):
        found = candidates(
            training, settings, (ranker.users, ranker.items), audience.flags(training), audience.popularity(training)
        )
        found = found.store(now=False)
        verdicts = _judge(training, found, screen, settings.minRating) if screen else found.blocks.map(lambda _: {})
        return found.blocks.map(cut, training.user_counts, degrees(training, settings), verdicts).store()


def lists_frame(
    training: Training, entries: Blocks[Columns], audience: Audience, rated: bool, named: bool
) -> DataFrame:
    """`user, rank, item, score, trusted_raters, led_by`, then `predicted_rating` and `trustees` as asked."""
    frame = to_frame(entries, _LISTED + (", predicted_rating double" if rated else ""))
    lists = audience.addressed(training, frame.withColumn("led_by", F.array(*map(F.lit, SIGNALS))[F.col("led_by")]))
    return (_with_names(training, lists) if named else lists).drop("_row")


def popular_lists(training: Training, top: int, audience: Audience) -> Blocks[Columns]:
    """The baseline: the most rated items that each user has not rated."""
    found = Matrix.pack(
        most_popular(training, audience.flags(training), audience.popularity(training), top), training.by_user.shape
    )
    return found.blocks.map(lambda block: _first(block.holding(**block.values, popularity=block["score"]), top)).store()


def _first(block: Block, top: int) -> Columns:
    rank = choice.places(block.indptr, block["score"])
    return block.holding(**block.values, rank=rank).keep(rank <= top).entries()


def _judge(training: Training, found: Matrix, screen: Factors, least: float | None) -> Blocks[Columns]:
    scale, margin = screen.scale, _DISLIKE_DEVIATIONS * training.scale.unit

    def verdict(block: Block, predicted: np.ndarray, users: np.ndarray) -> Columns:
        usual = np.minimum(scale.rating(users[:, 0]), scale.mean)
        return {
            "predicted_rating": predicted,
            "liked": predicted >= (block.of_rows(usual - margin) if least is None else least),
        }

    return found.blocks.map(verdict, screen.predict(found), screen.users.own)


def _with_names(training: Training, lists: DataFrame) -> DataFrame:
    space = training.space
    edges = to_frame(training.trust.trustees.blocks.map(Block.entries), "row int, column int").toDF("_row", "trustee")
    rated = space.items.decode(
        to_frame(training.by_user.blocks.map(Block.entries), "row int, column int").toDF("trustee", "item"), "item"
    )
    backed = (
        lists.where("trusted_raters > 0")
        .select("_row", "item")
        .join(edges, "_row", "inner")
        .join(rated, ["trustee", "item"], "left_semi")
    )
    names = (
        space.users.decode(backed, "trustee")
        .groupBy("_row", "item")
        .agg(F.sort_array(F.collect_set("trustee")).alias("trustees"))
    )
    return lists.join(names, ["_row", "item"], "left").select(*lists.columns, "trustees")

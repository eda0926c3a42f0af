"""Estimate a run's work and memory before it starts: to size its blocks, or to refuse it."""

from dataclasses import replace

from pydantic import Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.vocabulary import PartitioningSettings, Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.neighbours.rows import NeighbourRowSettings
from socialrec_spark.progress import note
from socialrec_spark.spark.session import task_slots

_MOST_BLOCKS = 20_000
_PAIRS_PER_CORE = 2 * 10**12  # some five hours
_ADDED_PER_CORE = 10**9
# What a task holds at its peak, copies included.
_BYTES_PER_ENTRY, _BYTES_PER_FETCHED_RATING, _BYTES_PER_FACTOR = 100, 24, 12


class PreparationSettings(NeighbourRowSettings, InfluenceSettings, PartitioningSettings, CleaningSettings):
    taskMegabytes: int = Field(3072, ge=1)
    """The memory that one Python task may need. Blocks are made small enough to fit it."""

    def added_ratings_per_user(self) -> int | None:
        """How many ratings the method adds for each user, or None if it keeps all that their links offer."""
        return 0

    def list_entries_per_user(self, has_times: bool, has_categories: bool) -> int:
        """The memory that each user's list takes to make, in entries of a matrix."""
        return 0


def preflight(inputs: Inputs, vocabulary: Vocabulary, settings: PreparationSettings) -> Partitioning:
    """The blocks and partitions. The estimates behind it go into the run's record."""
    spark, (users, items) = vocabulary.partitioning.spark, vocabulary.shape
    ratings, edges = inputs.count("ratings"), inputs.count("trust")
    pairs = _total(inputs.ids["item"], F.pow("ratings", 2))
    compared = min(pairs, settings.budget(ratings))
    per_user = settings.added_ratings_per_user()
    added = min(users * items, _offered(inputs, users, settings) if per_user is None else users * per_user)
    cores = task_slots(spark)
    if compared > _PAIRS_PER_CORE * cores:
        raise InputError(
            f"Comparing {compared:,} pairs of ratings on {cores} cores would take all day. Lower pairBudget."
        )
    if added > _ADDED_PER_CORE * cores:
        raise InputError(
            f"Up to {added:,} added ratings are too many for {cores} cores. "
            "Set maxPseudoRatings (for KGR, maxGroupSize) to a small number such as 20."
        )
    listed = settings.list_entries_per_user(inputs.has("ratings", "time"), inputs.has("items", "category"))
    entries, width = (
        ratings + max(added, edges, users * min(2 * items, listed)),
        getattr(settings, "rank", 0) + 1,
    )

    def megabytes(blocks: int) -> int:
        vectors = (users + items) / blocks + min(max(users, items), entries / blocks)
        fetched = min(ratings, (compared * items) ** 0.5 / 2, compared / blocks)
        held = entries / blocks * _BYTES_PER_ENTRY + max(
            vectors * width * _BYTES_PER_FACTOR, fetched * _BYTES_PER_FETCHED_RATING
        )
        return int(held / 2**20) + 1

    partitioning = settings.partitioning(spark, entries)
    blocks = partitioning.count
    while megabytes(blocks) > settings.taskMegabytes:
        if settings.blocks or blocks > _MOST_BLOCKS:
            remedy = "blocks" if settings.blocks else "that"
            raise InputError(
                f"With {blocks:,} blocks a task needs about {megabytes(blocks):,} MB, above taskMegabytes = "
                f"{settings.taskMegabytes:,}. Raise {remedy}, or lower rank or pairBudget."
            )
        blocks *= 2
    # `pairs` is the work of an exact search for neighbours, and `pseudo_ratings` an upper bound.
    work = {"users": users - 1, "items": items - 1, "pairs": pairs, "pairs_compared": compared}
    note("preflight", work | {"pseudo_ratings": added, "blocks": blocks, "task_megabytes": megabytes(blocks)})
    return replace(partitioning, count=blocks, entries=vocabulary.partitioning.entries)


def _offered(inputs: Inputs, users: int, settings: PreparationSettings) -> int:
    """The ratings of all trustees, and as many again for each neighbour as an average user has."""
    from_neighbours = inputs.count("ratings") * min(users, getattr(settings, "neighbours", 0))
    if inputs.trust is None:
        return from_neighbours
    neighbour_rows = inputs.ids["user"].selectExpr("id AS trustee", "ratings AS count")
    return from_neighbours + _total(
        inputs.trust.join(neighbour_rows, "trustee", "inner"), F.least("count", F.lit(settings.maxLent))
    )


def _total(frame: DataFrame, column: F.Column) -> int:
    return int(frame.agg(F.sum(column)).collect()[0][0] or 0)

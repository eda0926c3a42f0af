"""Ways to hold ratings out: a random share, k folds, the latest, or a test table."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from pydantic import Field
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.preparing import pack_graph, pack_training_set
from socialrec_spark.features.timeline import SAMPLED_TIMES, Timeline, as_text
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.progress import note, step
from socialrec_spark.settings import Seeded

_DRAWS = 2**30


class SplitSettings(Seeded):
    split: Literal["auto", "time", "holdout", "kfold"] = "auto"
    """How a job without `--test` scores itself: on the latest ratings, a random share, or k folds. `auto` is `time`
    where the ratings' times can be cut, and else `holdout`."""
    testShare: float = Field(0.2, gt=0, lt=1)
    """The share of ratings held out by `holdout` and `time`."""
    folds: int = Field(5, ge=2, le=100)
    """The number of folds for `kfold`."""
    timeCut: datetime | None = None
    """For `time`: hold out ratings after this moment (UTC unless it says), whatever their share."""


@dataclass(frozen=True)
class Fold:
    number: int
    ratings: DataFrame
    held_out: DataFrame
    trust: DataFrame | None = None  # only if the fold must not see all of it

    def training_set(self, vocabulary: Vocabulary, graph: TrustGraph | None, settings: CleaningSettings) -> TrainingSet:
        own_graph = pack_graph(vocabulary, self.trust, durable=True)
        return pack_training_set(vocabulary, self.ratings, own_graph or graph, settings)

    def rows(self) -> DataFrame:
        return self.held_out.select("user", "item", "rating", F.lit(self.number).alias("fold"))


def split(inputs: Inputs, settings: SplitSettings) -> list[Fold]:
    """The run's record gets `split`: its `kind`, and the `cut` in time, or the `reason` that there is none."""
    ratings, trust = inputs.ratings, None
    assert ratings is not None
    if inputs.test is not None:
        note("split", {"kind": "test"})
        return [Fold(0, ratings, inputs.test)]
    span = _held_out_span(inputs, settings) if settings.split in ("auto", "time") else None
    if isinstance(span, tuple):
        note("split", {"kind": "time", "cut": as_text(span[0])})
        seconds = F.col("time").cast("double")
        if inputs.trust is not None and "time" in inputs.trust.columns:
            trust = inputs.trust.where(seconds <= span[0])
        rules = [(seconds > span[0]) & (seconds <= span[1])]
    elif settings.split == "kfold":
        note("split", {"kind": "kfold"})
        rules = [F.floor(_draw(settings.seed) * settings.folds) == number for number in range(settings.folds)]
    else:
        note("split", {"kind": "holdout"} | ({"reason": span} if span else {}))
        if span and "time" in ratings.columns:
            step("Scoring on a random split, as %s", span)
        rules = [_draw(settings.seed) < settings.testShare]
    return [Fold(number, ratings.where(~held), ratings.where(held), trust) for number, held in enumerate(rules)]


def _draw(seed: int) -> Column:
    """In [0, 1), from the seed and the ids as text: the same for any partitioning, file format or other rows."""
    return (
        F.pmod(F.xxhash64(F.lit(str(seed)), F.col("user").cast("string"), F.col("item").cast("string")), _DRAWS)
        / _DRAWS
    )


def _held_out_span(inputs: Inputs, settings: SplitSettings) -> tuple[float, float] | str:
    """In Unix seconds, or why there is none. Ratings that are dated far in the future lie after it."""
    assert inputs.ratings is not None
    is_asked_for = settings.split == "time"
    if "time" not in inputs.ratings.columns:
        if not is_asked_for:
            return "the ratings have no times"
        raise InputError(
            "split = time needs a time column in the ratings, and none was found. If they have one, give every "
            "column's role, as in --ratings-columns user,item,rating,time. If not, set split = holdout."
        )
    first, last = inputs.summary["ratings"]["unix_time_range"]
    if settings.timeCut:
        cut, end = settings.timeCut.replace(tzinfo=settings.timeCut.tzinfo or UTC).timestamp(), np.inf
    else:
        # From a sample by ids, since Spark's own estimate of a quantile varies from run to run.
        sample = inputs.ratings.where(_draw(settings.seed) < SAMPLED_TIMES / inputs.count("ratings"))
        timeline = Timeline.of(sample.select(F.col("time").cast("double")).toArrow()[0].to_numpy())
        found = timeline.cut(settings.testShare, allow_few=is_asked_for)
        if found is None and not is_asked_for:
            return "the ratings' times are too coarse or too few to cut"
        cut, end = last if found is None else found, timeline.limit
    if not first <= cut < last:
        span = f"{as_text(first)} to {as_text(last)}"
        raise InputError(f"A split by time needs ratings on both sides of its cut, and they run from {span}.")
    return cut, end

"""Ways to hold ratings out: a random share, k folds, the latest, or a test table."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import pandas as pd
from pydantic import Field
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.preparing import pack_graph, pack_training_set
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.progress import note
from socialrec_spark.settings import Seeded

_DRAWS = 2**30
_TIME_BINS = 10_000


class SplitSettings(Seeded):
    split: Literal["holdout", "kfold", "time"] = "holdout"
    """How a job without `--test` scores itself."""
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
    ratings, trust = inputs.ratings, None
    assert ratings is not None
    if inputs.test is not None:
        return [Fold(0, ratings, inputs.test)]
    if settings.split == "time":
        later = F.coalesce(F.col("time").cast("double") > _time_cut(inputs, settings), F.lit(False))
        if inputs.trust is not None and "time" in inputs.trust.columns:
            trust = inputs.trust.where(~later)
        rules = [later]
    elif settings.split == "kfold":
        rules = [F.floor(_draw(settings.seed) * settings.folds) == number for number in range(settings.folds)]
    else:
        rules = [_draw(settings.seed) < settings.testShare]
    return [Fold(number, ratings.where(~held), ratings.where(held), trust) for number, held in enumerate(rules)]


def _draw(seed: int) -> Column:
    """In [0, 1), from the seed and the ids as text: the same for any partitioning, file format or other rows."""
    return (
        F.pmod(F.xxhash64(F.lit(str(seed)), F.col("user").cast("string"), F.col("item").cast("string")), _DRAWS)
        / _DRAWS
    )


def _time_cut(inputs: Inputs, settings: SplitSettings) -> float:
    """Unix seconds. The quantile comes from a histogram, since Spark's own estimate varies from run to run."""
    assert inputs.ratings is not None
    if "time" not in inputs.ratings.columns:
        raise InputError(
            "split = time needs a time column in the ratings, and none was found. If they have one, give every "
            "column's role, as in --ratings-columns user,item,rating,time. If not, set split = holdout."
        )
    first, last = inputs.summary["ratings"]["unix_time_range"]
    if settings.timeCut:
        cut = settings.timeCut.replace(tzinfo=settings.timeCut.tzinfo or UTC).timestamp()
    else:
        seconds = F.col("time").cast("double")
        bins = inputs.ratings.groupBy(F.floor((seconds - first) * _TIME_BINS / (last - first or 1)))
        cells = bins.agg(F.max(seconds), F.count("*")).collect()
        ends = pd.DataFrame(cells, columns=["bin", "end", "rows"]).dropna().sort_values("end")
        shares_after = 1 - ends.rows.cumsum() / ends.rows.sum()
        cut = (
            float(ends.end[(shares_after[shares_after > 0] - settings.testShare).abs().idxmin()])
            if len(ends) > 1
            else last
        )
    if not first <= cut < last:
        span = " to ".join(str(datetime.fromtimestamp(moment, UTC)) for moment in (first, last))
        raise InputError(f"A split by time needs ratings on both sides of its cut, and they run from {span}.")
    note("time_cut", datetime.fromtimestamp(cut, UTC).isoformat())
    return cut

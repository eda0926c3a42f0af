"""What a job's work is given, and where it leaves its results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.arrow import from_pandas
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.run.output import Output
from socialrec_spark.run.request import Request
from socialrec_spark.storage import Location


@dataclass
class Outcome:
    """`model` is the name, in `metrics`, of the model that the run is about."""

    model: str | None = None
    metrics: pd.DataFrame | None = None
    chosen: dict[str, Any] = field(default_factory=dict)  # the settings that training settled
    tables: dict[str, DataFrame] = field(default_factory=dict)  # as published


@dataclass(frozen=True)
class Run:
    spark: SparkSession
    request: Request
    inputs: Inputs
    output: Output
    model: RecommenderModel | None  # to score with
    model_folder: Location | None  # what --model means
    follows_series: bool  # --model names the series that this run joins
    outcome: Outcome = field(default_factory=Outcome)

    def publish(self, name: str, compute: Callable[[], DataFrame]) -> DataFrame:
        """Write a table of the result, unless an earlier attempt did, and read it back."""
        self.outcome.tables[name] = self.output.table(name, compute)
        return self.outcome.tables[name]

    def publish_small(self, name: str, table: pd.DataFrame, schema: str) -> None:
        self.publish(name, lambda: from_pandas(self.spark, table, schema).coalesce(1))

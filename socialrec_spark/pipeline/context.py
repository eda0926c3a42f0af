"""`Run`: what a job's steps are given, and where they leave their results."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.data.inputs import Inputs
from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.io.output import Output
from socialrec_spark.io.storage import Location
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.pipeline.request import Request
from socialrec_spark.spark.arrow import from_pandas


@dataclass
class Run:
    spark: SparkSession
    request: Request
    inputs: Inputs
    output: Output
    model: RecommenderModel | None  # to score with
    model_folder: Location | None  # what --model means
    follows_series: bool  # --model names the series that this run joins
    tables: dict[str, DataFrame] = field(default_factory=dict)  # as published
    metrics: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS))

    def publish(self, name: str, compute: Callable[[], DataFrame]) -> DataFrame:
        """Write a table of the result, unless an earlier attempt did, and read it back."""
        with self.output.resumable(name) as step:
            if not step.done:
                step.save_table(compute())
        self.tables[name] = step.table()
        return self.tables[name]

    def publish_small(self, name: str, table: pd.DataFrame, schema: str) -> None:
        self.publish(name, lambda: from_pandas(self.spark, table, schema).coalesce(1))

    def add_metrics(self, metrics: pd.DataFrame) -> None:
        """They are published once the job's work is done."""
        self.metrics = pd.concat([self.metrics, metrics]) if len(self.metrics) else metrics

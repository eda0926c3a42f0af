"""Small summaries of a run's large tables, computed on Spark and kept in run.json for the charts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.data.clean import union
from socialrec_spark.models.training import Training

_CALIBRATION_BINS = 16


def degree_distributions(training: Training) -> dict[str, list[list[int]]]:
    """[degree, how many have from that to below twice that]."""
    matrices = {"ratings per user": training.by_user, "ratings per item": training.ratings.by_item}
    degrees: dict[str, Blocks[np.ndarray]] = {
        name: matrix.blocks.map(lambda block: block.counts) for name, matrix in matrices.items()
    }
    if training.network:
        degrees["trustees per user"] = training.network.trustees.blocks.map(lambda block: block.counts)

    def histograms(*counts: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(np.log2(values[values > 0]).astype(int), minlength=32) for values in counts])

    first, *rest = degrees.values()
    totals = first.map(histograms, *rest).sum()
    return {
        name: [[2**power, int(count)] for power, count in enumerate(row) if count]
        for name, row in zip(degrees, totals, strict=True)
    }


def summarise(tables: Mapping[str, DataFrame], scale: list[float] | None) -> dict[str, Any]:
    """For each chart, rows of [bin, rows, mean x, mean y]. One Spark action serves them all."""
    none, parts = F.lit(0.0), {}
    if "predictions" in tables and scale:
        step = (scale[1] - scale[0]) / _CALIBRATION_BINS or 1
        parts["calibration"] = (
            "predictions",
            F.floor((F.col("prediction") - scale[0]) / step),
            F.col("prediction"),
            F.col("rating"),
        )
    if "influence" in tables:
        parts["influence"] = "influence", F.floor(F.log2("pagerank")), F.col("pagerank"), none
    if "pseudo_ratings" in tables:
        source = (
            F.when(F.col("neighbours") == 0, "trustees alone")
            .when(F.col("trustees") == 0, "neighbours alone")
            .otherwise("both")
        )
        parts["pseudo_sources"] = "pseudo_ratings", source, F.col("weight"), none
    if "recommendations" in tables:
        parts["led_by"] = "recommendations", F.col("led_by"), F.col("trusted_raters"), none
    if not parts:
        return {}
    rows = union(
        [
            tables[table].select(
                F.lit(chart).alias("chart"),
                key.cast("string").alias("bin"),
                x.cast("double").alias("x"),
                y.cast("double").alias("y"),
            )
            for chart, (table, key, x, y) in parts.items()
        ]
    )
    found = sorted(rows.groupBy("chart", "bin").agg(F.count("*"), F.avg("x"), F.avg("y")).collect())
    return {chart: [list(row[1:]) for row in found if row.chart == chart] for chart in parts}

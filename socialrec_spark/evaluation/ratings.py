"""Rating error over every held-out row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.models.predictor import Trained, predict_frame
from socialrec_spark.models.training import COLD_BELOW, Training

COLUMNS = ["model", "fold", "segment", "metric", "value", "rows"]
SCHEMA = "model string, fold int, segment string, metric string, value double, rows long"
ACTIVITY_BANDS = {
    "users_0": 0,
    "users_1_to_4": 1,
    "users_5_to_19": COLD_BELOW,
    "users_20_to_99": 20,
    "users_100_up": 100,
}


def score(training: Training, rows: DataFrame, main: Trained, others: Mapping[str, Trained]) -> DataFrame:
    """`rows` with the columns of `predict_frame`. Only their ids reach the models."""
    encoded = training.space.encode(rows)
    predicted = predict_frame(training, training.space.pack_pairs(encoded).store(now=False), main, others)
    return encoded.join(predicted, ["_row", "_column"], "left").drop("_row", "_column")


def rating_metrics(scored: DataFrame, models: Mapping[str, str]) -> pd.DataFrame:
    """MAE, RMSE and R² by fold and segment. `models` gives each model's column in `scored`."""
    band = sum((F.col("_user_ratings") >= least).cast("int") for least in ACTIVITY_BANDS.values()) - 1
    sums = [F.count("*").alias("rows"), F.avg("rating").alias("centre"), F.var_pop("rating").alias("variance")]
    for model, column in models.items():
        error = F.col(column) - F.col("rating")
        sums += [F.sum(F.abs(error)).alias(f"{model} absolute"), F.sum(error * error).alias(f"{model} squared")]
    has_interval = {"low", "high"} <= set(scored.columns)
    if has_interval:
        sums.append(
            F.sum(F.col("rating").between(F.col("low") - 1e-6, F.col("high") + 1e-6).cast("int")).alias("covered")
        )
    keys = "fold", band.alias("band"), (F.col("_item_ratings") < COLD_BELOW).alias("cold_item")  # type: ignore[union-attr]
    grouped = scored.groupBy(*keys).agg(*sums)
    cells = pd.DataFrame(grouped.collect(), columns=grouped.columns)
    segments = {"all": cells.band >= 0, "cold_users": cells.band <= 1, "cold_items": cells.cold_item}
    segments |= {name: cells.band == number for number, name in enumerate(ACTIVITY_BANDS)}
    rows = []
    for segment, chosen in segments.items():
        for fold, part in cells.loc[chosen].groupby("fold"):
            count = int(part.rows.sum())
            spread = part.rows @ (part.variance + (part.centre - np.average(part.centre, weights=part.rows)) ** 2)
            for model, column in models.items():
                squared = part[f"{model} squared"].sum()
                values = {"mae": part[f"{model} absolute"].sum() / count, "rmse": (squared / count) ** 0.5}
                if part.variance.max() > 0 or part.centre.nunique() > 1:  # else R² is not defined
                    values["r2"] = 1 - squared / spread
                if has_interval and column == "prediction":
                    values["interval_coverage"] = part.covered.sum() / count
                rows += [(model, fold, segment, metric, float(value), count) for metric, value in values.items()]
    return pd.DataFrame(rows, columns=COLUMNS)


def over_folds(metrics: pd.DataFrame) -> pd.Series:
    """The mean over folds, by model, segment and metric."""
    return metrics.groupby(["model", "segment", "metric"], sort=False).value.mean()

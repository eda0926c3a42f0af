"""Paired bootstrap intervals for the differences between models."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

SCHEMA = "model string, against string, metric string, difference double, low double, high double"
_CLUSTERS, _RESAMPLES = 2_000, 2_000


def paired_differences(scored: DataFrame, models: Mapping[str, str], seed: int) -> pd.DataFrame:
    """Each model's MAE and RMSE less each other's, over all folds, with 95% intervals.

    One user's errors are not independent, so users are resampled whole, in hashed clusters.
    """
    errors = [F.col(column) - F.col("rating") for column in models.values()]
    sums = [F.sum(F.abs(error)) for error in errors] + [F.sum(error * error) for error in errors]
    clusters = scored.groupBy(F.pmod(F.xxhash64(F.col("user").cast("string")), _CLUSTERS)).agg(F.count("*"), *sums)
    cells = np.array(sorted(clusters.collect()), np.float64)[:, 1:]
    draws = np.random.default_rng(seed % 2**64).multinomial(len(cells), np.full(len(cells), 1 / len(cells)), _RESAMPLES)
    totals = np.vstack([np.ones(len(cells)), draws]) @ cells  # the first row is the data as it is
    absolute, squared = np.split(totals[:, 1:] / totals[:, :1], 2, axis=1)
    rows = []
    for metric, values in {"mae": absolute, "rmse": np.sqrt(squared)}.items():
        for (one, model), (other, against) in permutations(enumerate(models), 2):
            difference = values[:, one] - values[:, other]
            rows.append((model, against, metric, difference[0], *np.quantile(difference[1:], [0.025, 0.975])))
    return pd.DataFrame(rows, columns=[field.split()[0] for field in SCHEMA.split(",")])

"""The figures that close a run."""

import logging
from typing import Any

import pandas as pd

from socialrec_spark.evaluation.ratings import over_folds
from socialrec_spark.redaction import redact

log = logging.getLogger(__name__)

_SHOWN = {
    ("all", "mae"): "MAE",
    ("all", "rmse"): "RMSE",
    ("all", "r2"): "R²",
    ("cold_users", "rmse"): "cold users' RMSE",
    ("cold_items", "rmse"): "cold items' RMSE",
    ("all", "interval_coverage"): "in interval",
    ("groups", "rmse"): "groups' RMSE",
    ("all", "ndcg"): "NDCG",
    ("cold_users", "ndcg"): "cold users' NDCG",
    ("all", "fit_seconds"): "fit seconds",
}


def results_table(metrics: pd.DataFrame) -> pd.DataFrame:
    """A row per model, of means over folds."""
    wide = over_folds(metrics).unstack(["segment", "metric"]).reindex(metrics.model.unique())
    return pd.DataFrame({title: wide[key] for key, title in _SHOWN.items() if key in wide}).rename_axis(index=None)


def headline(metrics: pd.DataFrame, model: str) -> dict[str, float]:
    """What quality gates judge."""
    means = over_folds(metrics)
    return {name: float(means[key]) for name in ("rmse", "mae", "ndcg") if (key := (model, "all", name)) in means}


def print_summary(record: dict[str, Any], metrics: pd.DataFrame, folder: str, log_format: str) -> None:
    if log_format == "json":
        return log.info(
            "Published", extra={"folder": folder, "headline": record["headline"], "seconds": record["seconds"]}
        )
    print("\nSeconds: " + ", ".join(f"{name} {spent:.1f}" for name, spent in record["seconds"].items()), end="")
    print(f"; {record['total_seconds']:.1f} in all\n")
    if len(metrics):
        print(results_table(metrics).to_string(float_format="{:.4f}".format, na_rep=""), end="\n\n")
    for row in record.get("differences", []):
        print("RMSE of {model} less {against}: {difference:+.4f} (95%: {low:+.4f} to {high:+.4f})".format_map(row))
    print(redact(f"Wrote {folder}"), flush=True)

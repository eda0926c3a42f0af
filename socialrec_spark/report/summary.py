"""The figures that close a run."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from socialrec_spark.evaluation.ratings import over_folds
from socialrec_spark.redaction import redact

log = logging.getLogger(__name__)

_STAGES_SHOWN = 3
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
    ("all", "churn"): "churn",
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


def split_in_words(record: Mapping[str, Any]) -> list[str]:
    match record.get("split"):
        case {"kind": "time", "cut": cut}:
            return [f"Scored on a split by time: the ratings after {cut} were held out."]
        case {"kind": "holdout", "reason": reason}:
            return [f"Scored on a random split (holdout), as {reason}."]
        case {"kind": "holdout" | "kfold" as kind}:
            return [f"Scored on a random split ({kind})."]
        case {"kind": "test"}:
            return ["Scored on the rows of --test."]
    return []


def lost_to_trending(metrics: pd.DataFrame, model: str) -> list[str]:
    means = over_folds(metrics)
    ours, theirs = (means.get((name, "all", "ndcg"), 0) for name in (model, "trending"))
    words = f"Trending beats these lists: recent popularity alone has an NDCG of {theirs:.4f}, against {ours:.4f}."
    return [words] if theirs > ours else []


def print_summary(record: dict[str, Any], metrics: pd.DataFrame, folder: str, log_format: str) -> None:
    remarks = split_in_words(record) + lost_to_trending(metrics, record["model"])
    if log_format == "json":
        facts = {"folder": folder, "headline": record["headline"], "seconds": record["seconds"], "remarks": remarks}
        return log.info("Published", extra=facts)
    if len(metrics):
        print(results_table(metrics).to_string(float_format="{:.4f}".format, na_rep=""))
    for row in record.get("differences", []):
        print("RMSE of {model} less {against}: {difference:+.4f} (95%: {low:+.4f} to {high:+.4f})".format_map(row))
    for remark in remarks:
        print(remark)
    longest = ", ".join(f"{name} {spent:.0f}" for name, spent in Counter(record["seconds"]).most_common(_STAGES_SHOWN))
    print(f"Seconds: {record['total_seconds']:.0f} in all. The longest stages: {longest}")
    print(redact(f"Wrote {folder}"), flush=True)

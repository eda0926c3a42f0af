"""The report as one self-contained page."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import pandas as pd
from jinja2 import Environment

from socialrec_spark.evaluation.ratings import over_folds
from socialrec_spark.report.summary import lost_to_trending, results_table, split_in_words

_CLEANED = "read", "rows", "repeats", "self_trust", "distrust", "zero_counts", "bad"


def verdicts(record: Mapping[str, Any], metrics: pd.DataFrame) -> list[str]:
    """Is this run good, and did trust help?"""
    means, model = over_folds(metrics), record["model"]
    has_trust = {"trust", "groups"} & set(record["inputs"])
    twin = next((name for name in ("no_trust", f"{model}_no_trust") if has_trust and name in set(metrics.model)), None)

    def gain(rival: str | None, segment: str, metric: str) -> float | None:
        ours, theirs = (means.get((name, segment, metric)) for name in (model, rival))
        return (ours - theirs) / theirs * (-1 if metric == "rmse" else 1) if ours is not None and theirs else None

    found = [f"It failed a quality gate and was not published. {failure}" for failure in record.get("failed_gates", [])]
    found += lost_to_trending(metrics, model)
    for metric, rival, what in (
        ("rmse", "biases", "the bias model's"),
        ("ndcg", "popularity", "that of the most popular items"),
        ("ndcg", "trending", "that of the items that are trending"),
    ):
        if (share := gain(rival, "all", metric)) is not None:
            found.append(f"{metric.upper()} is {means[model, 'all', metric]:.4f}, {_by(share)} than {what}.")
    for metric, subject in (("rmse", "predicted ratings"), ("ndcg", "lists")):
        if (share := gain(twin, "all", metric)) is not None:
            found.append(_effect_in_words(subject, metric, share, record.get("trust_effect", {}).get(metric)))
            if (cold := gain(twin, "cold_users", metric)) is not None:
                found[-1] += f" For users with under five ratings it is {_by(cold)}."
    if (churn := means.get((model, "all", "churn"))) is not None:
        found.append(f"{churn:.1%} of the lists' entries are new since the last run.")
    found = found + split_in_words(record) or ["Nothing was held out, so this run has no metrics."]
    return found + _discounts_in_words(record)


def _effect_in_words(subject: str, metric: str, share: float, interval: Mapping[str, float] | None) -> str:
    """Runs up to format 4 have no interval."""
    figure = f"{metric.upper()} is {_by(share)} than without it"
    if interval is None:
        return f"Trust and the {subject}: {figure}."
    is_clear = interval["low"] > 0 or interval["high"] < 0
    has_helped = (interval["low"] > 0) == (metric == "ndcg")
    effect = ("helped" if has_helped else "harmed") if is_clear else "made no clear difference to"
    margins = "a difference of {difference:+.5f} (95% interval {low:+.5f} to {high:+.5f})".format_map(interval)
    return f"Trust {effect} the {subject}: {figure}, {margins}."


def _discounts_in_words(record: Mapping[str, Any]) -> list[str]:
    match record.get("discounted"):
        case {"ratings": 0}:
            return ["No ratings were discounted: no item has a surge of accounts with little reputation."]
        case {"share": share, "ratings": ratings, "accounts": accounts}:
            return [
                f"{share:.2%} of the ratings were discounted: all {ratings:,} by {accounts:,} accounts with little "
                "reputation, too many of which agree on an item."
            ]
    return []


def _by(gain: float) -> str:
    return f"{abs(gain):.2%} {'better' if gain >= 0 else 'worse'}"


def render(record: Mapping[str, Any], metrics: pd.DataFrame, brief: bool = False) -> str:
    """The page, or if `brief` its verdict and table as a fragment for a notebook. All text is escaped."""
    inputs = {
        name: counts for name, counts in record["inputs"].items() if isinstance(counts, dict) and "read" in counts
    }
    cleaned = pd.DataFrame(
        [[counts.get(key, 0) for key in _CLEANED] for counts in inputs.values()], list(inputs), _CLEANED
    )
    template = Environment(autoescape=True).from_string((files(__package__) / "page.html.jinja").read_text("utf-8"))
    return template.render(
        record=record,
        brief=brief,
        verdicts=verdicts(record, metrics),
        results=results_table(metrics) if len(metrics) else pd.DataFrame(),
        cleaned=cleaned.rename(columns={"rows": "kept"}),
        inputs=inputs,
        charts={} if brief else _pictures(record, metrics),
    )


def _pictures(record: Mapping[str, Any], metrics: pd.DataFrame) -> dict[str, str]:
    import matplotlib  # slow to import, and a run may go without a report

    from socialrec_spark.report.charts import charts

    pictures = {}
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        for title, figure in charts(record, metrics).items():
            figure.savefig(buffer := io.BytesIO(), format="svg")
            pictures[title] = base64.b64encode(buffer.getvalue()).decode()
    return pictures

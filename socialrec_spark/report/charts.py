"""A run's charts, from its record and its metrics."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from socialrec_spark.evaluation.ratings import ACTIVITY_BANDS, over_folds

type Record = Mapping[str, Any]


def _by_model(axes: Axes, values: pd.Series, label: str, shown: str) -> None:
    axes.bar_label(
        axes.barh([str(name).replace("_", " ") for name in values.index[::-1]], values.to_numpy()[::-1]),
        fmt=shown,
        padding=3,
    )
    axes.set_xlabel(label)
    axes.margins(x=0.2)


def _log_log(axes: Axes, x: str, y: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())


def _activity(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    errors = over_folds(metrics).xs("rmse", level="metric").unstack("model")
    errors = errors.loc[[band for band in ACTIVITY_BANDS if band in errors.index]]
    labels = [band.removeprefix("users_").replace("_to_", "–").replace("_up", "+") for band in errors.index]
    for model in [name for name in metrics.model.unique() if name in errors and errors[name].notna().any()][:6]:
        axes.plot(labels, errors[model].to_numpy(), marker="o", label=model.replace("_", " "))
    axes.set(xlabel="the user's training ratings", ylabel="RMSE")
    axes.legend(frameon=False)


def _learning(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    curve = record["learning_curve"]
    axes.plot(range(1, len(curve) + 1), curve, marker="o")
    axes.set(xlabel="iteration", ylabel="validation RMSE")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _calibration(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    predicted, actual = zip(*sorted(row[2:] for row in record["aggregates"]["calibration"]), strict=True)
    axes.plot(*[record["inputs"]["scale"]] * 2, color="grey", linestyle="--")
    axes.plot(predicted, actual, marker="o")
    axes.set(xlabel="predicted rating", ylabel="mean actual rating")


def _degrees(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    for name, points in record["degrees"].items():
        axes.plot([degree for degree, _ in points], [count for _, count in points], marker="o", label=name)
    _log_log(axes, "degree, in doubling bins", "users or items")
    axes.legend(frameon=False)


def _influence(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    axes.plot(
        *zip(*sorted((rank, users) for _, users, rank, _ in record["aggregates"]["influence"]), strict=True), marker="o"
    )
    _log_log(axes, "PageRank, in doubling bins", "users")


def _counts(chart: str, label: str) -> Callable[[Axes, Record, pd.DataFrame], None]:
    def draw(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
        counts = pd.Series({row[0]: row[1] for row in record["aggregates"][chart]})
        _by_model(axes, 100 * counts.sort_values(ascending=False) / counts.sum(), label, "%.0f%%")

    return draw


def _coverage(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    shares = over_folds(metrics).xs(("all", "coverage"), level=["segment", "metric"])
    _by_model(axes, 100 * shares, "share of the catalogue in some list", "%.1f%%")


def _seconds(axes: Axes, record: Record, metrics: pd.DataFrame) -> None:
    _by_model(axes, pd.Series(record["seconds"]).nlargest(12), "seconds", "%.1f")


def charts(record: Record, metrics: pd.DataFrame) -> dict[str, Figure]:
    """Those that the run has the data for, by title."""
    recorded = (key for part in (record, record.get("aggregates", {})) for key in part if part[key])
    has = {*metrics.metric[metrics.segment == "all"], *recorded}
    drawers = [
        ("rmse", "Error by user activity", _activity),
        ("learning_curve", "Learning curve", _learning),
        ("calibration", "Calibration", _calibration),
        ("coverage", "List coverage", _coverage),
        ("led_by", "What led each recommendation", _counts("led_by", "share of recommendations")),
        ("pseudo_sources", "Sources of pseudo-ratings", _counts("pseudo_sources", "share of pseudo-ratings")),
        ("degrees", "Degree distributions", _degrees),
        ("influence", "Influence distribution", _influence),
        ("seconds", "Time per stage", _seconds),
    ]
    figures = {}
    for needs, title, draw in drawers:
        if needs in has:
            figures[title] = Figure(figsize=(5, 3.4), layout="tight")
            axes = figures[title].subplots()
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes, record, metrics)
    return figures

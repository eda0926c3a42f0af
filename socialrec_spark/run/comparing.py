"""The comparison job: several models and baselines on the same folds and the same shared stages."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from pydantic import Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation import bootstrap, ratings
from socialrec_spark.evaluation.folds import Fold, SplitSettings, folds
from socialrec_spark.evaluation.mllib import fit_mllib
from socialrec_spark.evaluation.tuning import TuningSettings, tune
from socialrec_spark.models.factorisation import SolverSettings, fit_biases
from socialrec_spark.models.predictor import FactorPredictor, MeanPredictor, Trained
from socialrec_spark.models.preparing import prepare
from socialrec_spark.models.registry import METHODS
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training
from socialrec_spark.progress import note, stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.request import Request, read_config
from socialrec_spark.settings import Settings, refuse_unknown

_ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "trust_wmf": {
        "trust_alone": {"neighbourWeight": 0},
        "neither": {"trustWeight": 0, "neighbourWeight": 0},  # similarity alone is the twin without trust
        "equal_influence": {"influenceExponent": 0},
    },
    "influence_mf": {"equal_influence": {"influenceExponent": 0}},
}


class CompareSettings(Settings):
    models: list[str] | str = Field(["trust_wmf", "influence_mf", "mllib_als", "biases", "mean"], min_length=1)
    """Any of `trust_wmf`, `influence_mf`, `kgr` and `blend`, their presets such as `trust_wmf_paper`, `mllib_als`,
    `biases` and `mean`, as a list or with commas. Other settings apply to each model that has them."""
    twins: bool = True
    """Also run each of our models, though not their presets, without trust."""
    ablations: bool = False
    """Also run Trust-WMF with trust alone and with no pseudo-ratings, and equal weights in place of PageRank."""
    sweep: dict[str, list[Any]] = Field({})
    """Also run every combination of these values, as in `--set sweep.trustWeight=[0.1,0.2]`."""


@dataclass(frozen=True)
class Contender:
    name: str
    fit: Callable[[Training], Trained]
    settings: ModelSettings | None = None


def contenders(request: Request) -> Iterator[Contender]:
    asked, solver = request.settings(CompareSettings), request.settings(SolverSettings)
    baselines: dict[str, Callable[[Training], Trained]] = {
        "mllib_als": lambda training: Trained(fit_mllib(training, solver)),
        "biases": lambda training: Trained(FactorPredictor(fit_biases(training))),
        "mean": lambda _: Trained(MeanPredictor()),
    }
    names = [name.strip() for name in asked.models.split(",")] if isinstance(asked.models, str) else asked.models
    swept: set[str] = set()
    trials = request.settings(TuningSettings).trials
    for name in dict.fromkeys(names):
        if name in baselines:
            yield Contender(name, baselines[name])
            continue
        method = METHODS.get(name.removesuffix("_paper"))
        if method is None:
            raise InputError(f"There is no model {name!r}. Choose from {', '.join([*METHODS, *baselines])}.")
        values = ({} if name in METHODS else read_config(name)) | request.values
        variants = {name: values}
        if asked.twins and name in METHODS:
            variants[f"{name}_no_trust"] = method.without_trust(method.settings_type.among(values)).model_dump(
                exclude_unset=True
            )
        if asked.ablations and name in METHODS:
            variants |= {
                f"{name}_{label}": values | changes for label, changes in _ABLATIONS.get(method.name, {}).items()
            }
        sweep = {key: tried for key, tried in asked.sweep.items() if key in method.settings_type.model_fields}
        swept.update(sweep)
        for combination in (
            product(*([(key, value) for value in tried] for key, tried in sweep.items())) if sweep else ()
        ):
            variants[" ".join([name, *(f"{key}={value}" for key, value in combination)])] = values | dict(combination)
        for label, variant in variants.items():
            settings: Any = method.settings_type.among(variant)
            yield Contender(label, partial(_fit, method, settings, set(variant), trials), settings)
    if unused := set(asked.sweep) - swept:
        refuse_unknown(unused, {key for method in METHODS.values() for key in method.settings_type.model_fields})
        raise InputError(f"None of the compared models has the swept setting {unused.pop()!r}.")


def _fit(method: Any, settings: ModelSettings, fixed: set[str], trials: int, training: Training) -> Trained:
    settled = method.settle(training, settings)
    if trials:
        settled, _ = tune(method, training, settled, fixed, trials)
    return Trained(method.train(training, settled), settled)


def compare(run: Run) -> None:
    field, split = list(contenders(run.request)), run.request.settings(SplitSettings)
    ours = [contender.settings for contender in field if contender.settings] or [run.request.settings(ModelSettings)]
    if ours[0].feedback == "implicit":
        raise InputError("compare scores predicted ratings, and implicit feedback has none.")
    hungriest = max(
        ours,
        key=lambda settings: (
            float("inf") if settings.borrowed_per_user() is None else settings.borrowed_per_user() or 0
        ),
    )
    everything = prepare(run.inputs, hungriest.but(top=0))
    scored = union(
        [
            run.output.table(f"scored-{fold.number}", partial(_score, fold, field), publish=False)
            for fold in folds(run.inputs, everything, split)
        ]
    )
    columns = {contender.name: f"model_{number}" for number, contender in enumerate(field)}
    with stage("Evaluation"):
        firsts = [F.first(f"{column}_seconds").alias(name) for name, column in columns.items()]
        times = scored.groupBy("fold").agg(F.count("*"), *firsts).collect()
        seconds = [(name, row[0], "all", "fit_seconds", row[name], row[1]) for row in times for name in columns]
        errors = ratings.rating_metrics(scored, columns)
        run.outcome.model, run.outcome.metrics = (
            field[0].name,
            pd.concat([errors, pd.DataFrame(seconds, columns=ratings.COLUMNS)]),
        )
        differences = bootstrap.paired_differences(scored, columns, split.seed)
        run.publish_small("differences", differences, bootstrap.SCHEMA)
        reference = "biases" if "biases" in columns else field[-1].name
        note(
            "differences",
            differences[(differences.against == reference) & (differences.metric == "rmse")].to_dict("records"),
        )


def _score(fold: Fold, field: list[Contender]) -> DataFrame:
    """A shared stage counts towards the fit time of the first model that needs it."""
    trained, seconds = {}, {}
    for number, contender in enumerate(field):
        started = time.perf_counter()
        with stage(f"Model {contender.name}"):
            trained[f"model_{number}"] = contender.fit(fold.training)
        seconds[f"model_{number}_seconds"] = F.lit(time.perf_counter() - started)
    return ratings.score(fold.training, fold.rows(), Trained(MeanPredictor()), trained).withColumns(seconds)

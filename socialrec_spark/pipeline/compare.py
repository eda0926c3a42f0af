"""The comparison job: several models and baselines on the same folds and the same shared stages."""

import time
from collections.abc import Sequence
from itertools import product
from typing import Any, cast

import pandas as pd
from pydantic import Field

from socialrec_spark.data.clean import union
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.baselines import BASELINES, Predict, fit_baseline_model
from socialrec_spark.evaluation.ratings import COLUMNS, DIFFERENCES, paired_differences, rating_metrics, score
from socialrec_spark.evaluation.splits import SplitSettings, split
from socialrec_spark.evaluation.tuning import TuningSettings, fit_tuned
from socialrec_spark.features.factorisation import SolverSettings
from socialrec_spark.features.preparing import index, pack_graph
from socialrec_spark.features.reputation.discounting import discounted
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.rating import RatingModel, RatingRecommender
from socialrec_spark.models.registry import METHODS
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.request import Request, read_config
from socialrec_spark.pipeline.scoring import effect_of_trust
from socialrec_spark.progress import note, phase, stage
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


type Contenders = dict[str, tuple[type[Recommender], ModelSettings] | None]
"""By name. A baseline has neither a method nor settings."""


def compare(run: Run) -> None:
    contenders, splitting = _contenders(run.request), run.request.settings(SplitSettings)
    columns = {name: f"model_{number}" for number, name in enumerate(contenders)}
    largest = _largest([one[1] for one in contenders.values() if one] or [run.request.settings(ModelSettings)])
    note("model", next(iter(contenders)))

    vocabulary = index(run.inputs, largest)
    graph = pack_graph(vocabulary, run.inputs.trust, durable=True)

    tables, seconds = [], []
    for fold in (folds := split(run.inputs, splitting)):
        phase(f"Training and scoring, fold {fold.number + 1} of {len(folds)}", 0.2 + 0.7 * fold.number / len(folds))
        with run.output.resumable(f"fold-{fold.number}", publish=False) as step:
            if not step.done:
                training, predictors = fold.training_set(vocabulary, graph, largest), {}
                for name, column in columns.items():
                    started = time.perf_counter()
                    predictors[column] = _fit(run.request, name, contenders, training)
                    step.save_value(time.perf_counter() - started, column)
                step.save_table(score(training, fold.rows(), None, predictors))
        tables.append(step.table())
        rows = tables[-1].count()
        seconds += [
            (name, fold.number, "all", "fit_seconds", step.value(column), rows) for name, column in columns.items()
        ]

    with stage("Evaluation"):
        run.add_metrics(pd.concat([rating_metrics(union(tables), columns), pd.DataFrame(seconds, columns=COLUMNS)]))
        differences = paired_differences(union(tables), columns, splitting.seed)
        run.publish_small("differences", differences, DIFFERENCES)
    if (twin := f"{(first := next(iter(columns)))}_no_trust") in columns:
        note("trust_effect", {"rmse": effect_of_trust(differences, first, twin)})
    reference = "biases" if "biases" in columns else list(columns)[-1]
    shown = differences[(differences.against == reference) & (differences.metric == "rmse")]
    note("differences", shown.to_dict("records"))


def _fit(request: Request, name: str, contenders: Contenders, training: TrainingSet) -> Predict:
    with stage(f"Model {name}"):
        contender = contenders[name]
        if name != "mllib_als":
            training = discounted(training, contender[1] if contender else request.settings(ModelSettings))
        if contender is None:
            return fit_baseline_model(name, training, request.settings(SolverSettings))
        model = fit_tuned(contender[0], training, contender[1], request.settings(TuningSettings).trials)
        return cast(RatingModel, model).predict_ratings


def _largest(settings: Sequence[ModelSettings]) -> ModelSettings:
    """Those that add most ratings, for which the blocks must be sized."""
    if settings[0].feedback == "implicit":
        raise InputError("compare scores predicted ratings, and implicit feedback has none.")
    added = [one.added_ratings_per_user() for one in settings]
    return settings[added.index(None if None in added else max(count or 0 for count in added))].replace(top=0)


def _contenders(request: Request) -> Contenders:
    asked = request.settings(CompareSettings)
    methods = {name: method for name, method in METHODS.items() if issubclass(method, RatingRecommender)}
    names = [name.strip() for name in asked.models.split(",")] if isinstance(asked.models, str) else asked.models
    found: Contenders = {}
    unswept = set(asked.sweep)
    for name in names:
        if name in BASELINES:
            found[name] = None
            continue
        if (method := methods.get(name.removesuffix("_paper"))) is None:
            raise InputError(f"There is no model {name!r}. Choose from {', '.join([*methods, *BASELINES])}.")
        group: type[ModelSettings] = method.settings_type
        settings = group.from_mapping(({} if name in methods else read_config(name)) | request.values)
        variants = {name: settings}
        if asked.twins and name in methods:
            variants[f"{name}_no_trust"] = method.without_trust(settings)
        for label, changes in _ABLATIONS.get(name, {}).items() if asked.ablations else ():
            variants[f"{name}_{label}"] = settings.replace(**changes)
        sweep = [[(key, value) for value in tried] for key, tried in asked.sweep.items() if key in group.model_fields]
        for combination in product(*sweep) if sweep else ():
            label = " ".join([name, *(f"{key}={value}" for key, value in combination)])
            variants[label] = group.parse(settings.model_dump(exclude_unset=True) | dict(combination))
        unswept -= set(group.model_fields)
        found |= {label: (method, variant) for label, variant in variants.items()}
    if unswept:
        refuse_unknown(unswept, {key for group in request.model_groups for key in group.model_fields})
        raise InputError(f"None of the compared models has the swept setting {unswept.pop()!r}.")
    return found

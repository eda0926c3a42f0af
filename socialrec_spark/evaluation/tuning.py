"""Settle a method's settings, search them with Optuna if asked to, and train."""

from typing import Any

from pydantic import Field

from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.progress import note, stage, step
from socialrec_spark.settings import Settings

_RANDOM_TRIALS = 5


class TuningSettings(Settings):
    trials: int = Field(0, ge=0, le=10_000)
    """Optuna trials, after the usual choice of settings, which is trial 0. Settings that you give stay fixed."""


def fit_tuned(
    method: type[Recommender],
    training: TrainingSet,
    given: ModelSettings,
    trials: int,
    start: RecommenderModel | None = None,
) -> RecommenderModel:
    """What every job does to fit a model. Everything is chosen on slices of `training`."""
    settings = method.inherit_settings(given, start) if start else method.choose_settings(training, given)
    if trials:
        settings = _search(method, training, settings, given.model_fields_set, trials)
    return method.train(training, settings, start)


def _search(
    method: type[Recommender], training: TrainingSet, settled: ModelSettings, fixed: set[str], trials: int
) -> ModelSettings:
    """The best settings. Trials share what is derived from the settings that they leave alone."""
    import optuna  # slow to import, and rarely needed

    space = {name: span for name, span in method.search_space(settled).items() if name not in fixed}
    metric, sign = method.tuning_metric, 1 if method.tuning_metric == "rmse" else -1
    tried: list[dict[str, Any]] = []

    def attempt(changes: dict[str, Any]) -> float:
        settings = settled.replace(**changes)
        value, searched = method.validate(training, settings), {name: getattr(settings, name) for name in space}
        step("trial %d: validation %s %.4f", len(tried), metric.upper(), value)
        tried.append({"trial": len(tried), "metric": metric, "value": value, "settings": searched})
        return sign * value

    def suggest(trial: optuna.Trial, name: str, span: tuple[float, float] | list[Any]) -> Any:
        if isinstance(span, list):
            return trial.suggest_categorical(name, span)
        return float(f"{trial.suggest_float(name, *span, log=span[0] > 0):.3g}")

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=settled.seed % 2**32)
    )
    with stage("Optuna"):
        attempt({})
        study.optimize(
            lambda trial: attempt({name: suggest(trial, name, span) for name, span in space.items()}), trials
        )
    note("trials", tried)
    return settled.replace(**min(tried, key=lambda trial: sign * trial["value"])["settings"])

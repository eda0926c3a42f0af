"""Search a method's settings with Optuna, on a validation slice of the training ratings."""

from typing import Any

from pydantic import Field

from socialrec_spark.errors import InputError
from socialrec_spark.models.lists.fitting import learn_ranker
from socialrec_spark.models.lists.settings import SEARCH_SPACE
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.predictor import validation_error
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage, step
from socialrec_spark.settings import Settings

_RANDOM_TRIALS = 5


class TuningSettings(Settings):
    trials: int = Field(0, ge=0, le=10_000)
    """Optuna trials, after the usual choice of settings, which is trial 0. Settings that you give stay fixed."""


def tune(
    method: type[Recommender], training: Training, settled: Any, fixed: set[str], trials: int
) -> tuple[Any, list[dict[str, Any]]]:
    """The best settings, and every trial. Trials share the stages whose settings they leave alone."""
    import optuna  # slow to import, and rarely needed

    validation, implicit = training.validation(settled.validationShare, settled.seed), settled.feedback == "implicit"
    if validation is None:
        raise InputError("Tuning needs a validation slice of at least 50 ratings. Raise validationShare.")
    space = {
        name: span
        for name, span in (SEARCH_SPACE if implicit else method.search_space(settled)).items()
        if name not in fixed
    }
    metric, sign = ("ndcg", -1) if implicit else ("rmse", 1)
    tried: list[dict[str, Any]] = []

    def attempt(changes: dict[str, Any]) -> float:
        settings = settled.but(**changes)
        if implicit:
            value = learn_ranker(training, settings)[1]
        else:
            value = validation_error(validation, method.train(validation.rest, settings), settings)
        step("trial %d: validation %s %.4f", len(tried), metric.upper(), value)
        tried.append(
            {
                "trial": len(tried),
                "metric": metric,
                "value": value,
                "settings": {name: getattr(settings, name) for name in space},
            }
        )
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
    return settled.but(**min(tried, key=lambda trial: sign * trial["value"])["settings"]), tried

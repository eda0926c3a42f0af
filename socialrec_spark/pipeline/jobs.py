"""The jobs, and what each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from socialrec_spark.data.sources import Sources
from socialrec_spark.evaluation.groups import RelevanceSettings
from socialrec_spark.evaluation.splits import SplitSettings
from socialrec_spark.evaluation.tuning import TuningSettings
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.settings import ModelSettings, ServingSettings
from socialrec_spark.models.kgr.estimator import KGR
from socialrec_spark.models.rating import RatingRecommender
from socialrec_spark.models.registry import METHODS
from socialrec_spark.pipeline.compare import CompareSettings, compare
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.outputs import ExtraSettings
from socialrec_spark.pipeline.recommend import recommend
from socialrec_spark.pipeline.request import Request
from socialrec_spark.pipeline.train import train
from socialrec_spark.settings import Settings


@dataclass(frozen=True)
class Job:
    summary: str
    work: Callable[[Run], None]
    groups: tuple[type[Settings], ...]  # the first is the model's
    inputs: tuple[str, ...] = "ratings", "trust", "test", "pairs", "users", "allowed", "blocked"
    help: Mapping[str, str] = field(default_factory=dict)
    needs_model: bool = False
    model_groups: tuple[type[Settings], ...] = ()  # whose keys the job hands on to the models that it runs


def _training_job(method: type[Recommender]) -> Job:
    groups = method.settings_type, SplitSettings, TuningSettings
    if method is KGR:
        return Job(
            method.summary,
            train,
            (*groups, RelevanceSettings),
            ("ratings", "trust", "trusted", "groups", "test", "pairs"),
        )
    inputs = tuple(
        name for name in (*Job.inputs, "items", "trusted") if name != "pairs" or issubclass(method, RatingRecommender)
    )
    start = "start from this model. With --run-id, OUTPUT/model means the run before this one"
    return Job(method.summary, train, (*groups, ExtraSettings), inputs, {"model": start})


JOBS = {
    **{name.replace("_", "-"): _training_job(method) for name, method in METHODS.items()},
    "compare": Job(
        "Score several models and baselines on the same folds, with intervals for their differences.",
        compare,
        (ModelSettings, CompareSettings, SplitSettings, TuningSettings),
        ("ratings", "trust", "trusted", "test"),
        model_groups=tuple(method.settings_type for method in METHODS.values()),
    ),
    "recommend": Job(
        "Predict and recommend from a saved model, without training.",
        recommend,
        (ServingSettings, ExtraSettings),
        help={
            "model": "a run, or its model folder",
            "ratings": "new ratings, whose users are folded in",
            "trust": "new trust edges, whose users are folded in",
            "test": "predict and score these rows",
        },
        needs_model=True,
    ),
}


def request_for(job: str, sources: Sources, values: dict[str, Any], output: str, **flags: Any) -> Request:
    if values.get("split") in ("holdout", "kfold") and not JOBS[job].needs_model:
        values = {"useTime": False} | values  # a model of the future is not what a random split scores
    return Request(job, sources, JOBS[job].groups, values, output, model_groups=JOBS[job].model_groups, **flags)

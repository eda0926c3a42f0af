"""The jobs, and what each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from socialrec_spark.data.sources import Sources
from socialrec_spark.evaluation.folds import SplitSettings
from socialrec_spark.evaluation.groups import RelevanceSettings
from socialrec_spark.evaluation.tuning import TuningSettings
from socialrec_spark.models.blend.estimator import Blend
from socialrec_spark.models.influence_mf import InfluenceMF
from socialrec_spark.models.kgr.estimator import KGR
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.registry import METHODS
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.trust_wmf import TrustWMF
from socialrec_spark.run.comparing import CompareSettings, compare
from socialrec_spark.run.context import Run
from socialrec_spark.run.products.groups import GroupProduct
from socialrec_spark.run.products.lists import ListProduct
from socialrec_spark.run.products.ratings import RatingProduct
from socialrec_spark.run.recommending import recommend
from socialrec_spark.run.request import Request
from socialrec_spark.run.training import train_and_evaluate
from socialrec_spark.settings import Settings


@dataclass(frozen=True)
class Job:
    summary: str
    work: Callable[[Run], None]
    groups: tuple[type[Settings], ...]  # the first is the model's
    inputs: tuple[str, ...] = "ratings", "trust", "test", "pairs", "users", "allowed", "blocked"
    help: Mapping[str, str] = field(default_factory=dict)
    needs_model: bool = False
    borrowed: tuple[type[Settings], ...] = ()  # whose keys the job hands on to the models that it runs


def _training_job(method: type[Recommender], summary: str) -> Job:
    work = partial(train_and_evaluate, method, [RatingProduct, ListProduct])
    groups = method.settings_type, SplitSettings, TuningSettings
    return Job(
        summary,
        work,
        groups,
        help={"model": "start from this model. With --run-id, OUTPUT/model means the run before this one"},
    )


JOBS = {
    "trust-wmf": _training_job(TrustWMF, "Train Trust-WMF, score it, and write predictions and recommendations."),
    "influence-mf": _training_job(InfluenceMF, "Train trust-influence MF, score it, and write predictions and lists."),
    "blend": _training_job(Blend, "Train the most accurate rating predictor: boosted trees over the others' signals."),
    "kgr": Job(
        "Train KGR, score it on groups and on people, and write each group's predictions and list.",
        partial(train_and_evaluate, KGR, [RatingProduct, GroupProduct]),
        (KGR.settings_type, SplitSettings, TuningSettings, RelevanceSettings),
        ("ratings", "trust", "groups", "test", "pairs"),
    ),
    "compare": Job(
        "Score several models and baselines on the same folds, with intervals for their differences.",
        compare,
        (ModelSettings, CompareSettings, SplitSettings, TuningSettings),
        ("ratings", "trust", "test"),
        borrowed=tuple(method.settings_type for method in METHODS.values()),
    ),
    "recommend": Job(
        "Predict and recommend from a saved model, without training.",
        recommend,
        (ServingSettings,),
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
    return Request(job, sources, JOBS[job].groups, values, output, borrowed=JOBS[job].borrowed, **flags)

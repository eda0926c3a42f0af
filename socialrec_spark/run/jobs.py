"""The jobs, and what each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from socialrec_spark.evaluation.folds import SplitSettings
from socialrec_spark.evaluation.groups import RelevanceSettings
from socialrec_spark.models.kgr.estimator import KGR
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.trust_wmf import TrustWMF
from socialrec_spark.run.context import Run
from socialrec_spark.run.products.groups import GroupProduct
from socialrec_spark.run.products.ratings import RatingProduct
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


def _training_job(method: type[Recommender], summary: str) -> Job:
    groups = method.settings_type, SplitSettings
    return Job(
        summary,
        partial(train_and_evaluate, method, [RatingProduct]),
        groups,
        help={"model": "start from this earlier model"},
    )


JOBS = {
    "trust-wmf": _training_job(TrustWMF, "Train Trust-WMF, score it, and write predictions and recommendations."),
    "kgr": Job(
        "Train KGR, score it on groups and on people, and write each group's predictions and list.",
        partial(train_and_evaluate, KGR, [RatingProduct, GroupProduct]),
        (KGR.settings_type, SplitSettings, RelevanceSettings),
        ("ratings", "trust", "groups", "test", "pairs"),
    ),
}

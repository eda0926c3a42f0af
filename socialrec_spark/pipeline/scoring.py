"""Score a fold's model beside its twin and the baselines, and publish the scores of all folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.evaluation.baselines import Predict, fit_baseline_model
from socialrec_spark.evaluation.bootstrap import resampled_means, with_interval
from socialrec_spark.evaluation.groups import RelevanceSettings, score_groups
from socialrec_spark.evaluation.ranking import list_metrics
from socialrec_spark.evaluation.ratings import COLUMNS, paired_differences, rating_metrics, score
from socialrec_spark.evaluation.splits import Fold
from socialrec_spark.features.factorisation import SolverSettings
from socialrec_spark.io.output import Step
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.rating import RatingModel
from socialrec_spark.models.social_ranker.popularity import USUAL_TREND
from socialrec_spark.models.social_ranker.serving import baseline_lists
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.outputs import audience_of
from socialrec_spark.progress import note, stage
from socialrec_spark.settings import Seeded

_RIVALS = "no_trust", "biases", "mean"


def score_fold(run: Run, step: Step, fold: Fold, model: RecommenderModel, twin: RecommenderModel) -> None:
    """Keep in `step` the predictions for the held-out rows, and the other figures as rows of the metrics table."""
    if isinstance(model, RatingModel):
        step.save_table(beside_baselines(model, fold.rows(), cast(RatingModel, twin)), "predictions")
    if isinstance(model, KGRModel):
        figures = _score_groups(run, step, fold, model)
    else:
        figures = _score_lists(run, step, fold, model, twin) if run.request.settings(ServingSettings).top else []
    step.save_value([(name, fold.number, *figure) for name, *figure in figures], "metrics")


def publish_scores(run: Run, steps: Sequence[Step]) -> None:
    kept, seed, effects = steps[0].results, run.request.settings(Seeded).seed, {}
    with stage("Evaluation"):
        metrics = [pd.DataFrame(rows, columns=COLUMNS) for step in steps if (rows := step.value("metrics"))]
        if "predictions" in kept:
            scored = union([step.table("predictions") for step in steps])
            metrics.insert(0, publish_predictions(run, run.request.method, scored))
            errors = paired_differences(scored, {"ours": "prediction", "twin": "no_trust"}, seed)
            effects["rmse"] = effect_of_trust(errors, "ours", "twin")
        if "ndcg_gains" in kept:
            gains = np.sum([step.value("ndcg_gains") for step in steps], axis=0)
            effects["ndcg"] = with_interval(resampled_means(gains, seed)[:, 0])
        note("trust_effect", effects)
        if "group_predictions" in kept:
            run.publish("group_predictions", lambda: union([step.table("group_predictions") for step in steps]))
        if metrics:
            run.add_metrics(pd.concat(metrics))


def effect_of_trust(differences: pd.DataFrame, model: str, twin: str) -> dict[str, float]:
    """The model's RMSE less its twin's, with its interval, from what `paired_differences` gave."""
    rows = differences.set_index(["model", "against", "metric"])
    return {str(name): float(value) for name, value in rows.loc[model, twin, "rmse"].items()}


def beside_baselines(model: RatingModel, rows: DataFrame, twin: RatingModel | None = None) -> DataFrame:
    """`rows` with the model's predictions, and a column for each rival."""
    rivals: dict[str, Predict] = {"no_trust": twin.predict_ratings} if twin else {}
    rivals |= {name: fit_baseline_model(name, model.training, SolverSettings()) for name in ("biases", "mean")}
    return score(model.training, rows, model, rivals)


def publish_predictions(run: Run, name: str, scored: DataFrame) -> pd.DataFrame:
    """From what `beside_baselines` gave for the model called `name`. Returns the metrics."""
    first = ["user", "item", "rating", "prediction", "fold", "basis"]
    rest = [column for column in scored.columns if column not in (*first, *_RIVALS) and not column.startswith("_")]
    run.publish("predictions", lambda: scored.select(*first, *rest))
    return rating_metrics(scored, {name: "prediction"} | {rival: rival for rival in _RIVALS if rival in scored.columns})


def _score_lists(run: Run, step: Step, fold: Fold, model: RecommenderModel, twin: RecommenderModel) -> Sequence[tuple]:
    inputs, serving = run.inputs, run.request.settings(ServingSettings)
    audience = Audience.of(fold.held_out.select("user"), inputs.allowed, inputs.blocked)
    if (
        inputs.test is not None and inputs.users is None and audience.blocked_pairs is None
    ):  # the model is the final one, so its lists serve twice
        everyone = audience_of(run, model)
        own = model.lists(replace(everyone, users=None), serving)
        with stage("Writing"):
            run.publish("recommendations", lambda: model.lists_frame(own, everyone, serving))
    else:
        own = model.lists(audience, serving)
    lists = {run.request.method: own, "no_trust": twin.lists(audience, serving)}
    with stage("Evaluation"):
        trend = (model.ranker_validation() or {}).get("trend", USUAL_TREND)
        lists |= baseline_lists(model.training, serving.top, audience, trend)
        scores = list_metrics(model.training, fold.held_out, lists, serving.top)
    (users, ours), (_, theirs) = (scores.clusters[name].T for name in (run.request.method, "no_trust"))
    step.save_value(np.column_stack([users, ours - theirs]).tolist(), "ndcg_gains")
    return scores.figures


def _score_groups(run: Run, step: Step, fold: Fold, model: KGRModel) -> Sequence[tuple]:
    with stage("Scoring groups"):
        predictions, measured = score_groups(model, fold.held_out, run.request.settings(RelevanceSettings))
        step.save_table(predictions.withColumn("fold", F.lit(fold.number)), "group_predictions")
    return [
        (name, segment, metric, value, figures["rows"])
        for segment, models in measured.items()
        for name, figures in models.items()
        for metric, value in figures.items()
        if metric != "rows" and (segment == "groups" or metric not in ("rmse", "mae"))  # `predictions` gives those
    ]

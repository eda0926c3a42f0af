"""Score a fold's model beside its twin and the baselines, and publish the scores of all folds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.evaluation.baselines import Predict, fit_baseline_model
from socialrec_spark.evaluation.groups import RelevanceSettings, score_groups
from socialrec_spark.evaluation.ranking import list_metrics
from socialrec_spark.evaluation.ratings import COLUMNS, rating_metrics, score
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
from socialrec_spark.progress import stage

_RIVALS = "no_trust", "biases", "mean"


def score_fold(run: Run, step: Step, fold: Fold, model: RecommenderModel, twin: RecommenderModel) -> None:
    """Keep in `step` the predictions for the held-out rows, and the other figures as rows of the metrics table."""
    if isinstance(model, RatingModel):
        step.save_table(beside_baselines(model, fold.rows(), cast(RatingModel, twin)), "predictions")
    if isinstance(model, KGRModel):
        figures = _score_groups(run, step, fold, model)
    else:
        figures = _score_lists(run, fold, model, twin) if run.request.settings(ServingSettings).top else []
    step.save_value([(name, fold.number, *figure) for name, *figure in figures], "metrics")


def publish_scores(run: Run, steps: Sequence[Step]) -> None:
    kept = steps[0].results
    with stage("Evaluation"):
        metrics = [pd.DataFrame(rows, columns=COLUMNS) for step in steps if (rows := step.value("metrics"))]
        if "predictions" in kept:
            scored = union([step.table("predictions") for step in steps])
            metrics.insert(0, publish_predictions(run, run.request.method, scored))
        if "group_predictions" in kept:
            run.publish("group_predictions", lambda: union([step.table("group_predictions") for step in steps]))
        if metrics:
            run.add_metrics(pd.concat(metrics))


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


def _score_lists(run: Run, fold: Fold, model: RecommenderModel, twin: RecommenderModel) -> Sequence[tuple]:
    inputs, serving = run.inputs, run.request.settings(ServingSettings)
    audience = Audience(fold.held_out.select("user"), inputs.allowed, inputs.blocked)
    if inputs.test is not None and inputs.users is None:  # the model is the final one, so its lists serve twice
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
        return list_metrics(model.training, fold.held_out, lists, serving.top)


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

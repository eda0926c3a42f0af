"""The scoring job: predictions and lists from a saved model, with any new ratings and edges folded in."""

from typing import cast

from pyspark.sql import DataFrame

from socialrec_spark.errors import InputError
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.models.rating import RatingModel
from socialrec_spark.models.registry import METHODS
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.outputs import (
    ExtraSettings,
    publish_answers,
    publish_discounts,
    publish_extras,
    publish_model,
)
from socialrec_spark.pipeline.scoring import beside_baselines, publish_predictions
from socialrec_spark.progress import note, phase, stage


def recommend(run: Run) -> None:
    inputs, saved = run.inputs, cast(RecommenderModel, run.model)
    name = next(name for name, method in METHODS.items() if type(saved) is method.model_type)
    note("model", name)
    asks_ratings = inputs.test is not None or inputs.pairs is not None
    if asks_ratings and not saved.predicts_ratings:
        raise InputError("--pairs and --test ask for predicted ratings, and this model makes only lists.")
    if (
        not (
            asks_ratings
            or run.request.settings(ServingSettings).top
            or any(dict(run.request.settings(ExtraSettings)).values())
        )
        and inputs.ratings is None
        and inputs.trust is None
    ):
        raise InputError("There is nothing to do: give --pairs or --test, or a --top above 0.")

    phase("Scoring", 0.4)
    with stage("Folding in"):
        model = saved.updated(inputs)
    with stage("Writing"):
        if isinstance(model, RatingModel) and inputs.test is not None:
            with run.output.resumable("scored", publish=False) as step:
                if not step.done:
                    _require_unseen(model, inputs.test)
                    step.save_table(
                        model.answer(inputs.test.selectExpr("user", "item", "rating", "0 AS fold"), beside_baselines)
                    )
            run.add_metrics(publish_predictions(run, name, step.table()))
        publish_discounts(run, model)
        publish_answers(run, model)
        publish_extras(run, model, usual_similar=0)
        if model is not saved:
            publish_model(run, model)


def _require_unseen(model: RecommenderModel, test: DataFrame) -> None:
    if seen := model.training.count_rated(test):
        cause = f"has trained on {seen:,} of the --test rows"
    elif model.inherits_other_ratings:
        cause = "started from one that had trained on other ratings, which may include the --test rows"
    else:
        return
    raise InputError(f"The model {cause}, so its score would flatter it. For predictions alone, give them as --pairs.")

"""The scoring job: predictions and lists from a saved model, with any new ratings and edges folded in."""

from functools import partial

from pyspark.sql import DataFrame

from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.registry import METHODS
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.products.lists import ListProduct
from socialrec_spark.run.products.ratings import RatingProduct, beside_baselines


def recommend(run: Run) -> None:
    assert run.model is not None
    inputs, lists, ratings = run.inputs, ListProduct(run), RatingProduct(run)
    run.outcome.model = next(name for name, method in METHODS.items() if isinstance(run.model, method.model_type))
    if not lists.wanted and all(given is None for given in (inputs.ratings, inputs.trust, inputs.test, inputs.pairs)):
        raise InputError("There is nothing to do: give --pairs or --test, or a --top above 0.")
    with stage("Folding in"):
        model = run.model.updated(inputs)
    with stage("Writing"):
        if (test := inputs.test) is not None:
            _require_unseen(model, test)
            scored = partial(
                model.answer, test, lambda one, rows: beside_baselines(Fold(0, one.training, rows), one.trained)
            )
            ratings.scored.append(run.output.table("scored", scored, publish=False))
            run.outcome.metrics = ratings.metrics()
        ratings.publish(model)
        if lists.wanted:
            lists.publish(model)
        if model is not run.model:
            run.output.stage("model", lambda path: model.write().session(run.spark).save(path))


def _require_unseen(model: RecommenderModel, test: DataFrame) -> None:
    if seen := model.training.count_rated(test):
        cause = f"has trained on {seen:,} of the --test rows"
    elif model.parts.inherits_other_ratings:
        cause = "started from one that had trained on other ratings, which may include the --test rows"
    else:
        return
    raise InputError(f"The model {cause}, so its score would flatter it. For predictions alone, give them as --pairs.")

"""The scoring job: predictions and lists from a saved model, with any new ratings and edges folded in."""

from pyspark.sql import functions as F

from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.ratings import score
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.predictor import FactorPredictor, MeanPredictor, Trained
from socialrec_spark.models.registry import METHODS
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.products.lists import ListProduct
from socialrec_spark.run.products.ratings import RatingProduct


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
            rows = test.select("user", "item", "rating", F.lit(0).alias("fold"))
            baselines = {
                "biases": Trained(FactorPredictor(fit_biases(model.training))),
                "mean": Trained(MeanPredictor()),
            }
            ratings.scored.append(
                run.output.table("scored", lambda: score(model.training, rows, model.trained, baselines), publish=False)
            )
            run.outcome.metrics = ratings.metrics()
        ratings.publish(model)
        if lists.wanted:
            lists.publish(model)
        if model is not run.model:
            run.output.stage("model", lambda path: model.write().session(run.spark).save(path))

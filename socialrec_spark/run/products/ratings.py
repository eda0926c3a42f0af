"""Predicted ratings: for the held-out rows beside the baselines', and for the pairs that the user asked about."""

import pandas as pd
from pyspark.sql import DataFrame

from socialrec_spark.data.clean import union
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.evaluation.ratings import rating_metrics, score
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.predictor import FactorPredictor, MeanPredictor, Trained
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product
from socialrec_spark.run.request import JobSettings

BASELINES = "no_trust", "biases", "mean"


class RatingProduct(Product):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.scored: list[DataFrame] = []
        if run.inputs.pairs is not None and not self.wanted:
            raise InputError("--pairs asks for predicted ratings, and implicit feedback has none.")

    @property
    def wanted(self) -> bool:
        return self.run.request.settings(JobSettings).feedback == "explicit"

    def score(self, fold: Fold, fitting: Fitting) -> None:
        self.scored.append(
            self.run.output.table(
                f"scored-{fold.number}",
                lambda: beside_baselines(fold, fitting.model.trained, fitting.twin.model.trained),
                publish=False,
            )
        )

    def metrics(self) -> pd.DataFrame:
        scored = union(self.scored)
        first = ["user", "item", "rating", "prediction", "fold", "basis"]
        rest = [name for name in _without_working(scored).columns if name not in (*first, *BASELINES)]
        self.run.publish("predictions", lambda: scored.select(*first, *rest))
        return rating_metrics(
            scored,
            {str(self.run.outcome.model): "prediction"} | {name: name for name in BASELINES if name in scored.columns},
        )

    def publish(self, model: RecommenderModel) -> None:
        if (pairs := self.run.inputs.pairs) is not None:
            self.run.publish("pair_predictions", lambda: model.answer(pairs, _predicted))


def _predicted(model: RecommenderModel, pairs: DataFrame) -> DataFrame:
    return _without_working(score(model.training, pairs, model.trained, {}))


def beside_baselines(fold: Fold, main: Trained, twin: Trained | None = None) -> DataFrame:
    """The held-out rows with the model's predictions, and a column for each of BASELINES that there is."""
    others = twin, Trained(FactorPredictor(fit_biases(fold.training))), Trained(MeanPredictor())
    rivals = {name: other for name, other in zip(BASELINES, others, strict=True) if other}
    return score(fold.training, fold.rows(), main, rivals)


def _without_working(frame: DataFrame) -> DataFrame:
    """Drop our own working columns, whose names start with an underscore."""
    return frame.select(*(name for name in frame.columns if not name.startswith("_")))

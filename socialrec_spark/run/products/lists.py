"""Recommendation lists: scored beside popularity and the no-trust twin, and written for everyone."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.data.ids import cast_id
from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.evaluation.ranking import list_metrics
from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.lists.fitting import fit_ranker
from socialrec_spark.models.lists.serving import Audience, make_lists, popular_lists
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.models.ml import without_working
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product


class ListProduct(Product):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.serving = run.request.settings(ServingSettings)
        self.rows: list[tuple[Any, ...]] = []
        self._made: DataFrame | None = None  # the final model's lists, where scoring has needed them already

    @property
    def wanted(self) -> bool:
        return self.serving.top > 0

    def score(self, fold: Fold, fitting: Fitting) -> None:
        figures = self.run.output.value(f"list-metrics-{fold.number}", partial(self._measure, fold, fitting))
        self.rows += [(model, fold.number, *figure) for model, *figure in figures]

    def metrics(self) -> pd.DataFrame:
        order = [self.run.outcome.model, "no_trust", "popularity"]
        return pd.DataFrame(sorted(self.rows, key=lambda row: (order.index(row[0]), *row[1:4])), columns=COLUMNS)

    def publish(self, model: RecommenderModel) -> None:
        _ = model.ranker  # belongs in the saved model, even if an earlier attempt wrote the lists
        self.run.publish("recommendations", lambda: without_working(self._made or self._for_everyone(model)))

    def _for_everyone(self, model: RecommenderModel) -> DataFrame:
        inputs, index = self.run.inputs, model.space.users
        users = inputs.users
        if users is None and inputs.test is not None:
            known = index.frame.select(cast_id(F.col("id"), index.type, inputs.test.schema["user"].dataType))
            users = known.union(inputs.test.select("user"))
        return model.lists(Audience(users, inputs.allowed, inputs.blocked), self.serving)

    def _measure(self, fold: Fold, fitting: Fitting) -> list[tuple[str, str, str, float, int]]:
        inputs, model, training = self.run.inputs, fitting.model, fitting.model.training
        audience = Audience(fold.held_out.select("user"), inputs.allowed, inputs.blocked)
        if inputs.test is not None and inputs.users is None:
            self._made = self._for_everyone(model)
        screen, settings = fitting.twin.model.screen, fitting.settings.but(listTrust=False, nameTrustees=False)
        lists = {
            str(self.run.outcome.model): self._made or model.lists(audience, self.serving),
            "no_trust": make_lists(training, settings, fit_ranker(training, settings), screen, audience),
            "popularity": popular_lists(training, self.serving.top, audience),
        }
        columns = "user", "rank", "item", "_popularity", "_user_ratings"
        together = union(
            [frame.select(F.lit(name).alias("model"), *columns) for name, frame in lists.items()]
        ).persist()
        raters, catalogue = (
            counts.map(np.count_nonzero).sum() for counts in (training.user_counts, training.item_counts.own)
        )
        with stage("Evaluation"):
            figures = list_metrics(together, fold.held_out, self.serving.top, int(raters), int(catalogue))
        together.unpersist()
        return figures

"""Recommendation lists: scored beside popularity and the no-trust twin, and written for everyone."""

from functools import partial
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.matrix import Columns
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.data.ids import cast_id
from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.evaluation.ranking import ListScoring
from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.lists.fitting import fit_ranker
from socialrec_spark.models.lists.serving import Audience, make_lists, popular_lists
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product


class ListProduct(Product):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.serving = run.request.settings(ServingSettings)
        self.rows: list[tuple[Any, ...]] = []
        self._made: Blocks[Columns] | None = None  # the final model's lists, where scoring has needed them already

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
        self.run.publish("recommendations", partial(self._for_everyone, model))

    def _for_everyone(self, model: RecommenderModel) -> DataFrame:
        inputs, index = self.run.inputs, model.space.users
        users = inputs.users
        if users is None and inputs.test is not None:
            known = index.frame.select(cast_id(F.col("id"), index.type, inputs.test.schema["user"].dataType))
            users = known.union(inputs.test.select("user"))
        if self._made:
            return model.lists_frame(self._made, Audience(users), self.serving)
        return model.lists_for(self._audience(users), self.serving)

    def _audience(self, users: DataFrame | None) -> Audience:
        return Audience(users, self.run.inputs.allowed, self.run.inputs.blocked)

    def _measure(self, fold: Fold, fitting: Fitting) -> list[tuple[str, str, str, float, int]]:
        inputs, model, training = self.run.inputs, fitting.model, fitting.model.training
        audience, alone = self._audience(fold.held_out.select("user")), fitting.settings.but(listTrust=False)
        if inputs.test is not None and inputs.users is None:
            self._made = model.lists(self._audience(None), self.serving)
        lists = {
            str(self.run.outcome.model): self._made or model.lists(audience, self.serving),
            "no_trust": make_lists(training, alone, fit_ranker(training, alone), fitting.twin.model.screen, audience),
        }
        with stage("Evaluation"):
            lists["popularity"] = popular_lists(training, self.serving.top, audience)
            scoring = ListScoring(training, fold.held_out, self.serving.top)
            return [(name, *figure) for name, entries in lists.items() for figure in scoring.figures(entries)]

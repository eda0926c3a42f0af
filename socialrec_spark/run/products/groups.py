"""What KGR makes for groups: predictions with their spread, lists, and the metrics that its paper reports."""

from functools import cache, partial
from typing import cast

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.evaluation.groups import Figures, GroupScoring, RelevanceSettings
from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.progress import note, stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product


class GroupProduct(Product):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.scored: list[DataFrame] = []
        self.rows: list[tuple] = []

    def score(self, fold: Fold, fitting: Fitting) -> None:
        output, threshold = self.run.output, self.run.request.settings(RelevanceSettings).relevantAbove

        @cache
        def scoring() -> GroupScoring:
            return GroupScoring(fold.training, cast(KGRModel, fitting.model), fold.held_out, threshold)

        def measure() -> dict[str, Figures]:
            return {"groups": scoring().of_groups(), "all": scoring().of_people()}

        with stage("Scoring groups"):
            table = output.table(f"scored-groups-{fold.number}", lambda: scoring().predictions(), publish=False)
            measured = output.value(f"group-metrics-{fold.number}", measure)
        self.scored.append(table.withColumn("fold", F.lit(fold.number)))
        for segment, models in measured.items():
            left_out = ("rows",) if segment == "groups" else ("rows", "rmse", "mae")  # those are RatingProduct's
            for model, found in models.items():
                shown = {metric: value for metric, value in found.items() if metric not in left_out}
                self.rows += [(model, fold.number, segment, *figure, found["rows"]) for figure in shown.items()]

    def metrics(self) -> pd.DataFrame:
        self.run.publish("group_predictions", lambda: union(self.scored))
        return pd.DataFrame(self.rows, columns=COLUMNS)

    def publish(self, model: RecommenderModel) -> None:
        assert isinstance(model, KGRModel)
        if report := model.predictor.machine.report:
            note("frank_wolfe", report)
        if top := self.run.request.settings(ServingSettings).top:
            self.run.publish("group_recommendations", partial(model.group_lists, top))

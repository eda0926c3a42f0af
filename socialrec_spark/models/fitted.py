"""`RecommenderModel`: a trained method, with the ratings and trust that it needs for scoring."""

from dataclasses import dataclass
from typing import Any, Self

from pyspark.sql import DataFrame

from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.table import Table
from socialrec_spark.errors import InputError
from socialrec_spark.graph.network import Network
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.ml import FittedModel
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import Predictor, Trained, predict_frame
from socialrec_spark.models.training import Training


@storable
@dataclass(frozen=True)
class Fit:
    predictor: Predictor | None  # None for implicit feedback
    ratings: Matrix
    trust: Matrix | None
    user_influence: Table | None


class RecommenderModel(FittedModel):
    """Its Params are the settings as they were settled in training."""

    parts: Fit
    training: Training

    @classmethod
    def of(cls, training: Training, settings: Any, predictor: Predictor | None) -> Self:
        model, network = cls(**dict(settings)), training.network
        influence = network.known_influence.get(InfluenceSettings.within(settings)) if network else None
        model.space, model.training = training.space, training.bare()
        model.parts = Fit(predictor, training.by_user, network and network.trustees, influence)
        return model

    def holding(self, space: Space, parts: Fit) -> Self:
        settings, network = self.settings, Network(space, parts.trust) if parts.trust else None
        if network and parts.user_influence:
            network.known_influence[InfluenceSettings.within(settings)] = parts.user_influence
        self.training = Training(space, parts.ratings, network, (settings.ratingMin, settings.ratingMax))
        return super().holding(space, parts)

    @property
    def trained(self) -> Trained:
        if self.parts.predictor is None:
            raise InputError("A model of implicit feedback predicts no ratings. Ask it for recommendations.")
        return Trained(self.parts.predictor, self.settings)

    def _predict(self, pairs: Matrix) -> DataFrame:
        return predict_frame(self.training, pairs, self.trained, {}).drop("basis")

"""`RecommenderModel`: a trained method, with the ratings and trust that it needs for scoring."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

from pyspark.sql import DataFrame

from socialrec_spark.blocks.matrix import Columns, Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.data.columns import quoted
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.errors import InputError
from socialrec_spark.graph.network import Network
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.lists.fitting import Ranker, fit_ranker, fold_into_ranker
from socialrec_spark.models.lists.serving import Audience, lists_frame, make_lists
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.models.ml import FittedModel, nested, require_columns
from socialrec_spark.models.parts import realign, storable
from socialrec_spark.models.predictor import Predictor, Trained, predict_frame
from socialrec_spark.models.preparing import cleaned
from socialrec_spark.models.training import Training
from socialrec_spark.models.updating import merged
from socialrec_spark.solvers.factors import Factors


@storable
@dataclass(frozen=True)
class Fit:
    predictor: Predictor | None  # None for implicit feedback
    ratings: Matrix
    trust: Matrix | None
    user_influence: Table | None
    ranker: Ranker | None = None  # learnt when lists are first asked for


class RecommenderModel(FittedModel):
    """Its Params are the settings as they were settled in training."""

    parts: Fit
    training: Training

    @classmethod
    def of(cls, training: Training, settings: Any, predictor: Predictor | None) -> Self:
        model, network = cls(**dict(settings)), training.network
        influence = network.known_influence.get(InfluenceSettings.within(settings)) if network else None
        model.space, model.training = training.space, training.bare()
        model.parts = Fit(predictor, training.by_user, network.trustees if network else None, influence)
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

    @property
    def screen(self) -> Factors | None:
        """What keeps disliked items out of lists."""
        return self.parts.predictor.screen(self.training) if self.parts.predictor else None

    @property
    def ranker(self) -> Ranker:
        if self.parts.ranker is None:
            self.parts = replace(self.parts, ranker=fit_ranker(self.training, self.settings))
        return cast(Ranker, self.parts.ranker)

    def recommend(
        self,
        top: int = 10,
        users: DataFrame | None = None,
        allowed: DataFrame | None = None,
        blocked: DataFrame | None = None,
        **serving: Any,
    ) -> DataFrame:
        """A row per entry: `user, rank, item, score` and the reasons. No list holds an item that its user has rated.

        `users`, `allowed` and `blocked` hold ids in the user or item column. `serving` may set `minRating` and
        `nameTrustees`. A user whom the model does not know gets the most popular items.
        """
        if top < 1:
            raise InputError(f"A list needs at least one entry, not {top}.")
        names = self.columns
        ids = [_ids(users, names.userCol), _ids(allowed, names.itemCol), _ids(blocked, names.itemCol)]
        audience, asked = Audience(*ids), ServingSettings.parse({"top": top, **serving})
        return self.lists_frame(self.lists(audience, asked), audience, asked)

    def lists_frame(self, entries: Blocks[Columns], audience: Audience, serving: ServingSettings) -> DataFrame:
        """A saved model's `nameTrustees` is not inherited: names are given only to whoever asks for them."""
        return lists_frame(self.training, entries, audience, self.parts.predictor is not None, serving.nameTrustees)

    def lists(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        settings = self.settings.but(**serving.model_dump(exclude_none=True))
        return make_lists(self.training, settings, self.ranker, self.screen, audience)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """As MLlib gives them: the user, and an array of `recommendations`."""
        return self._nested(self.recommend(numItems))

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        return self._nested(self.recommend(numItems, dataset))

    def foldIn(self, ratings: DataFrame | None = None, trust: DataFrame | None = None) -> Self:
        """A new model in which the users of these new ratings and edges are solved again. Items stay as they are."""
        with cleaned(ratings, trust, self.columns, self.settings, like=self.space.id_types) as inputs:
            return self.updated(inputs)

    def updated(self, inputs: Inputs) -> Self:
        if inputs.ratings is None and inputs.trust is None:
            return self
        settings, (training, changed) = self.settings, merged(self.training, inputs, self.settings)
        predictor = realign(self.parts.predictor, self.space, training.space)
        ranker = realign(self.parts.ranker, self.space, training.space)
        model = self.of(training, settings, predictor.fold_in(training, settings, changed) if predictor else None)
        model.parts = replace(model.parts, ranker=ranker and fold_into_ranker(ranker, training, settings, changed))
        return model.setParams(**dict(self.columns))

    def _nested(self, lists: DataFrame) -> DataFrame:
        names = self.columns
        renamed = lists.withColumnsRenamed({"user": names.userCol, "item": names.itemCol, "predicted_rating": "rating"})
        return nested(renamed, names.userCol, *renamed.columns[2:])

    def _predict(self, pairs: Matrix) -> DataFrame:
        return predict_frame(self.training, pairs, self.trained, {}).drop("basis")


def _ids(frame: DataFrame | None, column: str) -> DataFrame | None:
    if frame is None:
        return None
    if len(frame.columns) > 1:
        require_columns(frame, [column])
    return frame.select(quoted(column)) if len(frame.columns) > 1 else frame

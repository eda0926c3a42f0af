"""The methods that predict ratings. Their lists are a `SocialRankerModel`'s, less what would be disliked."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.solvers.factors import Factors, rmse
from socialrec_spark.engine.solvers.logistic import LogisticFactors
from socialrec_spark.engine.vector_table import Sides
from socialrec_spark.errors import InputError
from socialrec_spark.features.factorisation import fit_biases
from socialrec_spark.features.training_set import TrainingSet, ValidationSettings
from socialrec_spark.models.base.columns import pairs_frame
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.ml import Saved
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings, ServingSettings
from socialrec_spark.models.social_ranker.estimator import SocialRanker, SocialRankerModel
from socialrec_spark.models.social_ranker.training import fit_ranker

BASES = "mean", "user_only", "item_only", "model", "trust"


class RatingSettings(ValidationSettings, ModelSettings):
    maxIter: int


class RatingModel[S: RatingSettings, P](RecommenderModel[S, P]):
    """A model whose `transform` adds a predicted rating, within the scale, for any pair of ids.

    Lists need a `SocialRankerModel`, which is fitted when they are first asked for, and is then saved with this one.
    """

    predicts_ratings = True
    results: ClassVar[tuple[str, ...]] = ("prediction",)
    _ranker: SocialRankerModel | None = None
    _ranker_start: SocialRankerModel | None = None

    @classmethod
    def create(cls, training: TrainingSet, settings: S, parameters: P, start: Self | None = None) -> Self:
        model = super().create(training, settings, parameters, start)
        model._ranker_start = start._ranker if start else None
        return model

    @abstractmethod
    def predict(self, pairs: Matrix) -> Blocks[Columns]:
        """The `results` for each pair, and the flag `informed` for those whose user was placed by their links."""

    def predict_ratings(self, pairs: Matrix) -> Blocks[np.ndarray]:
        return self.predict(pairs).map(lambda results: results["prediction"])

    def rating_filter(self) -> Factors:
        """A model quick enough to judge every candidate for a list."""
        return fit_biases(self.training)

    def fitRanker(self) -> SocialRankerModel:
        """The model behind the lists, fitted by the first call.

        Returns:
            A model whose own lists are not filtered by predicted ratings.
        """
        if self._ranker is None:
            training, start = self.training, self._ranker_start
            if self._unfolded:
                changed = self.vocabulary.user_flags(self._changed.frame.select("id"))
                ranker = self._unfolded.fitRanker()._refit_users(training, changed)
            else:
                ranker = fit_ranker(training, self.settings, start.parameters_in(training) if start else None)
            self._ranker, self._ranker_start = SocialRankerModel.create(training, self.settings, ranker), None
        return self._copyValues(self._ranker.copy())

    def lists(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        return self.fitRanker().lists(audience, serving, self.rating_filter())

    def candidates(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        return self.fitRanker().candidates(audience, serving, self.rating_filter())

    def embeddings(self) -> Sides:
        return self.fitRanker().embeddings()

    def ranker_validation(self) -> dict[str, Any] | None:
        return self._ranker.ranker_validation() if self._ranker else None

    @classmethod
    def _loads_as(cls, name: str) -> type[Saved] | None:
        """With implicit feedback, a rating method fits a ranker."""
        return super()._loads_as(name) or SocialRankerModel._loads_as(name)

    def _predict(self, pairs: Matrix) -> DataFrame:
        return predictions_frame(self.training, pairs, self.predict(pairs), self.results).drop("basis")

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"predictor": self.parameters, "ranker": self._ranker and self._ranker.parameters}

    def _restore(self, parts: dict[str, Any]) -> None:
        super()._restore(parts)
        self.parameters = parts["predictor"]
        self._ranker = parts["ranker"] and SocialRankerModel.create(self.training, self.settings, parts["ranker"])


class FactorModel[S: RatingSettings, P: Factors | LogisticFactors](RatingModel[S, P]):
    def predict(self, pairs: Matrix) -> Blocks[Columns]:
        def label(block: Block, predicted: np.ndarray, is_known: np.ndarray) -> Columns:
            return {"prediction": predicted, "informed": block.expand_rows(is_known)}

        return pairs.blocks.map(label, self.parameters.predict(pairs), self.parameters.known_users())

    def rating_filter(self) -> Factors:
        return self.parameters if isinstance(self.parameters, Factors) else super().rating_filter()


class RatingRecommender[S: RatingSettings, M: RatingModel](Recommender[S, M]):
    @classmethod
    def for_feedback(cls, settings: S) -> type[Recommender]:
        return SocialRanker if settings.feedback == "implicit" else cls

    @classmethod
    def inherit_settings(cls, settings: S, start: M) -> S:
        cls.require_start(settings, start)
        chosen = {key: value for key, value in start.settings if key not in ModelSettings.model_fields}
        left_open = {key: value for key, value in chosen.items() if getattr(settings, key) is None}
        return settings.replace(**left_open, maxIter=min(settings.maxIter, settings.warmIter))

    @classmethod
    def validate(cls, training: TrainingSet, settings: S) -> float:
        if (validation := training.validation(settings)) is None:
            raise InputError("Tuning needs a validation slice of at least 50 ratings. Raise validationShare.")
        return rmse(validation.held_out, cls.train(validation.rest, settings).predict_ratings(validation.held_out))


def predictions_frame(
    training: TrainingSet, pairs: Matrix, results: Blocks[Columns], names: Sequence[str]
) -> DataFrame:
    """`_row`, `_column`, the named `results`, `basis` and the training counts."""

    def with_basis(block: Block, user_counts: np.ndarray, item_counts: np.ndarray, own: Columns) -> Columns:
        by_user, by_item = block.expand_rows(user_counts), item_counts[block.indices, 0]
        basis = (by_user > 0) + 2 * (by_item > 0)
        basis[(by_user == 0) & own.get("informed", False)] = BASES.index("trust")
        return own | {"basis": basis, "_user_ratings": by_user, "_item_ratings": by_item}

    columns = pairs.blocks.map(with_basis, training.user_counts, training.item_counts().at(pairs), results)
    schema = ", ".join(f"{name} double" for name in names)
    frame = pairs_frame(pairs, columns, f"{schema}, basis int, _user_ratings int, _item_ratings int")
    return frame.withColumn("basis", F.array(*map(F.lit, BASES))[F.col("basis")])

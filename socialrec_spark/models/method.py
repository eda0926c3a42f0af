"""The shape of a recommendation method. A new one subclasses `Recommender`, and is listed in `registry`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.blocks.lifetime import release_unused
from socialrec_spark.errors import InputError
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.ml import Saved
from socialrec_spark.models.parts import realign
from socialrec_spark.models.predictor import Predictor
from socialrec_spark.models.preparing import cleaned, prepare
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training
from socialrec_spark.settings import SearchSpace
from socialrec_spark.storage import Location


class Recommender(Saved, Estimator):
    """The class methods are the method itself, which jobs call on stages that they share."""

    name: ClassVar[str]
    model_type: ClassVar[type[RecommenderModel]]
    uses_influence: ClassVar[bool] = True
    _trust: DataFrame | None = None
    _groups: DataFrame | None = None
    _start: RecommenderModel | None = None

    @classmethod
    @abstractmethod
    def choose(cls, training: Training, settings: Any) -> Any:
        """`settings`, with those left open settled from `training` alone."""

    @classmethod
    @abstractmethod
    def train(cls, training: Training, settings: Any, start: Any = None) -> Predictor:
        """Fit on all of `training`, with settled settings. `start` is an earlier predictor, laid out in its space."""

    @classmethod
    @abstractmethod
    def without_trust(cls, settings: Any) -> Any:
        """The settings of the twin that shows what trust adds."""

    @classmethod
    def search_space(cls, settings: Any) -> SearchSpace:
        """What Optuna may try, around the settled `settings`."""
        return {}

    @classmethod
    def tables(cls, training: Training, settings: Any) -> dict[str, Callable[[], DataFrame]]:
        """The method's own stages, for a job to publish."""
        return {}

    @classmethod
    def settle(cls, training: Training, settings: Any, start: RecommenderModel | None = None) -> Any:
        """As `choose`. Training that goes on from an earlier model takes over that model's choices instead."""
        if settings.feedback == "implicit":
            return settings
        if start is None:
            return cls.choose(training, settings)
        if not isinstance(start, cls.model_type):
            raise InputError(f"Training a {cls.__name__} cannot start from a {type(start).__name__}.")
        earlier = {key: value for key, value in start.settings if getattr(settings, key) is None}
        earlier = {key: value for key, value in earlier.items() if key not in ModelSettings.model_fields}
        return settings.but(**earlier, maxIter=min(settings.maxIter, settings.warmIter))

    @classmethod
    def fitted(cls, training: Training, settings: Any, start: RecommenderModel | None = None) -> RecommenderModel:
        if settings.feedback == "implicit":
            return cls.model_type.of(training, settings, None)
        earlier = start and realign(start.parts.predictor, start.space, training.space)
        return cls.model_type.of(training, settings, cls.train(training, settings, earlier))

    def setTrust(self, trust: DataFrame) -> Self:
        """Who trusts whom: `truster` and `trustee`, or else the first two columns, and perhaps `strength`."""
        self._trust = trust
        return self

    def setInitialModel(self, model: RecommenderModel) -> Self:
        """Start from an earlier model's factors."""
        self._start = model
        return self

    def _fit(self, dataset: DataFrame) -> RecommenderModel:
        with cleaned(dataset, self._trust, self.columns, self.settings, self._groups) as inputs:
            training = prepare(inputs, self.settings)
            settings = self.settle(training, self.settings, self._start)
            model = self.fitted(training, settings, self._start).setParams(**dict(self.columns))
        del training
        release_unused()
        return model

    def _save_data(self, folder: Location) -> None:
        for name, frame in (("trust", self._trust), ("groups", self._groups)):
            if frame is not None:
                frame.write.parquet(str(folder / name))

    def _load_data(self, spark: SparkSession, folder: Location) -> None:
        self._trust, self._groups = (
            spark.read.parquet(path.pattern) if path.exists() else None
            for path in (folder / "trust", folder / "groups")
        )

"""The shape of a recommendation method. A new one subclasses `Recommender`, and is listed in `registry`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from socialrec_spark.blocks.lifetime import release_unused
from socialrec_spark.errors import InputError
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.ml import Saved
from socialrec_spark.models.parts import realign
from socialrec_spark.models.predictor import Predictor
from socialrec_spark.models.preparing import cleaned, prepare
from socialrec_spark.models.saved_folder import SavedFolder
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training
from socialrec_spark.settings import SearchSpace
from socialrec_spark.storage import Location


class Recommender(Saved, Estimator):
    """The class methods are the method itself, which jobs call on stages that they share."""

    name: ClassVar[str]
    model_type: ClassVar[type[RecommenderModel]]
    uses_influence: ClassVar[bool] = True
    starts_warm: ClassVar[bool] = True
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
    def require_warm_starts(cls, settings: Any) -> None:
        if not cls.starts_warm and settings.feedback == "explicit":
            raise InputError(f"{cls.__name__} cannot start from an earlier model. Train it afresh.")

    @classmethod
    def require_start(cls, settings: Any, start: RecommenderModel) -> None:
        """Refuse an earlier model whose vectors do not fit `settings`."""
        cls.require_warm_starts(settings)
        if not isinstance(start, cls.model_type):
            raise InputError(f"Training a {cls.__name__} cannot start from a {type(start).__name__}.")
        for key in ("feedback", "listRank") if settings.feedback == "implicit" else ("feedback", "form", "rank"):
            if (theirs := getattr(start.settings, key, None)) != (ours := getattr(settings, key, None)):
                raise InputError(f"The model to start from has {key} {theirs}, but {key} is {ours}.")

    @classmethod
    def settle(cls, training: Training, settings: Any, start: RecommenderModel | None = None) -> Any:
        """As `choose`. Training that goes on from an earlier model takes over that model's choices instead."""
        if start:
            cls.require_start(settings, start)
        if settings.feedback == "implicit":
            return settings
        if start is None:
            return cls.choose(training, settings)
        earlier = {key: value for key, value in start.settings if getattr(settings, key) is None}
        earlier = {key: value for key, value in earlier.items() if key not in ModelSettings.model_fields}
        return settings.but(**earlier, maxIter=min(settings.maxIter, settings.warmIter))

    @classmethod
    def fitted(cls, training: Training, settings: Any, start: RecommenderModel | None = None) -> RecommenderModel:
        earlier = start and realign(start.parts.predictor, start.space, training.space)
        predictor = None if settings.feedback == "implicit" else cls.train(training, settings, earlier)
        model = cls.model_type.of(training, settings, predictor)
        if start:
            others = start.parts.inherits_other_ratings or (
                training.count_rated(start.training.ratings_frame()) < start.training.count
            )
            model.parts = replace(model.parts, inherits_other_ratings=others)
            ranker = start.ranker if predictor is None else start.parts.ranker
            if ranker and ranker.users.width == settings.listRank:
                ranker = realign(ranker, start.space, training.space)
                model.list_start = ranker.users, ranker.items
        return model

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
            training.materialise()
            settings = self.settle(training, self.settings, self._start)
            model = self.fitted(training, settings, self._start).setParams(**dict(self.columns))
        del training
        release_unused()
        return model

    def _save_data(self, folder: Location) -> None:
        for name, frame in (("trust", self._trust), ("groups", self._groups)):
            if frame is not None:
                frame.write.parquet(str(folder / name))

    def _load_data(self, folder: SavedFolder) -> None:
        self._trust, self._groups = (
            folder.read_table(name) if folder.has(name) else None for name in ("trust", "groups")
        )

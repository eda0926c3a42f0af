"""The shape of a recommendation method. A new one subclasses `Recommender`, and is listed in `registry`."""

from abc import abstractmethod
from contextlib import ExitStack
from functools import partial
from typing import ClassVar, Self

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from socialrec_spark.engine.memo import forget
from socialrec_spark.engine.resources import release_unused
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import compute_influence, influence_under_way
from socialrec_spark.features.preparing import prepare
from socialrec_spark.features.reputation.discounting import discounted
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import carried_influence
from socialrec_spark.io.storage import Location
from socialrec_spark.models.base.columns import cleaned
from socialrec_spark.models.base.ml import Saved
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.persistence.saved_folder import SavedFolder
from socialrec_spark.progress import in_notebook, phase, progress_bar
from socialrec_spark.settings import SearchSpace

_TABLES = "trust", "groups", "items", "trusted"  # of a saved Estimator


class Recommender[S: ModelSettings, M: RecommenderModel](Saved[S], Estimator):
    """The Estimator of a recommendation method. `fit` takes a DataFrame with the user, item and rating columns.

    The class methods are the method itself. Jobs call them on training sets that several models share.
    """

    name: ClassVar[str]
    summary: ClassVar[str]  # of its job
    model_type: ClassVar[type[M]]
    needs_trust: ClassVar[bool] = True  # unless it has the settings of `without_trust`
    uses_influence: ClassVar[bool] = True
    start_keys: ClassVar[
        tuple[str, ...]
    ] = ()  # the settings that an earlier model must share; none if it cannot start warm
    tuning_metric: ClassVar[str] = "rmse"
    _trust: DataFrame | None = None
    _groups: DataFrame | None = None
    _items: DataFrame | None = None
    _trusted: DataFrame | None = None
    _start: M | None = None

    @classmethod
    def for_feedback(cls, settings: S) -> type[Recommender]:
        """The method that serves these settings' kind of feedback."""
        return cls

    @classmethod
    def needs_influence(cls, settings: S) -> bool:
        """Whether training will ask for PageRank, which may then start early."""
        weighs_trustees = cls.uses_influence and getattr(settings, "influenceExponent", 0) > 0
        return weighs_trustees and settings != cls.without_trust(settings)

    @classmethod
    def choose_settings(cls, training: TrainingSet, settings: S) -> S:
        """`settings`, with those left open settled from `training` alone."""
        return settings

    @classmethod
    def inherit_settings(cls, settings: S, start: M) -> S:
        """In place of `choose_settings`, when training goes on from an earlier model."""
        cls.require_start(settings, start)
        return settings

    @classmethod
    @abstractmethod
    def train(cls, training: TrainingSet, settings: S, start: M | None = None) -> M:
        """Fit on all of `training`, with settled settings."""

    @classmethod
    @abstractmethod
    def validate(cls, training: TrainingSet, settings: S) -> float:
        """The `tuning_metric` of settled settings, on a slice of `training`."""

    @classmethod
    @abstractmethod
    def without_trust(cls, settings: S) -> S:
        """The settings of the twin that shows what trust adds."""

    @classmethod
    @abstractmethod
    def search_space(cls, settings: S) -> SearchSpace:
        """What Optuna may try, around the settled `settings`."""

    @classmethod
    def require_start(cls, settings: S, start: RecommenderModel | None) -> None:
        """Refuse a warm start if the method has none, or if the earlier model's vectors do not fit `settings`."""
        if not cls.start_keys:
            raise InputError(f"{cls.__name__} cannot start from an earlier model. Train it afresh.")
        for key in ("feedback", *cls.start_keys) if start else ():
            ours = getattr(settings, key)
            if (theirs := getattr(start and start.settings, key, ours)) != ours:
                raise InputError(f"The model to start from has {key} {theirs}, but {key} is {ours}.")
        if start and not isinstance(start, cls.model_type):
            raise InputError(f"Training a {cls.__name__} cannot start from a {type(start).__name__}.")

    def setTrust(self, trust: DataFrame) -> Self:
        """Say who trusts whom.

        Args:
            trust: `truster` and `trustee`, or else the first two columns, and perhaps `strength`.

        Returns:
            This Estimator.
        """
        self._trust = trust
        return self

    def setTrusted(self, trusted: DataFrame) -> Self:
        """Name accounts that are known to be real. Reputation flows from them, in place of seeds chosen from the data.

        Args:
            trusted: The user column.

        Returns:
            This Estimator.
        """
        self._trusted = trusted
        return self

    def setItems(self, items: DataFrame) -> Self:
        """Give the catalogue. Its categories inform the lists, which may then hold items that have no rating yet.

        Args:
            items: The item column, and perhaps `category` and `title`.

        Returns:
            This Estimator.
        """
        self._items = items
        return self

    def setInitialModel(self, model: M) -> Self:
        """Start from an earlier model's factors, and take over the settings that it chose. KGR and the blend cannot.

        Args:
            model: A model of the same method and rank.

        Returns:
            This Estimator.
        """
        self._start = model
        return self

    def _fit(self, dataset: DataFrame) -> M:
        with progress_bar(in_notebook()):
            return self._fit_frames(dataset)

    def _fit_frames(self, dataset: DataFrame) -> M:
        phase("Reading the inputs", 0)
        settings, start, method = self.settings, self._start, self.for_feedback(self.settings)
        with cleaned(dataset, self._trust, self.columns, settings, self._groups, self._items, self._trusted) as inputs:
            training = prepare(inputs, settings)
        with ExitStack() as meanwhile:
            if (graph := training.graph) and method.needs_influence(settings):
                if start:
                    graph.earlier_ranks = carried_influence(start.training, training.vocabulary, settings)
                meanwhile.enter_context(
                    influence_under_way(graph, settings, partial(compute_influence, graph, settings))
                )
            phase("Choosing settings", 0.3)
            training = discounted(training, settings)
            settings = method.inherit_settings(settings, start) if start else method.choose_settings(training, settings)
            phase("Training", 0.6)
            model = method.train(training, settings, start).setParams(**dict(self.columns))
        forget(training)
        release_unused()
        return model

    def _save_data(self, folder: Location) -> None:
        for name, frame in zip(_TABLES, (self._trust, self._groups, self._items, self._trusted), strict=True):
            if frame is not None:
                frame.write.parquet(str(folder / name))

    def _load_data(self, folder: SavedFolder) -> None:
        self._trust, self._groups, self._items, self._trusted = (
            folder.read_table(name) if folder.has(name) else None for name in _TABLES
        )

"""KGR as a recommendation method: its Estimator, its Model, and how it predicts for people and for groups."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.memo import forget, memoised
from socialrec_spark.engine.solvers.top import top_unseen_by_score
from socialrec_spark.engine.vector_table import counted_rows
from socialrec_spark.engine.vocabulary import decode
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.training_set import TrainingSet, Validation
from socialrec_spark.kernels.sparse import rank_in_row
from socialrec_spark.models.base.columns import joined_by_pair, nested, pairs_frame, with_results
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.kgr.groups import Groups, grouped, groups_of, settled_size
from socialrec_spark.models.kgr.mapping import KernelMapping, estimate, fit_mapping
from socialrec_spark.models.kgr.routing import mean_over_links
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.models.rating import RatingModel, RatingRecommender
from socialrec_spark.progress import stage, step
from socialrec_spark.settings import SearchSpace

_CANDIDATES_PER_PLACE = 3
_SHRINKAGES = 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0


class KGRModel(RatingModel[KGRSettings, KernelMapping]):
    """A fitted `KGR`. Beside the methods of `RatingModel`, it predicts and lists for groups.

    `transform` also adds `prediction_spread`, the standard deviation of the predicted rating.
    """

    settings_type, results = KGRSettings, ("prediction", "spread")
    grouping: Groups

    @property
    def groups(self) -> DataFrame:
        """`group` and `user`."""
        return self.grouping.frame()

    @classmethod
    def create(
        cls, training: TrainingSet, settings: KGRSettings, parameters: KernelMapping, start: Self | None = None
    ) -> Self:
        model = super().create(training, settings, parameters, start)
        model.grouping = groups_of(training, settings)
        return model

    def predict(self, pairs: Matrix) -> Blocks[Columns]:
        """A person gets their trust group's prediction, or the mean over the given groups that they are in."""
        answer = partial(self.parameters.predict, self.settings)
        if self.settings.personal or self.vocabulary.groups is None:
            return answer(pairs)
        return mean_over_links(self.grouping.members.transpose(), pairs, answer)

    def predict_groups(self, pairs: Matrix) -> Blocks[Columns]:
        """Under KMR a trust group gets its owner's prediction, and a given group the mean of its members'."""
        answer = partial(self.parameters.predict, self.settings)
        if self.settings.personal and not self.grouping.owned:
            return mean_over_links(self.grouping.members, pairs, answer)
        return answer(pairs)

    def tables(self) -> dict[str, Callable[[], DataFrame]]:
        return {"groups": self.grouping.frame}

    def transformGroups(self, dataset: DataFrame) -> DataFrame:
        """Predict groups' ratings.

        Args:
            dataset: Rows with `group` and the item column.

        Returns:
            The same rows, with `prediction` and `spread`.
        """

        def predict(pairs: Matrix) -> DataFrame:
            pairs = pairs.store(now=False)
            return pairs_frame(pairs, self.predict_groups(pairs), "prediction double, spread double")

        score = partial(joined_by_pair, replace(self.vocabulary, users=self.grouping.index), predict=predict)
        return with_results(dataset, "group", self.columns.itemCol, score, name_of=str)

    def recommendForAllGroups(self, numItems: int) -> DataFrame:
        """Make each group's list, of items that no member has rated.

        Args:
            numItems: The length of each list.

        Returns:
            `group`, and an array of `recommendations` with `item, score, prediction, spread`.
        """
        return nested(self.group_lists(numItems), "group", ["item", "score", "prediction", "spread"])

    def group_lists(self, count: int) -> DataFrame:
        """`group, rank, item, score, prediction, spread`. By predicted rating alone, obscure items would come first."""
        training, (low, high) = self.training, (self.training.scale.low, self.training.scale.high)
        rated = grouped(training, self.settings).by_user
        everyone = rated.partitioning.ids(rated.shape[0]).map(lambda ids: ids != UNKNOWN)
        popular = top_unseen_by_score(rated, everyone, training.item_counts(), count * _CANDIDATES_PER_PLACE)
        candidates = popular.store(now=False)

        def best(block: Block, predicted: Columns) -> Columns:
            score = block["score"] * ((predicted["prediction"] - low) / (high - low) if high > low else 1)
            rank = rank_in_row(block.indptr, -score, -block["score"])
            return block.with_values(**predicted, score=score, rank=rank).keep(rank <= count).entries()

        entries = candidates.blocks.map(best, self.predict_groups(candidates))
        values = "rank int", "score double", "prediction double", "spread double"
        lists = decode(entries, ("group", self.grouping.index), ("item", self.vocabulary.items), *values)
        return lists.select("group", "rank", "item", "score", "prediction", "spread")

    def _restore(self, parts: dict[str, Any]) -> None:
        super()._restore(parts)
        self.grouping = groups_of(self.training, self.settings)


class KGR(RatingRecommender[KGRSettings, KGRModel]):
    """Kernel group recommendation: a kernel mapping from groups' ratings to a density of each unseen rating.

    It follows *KGR: A Kernel-Mapping Based Group Recommender System Using Trust Relations*.
    By default a group is a user and those whom they trust.

    Args:
        **params: Any setting of the job `kgr` that concerns the model, and the column names.

    Examples:
        >>> KGR().setGroups(groups).fit(ratings).recommendForAllGroups(10)
    """

    name, settings_type, model_type = "kgr", KGRSettings, KGRModel
    summary = "Train KGR, score it on groups and on people, and write each group's predictions and list."
    uses_influence = False

    def setGroups(self, groups: DataFrame) -> Self:
        """Give groups of your own, in place of trust groups.

        Args:
            groups: Rows of `group` and `user`.

        Returns:
            This Estimator.
        """
        self._groups = groups
        return self

    @classmethod
    def for_feedback(cls, settings: KGRSettings) -> type[Recommender]:
        if settings.feedback == "implicit":
            raise InputError("KGR predicts ratings, and implicit feedback has none. Use another method.")
        return cls

    @classmethod
    def choose_settings(cls, training: TrainingSet, settings: KGRSettings) -> KGRSettings:
        training = _without_discounted(training)
        settings = settings.replace(maxGroupSize=settled_size(training, settings))
        if settings.shrinkage is not None:
            return settings
        validation = training.validation(settings)
        usual = 0.1 if settings.personal else 10.0
        with stage("Tuning"):
            return settings.replace(shrinkage=_best_shrinkage(validation, settings, usual) if validation else usual)

    @classmethod
    def train(cls, training: TrainingSet, settings: KGRSettings, start: KGRModel | None = None) -> KGRModel:
        mapping = fit_mapping(_without_discounted(training), settings.replace(shrinkage=None))
        return KGRModel.create(training, settings, mapping)

    @classmethod
    def without_trust(cls, settings: KGRSettings) -> KGRSettings:
        return settings if settings.personal else settings.replace(maxGroupSize=1)

    @classmethod
    def search_space(cls, settings: KGRSettings) -> SearchSpace:
        return {
            "sigma": (0.1, 1),
            "bound": (1, 50),
            "degree": (1, 2) if settings.kernel == "poly_gaussian" else (2, 16),
            "shrinkage": (0.01, 100),
        }


def _without_discounted(training: TrainingSet) -> TrainingSet:
    """The kernel is symmetric, so here a row cannot serve its own account alone."""
    return _counted_only(training) if training.ratings.counted else training


@memoised
def _counted_only(training: TrainingSet) -> TrainingSet:
    graph = TrustGraph(training.vocabulary, counted_rows(training.trust.trustees, training.ratings.counted))
    return TrainingSet.build(training.vocabulary, training.ratings.counted_by_user.store(), graph, training.bounds)


def _best_shrinkage(validation: Validation, settings: KGRSettings, usual: float) -> float:
    """The least squared error on the slice, which is pooled into groups apart from the rest."""
    rest, held = validation.rest, validation.held_out
    if not settings.personal:
        held = groups_of(rest, settings).ratings(held).store(now=False)

    def squares(block: Block, evidence: Columns) -> list[float]:
        return [np.square(estimate(evidence, kappa)["prediction"] - block["rating"]).sum() for kappa in _SHRINKAGES]

    errors = np.array(held.blocks.map(squares, fit_mapping(rest, settings).evidence(held, settings)).sum())
    forget(rest)  # nothing that was derived from it is of further use
    best = _SHRINKAGES[errors.argmin()] if errors.min() < errors.max() else usual
    step("shrinkage %g", best)
    return best

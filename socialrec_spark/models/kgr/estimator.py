"""KGR as a recommendation method: its Estimator, its Model, and how it predicts for people and for groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.errors import InputError
from socialrec_spark.models.columns import joined_by_pair, nested, with_results
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.kgr.grouping import groups_of, settled_size
from socialrec_spark.models.kgr.lists import group_lists
from socialrec_spark.models.kgr.machine import Machine, estimate, fit_machine
from socialrec_spark.models.kgr.relay import averaged
from socialrec_spark.models.kgr.saving import load_machine, save_machine
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import Predictor
from socialrec_spark.models.preparing import kept_groups
from socialrec_spark.models.saved_folder import SavedFolder
from socialrec_spark.models.training import Training, Validation
from socialrec_spark.progress import stage, step
from socialrec_spark.settings import SearchSpace
from socialrec_spark.storage import Location

_SHRINKAGES = 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0


@storable
@dataclass
class KGRPredictor(Predictor):
    """Its machine is no field, since its rows may be groups: `KGRModel` saves it apart."""

    extras = ("spread",)

    def holding(self, machine: Machine) -> Self:
        self.machine = machine
        return self

    def predict(self, training: Training, settings: KGRSettings, pairs: Matrix) -> Blocks[Columns]:
        """A person gets their trust group's prediction, or the mean over the given groups that they are in."""
        answer = partial(self.machine.predict, settings)
        if settings.personal or training.space.groups is None:
            return answer(pairs)
        return averaged(groups_of(training, settings).of_users, pairs, answer)

    def predict_groups(self, training: Training, settings: KGRSettings, pairs: Matrix) -> Blocks[Columns]:
        """Under KMR a trust group gets its owner's prediction, and a given group the mean of its members'."""
        answer, groups = partial(self.machine.predict, settings), groups_of(training, settings)
        return averaged(groups.members, pairs, answer) if settings.personal and not groups.owned else answer(pairs)


class KGRModel(RecommenderModel):
    settings_type = KGRSettings

    @property
    def predictor(self) -> KGRPredictor:
        return cast(KGRPredictor, self.parts.predictor)

    @property
    def groups(self) -> DataFrame:
        """`group` and `user`."""
        return groups_of(self.training, self.settings).frame()

    def transformGroups(self, dataset: DataFrame) -> DataFrame:
        """Add `prediction` and `spread` to rows of `group` and an item."""
        space = replace(self.space, users=groups_of(self.training, self.settings).index)
        score = partial(joined_by_pair, space, predict=self._predict_groups)
        return with_results(dataset, "group", self.columns.itemCol, score, name_of=str)

    def _predict_groups(self, pairs: Matrix) -> DataFrame:
        pairs = pairs.store(now=False)
        predicted = self.predictor.predict_groups(self.training, self.settings, pairs)
        entries = pairs.blocks.map(
            lambda block, own: own | {"_row": block.row_ids, "_column": block.column_ids}, predicted
        )
        return to_frame(entries, "_row int, _column int, prediction double, spread double")

    def recommendForAllGroups(self, numItems: int) -> DataFrame:
        """`group`, and an array of `recommendations`."""
        return nested(self.group_lists(numItems), "group", ["item", "score", "prediction", "spread"])

    def group_lists(self, count: int) -> DataFrame:
        predict = partial(self.predictor.predict_groups, self.training, self.settings)
        return group_lists(self.training, self.settings, predict, count)

    def _save_data(self, folder: Location) -> None:
        save_machine(folder / "machine", self.predictor.machine)
        if self.space.groups is not None:
            self.space.groups.write.parquet(str(folder / "groups"))
        super()._save_data(folder)

    def _load_data(self, folder: SavedFolder) -> None:
        super()._load_data(folder)
        self.predictor.holding(load_machine(folder / "machine", self.space.layout))
        if folder.has("groups"):
            self.space.groups = kept_groups(folder.read_table("groups"))


class KGR(Recommender):
    """`KGR().setTrust(trust).fit(ratings)`, or `KGR().setGroups(groups).fit(ratings)`."""

    name, settings_type, model_type = "kgr", KGRSettings, KGRModel
    uses_influence = starts_warm = False

    def setGroups(self, groups: DataFrame) -> Self:
        """Rows of `group` and `user`, to use instead of trust groups."""
        self._groups = groups
        return self

    @classmethod
    def settle(cls, training: Training, settings: KGRSettings, start: RecommenderModel | None = None) -> Any:
        if settings.feedback == "implicit":
            raise InputError("KGR predicts ratings, and implicit feedback has none. Use another method.")
        return super().settle(training, settings, start)

    @classmethod
    def choose(cls, training: Training, settings: KGRSettings) -> KGRSettings:
        settings = settings.but(maxGroupSize=settled_size(training, settings))
        if settings.shrinkage is not None:
            return settings
        validation = training.validation(settings.validationShare, settings.seed)
        usual = 0.1 if settings.personal else 10.0
        with stage("Tuning"):
            return settings.but(shrinkage=_best_shrinkage(validation, settings, usual) if validation else usual)

    @classmethod
    def train(cls, training: Training, settings: KGRSettings, start: Any = None) -> KGRPredictor:
        return KGRPredictor().holding(fit_machine(training, settings))

    @classmethod
    def without_trust(cls, settings: KGRSettings) -> KGRSettings:
        return settings if settings.personal else settings.but(maxGroupSize=1)

    @classmethod
    def search_space(cls, settings: KGRSettings) -> SearchSpace:
        return {
            "sigma": (0.1, 1),
            "bound": (1, 50),
            "degree": (1, 2) if settings.kernel == "poly_gaussian" else (2, 16),
            "shrinkage": (0.01, 100),
        }

    @classmethod
    def tables(cls, training: Training, settings: KGRSettings) -> dict[str, Callable[[], DataFrame]]:
        return {"groups": lambda: groups_of(training, settings).frame()}


def _best_shrinkage(validation: Validation, settings: KGRSettings, usual: float) -> float:
    """The least squared error on the slice, which is pooled into groups apart from the rest."""
    rest, held = validation.rest.bare(), validation.held_out  # its stages are of no further use
    if not settings.personal:
        held = groups_of(rest, settings).ratings(held).store(now=False)

    def squares(block: Block, evidence: Columns) -> list[float]:
        return [np.square(estimate(evidence, kappa)["prediction"] - block["rating"]).sum() for kappa in _SHRINKAGES]

    errors = np.array(held.blocks.map(squares, fit_machine(rest, settings).evidence(held, settings)).sum())
    best = _SHRINKAGES[errors.argmin()] if errors.min() < errors.max() else usual
    step("shrinkage %g", best)
    return best

"""Two LightGBM models: of the baseline's residual, and of the chance of each level of rating."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from socialrec_spark.engine.matrix import Columns
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.factors import Scale
from socialrec_spark.features.training_set import COLD_BELOW
from socialrec_spark.kernels.forest import Nodes, forest_sums, nodes_of, trees_by_output
from socialrec_spark.models.blend.levels import COVERAGE, Levels
from socialrec_spark.models.blend.settings import BlendSettings
from socialrec_spark.models.persistence.serialiser import storable

_LEAST_TO_CALIBRATE = 200
_PATIENCE = 30
# Rows of users with few ratings are rare, and unweighted they would get too few splits of their own.
_COLD_WEIGHT = 3.0


@storable("Trees")
@dataclass(frozen=True)
class Trees:
    """The models are in LightGBM's text format."""

    names: list[str]
    levels: Levels
    residual: str
    chances: str | None  # None if all ratings are equal
    tail: float = (1 - COVERAGE) / 2

    @classmethod
    def fit(
        cls, found: Columns, ratings: np.ndarray, levels: Levels, scale: Scale, settings: BlendSettings, threads: int
    ) -> Trees:
        import lightgbm  # slow to import, and only the driver needs it

        names, watched = sorted(found), np.arange(len(ratings)) % 10 == 9
        table = np.column_stack([found[name] for name in names])
        cold = np.rint(np.expm1(found["user_count"])) < COLD_BELOW
        weights = np.where(~watched & cold, _COLD_WEIGHT, 1.0)
        shared: dict[str, Any] = {
            "learning_rate": settings.learningRate,
            "num_leaves": settings.leaves or int(np.clip(len(ratings) ** 0.5 / 12, 6, 63)),
            "min_data_in_leaf": int(np.clip(len(ratings) ** 0.5 / 2, 5, 500)),
            "feature_fraction": 0.3,
            "lambda_l2": 50,
            "max_bin": 127,
            "extra_trees": True,
            "seed": settings.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": threads,
            "verbosity": -1,
        }

        parts = [rows for rows in (~watched, watched) if rows.any()]
        sets = [lightgbm.Dataset(table[rows], weight=weights[rows], params=shared) for rows in parts]  # binned once

        def boost(labels: np.ndarray, rounds: int, **objective: Any) -> str:
            for dataset, rows in zip(sets, parts, strict=True):
                dataset.set_label(labels[rows])
            stopping: list[Any] = [lightgbm.early_stopping(_PATIENCE, verbose=False)] if watched.any() else []
            rounds = max(rounds, 1) if watched.any() else 1
            return lightgbm.train(shared | objective, sets[0], rounds, sets[1:], callbacks=stopping).model_to_string()

        residual = boost(scale.standard(ratings) - found["baseline"], settings.maxTrees, objective="l2")
        if not levels.edges:
            return cls(names, levels, residual, None)
        # Each round grows a tree per level, so this model takes fewer and longer steps.
        steps, rate = len(levels.values), min(1, 3 * settings.learningRate)
        chances = boost(
            levels.place(ratings),
            settings.maxTrees // steps,
            objective="multiclass",
            num_class=steps,
            learning_rate=rate,
        )
        trees = cls(names, levels, residual, chances)
        if watched.sum() < _LEAST_TO_CALIBRATE:
            return trees
        return replace(trees, tail=levels.tail_for(trees._chances(table[watched]), ratings[watched], scale))

    def _chances(self, table: np.ndarray) -> np.ndarray:
        if self.chances is None:
            return np.ones((len(table), 1))
        return softmax(np.column_stack([forest_sums(table, nodes) for nodes in self._nodes(self.chances)]), axis=1)

    @memoised
    def _nodes(self, model: str) -> list[Nodes]:
        return [nodes_of(trees, np.float64) for trees in trees_by_output(model)]

    def predict(self, found: Columns, scale: Scale, statistic: str) -> Columns:
        table = np.column_stack([found[name] for name in self.names])
        if not len(table):
            return dict.fromkeys(("prediction", "low", "high"), np.empty(0))
        direct = scale.rating(found["baseline"] + forest_sums(table, *self._nodes(self.residual)))
        chances = self._chances(table)
        if statistic == "median":
            prediction = self.levels.quantile(chances, 0.5, scale, stepped=self.levels.exact)
        else:
            prediction = (direct + chances @ self.levels.values) / 2
        low, high = (self.levels.quantile(chances, share, scale) for share in (self.tail, 1 - self.tail))
        return {"prediction": prediction, "low": np.minimum(low, prediction), "high": np.maximum(high, prediction)}

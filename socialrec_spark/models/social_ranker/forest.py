"""`Forest`: LightGBM's LambdaRank trees, which correct the logit's scores."""

from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.engine.memo import memoised
from socialrec_spark.kernels.forest import Nodes, Tree, forest_sums, nodes_of, trees_by_output
from socialrec_spark.models.persistence.serialiser import storable

_TREES, _DEPTH = 50, 5
_BOOSTING = {
    "objective": "lambdarank",
    "learning_rate": 0.15,
    "extra_trees": True,  # random thresholds, which overfit less
    "max_depth": _DEPTH,
    "num_leaves": 2**_DEPTH,
    "min_data_in_leaf": 200,
    "lambda_l2": 20,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


@storable("Forest")
@dataclass(frozen=True)
class Forest:
    """A row for each tree, which is complete and stored level by level."""

    features: list[list[int]]
    thresholds: list[list[float]]
    leaves: list[list[float]]

    @classmethod
    def fit(cls, table: np.ndarray, start: np.ndarray, hits: np.ndarray, sizes: np.ndarray, seed: int) -> Forest:
        """Learn what to add to the scores `start`. Each user has a run of rows, as long as `sizes` says."""
        import lightgbm  # slow to import, and only the driver needs it

        settings = _BOOSTING | {"seed": seed % 2**31}
        rows = lightgbm.Dataset(table, hits, group=sizes, init_score=start, params=settings)
        return cls.of(lightgbm.train(settings, rows, _TREES).model_to_string())

    @classmethod
    def of(cls, model: str) -> Forest:
        """From LightGBM's text format. A leaf above the last level stands for all the nodes below it."""
        forest, (trees,) = cls([], [], []), trees_by_output(model)
        for tree in trees:
            level, splits = [0 if len(tree.features) else ~0], []
            for _ in range(_DEPTH):
                splits += level
                level = [side[node] if node >= 0 else node for node in level for side in (tree.left, tree.right)]
            forest.features.append([tree.features[node].item() if node >= 0 else 0 for node in splits])
            forest.thresholds.append([tree.thresholds[node].item() if node >= 0 else 0.0 for node in splits])
            forest.leaves.append([tree.leaves[~node].item() for node in level])
        return forest

    @classmethod
    def mean(cls, forests: list[Forest]) -> Forest:
        return cls(
            [tree for forest in forests for tree in forest.features],
            [tree for forest in forests for tree in forest.thresholds],
            [tree for forest in forests for tree in forest.leaves],
        ).scaled(1 / len(forests))

    def scaled(self, factor: float) -> Forest:
        return replace(self, leaves=[[leaf * factor for leaf in tree] for tree in self.leaves])

    def predict(self, table: np.ndarray) -> np.ndarray:
        return forest_sums(table, self._nodes())

    @memoised
    def _nodes(self) -> Nodes:
        splits = len(self.features[0])
        children = np.append(np.arange(1, splits), ~np.arange(splits + 1))
        trees = zip(*map(np.array, (self.features, self.thresholds, self.leaves)), strict=True)
        return nodes_of(
            (Tree(asked, limits, children[::2], children[1::2], leaves) for asked, limits, leaves in trees), np.float32
        )

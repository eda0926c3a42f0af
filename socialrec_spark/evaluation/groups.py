"""Score KGR on held-out ratings: those of groups, pooled from held-out rows alone, and those of people."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.index import UNKNOWN, IdIndex
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.kgr.grouping import grouped, groups_of
from socialrec_spark.models.preparing import pack_ratings
from socialrec_spark.models.training import Training
from socialrec_spark.settings import Settings

LIST_LENGTH = 20

type Figures = dict[str, dict[str, float]]
"""By model, then by metric; `rows` is the number of ratings scored."""


class RelevanceSettings(Settings):
    relevantAbove: float | None = None
    """For list metrics, the rating above which an item is relevant. By default its group's or user's training mean."""


@dataclass
class GroupScoring:
    """`model` was trained on `training`."""

    training: Training
    model: KGRModel
    held_out: DataFrame
    relevant_above: float | None = None

    def predictions(self) -> DataFrame:
        """`group, item, rating, prediction, spread`."""
        groups = groups_of(self.training, self.model.settings)
        values = "rating float", "prediction double", "spread double"
        return groups.decode(self._scored.blocks.map(Block.entries), self._items, "item", *values)

    def of_groups(self) -> Figures:
        rated, scored = grouped(self.training, self.model.settings), self._scored
        biases = fit_biases(rated).predict(self._as_known(scored))
        models = scored.blocks.map(
            lambda block, plain: {"kgr": block["prediction"], "kgr_baseline": block["baseline"], "group_biases": plain},
            biases,
        )
        return self._figures(rated, scored, models)

    def of_people(self) -> Figures:
        """Without the people whom the model has never met, since they share one index."""
        training, held = self.training, self._personal.map(lambda block: block.keep(block.row_ids != UNKNOWN))
        pairs = self._as_known(held)
        models = self.model.predictor.predict(training, self.model.settings, pairs).map(
            lambda own, plain: {"kgr": own["prediction"], "biases": plain}, fit_biases(training).predict(pairs)
        )
        return self._figures(training, held, models)

    @cached_property
    def _items(self) -> IdIndex:
        """The model's index, followed by new items: under one unknown index their ratings would be pooled."""
        space = self.training.space
        unseen = space.items.encode(self.held_out, "item", "index").where(f"index = {UNKNOWN}")
        self._new = IdIndex.of(unseen.select("item"), space.layout)
        later = self._new.frame.selectExpr("id", f"index + {space.items.size - 1} AS index")
        return IdIndex(space.items.frame.union(later), space.layout.broadcast_bytes)

    @cached_property
    def _personal(self) -> Matrix:
        return pack_ratings(replace(self.training.space, items=self._items), self.held_out)

    def _as_known(self, matrix: Matrix) -> Matrix:
        size = self.training.space.items.size
        blocks = matrix.blocks.map(lambda block: replace(block, columns=block.columns * (block.columns < size)))
        return Matrix(blocks, (matrix.shape[0], size))

    @cached_property
    def _scored(self) -> Matrix:
        settings = self.model.settings
        held = groups_of(self.training, settings).ratings(self._personal).store(now=False)
        predicted = self.model.predictor.predict_groups(self.training, settings, self._as_known(held))
        return held.map(lambda block, own: block.holding(rating=block["rating"], **own), predicted).store()

    def _figures(self, rated: Training, held: Matrix, models: Blocks[Columns]) -> Figures:
        given, mean = self.relevant_above, rated.scale.mean

        def count(block: Block, known: Block, predictions: Columns) -> dict[str, np.ndarray]:
            sums = row_sums(known.indptr, known["rating"])
            means = np.divide(sums, known.counts, out=np.full(len(sums), mean), where=known.counts > 0)
            thresholds = block.of_rows(means) if given is None else np.full(len(block.indices), given)
            return {name: tally(block, values, thresholds.astype(np.float32)) for name, values in predictions.items()}

        parts = held.blocks.map(count, rated.by_user.blocks, models).collect()
        return {name: figures(np.sum([part[name] for part in parts], axis=0)) for name in parts[0]}


def tally(held: Block, predictions: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The sums that `figures` needs. Each row's list is its own held-out items, the highest prediction first."""
    errors, relevant = predictions - held["rating"], held["rating"] > thresholds
    hits = row_sums(held.indptr, relevant & (held.places(-predictions) < LIST_LENGTH))
    listed, wanted = np.minimum(held.counts, LIST_LENGTH), row_sums(held.indptr, relevant)
    return np.array(
        [
            (np.square(errors).sum(), len(errors)),
            (np.abs(errors).sum(), len(errors)),
            ((hits / np.maximum(listed, 1)).sum(), np.count_nonzero(listed)),
            ((hits / np.maximum(wanted, 1)).sum(), np.count_nonzero(wanted)),
            ((relevant & (predictions > thresholds)).sum(), relevant.sum()),
        ]
    )


def figures(sums: np.ndarray) -> dict[str, float]:
    """A metric with nothing to average over is left out."""
    precision, recall, f1 = (f"{name}_at_{LIST_LENGTH}" for name in ("precision", "recall", "f1"))
    names = "rmse", "mae", precision, recall, "sensitivity"
    found = {name: float(total / count) for name, (total, count) in zip(names, sums, strict=True) if count}
    if "rmse" in found:
        found["rmse"] **= 0.5
    if recall in found:
        found[f1] = 2 * found[precision] * found[recall] / (found[precision] + found[recall] or 1)
    return found | {"rows": int(sums[0, 1])}

"""The baselines that KGR takes its residuals against."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.vector_table import VectorTable, table_of_rows
from socialrec_spark.errors import InputError
from socialrec_spark.features.factorisation import estimate_penalties, fit_biases
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.persistence.serialiser import storable

type BaselineValues = tuple[np.ndarray, np.ndarray]
"""For each entry: the baseline, and what a residual of 1 adds to it."""


@storable("Baseline")
@dataclass(frozen=True)
class Baseline:
    """centre + unit·(group's effect + item's effect), or if `geometric` the exponential of that."""

    centre: float
    unit: float
    geometric: bool
    groups: VectorTable  # the effect, and the number of ratings
    items: VectorTable

    def levels(self, pairs: Matrix, by_item: bool = False) -> Blocks[BaselineValues]:
        centre, unit, geometric = self.centre, self.unit, self.geometric

        def level(block: Block, rows: np.ndarray, columns: np.ndarray) -> BaselineValues:
            total = centre + unit * (block.expand_rows(rows[:, 0]) + columns[block.indices, 0])
            return (np.exp(total),) * 2 if geometric else (total, np.broadcast_to(np.float32(unit), total.shape))

        rows, columns = (self.items, self.groups) if by_item else (self.groups, self.items)
        return pairs.blocks.map(level, rows.own, columns.at(pairs))

    def residuals(self, rated: TrainingSet) -> tuple[Matrix, Matrix]:
        """`residual`, by group and by item."""

        def subtract(block: Block, levels: BaselineValues) -> Block:
            return block.with_values(residual=((block["rating"] - levels[0]) / levels[1]).astype(np.float32))

        by_group, by_item = rated.by_user, rated.ratings.by_item()
        return by_group.map(subtract, self.levels(by_group)), by_item.map(subtract, self.levels(by_item, True))


def fit_baseline(people: TrainingSet, rated: TrainingSet, kind: str) -> Baseline:
    """For the ratings in `rated`, which are those of `people` or of their groups."""
    return _penalised(people, rated) if kind == "regularised" else _means(rated, kind == "multiplicative")


def _penalised(people: TrainingSet, rated: TrainingSet) -> Baseline:
    """Items keep the biases that people's ratings give them: groups repeat one rating until it looks certain."""
    biases, penalty = fit_biases(people), estimate_penalties(people)["userBiasPenalty"]
    scale, usual = biases.scale, biases.users.column_mean(0)

    def effects(block: Block, items: np.ndarray) -> np.ndarray:
        sums = row_sums(block.indptr, scale.standard(block["rating"]) - items[block.indices, 0])
        return np.stack([(sums + penalty * usual) / (block.counts + penalty), block.counts], 1, dtype=np.float32)

    groups = table_of_rows(rated.by_user, 2, effects, biases.items.at(rated.by_user))
    return Baseline(scale.mean, scale.unit, False, groups, biases.items)


def _means(rated: TrainingSet, geometric: bool) -> Baseline:
    if geometric and rated.scale.low <= 0:
        raise InputError(
            f"Multiplicative residuals need ratings above 0, and the scale starts at {rated.scale.low:g}. "
            "Set residuals to additive or regularised."
        )

    def values(block: Block) -> np.ndarray:
        return (np.log if geometric else np.asarray)(block["rating"].astype(np.float64))

    centre = float(rated.by_user.blocks.map(lambda block: values(block).sum()).sum() / rated.count)

    def effects(block: Block) -> np.ndarray:
        means = row_sums(block.indptr, values(block) - centre) / np.maximum(block.counts, 1)
        return np.stack([means, block.counts], 1, dtype=np.float32)

    groups, items = (table_of_rows(side, 2, effects) for side in (rated.by_user, rated.ratings.by_item()))
    return Baseline(centre, 1.0, geometric, groups, items)

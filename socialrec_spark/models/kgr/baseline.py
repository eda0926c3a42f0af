"""The baselines that KGR takes its residuals against."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.penalties import estimate_penalties
from socialrec_spark.models.training import Training

type Levels = tuple[np.ndarray, np.ndarray]
"""For each entry: the baseline, and what a residual of 1 adds to it."""


@dataclass(frozen=True)
class Baseline:
    """centre + unit·(group's effect + item's effect), or if `geometric` the exponential of that."""

    centre: float
    unit: float
    geometric: bool
    groups: Table  # the effect, and the number of ratings
    items: Table

    def levels(self, pairs: Matrix, by_item: bool = False) -> Blocks[Levels]:
        centre, unit, geometric = self.centre, self.unit, self.geometric

        def level(block: Block, rows: np.ndarray, columns: np.ndarray) -> Levels:
            total = centre + unit * (block.of_rows(rows[:, 0]) + columns[block.indices, 0])
            return (np.exp(total),) * 2 if geometric else (total, np.broadcast_to(np.float32(unit), total.shape))

        rows, columns = (self.items, self.groups) if by_item else (self.groups, self.items)
        return pairs.blocks.map(level, rows.own, columns.at(pairs))

    def residuals(self, rated: Training) -> tuple[Matrix, Matrix]:
        """`residual`, by group and by item."""

        def subtract(block: Block, levels: Levels) -> Block:
            return block.holding(residual=((block["rating"] - levels[0]) / levels[1]).astype(np.float32))

        by_group, by_item = rated.by_user, rated.ratings.by_item
        return by_group.map(subtract, self.levels(by_group)), by_item.map(subtract, self.levels(by_item, True))


def fit_baseline(people: Training, rated: Training, kind: str) -> Baseline:
    """For the ratings in `rated`, which are those of `people` or of their groups."""
    return _penalised(people, rated) if kind == "regularised" else _means(rated, kind == "multiplicative")


def _penalised(people: Training, rated: Training) -> Baseline:
    """Items keep the biases that people's ratings give them: groups repeat one rating until it looks certain."""
    biases, penalty = fit_biases(people), estimate_penalties(people).user_bias
    scale, usual = biases.scale, biases.users.column_mean(0)

    def effects(block: Block, items: np.ndarray) -> np.ndarray:
        sums = row_sums(block.indptr, scale.standard(block["rating"]) - items[block.indices, 0])
        return np.stack([(sums + penalty * usual) / (block.counts + penalty), block.counts], 1, dtype=np.float32)

    ratings = rated.by_user
    groups = Table(ratings.blocks.map(effects, biases.items.at(ratings)), ratings.shape[0], 2)
    return Baseline(scale.mean, scale.unit, False, groups, biases.items)


def _means(rated: Training, geometric: bool) -> Baseline:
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

    groups, items = (
        Table(side.blocks.map(effects), side.shape[0], 2) for side in (rated.by_user, rated.ratings.by_item)
    )
    return Baseline(centre, 1.0, geometric, groups, items)

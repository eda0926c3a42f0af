"""What a user's or an item's own ratings say of it, and of a pair of them. Both sides are described alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.solvers.factors import Factors, Scale
from socialrec_spark.engine.vector_table import Sides, VectorTable, table_of_rows
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import row_indices, row_sums
from socialrec_spark.models.blend.levels import Levels

SMOOTHING = 3.0
BASICS = "bias", "count", "mean", "spread"
_TRAITS = *BASICS, "others_bias", "others_count", "bias_slope", "count_slope", "light_residual", "light_share"
_SECOND_ORDER = "company_bias", "company_light_share"
_ODDS_ROUNDS, _ODDS_SHRINKAGE = 2, 2.0


@dataclass(frozen=True)
class Profiles:
    """The matrices hold `rating` and the bias model's `residual`. A row of `traits` starts with BASICS."""

    by_user: Matrix
    by_item: Matrix
    traits: Sides
    second_order: Sides
    level_odds: Sides
    usual: np.ndarray  # each level's share of all ratings
    values: np.ndarray  # of the levels, in standard units

    @classmethod
    def of(cls, training: TrainingSet, biases: Factors, levels: Levels) -> Self:
        scale, steps = biases.scale, len(levels.values)

        def describe(block: Block, mine: np.ndarray, theirs: np.ndarray) -> Block:
            residual = scale.standard(block["rating"]) - block.expand_rows(mine[:, 0]) - theirs[block.indices, 0]
            return block.with_values(rating=block["rating"], residual=residual)

        by_user = training.by_user.map(describe, biases.users.own, biases.items.at(training.by_user)).store()
        flipped = training.ratings.by_item()
        by_item = flipped.map(describe, biases.items.own, biases.users.at(flipped)).store()

        def each_side(function: Callable[..., np.ndarray], users: VectorTable, items: VectorTable, width: int) -> Sides:
            return (
                table_of_rows(by_user, width, function, users.own, items.at(by_user)),
                table_of_rows(by_item, width, function, items.own, users.at(by_item)),
            )

        brief = (
            table_of_rows(by_user, 2, _bias_and_count, biases.users.own),
            table_of_rows(by_item, 2, _bias_and_count, biases.items.own),
        )
        traits = each_side(partial(_traits, scale, levels), *brief, len(_TRAITS) + steps)
        totals = by_item.blocks.map(lambda block: _level_counts(block, levels).sum(axis=0)).sum()
        usual = ((totals + 1) / (totals + 1).sum()).astype(np.float32)
        level_odds = _level_odds(by_user, by_item, levels, usual)
        second_order = each_side(_second_order, *traits, len(_SECOND_ORDER))
        return cls(by_user, by_item, traits, second_order, level_odds, usual, scale.standard(np.array(levels.values)))

    def at(self, pairs: Matrix) -> Blocks[Columns]:
        """The user's and the item's traits, how each fits the other's, and `baseline`, the sum of their biases."""
        usual, values = self.usual, self.values
        names = [*_TRAITS, *(f"level_{level}" for level in range(len(values))), *_SECOND_ORDER]

        def describe(block: Block, users: np.ndarray, items: np.ndarray) -> Columns:
            user_odds, item_odds = users[:, len(names) :], items[:, len(names) :]
            found = {f"user_{name}": block.expand_rows(users[:, k]) for k, name in enumerate(names)}
            found |= {f"item_{name}": items[block.indices, k] for k, name in enumerate(names)}
            found["baseline"] = found["user_bias"] + found["item_bias"]
            for side, other in (("user", "item"), ("item", "user")):
                for trait in ("bias", "count"):
                    gap = found[f"{other}_{trait}"] - found[f"{side}_others_{trait}"]
                    found[f"{side}_{trait}_gap"] = gap
                    found[f"{side}_{trait}_slope"] = found[f"{side}_{trait}_slope"] * gap
                found[f"{side}_light_pull"] = found[f"{side}_light_residual"] / (np.exp(found[f"{other}_count"]) + 1)
            chances = _chances(block, usual, user_odds, item_odds)
            for level in range(len(values)):
                found |= {
                    f"chance_{level}": chances[:, level],
                    f"user_leaning_{level}": block.expand_rows(user_odds[:, level]),
                }
            return found | {"by_chances": chances @ values - found["baseline"]}

        of_users, of_items = zip(self.traits, self.second_order, self.level_odds, strict=True)
        sides = [table.own for table in of_users], [table.at(pairs) for table in of_items]
        return pairs.blocks.map(describe, *(first.map(lambda *rows: np.hstack(rows), *rest) for first, *rest in sides))


def _bias_and_count(block: Block, biases: np.ndarray) -> np.ndarray:
    return np.column_stack([biases, np.log1p(block.counts)])


def _level_counts(block: Block, levels: Levels) -> np.ndarray:
    steps = len(levels.values)
    cells = row_indices(block.indptr).astype(np.int64) * steps + levels.place(block["rating"])
    return np.bincount(cells, minlength=len(block.ids) * steps).reshape(-1, steps)


def _mean(block: Block, values: np.ndarray, prior: float = 0, smoothing: float = 1) -> np.ndarray:
    return (row_sums(block.indptr, values) + prior * smoothing) / (block.counts + smoothing)


def _traits(scale: Scale, levels: Levels, block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """_TRAITS and the share of each level, from the bias and the log count of each side."""
    residual, others = block["residual"], theirs[block.indices].T
    moments = _mean(block, scale.standard(block["rating"])), np.sqrt(_mean(block, residual**2, 0.6, SMOOTHING))
    centres = [_mean(block, trait, smoothing=1e-6) for trait in others]
    gaps = [trait - block.expand_rows(centre) for trait, centre in zip(others, centres, strict=True)]
    slopes = [
        row_sums(block.indptr, gap * residual) / (row_sums(block.indptr, gap**2) + shrinkage)
        for gap, shrinkage in zip(gaps, (5, 100), strict=True)
    ]
    light = np.exp(-others[1])  # those with few ratings rate differently, so they get a mean of their own
    among_light = row_sums(block.indptr, light * residual) / (row_sums(block.indptr, light) + 1), _mean(block, light)
    shares = (_level_counts(block, levels) + 1 / len(levels.values)) / (block.counts[:, None] + 1)
    return np.column_stack([mine, *moments, *centres, *slopes, *among_light, shares])


def _second_order(block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For an item, what the other items of its raters are like: a stand-in for its category."""
    count, bias, light = (
        theirs[block.indices, _TRAITS.index(name)] for name in ("count", "others_bias", "light_share")
    )
    count = np.expm1(count)
    rest = (bias * count - block.expand_rows(mine[:, _TRAITS.index("bias")])) / (count + 2)
    return np.column_stack([_mean(block, rest), _mean(block, light, smoothing=1e-6)])


def _chances(block: Block, usual: np.ndarray, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    odds = block.expand_rows(usual * mine) * theirs[block.indices]
    return odds / odds.sum(axis=1, keepdims=True)


def _level_odds(by_user: Matrix, by_item: Matrix, levels: Levels, usual: np.ndarray) -> Sides:
    """How much more often than expected each user gives, and each item gets, each level. The two multiply."""
    steps = len(usual)

    def refit(block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        seen, chances = _level_counts(block, levels), _chances(block, usual, mine, theirs)
        expected = np.column_stack([row_sums(block.indptr, column) for column in chances.T]) / mine
        return (seen + _ODDS_SHRINKAGE) / (expected + _ODDS_SHRINKAGE)

    users, items = (
        table_of_rows(side, steps, lambda block: np.ones((len(block.ids), steps))) for side in (by_user, by_item)
    )
    for _ in range(_ODDS_ROUNDS):
        items = table_of_rows(by_item, steps, refit, items.own, users.at(by_item))
        users = table_of_rows(by_user, steps, refit, users.own, items.at(by_user))
    return users, items

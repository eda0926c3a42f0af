"""What a user's or an item's own ratings say of it, and of a pair of them. Both sides are described alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.sparse import owners, row_sums
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.training import Training
from socialrec_spark.solvers.factors import Factors, Scale

SMOOTHING = 3.0
BASICS = "bias", "count", "mean", "spread"
_TRAITS = *BASICS, "others_bias", "others_count", "bias_slope", "count_slope", "light_residual", "light_share"
_COMPANY = "company_bias", "company_light_share"
_LEANING_ROUNDS, _LEANING_DOUBT = 2, 2.0

type Sides = tuple[Table, Table]  # users, then items


@dataclass(frozen=True)
class Profiles:
    """The matrices hold `rating` and the bias model's `residual`. A row of `traits` starts with BASICS."""

    by_user: Matrix
    by_item: Matrix
    traits: Sides
    company: Sides
    leanings: Sides
    usual: np.ndarray  # each level's share of all ratings
    values: np.ndarray  # of the levels, in standard units

    @classmethod
    def of(cls, training: Training, biases: Factors, levels: Levels) -> Self:
        scale, steps = biases.scale, len(levels.values)

        def describe(block: Block, mine: np.ndarray, theirs: np.ndarray) -> Block:
            residual = scale.standard(block["rating"]) - block.of_rows(mine[:, 0]) - theirs[block.indices, 0]
            return block.holding(rating=block["rating"], residual=residual)

        by_user = training.by_user.map(describe, biases.users.own, biases.items.at(training.by_user)).store()
        flipped = training.ratings.by_item
        by_item = flipped.map(describe, biases.items.own, biases.users.at(flipped)).store()

        def each_side(function: Callable[..., np.ndarray], known: Sides, width: int) -> Sides:
            return _derive(by_user, function, *known, width), _derive(by_item, function, *known[::-1], width)

        brief = _brief(by_user, biases.users), _brief(by_item, biases.items)
        traits = each_side(partial(_traits, scale, levels), brief, len(_TRAITS) + steps)
        totals = by_user.blocks.map(lambda block: _level_counts(block, levels).sum(axis=0)).sum()
        usual = ((totals + 1) / (totals + 1).sum()).astype(np.float32)
        leanings = _leanings(by_user, by_item, levels, usual)
        company = each_side(_company, traits, len(_COMPANY))
        return cls(by_user, by_item, traits, company, leanings, usual, scale.standard(np.array(levels.values)))

    def at(self, pairs: Matrix) -> Blocks[Columns]:
        """The user's and the item's traits, how each fits the other's, and `baseline`, the sum of their biases."""
        usual, values = self.usual, self.values
        names = [*_TRAITS, *(f"level_{level}" for level in range(len(values))), *_COMPANY]

        def describe(block: Block, users: np.ndarray, items: np.ndarray) -> Columns:
            user_leanings, item_leanings = users[:, len(names) :], items[:, len(names) :]
            found = {f"user_{name}": block.of_rows(users[:, k]) for k, name in enumerate(names)}
            found |= {f"item_{name}": items[block.indices, k] for k, name in enumerate(names)}
            found["baseline"] = found["user_bias"] + found["item_bias"]
            for side, other in (("user", "item"), ("item", "user")):
                for trait in ("bias", "count"):
                    gap = found[f"{other}_{trait}"] - found[f"{side}_others_{trait}"]
                    found[f"{side}_{trait}_gap"] = gap
                    found[f"{side}_{trait}_slope"] = found[f"{side}_{trait}_slope"] * gap
                found[f"{side}_light_pull"] = found[f"{side}_light_residual"] / (np.exp(found[f"{other}_count"]) + 1)
            chances = _chances(block, usual, user_leanings, item_leanings)
            for level in range(len(values)):
                found |= {
                    f"chance_{level}": chances[:, level],
                    f"user_leaning_{level}": block.of_rows(user_leanings[:, level]),
                }
            return found | {"by_chances": chances @ values - found["baseline"]}

        of_users, of_items = zip(self.traits, self.company, self.leanings, strict=True)
        sides = [table.own for table in of_users], [table.at(pairs) for table in of_items]
        return pairs.blocks.map(describe, *(first.map(lambda *rows: np.hstack(rows), *rest) for first, *rest in sides))


def _derive(matrix: Matrix, function: Callable[..., np.ndarray], mine: Table, theirs: Table, width: int) -> Table:
    """A row for each row of `matrix`, from its block, what is known of those rows, and of the columns."""
    rows = matrix.blocks.map(function, mine.own, theirs.at(matrix))
    return Table(rows.map(lambda found: found.astype(np.float32)), mine.size, width)


def _brief(matrix: Matrix, biases: Table) -> Table:
    """Each row's bias and log count."""
    rows = matrix.blocks.map(lambda block, bias: np.column_stack([bias, np.log1p(block.counts)]), biases.own)
    return Table(rows.map(lambda found: found.astype(np.float32)), biases.size, 2)


def _level_counts(block: Block, levels: Levels) -> np.ndarray:
    steps = len(levels.values)
    cells = owners(block.indptr).astype(np.int64) * steps + levels.place(block["rating"])
    return np.bincount(cells, minlength=len(block.ids) * steps).reshape(-1, steps)


def _mean(block: Block, values: np.ndarray, prior: float = 0, smoothing: float = 1) -> np.ndarray:
    return (row_sums(block.indptr, values) + prior * smoothing) / (block.counts + smoothing)


def _traits(scale: Scale, levels: Levels, block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """_TRAITS and the share of each level, from the bias and the log count of each side."""
    residual, others = block["residual"], theirs[block.indices].T
    moments = _mean(block, scale.standard(block["rating"])), np.sqrt(_mean(block, residual**2, 0.6, SMOOTHING))
    centres = [_mean(block, trait, smoothing=1e-6) for trait in others]
    gaps = [trait - block.of_rows(centre) for trait, centre in zip(others, centres, strict=True)]
    slopes = [
        row_sums(block.indptr, gap * residual) / (row_sums(block.indptr, gap**2) + doubt)
        for gap, doubt in zip(gaps, (5, 100), strict=True)
    ]
    light = np.exp(-others[1])  # those with few ratings rate differently, so they get a mean of their own
    among_light = row_sums(block.indptr, light * residual) / (row_sums(block.indptr, light) + 1), _mean(block, light)
    shares = (_level_counts(block, levels) + 1 / len(levels.values)) / (block.counts[:, None] + 1)
    return np.column_stack([mine, *moments, *centres, *slopes, *among_light, shares])


def _company(block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For an item, what the other items of its raters are like: a stand-in for its category."""
    count, bias, light = (
        theirs[block.indices, _TRAITS.index(name)] for name in ("count", "others_bias", "light_share")
    )
    count = np.expm1(count)
    rest = (bias * count - block.of_rows(mine[:, _TRAITS.index("bias")])) / (count + 2)
    return np.column_stack([_mean(block, rest), _mean(block, light, smoothing=1e-6)])


def _chances(block: Block, usual: np.ndarray, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    odds = block.of_rows(usual * mine) * theirs[block.indices]
    return odds / odds.sum(axis=1, keepdims=True)


def _leanings(by_user: Matrix, by_item: Matrix, levels: Levels, usual: np.ndarray) -> Sides:
    """How much more often than expected each user gives, and each item gets, each level. The two multiply."""
    steps = len(usual)

    def refit(block: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        seen, chances = _level_counts(block, levels), _chances(block, usual, mine, theirs)
        expected = np.column_stack([row_sums(block.indptr, column) for column in chances.T]) / mine
        return (seen + _LEANING_DOUBT) / (expected + _LEANING_DOUBT)

    users, items = (
        Table(by_user.layout.ids(size).map(lambda ids: np.ones((len(ids), steps), np.float32)), size, steps)
        for size in by_user.shape
    )
    for _ in range(_LEANING_ROUNDS):
        items = _derive(by_item, refit, items, users, steps)
        users = _derive(by_user, refit, users, items, steps)
    return users, items

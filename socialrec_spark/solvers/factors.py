"""`Factors`: the biased factorisation that both solvers produce, and the problem that they solve."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks, Layout
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.scoring import biased_dots


@dataclass(frozen=True)
class Scale:
    """Solvers see (rating − mean) / unit, so that every rating scale behaves alike."""

    mean: float
    unit: float
    low: float
    high: float

    def standard(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - np.float32(self.mean)) / np.float32(self.unit)

    def rating(self, standard: np.ndarray) -> np.ndarray:
        return np.clip(self.mean + self.unit * standard.astype(np.float64), self.low, self.high)


@dataclass(frozen=True)
class Penalties:
    """Each penalty is a constant plus a term per observation. Pairs are (bias, factors)."""

    user: tuple[float, float] = (0, 0)
    item: tuple[float, float] = (0, 0)
    per_real: tuple[float, float] = (0, 0)
    per_pseudo: tuple[float, float] = (0, 0)

    def on_factors(self, constant: float) -> Self:
        return replace(self, user=(self.user[0], constant), item=(self.item[0], constant))


class Ratings:
    """Stored blocks with `rating`, and perhaps `weight` and the flag `pseudo`."""

    def __init__(self, by_user: Matrix, for_items: Ratings | None = None) -> None:
        """With `for_items`, items learn from those alone: the same ratings without the pseudo-ratings."""
        self.by_user, self.for_items = by_user, for_items

    @cached_property
    def by_item(self) -> Matrix:
        return self.for_items.by_item if self.for_items else self.by_user.transpose().store(now=False)


def strengthened(block: Block, strength: float) -> np.ndarray | None:
    """The block's weights, if it has any, with those of pseudo-ratings multiplied by `strength`."""
    if "pseudo" in block.values and strength != 1:
        return block["weight"] * np.array([1, strength], np.float32).take(block["pseudo"])
    return block.values.get("weight")


@dataclass(frozen=True)
class Factors:
    """Each vector is a bias followed by the factors."""

    scale: Scale
    users: Table
    items: Table

    def predict(self, pairs: Matrix) -> Blocks[np.ndarray]:
        scale = self.scale

        def score(block: Block, users: np.ndarray, items: np.ndarray) -> np.ndarray:
            return scale.rating(biased_dots(block.indptr, block.indices, users, items))

        return pairs.blocks.map(score, self.users.own, self.items.at(pairs))


def rmse(held_out: Matrix, predictions: Blocks[np.ndarray]) -> float:
    def sums(block: Block, predicted: np.ndarray) -> tuple[float, float]:
        weight = block.values.get("weight", np.ones(len(predicted)))
        return np.square(predicted - block["rating"]) @ weight, weight.sum()

    squares, total = held_out.blocks.map(sums, predictions).sum()
    return float(np.sqrt(squares / total))


def random_vectors(layout: Layout, size: int, rank: int, seed: int, low: float, high: float) -> Blocks[np.ndarray]:
    """A zero bias and uniform factors for each id."""

    def draw(ids: np.ndarray) -> np.ndarray:
        vectors = (low + (high - low) * uniform(seed, ids[:, None], np.arange(rank + 1))).astype(np.float32)
        vectors[:, 0] = 0
        return vectors

    return layout.ids(size).map(draw)


def zero_vectors(layout: Layout, size: int, width: int) -> Blocks[np.ndarray]:
    return layout.ids(size).map(lambda ids: np.zeros((len(ids), width), np.float32))

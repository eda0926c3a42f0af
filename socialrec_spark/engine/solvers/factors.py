"""`Factors`: the biased factorisation that both solvers produce, and the problem that they solve."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vector_table import VectorTable, counted_rows
from socialrec_spark.engine.vocabulary import IdHashes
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


class Ratings:
    """Stored blocks with `rating`, and perhaps `weight` and the flag `pseudo`."""

    def __init__(
        self,
        by_user: Matrix,
        entries: int,
        hashes: IdHashes,
        for_items: Ratings | None = None,
        counted: VectorTable | None = None,
    ) -> None:
        """`entries` is at least their number, and that of any links that a solver is given with them.

        With `for_items`, items learn from those alone: the same ratings without the pseudo-ratings.
        `counted` has 0 for the users from whom items learn nothing, and 1 for the rest.
        """
        self.by_user, self.entries, self.hashes, self.for_items = by_user, entries, hashes, for_items
        self.counted = counted

    @property
    def counted_by_user(self) -> Matrix:
        """The rows that may affect other users."""
        return counted_rows(self.by_user, self.counted)

    @memoised
    def by_item(self) -> Matrix:
        """Only the rows that may affect other users."""
        return self.for_items.by_item() if self.for_items else self.counted_by_user.transpose().store(now=False)


def scaled_weights(block: Block, strength: float) -> np.ndarray | None:
    """The block's weights, if it has any, with those of pseudo-ratings multiplied by `strength`."""
    if "pseudo" in block.values and strength != 1:
        return block["weight"] * np.array([1, strength], np.float32).take(block["pseudo"])
    return block.values.get("weight")


@dataclass(frozen=True)
class Factors:
    """Each vector is a bias followed by the factors."""

    scale: Scale
    users: VectorTable
    items: VectorTable

    def predict(self, pairs: Matrix) -> Blocks[np.ndarray]:
        scale = self.scale

        def score(block: Block, users: np.ndarray, items: np.ndarray) -> np.ndarray:
            return scale.rating(biased_dots(block.indptr, block.indices, users, items))

        return pairs.blocks.map(score, self.users.own, self.items.at(pairs))

    def known_users(self) -> Flags:
        """Those who have factors, from their ratings or their links."""
        return self.users.own.map(lambda vectors: vectors[:, 1:].any(axis=1))


def rmse(held_out: Matrix, predictions: Blocks[np.ndarray]) -> float:
    return rmses(held_out, predictions)[0]


def rmses(held_out: Matrix, *predictions: Blocks[np.ndarray]) -> list[float]:
    """Of several models, in one job."""

    def sums(block: Block, *predicted: np.ndarray) -> list[float]:
        weight = block.values.get("weight", np.ones(len(block.indices)))
        return [weight.sum(), *(np.square(one - block["rating"]) @ weight for one in predicted)]

    total, *squares = held_out.blocks.map(sums, *predictions).sum()
    return [float(np.sqrt(square / total)) for square in squares]


def unit_range(rank: int, nonnegative: bool) -> tuple[float, float]:
    """Of uniform factors that give vectors of about unit length."""
    reach = (3 / max(rank, 1)) ** 0.5
    return 0 if nonnegative else -reach, reach


def random_vectors(
    ratings: Ratings, side: int, rank: int, seed: int, low: float, high: float, biased: bool = True
) -> Blocks[np.ndarray]:
    """Uniform factors for each user (side 0) or item (side 1), after a zero bias if they are `biased`."""

    def draw(ids: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        factors = low + (high - low) * uniform(seed, hashes[ids, None], np.arange(1, rank + 1))
        return np.pad(factors.astype(np.float32), ((0, 0), (int(biased), 0)))

    return ratings.by_user.partitioning.ids(ratings.by_user.shape[side]).map(draw, ratings.hashes[side])


def zero_vectors(matrix: Matrix, width: int) -> Blocks[np.ndarray]:
    return matrix.blocks.map(lambda block: np.zeros((len(block.ids), width), np.float32))

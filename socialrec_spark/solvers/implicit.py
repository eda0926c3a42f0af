"""Implicit weighted ALS (Hu, Koren and Volinsky, 2008), on the same blocks and the same kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.ridge import solve_implicit
from socialrec_spark.solvers.factors import Ratings, random_vectors, zero_vectors


@dataclass(frozen=True)
class ImplicitAls:
    rank: int
    confidence: float
    penalty: float
    mean_count: float | None  # None where the values are ratings, of which only the presence counts
    seed: int = 0
    steps: int = 3

    def iterate(self, ratings: Ratings, start: tuple[Table, Table] | None = None) -> Iterator[tuple[Table, Table]]:
        """User and item vectors after each iteration, without end."""
        layout, (user_count, item_count) = ratings.by_user.layout, ratings.by_user.shape
        if start:
            own, items = start[0].own, start[1]
        else:
            first = random_vectors(layout, item_count, self.rank, self.seed, -0.02, 0.02).map(lambda rows: rows[:, 1:])
            own, items = zero_vectors(layout, user_count, self.rank), Table(first, item_count, self.rank)
        while True:
            users = self.half_step(ratings.by_user, own, items)
            items, own = self.half_step(ratings.by_item, items.own, users), users.own
            yield users, items

    def half_step(self, matrix: Matrix, own: Blocks[np.ndarray], other: Table) -> Table:
        gram = other.own.map(lambda rows: (rows.T @ rows).astype(np.float64)).sum()

        def solve(block: Block, start: np.ndarray, fixed: np.ndarray) -> np.ndarray:
            strength = np.ones(len(block.indices))
            if self.mean_count:
                strength = (1 + np.log1p(block["rating"]) / np.log1p(self.mean_count)) / 2
            confidence = (1 + self.confidence * strength).astype(np.float32)
            return solve_implicit(block.indptr, block.indices, confidence, fixed, start, gram, self.penalty, self.steps)

        return Table(matrix.blocks.map(solve, own, other.at(matrix)), matrix.shape[0], self.rank)

"""Weighted alternating least squares on packed blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.ridge import solve_rows
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.solvers.factors import (
    Factors,
    Penalties,
    Ratings,
    Scale,
    random_vectors,
    strengthened,
    zero_vectors,
)

type Prior = Callable[[Table, np.ndarray], Blocks[np.ndarray]]
"""From the users' vectors and their common centre, the vector that each user is pulled towards."""


@dataclass(frozen=True)
class Als:
    """Holds no Spark object, so that it can travel to the executors."""

    scale: Scale
    penalties: Penalties
    rank: int
    steps: int = 3
    seed: int = 0
    pseudo_strength: float = 1.0  # multiplies the weights of pseudo-ratings
    learn_offsets: bool = False  # shrink biases towards their own mean, not towards 0

    def iterate(self, ratings: Ratings, start: Factors | None = None, prior: Prior | None = None) -> Iterator[Factors]:
        """The model after each iteration, without end."""
        users, items = (start.users, start.items) if start else (None, self._first_items(ratings.by_user))
        while True:
            users = self.solve_users(ratings, users, items, prior)
            items = self.solve_items(ratings, users, items)
            yield Factors(self.scale, users, items)

    def solve_users(self, ratings: Ratings, users: Table | None, items: Table, prior: Prior | None = None) -> Table:
        return self._half_step(ratings.by_user, self.penalties.user, users, items, prior)

    def solve_items(self, ratings: Ratings, users: Table, items: Table) -> Table:
        return self._half_step(ratings.by_item, self.penalties.item, items, users)

    def _first_items(self, by_user: Matrix) -> Table:
        reach, size = (3 / max(self.rank, 1)) ** 0.5, by_user.shape[1]  # vectors of about unit length
        return Table(random_vectors(by_user.layout, size, self.rank, self.seed, -reach, reach), size, self.rank + 1)

    def _half_step(
        self, matrix: Matrix, constant: tuple[float, float], own: Table | None, other: Table, prior: Prior | None = None
    ) -> Table:
        layout, size, width = matrix.layout, matrix.shape[0], other.width
        centre = np.zeros((1, width), np.float32)
        if own and self.learn_offsets:
            centre[0, 0] = own.column_mean(0)

        def solve(block: Block, start: np.ndarray, fixed: np.ndarray, centres: np.ndarray) -> np.ndarray:
            weights = strengthened(block, self.pseudo_strength)
            targets, penalties = self.scale.standard(block["rating"]), self._row_penalties(block, constant)
            return solve_rows(
                block.indptr, block.indices, targets, weights, fixed, start, penalties, self.steps, centres
            )

        starts = own.own if own else zero_vectors(layout, size, width)
        centres = prior(own, centre) if prior and own else layout.each(lambda _: centre)
        return Table(matrix.blocks.map(solve, starts, other.at(matrix), centres), size, width)

    def _row_penalties(self, block: Block, constant: tuple[float, float]) -> np.ndarray:
        penalties = np.tile(np.array(constant, float), (len(block.ids), 1))
        pseudo, weights = block.values.get("pseudo"), block.values.get("weight")
        if any(self.penalties.per_real):
            real = block.counts if weights is None else row_sums(block.indptr, weights if pseudo is None else ~pseudo)
            penalties += np.outer(real, self.penalties.per_real)
        if any(self.penalties.per_pseudo) and pseudo is not None:
            penalties += np.outer(row_sums(block.indptr, pseudo), self.penalties.per_pseudo)
        return penalties

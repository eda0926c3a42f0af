"""Weighted alternating least squares on packed blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.solvers.factors import (
    Factors,
    Penalties,
    Ratings,
    Scale,
    random_vectors,
    scaled_weights,
    unit_range,
    zero_vectors,
)
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.kernels.nonnegative import solve_nonnegative
from socialrec_spark.kernels.ridge import solve_rows
from socialrec_spark.kernels.sparse import row_sums

SWEEPS_PER_STEP = 5  # of coordinate descent, in place of one of conjugate gradients

type Prior = Callable[[VectorTable, np.ndarray], Blocks[np.ndarray]]
"""From the users' vectors and their common centre, the vector that each user is pulled towards."""


@dataclass(frozen=True)
class Als:
    scale: Scale
    penalties: Penalties
    rank: int
    steps: int = 3
    seed: int = 0
    pseudo_strength: float = 1.0  # multiplies the weights of pseudo-ratings
    learn_offsets: bool = False  # shrink biases towards their own mean, not towards 0
    nonnegative: bool = False  # of the factors; it takes no offsets and no prior

    def iterate(self, ratings: Ratings, start: Factors | None = None, prior: Prior | None = None) -> Iterator[Factors]:
        """The model after each iteration, without end."""
        users, items = (start.users, start.items) if start else (None, self._first_items(ratings))
        while True:
            users = self.solve_users(ratings, users, items, prior).computed()
            items = self._half_step(ratings.by_item(), self.penalties.item, items, users).computed()
            yield Factors(self.scale, users, items)

    def solve_users(
        self, ratings: Ratings, users: VectorTable | None, items: VectorTable, prior: Prior | None = None
    ) -> VectorTable:
        """Solved whenever the table is read."""
        return self._half_step(ratings.by_user, self.penalties.user, users, items, prior, ratings.counted)

    def _first_items(self, ratings: Ratings) -> VectorTable:
        vectors = random_vectors(ratings, 1, self.rank, self.seed, *unit_range(self.rank, self.nonnegative))
        return compute_table(vectors, ratings.by_user.shape[1], self.rank + 1)

    def _half_step(
        self,
        matrix: Matrix,
        constant: tuple[float, float],
        own: VectorTable | None,
        other: VectorTable,
        prior: Prior | None = None,
        counted: VectorTable | None = None,
    ) -> VectorTable:
        centre = np.zeros((1, other.width), np.float32)
        if own and self.learn_offsets:
            centre[0, 0] = own.column_mean(0, counted)

        def solve(block: Block, start: np.ndarray, fixed: np.ndarray, centres: np.ndarray) -> np.ndarray:
            weights = scaled_weights(block, self.pseudo_strength)
            targets, penalties = self.scale.standard(block["rating"]), self._row_penalties(block, constant)
            problem = block.indptr, block.indices, targets, weights, fixed, start, penalties
            if self.nonnegative:
                return solve_nonnegative(*problem, SWEEPS_PER_STEP * self.steps)
            return solve_rows(*problem, self.steps, centres)

        starts = own.own if own else zero_vectors(matrix, other.width)
        centres = prior(own, centre) if prior and own else matrix.partitioning.each(lambda _: centre)
        solved = matrix.blocks.map(solve, starts, other.at(matrix), centres)
        return VectorTable(matrix.partitioning, matrix.shape[0], other.width, solved)

    def _row_penalties(self, block: Block, constant: tuple[float, float]) -> np.ndarray:
        penalties = np.tile(np.array(constant, float), (len(block.ids), 1))
        pseudo, weights = block.values.get("pseudo"), block.values.get("weight")
        if any(self.penalties.per_real):
            real = block.counts if weights is None else row_sums(block.indptr, weights if pseudo is None else ~pseudo)
            penalties += np.outer(real, self.penalties.per_real)
        if any(self.penalties.per_pseudo) and pseudo is not None:
            penalties += np.outer(row_sums(block.indptr, pseudo), self.penalties.per_pseudo)
        return penalties

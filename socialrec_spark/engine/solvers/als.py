"""Weighted alternating least squares on packed blocks, for ratings and for implicit feedback."""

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
    zero_vectors,
)
from socialrec_spark.engine.vector_table import Sides, VectorTable, compute_table
from socialrec_spark.kernels.ridge import solve_implicit, solve_rows
from socialrec_spark.kernels.sparse import row_sums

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
        reach = (3 / max(self.rank, 1)) ** 0.5  # vectors of about unit length
        return compute_table(
            random_vectors(ratings, 1, self.rank, self.seed, -reach, reach), ratings.by_user.shape[1], self.rank + 1
        )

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
            return solve_rows(
                block.indptr, block.indices, targets, weights, fixed, start, penalties, self.steps, centres
            )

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


@dataclass(frozen=True)
class ImplicitAls:
    """Hu, Koren and Volinsky (2008), on the same blocks and the same kernel."""

    rank: int
    confidence: float
    penalty: float
    mean_count: float | None  # None where the values are ratings, of which only the presence counts
    seed: int = 0
    steps: int = 3
    least_move: float = 0  # a vector stays as it is unless it would move by this share of its length

    def iterate(self, ratings: Ratings, start: Sides | None = None) -> Iterator[Sides]:
        """User and item vectors after each iteration, without end."""
        if start:
            own, items = start[0].own, start[1]
        else:
            first = random_vectors(ratings, 1, self.rank, self.seed, -0.02, 0.02, biased=False)
            own, items = (
                zero_vectors(ratings.by_user, self.rank),
                compute_table(first, ratings.by_user.shape[1], self.rank),
            )
        while True:
            users = self.half_step(ratings.by_user, own, items).computed()
            items, own = self.half_step(ratings.by_item(), items.own, users, ratings.counted).computed(), users.own
            yield users, items

    def half_step(
        self, matrix: Matrix, own: Blocks[np.ndarray], other: VectorTable, counted: VectorTable | None = None
    ) -> VectorTable:
        """Solved whenever the table is read. `counted` has 0 for the rows of `other` to leave out."""
        gram = (
            (other.own.map(np.multiply, counted.own) if counted else other.own)
            .map(lambda rows: (rows.T @ rows).astype(np.float64))
            .sum()
        )

        def solve(block: Block, start: np.ndarray, fixed: np.ndarray) -> np.ndarray:
            strength = np.ones(len(block.indices))
            if self.mean_count:
                strength = (1 + np.log1p(block["rating"]) / np.log1p(self.mean_count)) / 2
            confidence = (1 + self.confidence * strength).astype(np.float32)
            best = solve_implicit(block.indptr, block.indices, confidence, fixed, start, gram, self.penalty, self.steps)
            if self.least_move:
                stays = np.linalg.norm(best - start, axis=1) < self.least_move * np.linalg.norm(best, axis=1)
                best[stays] = start[stays]
            return best

        return VectorTable(
            matrix.partitioning, matrix.shape[0], self.rank, matrix.blocks.map(solve, own, other.at(matrix))
        )

"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008), on the same blocks as for ratings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.solvers.als import SWEEPS_PER_STEP
from socialrec_spark.engine.solvers.factors import Ratings, random_vectors, unit_range, zero_vectors
from socialrec_spark.engine.vector_table import Sides, VectorTable, compute_table
from socialrec_spark.kernels.nonnegative import solve_nonnegative
from socialrec_spark.kernels.ridge import solve_implicit
from socialrec_spark.kernels.sparse import row_sums

_LEAST_WEIGHT = 1e-6  # a target is divided by its weight


@dataclass(frozen=True)
class ImplicitAls:
    """As the lists use it: every entry is a pick, and the penalty is a constant."""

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
            first = random_vectors(ratings, 1, self.rank, self.seed, *self._first_range(), biased=False)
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
        heard = other.own.map(np.multiply, counted.own) if counted else other.own
        gram = heard.map(lambda rows: (rows.T @ rows).astype(np.float64)).sum()
        solved = matrix.blocks.map(lambda *parts: self._solve(gram, *parts), own, other.at(matrix))
        return VectorTable(matrix.partitioning, matrix.shape[0], self.rank, solved)

    def _first_range(self) -> tuple[float, float]:
        return -0.02, 0.02

    def _solve(self, gram: np.ndarray, block: Block, start: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        strength = np.ones(len(block.indices))
        if self.mean_count:
            strength = (1 + np.log1p(block["rating"]) / np.log1p(self.mean_count)) / 2
        confidence = (1 + self.confidence * strength).astype(np.float32)
        weights = confidence - np.float32(1)
        entries = block.indptr, block.indices, confidence / weights, weights
        best = solve_implicit(*entries, fixed, start, gram, self.penalty, self.steps)
        if self.least_move:
            stays = np.linalg.norm(best - start, axis=1) < self.least_move * np.linalg.norm(best, axis=1)
            best[stays] = start[stays]
        return best


@dataclass(frozen=True)
class MllibImplicitAls(ImplicitAls):
    """MLlib's loss: a value r has the confidence 1 + α·|r|, is a pick if above 0, and the penalty is per pick."""

    nonnegative: bool = False

    def _first_range(self) -> tuple[float, float]:
        return unit_range(self.rank, self.nonnegative)

    def _solve(self, gram: np.ndarray, block: Block, start: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        is_pick, copies = block["rating"] > 0, block.values.get("weight", np.float32(1))
        extra = np.maximum(np.float32(self.confidence) * np.abs(block["rating"]), np.float32(_LEAST_WEIGHT))
        entries = block.indptr, block.indices, is_pick * (1 + extra) / extra, extra * copies
        penalties = self.penalty * row_sums(block.indptr, is_pick * copies)
        if self.nonnegative:
            both = np.column_stack([penalties, penalties])
            return solve_nonnegative(*entries, fixed, start, both, SWEEPS_PER_STEP * self.steps, gram)
        return solve_implicit(*entries, fixed, start, gram, 0, self.steps, penalties)

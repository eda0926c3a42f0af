"""Weighted alternating least squares on packed blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.ridge import solve_rows
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.solvers.factors import Factors, Penalties, Ratings, Scale, random_vectors, strengthened, zero_vectors


@dataclass(frozen=True)
class Als:
    """Holds no Spark object, so that it can travel to the executors."""

    scale: Scale
    penalties: Penalties
    rank: int
    steps: int = 3
    seed: int = 0
    pseudo_strength: float = 1.0  # multiplies the weights of pseudo-ratings

    def iterate(
        self, ratings: Ratings, start: Factors | None = None, prior: Callable[[Table], Blocks] | None = None
    ) -> Iterator[Factors]:
        """The model after each iteration, without end. `prior` gives the vectors that users are pulled towards."""
        layout, (user_count, item_count), width = ratings.by_user.layout, ratings.by_user.shape, self.rank + 1
        users = start and start.users
        items = start.items if start else Table(self.first_items(ratings.by_user), item_count, width)
        while True:
            own = users.own if users else zero_vectors(layout, user_count, width)
            centres = [prior(users)] if prior and users else []
            users = self.half_step(ratings.by_user, self.penalties.user, own, items, *centres)
            items = self.half_step(ratings.by_item, self.penalties.item, items.own, users)
            yield Factors(self.scale, users, items)

    def first_items(self, by_user: Matrix) -> Blocks[np.ndarray]:
        reach = (3 / max(self.rank, 1)) ** 0.5  # vectors of about unit length
        return random_vectors(by_user.layout, by_user.shape[1], self.rank, self.seed, -reach, reach)

    def half_step(
        self, matrix: Matrix, constant: tuple[float, float], own: Blocks[np.ndarray], other: Table, *centres: Blocks
    ) -> Table:
        def solve(block: Block, start: np.ndarray, fixed: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
            weights, penalties = strengthened(block, self.pseudo_strength), self._row_penalties(block, constant)
            targets = self.scale.standard(block["rating"])
            return solve_rows(block.indptr, block.indices, targets, weights, fixed, start, penalties, self.steps, centre)

        return Table(matrix.blocks.map(solve, own, other.at(matrix), *centres), matrix.shape[0], other.width)

    def _row_penalties(self, block: Block, constant: tuple[float, float]) -> np.ndarray:
        per_real = np.array(self.penalties.per_real)
        penalties = constant + np.outer(block.counts, per_real)
        if "pseudo" in block.values and (extra := self.penalties.per_pseudo - per_real).any():
            penalties += np.outer(row_sums(block.indptr, block["pseudo"]), extra)
        return penalties

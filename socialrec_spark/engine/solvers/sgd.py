"""Block-stratified SGD (Gemulla, Nijkamp, Haas and Sismanis, 2011).

In round s, user block b trains with item block b + s, so tasks that run together share no user and no item.
User vectors stay where they are, and item vectors move on by one block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.solvers.factors import Factors, Penalties, Ratings, Scale, random_vectors, scaled_weights
from socialrec_spark.engine.vector_table import compute_table
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.sgd import descend
from socialrec_spark.kernels.sparse import row_sums

_DIVERGED = 1e4


@dataclass(frozen=True)
class Sgd:
    scale: Scale
    penalties: Penalties
    rank: int
    real_step: float
    pseudo_step: float
    seed: int = 0
    pseudo_strength: float = 1.0

    def iterate(self, ratings: Ratings, start: Factors | None = None) -> Iterator[Factors]:
        """The model after each epoch, without end."""
        partitioning, sizes = ratings.by_user.partitioning, ratings.by_user.shape
        item_shares = self._shares(ratings.by_item(), self.penalties.item).store()
        strata = [self._stratum(ratings, item_shares, turn) for turn in range(partitioning.count)]
        real = [self.real_step, self.real_step, *self.penalties.per_real]
        pseudo = [self.pseudo_step, 0 if ratings.for_items else self.pseudo_step, *self.penalties.per_pseudo]
        rates = np.array([real, pseudo, real, pseudo], np.float32)
        rates[2:, 1] = 0  # items learn nothing from users who do not count
        first = (random_vectors(ratings, side, self.rank, self.seed ^ side, -0.15, 0.15) for side in (0, 1))
        users, items = (start.users.own, start.items.own) if start else first
        for epoch in count():
            for stratum in strata:
                users, items = self._round(stratum, users, items, rates, epoch)
            width = self.rank + 1
            factors = Factors(self.scale, compute_table(users, sizes[0], width), compute_table(items, sizes[1], width))
            users, items = factors.users.own, factors.items.own
            if users.map(
                lambda *sides: sum(np.count_nonzero(~(np.abs(rows) < _DIVERGED)) for rows in sides), items
            ).sum():
                raise InputError(f"SGD diverged in epoch {epoch + 1}. Lower realStep and pseudoStep.")
            yield factors

    def _round(
        self, stratum: Blocks[Columns], users: Blocks, items: Blocks, rates: np.ndarray, epoch: int
    ) -> tuple[Blocks, Blocks]:
        def train(cells: Columns, user_rows: np.ndarray, item_rows: np.ndarray, block: int) -> tuple[np.ndarray, ...]:
            order = np.random.default_rng([self.seed % 2**64, epoch, block]).permutation(len(cells["user"]))
            vectors = user_rows.copy(), item_rows.copy()
            entries = cells["user"], cells["item"], cells["target"], cells["weight"], cells["kind"]
            descend(order, *entries, rates, *vectors, cells["user_shares"], cells["item_shares"])
            return vectors

        trained = stratum.map(train, users, items, stratum.partitioning.each(int)).store()
        return trained.map(lambda vectors: vectors[0]), _rotated(trained.map(lambda vectors: vectors[1]), 1)

    def _stratum(self, ratings: Ratings, item_shares: Blocks[np.ndarray], turn: int) -> Blocks[Columns]:
        by_user, counted = ratings.by_user, [ratings.counted.own] if ratings.counted else []
        partitioning, blocks = by_user.partitioning, by_user.partitioning.count

        def cut(
            block: Block, number: int, user_shares: np.ndarray, visitors: np.ndarray, counted: np.ndarray | None = None
        ) -> Columns:
            part = block.keep(block.column_ids % blocks == (number + turn) % blocks)
            kind = part.values.get("pseudo", np.zeros(len(part.indices))).astype(np.uint8)
            if counted is not None:
                kind[part.expand_rows(counted[:, 0] == 0)] += 2
            return {
                "user": part.row_ids // blocks,
                "item": part.column_ids // blocks,
                "target": self.scale.standard(part["rating"]),
                "weight": self._weights(part),
                "kind": kind,
                "user_shares": user_shares,
                "item_shares": visitors,
            }

        user_shares = self._shares(by_user, self.penalties.user)
        return by_user.blocks.map(
            cut, partitioning.each(int), user_shares, _rotated(item_shares, turn), *counted
        ).store()

    def _weights(self, block: Block) -> np.ndarray:
        weights = scaled_weights(block, self.pseudo_strength)
        return np.ones(len(block.indices), np.float32) if weights is None else weights

    def _shares(self, matrix: Matrix, constant: tuple[float, float]) -> Blocks[np.ndarray]:
        """A row's constant penalties, per unit of its weight."""

        def share(block: Block) -> np.ndarray:
            totals = np.maximum(row_sums(block.indptr, self._weights(block)), 1e-12)
            return np.outer(1 / totals, constant).astype(np.float32)

        return matrix.blocks.map(share)


def _rotated(values: Blocks[np.ndarray], steps: int) -> Blocks[np.ndarray]:
    """Block b gets the value of block b + `steps`."""
    blocks, numbers = values.partitioning.count, values.partitioning.each(int)
    return (
        values.map(lambda mine, block: [((block - steps) % blocks, mine)], numbers).exchange().map(lambda got: got[0])
    )

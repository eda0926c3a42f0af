"""Block-stratified SGD (Gemulla, Nijkamp, Haas and Sismanis, 2011).

In round s, user block b trains with item block b + s, so tasks that run together share no user and no item.
User vectors stay where they are, and item vectors move on by one block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.sgd import descend
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.solvers.factors import Factors, Penalties, Ratings, Scale, random_vectors, strengthened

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
        layout, sizes = ratings.by_user.layout, ratings.by_user.shape
        item_shares = self._shares(ratings.by_item, self.penalties.item).store()
        strata = [self._stratum(ratings.by_user, item_shares, turn) for turn in range(layout.count)]
        real = [self.real_step, self.real_step, *self.penalties.per_real]
        pseudo = [self.pseudo_step, 0 if ratings.for_items else self.pseudo_step, *self.penalties.per_pseudo]
        rates = np.array([real, pseudo], np.float32)
        if start:
            users, items = start.users.own, start.items.own
        else:
            users, items = (
                random_vectors(layout, sizes[side], self.rank, self.seed ^ side, -0.15, 0.15) for side in (0, 1)
            )
        for epoch in count():
            for stratum in strata:
                users, items = self._round(stratum, users, items, rates, epoch)
            factors = Factors(
                self.scale,
                *(Table(rows, size, self.rank + 1) for rows, size in zip((users, items), sizes, strict=True)),
            )
            users, items = factors.users.own, factors.items.own
            if not all(
                users.map(lambda *sides: all((np.abs(rows) < _DIVERGED).all() for rows in sides), items).collect()
            ):
                raise InputError(f"SGD diverged in epoch {epoch + 1}. Lower realStep and pseudoStep.")
            yield factors

    def _round(
        self, stratum: Blocks[Columns], users: Blocks, items: Blocks, rates: np.ndarray, epoch: int
    ) -> tuple[Blocks, Blocks]:
        layout, blocks = stratum.layout, stratum.layout.count

        def train(cells: Columns, user_rows: np.ndarray, item_rows: np.ndarray, block: int) -> tuple[np.ndarray, ...]:
            order = np.random.default_rng([self.seed % 2**64, epoch, block]).permutation(len(cells["user"]))
            vectors = user_rows.copy(), item_rows.copy()
            entries = cells["user"], cells["item"], cells["target"], cells["weight"], cells["pseudo"]
            descend(order, *entries, rates, *vectors, cells["user_shares"], cells["item_shares"])
            return vectors

        trained = stratum.map(train, users, items, layout.each(int)).store()
        moving = trained.map(lambda vectors, block: [((block - 1) % blocks, vectors[1])], layout.each(int))
        return trained.map(lambda vectors: vectors[0]), moving.exchange().map(lambda pieces: pieces[0])

    def _stratum(self, by_user: Matrix, item_shares: Blocks[np.ndarray], turn: int) -> Blocks[Columns]:
        layout, blocks = by_user.layout, by_user.layout.count
        visiting = item_shares.map(
            lambda shares, block: [((block - turn) % blocks, shares)], layout.each(int)
        ).exchange()

        def cut(block: Block, number: int, user_shares: np.ndarray, visitors: list[np.ndarray]) -> Columns:
            part = block.keep(block.column_ids % blocks == (number + turn) % blocks)
            return {
                "user": part.row_ids // blocks,
                "item": part.column_ids // blocks,
                "target": self.scale.standard(part["rating"]),
                "weight": self._weights(part),
                "pseudo": part.values.get("pseudo", np.zeros(len(part.indices), bool)),
                "user_shares": user_shares,
                "item_shares": visitors[0],
            }

        user_shares = self._shares(by_user, self.penalties.user)
        return by_user.blocks.map(cut, layout.each(int), user_shares, visiting).store()

    def _weights(self, block: Block) -> np.ndarray:
        weights = strengthened(block, self.pseudo_strength)
        return np.ones(len(block.indices), np.float32) if weights is None else weights

    def _shares(self, matrix: Matrix, constant: tuple[float, float]) -> Blocks[np.ndarray]:
        """A row's constant penalties, per unit of its weight."""

        def share(block: Block) -> np.ndarray:
            totals = np.maximum(row_sums(block.indptr, self._weights(block)), 1e-12)
            return np.outer(1 / totals, constant).astype(np.float32)

        return matrix.blocks.map(share)

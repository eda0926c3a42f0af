"""`Table`: one vector per user or item. It is broadcast while it fits the budget, and routed past it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.spread import Blocks

_CHUNK_BYTES = 128 << 20


class Table:
    def __init__(self, rows: Blocks[np.ndarray], size: int, width: int) -> None:
        """Compute `rows` now. They are float32 arrays of `width` columns, with `size` rows in all."""
        self.layout, self.size, self.width = rows.layout, size, width
        self._whole: np.ndarray | None = None
        if 4 * size * width > self.layout.broadcast_bytes:
            self._stored = rows.store()
        else:
            self._whole = np.empty((size, width), np.float32)
            for block, part in enumerate(rows.collect()):
                self._whole[block :: self.layout.count] = part

    @cached_property
    def own(self) -> Blocks[np.ndarray]:
        """Each block's own rows."""
        if self._whole is None:
            return self._stored
        step = self.layout.count
        return self._everything.map(
            lambda whole, block: np.ascontiguousarray(whole[block::step]), self.layout.each(int)
        )

    def where(self, flags: Blocks[np.ndarray], other: Table) -> Table:
        """With the flagged rows taken from `other`."""

        def pick(chosen: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(chosen[:, None], new, old)

        return Table(flags.map(pick, other.own, self.own), self.size, self.width)

    def column_mean(self, column: int) -> float:
        if self._whole is None:
            return float(self._stored.map(lambda rows: rows[:, column].sum(dtype=np.float64)).sum() / self.size)
        return float(self._whole[:, column].mean(dtype=np.float64))

    def at(self, matrix: Matrix) -> Blocks[np.ndarray]:
        """The rows that the columns of each block of `matrix` name."""
        if self._whole is None:
            return matrix.fetch_vectors(self._stored)
        return self._everything.map(lambda whole, block: whole.take(block.columns, axis=0), matrix.blocks)

    def chunks(self) -> Iterator[Blocks[tuple[np.ndarray, np.ndarray]]]:
        """Show every block all ids and rows, in instalments of bounded size."""
        if self._whole is not None:
            yield self._everything.map(lambda whole: (np.arange(len(whole), dtype=np.int32), whole))
            return
        rounds = -(-4 * self.size * self.width // _CHUNK_BYTES)
        for turn in range(rounds):
            yield self._instalment(slice(turn, None, rounds))

    def _instalment(self, part: slice) -> Blocks[tuple[np.ndarray, np.ndarray]]:
        count = self.layout.count
        copies = self.layout.ids(self.size).map(
            lambda ids, rows: [(block, (ids[part], rows[part])) for block in range(count)], self._stored
        )
        return copies.exchange().map(
            lambda pieces: (np.concatenate([ids for ids, _ in pieces]), np.concatenate([rows for _, rows in pieces]))
        )

    @cached_property
    def _everything(self) -> Blocks[np.ndarray]:
        assert self._whole is not None
        return self.layout.share(self._whole)


def row_counts(matrix: Matrix) -> Table:
    return Table(matrix.blocks.map(lambda block: block.counts[:, None].astype(np.float32)), matrix.shape[0], 1)

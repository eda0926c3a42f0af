"""`VectorTable`: one vector per user or item. It is broadcast while it fits the budget, and routed past it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags, Partitioning
from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.memo import memoised

_CHUNK_BYTES = 128 << 20

type Sides = tuple[VectorTable, VectorTable]  # users, then items


@dataclass(eq=False)
class VectorTable:
    """Its float32 rows are either whole on the driver, or `Blocks`, which `compute_table` stores on the executors."""

    partitioning: Partitioning
    size: int
    width: int
    _rows: np.ndarray | Blocks[np.ndarray]

    @property
    def own(self) -> Blocks[np.ndarray]:
        """Each block's own rows."""
        if isinstance(self._rows, Blocks):
            return self._rows
        step, numbers = self.partitioning.count, self.partitioning.each(int)
        return self._broadcast().map(lambda whole, block: np.ascontiguousarray(whole[block::step]), numbers)

    def map(self, function: Callable[..., np.ndarray], *others: Blocks[Any]) -> VectorTable:
        """A table of the same shape, computed now from each block's own rows and the others' values."""
        return compute_table(self.own.map(function, *others), self.size, self.width)

    def computed(self) -> VectorTable:
        return compute_table(self.own, self.size, self.width)

    def where(self, flags: Flags, other: VectorTable) -> VectorTable:
        """With the flagged rows taken from `other`."""
        return self.map(lambda old, chosen, new: np.where(chosen[:, None], new, old), flags, other.own)

    def extended(self, size: int) -> VectorTable:
        """With more rows, which are copies of the first."""
        if size == self.size:
            return self
        if isinstance(self._rows, np.ndarray):
            return VectorTable(self.partitioning, size, self.width, _padded(self._rows, size, self._rows[0]))
        first = self.first_row()
        rows = self._rows.map(lambda mine, ids: _padded(mine, len(ids), first), self.partitioning.ids(size))
        return compute_table(rows, size, self.width)

    def first_row(self) -> np.ndarray:
        return self.own.map(lambda rows: rows[:1].copy()).collect()[0][0]

    def column_mean(self, column: int, counted: VectorTable | None = None) -> float:
        """`counted` has 1 for the rows that count, and else 0."""
        if counted:
            sums = self.own.map(lambda rows, flags: flags[:, 0].astype(np.float64) @ rows[:, column], counted.own)
            return float(sums.sum() / (counted.column_mean(0) * self.size))
        if isinstance(self._rows, Blocks):
            return float(self._rows.map(lambda rows: rows[:, column].sum(dtype=np.float64)).sum() / self.size)
        return float(self._rows[:, column].mean(dtype=np.float64))

    def at(self, matrix: Matrix) -> Blocks[np.ndarray]:
        """The rows that the columns of each block of `matrix` name."""
        if isinstance(self._rows, Blocks):
            return matrix.fetch_vectors(self._rows)
        return self._broadcast().map(lambda whole, block: whole.take(block.columns, axis=0), matrix.blocks)

    def whole(self) -> Blocks[np.ndarray]:
        """Show every block all rows, in order. For a table of one or two columns."""
        if isinstance(self._rows, np.ndarray):
            return self._broadcast()
        return self._chunk(slice(None)).map(lambda chunk: chunk[1][np.argsort(chunk[0])])

    def chunks(self) -> Iterator[Blocks[tuple[np.ndarray, np.ndarray]]]:
        """Show every block all ids and rows, in chunks of bounded size."""
        if isinstance(self._rows, np.ndarray):
            yield self._broadcast().map(lambda whole: (np.arange(len(whole), dtype=np.int32), whole))
            return
        rounds = -(-4 * self.size * self.width // _CHUNK_BYTES)
        for turn in range(rounds):
            yield self._chunk(slice(turn, None, rounds))

    def _chunk(self, part: slice) -> Blocks[tuple[np.ndarray, np.ndarray]]:
        partitions = self.partitioning.partitions
        copies = self.partitioning.ids(self.size).map(
            lambda ids, rows: [(partition, (ids[part], rows[part])) for partition in range(partitions)], self.own
        )
        return copies.exchange(self.partitioning.by_partition()).map(
            lambda pieces: (np.concatenate([ids for ids, _ in pieces]), np.concatenate([rows for _, rows in pieces]))
        )

    @memoised
    def _broadcast(self) -> Blocks[np.ndarray]:
        return self.partitioning.share(cast(np.ndarray, self._rows))


def _padded(rows: np.ndarray, size: int, filler: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.tile(filler, (size - len(rows), 1))])


def compute_table(rows: Blocks[np.ndarray], size: int, width: int) -> VectorTable:
    """Compute `rows` now. They are arrays of `width` columns, with `size` rows in all."""
    partitioning, rows = rows.partitioning, rows.map(lambda mine: mine.astype(np.float32, copy=False))
    if 4 * size * width > partitioning.broadcast_bytes:
        return VectorTable(partitioning, size, width, rows.store())
    whole = np.empty((size, width), np.float32)
    for block, part in enumerate(rows.collect()):
        whole[block :: partitioning.count] = part
    return VectorTable(partitioning, size, width, whole)


def table_of_rows(matrix: Matrix, width: int, function: Callable[..., np.ndarray], *others: Blocks[Any]) -> VectorTable:
    """A vector for each row of `matrix`, computed now from each block and the others' values."""
    return compute_table(matrix.blocks.map(function, *others), matrix.shape[0], width)


def counted_rows(matrix: Matrix, counted: VectorTable | None) -> Matrix:
    """With the rows left empty for which `counted` has 0."""
    return matrix.select_rows(counted.own.map(lambda flags: flags[:, 0] > 0)) if counted else matrix


def counted_columns(matrix: Matrix, counted: VectorTable) -> Matrix:
    """Without the entries in the columns for which `counted` starts with 0."""
    return matrix.map(lambda block, far: block.keep(far[block.indices, 0] > 0), counted.at(matrix))


def row_counts(matrix: Matrix) -> VectorTable:
    return table_of_rows(matrix, 1, lambda block: block.counts[:, None])

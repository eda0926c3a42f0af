"""`Matrix`: a sparse matrix packed into CSR blocks by row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from socialrec_spark.engine.blocks import Blocks, Partitioning
from socialrec_spark.engine.memo import memoised
from socialrec_spark.kernels.sparse import (
    SparseRows,
    compact,
    find,
    group,
    indptr_of,
    pair_keys,
    row_indices,
    row_sums,
    stack,
)

type Columns = dict[str, np.ndarray]
"""Arrays of one length. As the entries of a matrix they include `row` and `column`."""

type FetchedRows = tuple[SparseRows, SparseRows]
"""One block's entries as links, of weight 1, to rows of another matrix; and those rows."""


@dataclass(frozen=True)
class Block:
    """One partition of a Matrix: sparse rows sorted by column, with their ids and with named values.

    `indices` point into `columns`, the ids that this block refers to. Kernels get arrays, or `rows()`.
    """

    ids: np.ndarray
    step: int  # the number of blocks
    indptr: np.ndarray
    indices: np.ndarray
    columns: np.ndarray
    values: Columns

    @classmethod
    def pack(cls, ids: np.ndarray, step: int, entries: Columns) -> Block:
        columns, indices = compact(entries["column"])
        _, order = group(indices, len(columns))
        indptr, by_row = group(entries["row"][order] // step, len(ids))
        order = order[by_row]
        values = {name: array[order] for name, array in entries.items() if name not in ("row", "column")}
        return cls(ids, step, indptr, indices[order], columns, values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def row_ids(self) -> np.ndarray:
        return np.repeat(self.ids, self.counts)

    @property
    def column_ids(self) -> np.ndarray:
        return self.columns[self.indices]

    def expand_rows(self, per_row: ArrayLike) -> np.ndarray:
        """Each entry's row of `per_row`."""
        return np.asarray(per_row)[row_indices(self.indptr)]

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Positive weights, scaled to sum to 1 in each row."""
        return (weights / self.expand_rows(row_sums(self.indptr, weights))).astype(np.float32)

    def repeats(self) -> np.ndarray:
        """Flags the entries that have the row and column of the one before."""
        return (np.diff(self.indices, prepend=-1) == 0) & (np.diff(self.row_ids, prepend=-1) == 0)

    def entries(self) -> Columns:
        return {"row": self.row_ids, "column": self.column_ids, **self.values}

    def arrivals(self) -> np.ndarray:
        """Where each of `columns` lies among answers that arrive block by block."""
        position = np.empty(len(self.columns), np.int32)
        position[group(self.columns % self.step, self.step)[1]] = np.arange(len(self.columns))
        return position

    def rows(self, values: np.ndarray | None = None) -> SparseRows:
        """The rows with ids for indices."""
        return SparseRows(self.indptr, self.column_ids, self.indices).with_values(values)

    def has(self, other: Block) -> np.ndarray:
        """Flags the entries of `other` that this block has too."""
        return find(*(pair_keys(block.row_ids, block.column_ids) for block in (self, other)))[1]

    def with_values(self, **values: np.ndarray) -> Block:
        """The same entries with these values instead."""
        return replace(self, values=values)

    def keep(self, wanted: np.ndarray) -> Block:
        used, indices = compact(self.indices[wanted])
        values = {name: array[wanted] for name, array in self.values.items()}
        return Block(self.ids, self.step, indptr_of(wanted)[self.indptr], indices, self.columns[used], values)


def concatenate(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def partition_by_row(entries: Columns, count: int) -> Iterator[tuple[int, Columns]]:
    """Split entries by the block of their row."""
    homes = entries["row"] % count
    order = np.argsort(homes.astype(np.min_scalar_type(count)), kind="stable")  # a radix sort on small integers
    for block, chosen in enumerate(np.split(order, np.cumsum(np.bincount(homes, minlength=count))[:-1])):
        yield block, {name: array[chosen] for name, array in entries.items()}


@dataclass(eq=False)
class Matrix:
    blocks: Blocks[Block]
    shape: tuple[int, int]

    @classmethod
    def pack(cls, entries: Blocks[Columns], shape: tuple[int, int]) -> Matrix:
        """From entries that already lie in their row's block."""
        step = entries.partitioning.count
        return cls(
            entries.partitioning.ids(shape[0]).map(lambda ids, mine: Block.pack(ids, step, mine), entries), shape
        )

    @classmethod
    def shuffle(cls, entries: Blocks[Columns], shape: tuple[int, int]) -> Matrix:
        """From entries that lie anywhere."""
        count = entries.partitioning.count
        return cls.pack(entries.map(lambda mine: partition_by_row(mine, count)).exchange().map(concatenate), shape)

    @property
    def partitioning(self) -> Partitioning:
        return self.blocks.partitioning

    def map(self, function: Callable[..., Block], *others: Blocks) -> Matrix:
        return Matrix(self.blocks.map(function, *others), self.shape)

    def store(self, now: bool = True, sweep: bool = False) -> Matrix:
        return Matrix(self.blocks.store(now, sweep), self.shape)

    def select_rows(self, flags: Blocks[np.ndarray] | None) -> Matrix:
        """With the rows that are not flagged left empty. Without flags, all stay."""
        return self.map(lambda block, wanted: block.keep(block.expand_rows(wanted)), flags) if flags else self

    def filled_columns(self) -> Blocks[np.ndarray]:
        """Flags the columns that have an entry."""
        return self.partitioning.ids(self.shape[1]).map(
            lambda ids, requests: np.bincount(np.concatenate(requests), minlength=len(ids)) > 0, self._requests()
        )

    def entries(self) -> Blocks[Columns]:
        return self.blocks.map(Block.entries)

    def union(self, *others: Matrix) -> Matrix:
        """The entries of all, which have the same values. A pair that is in two of them stands twice."""
        joined = self.entries().map(lambda *parts: concatenate([*parts]), *(other.entries() for other in others))
        return Matrix.pack(joined, self.shape)

    def transpose(self) -> Matrix:
        flipped = self.blocks.map(lambda block: {"row": block.column_ids, "column": block.row_ids, **block.values})
        return Matrix.shuffle(flipped, self.shape[::-1])

    def fetch_rows(self, source: Blocks[SparseRows]) -> Blocks[FetchedRows]:
        """For each block, the rows of `source` that its columns name."""

        def linked(block: Block, places: np.ndarray, rows: SparseRows) -> FetchedRows:
            return SparseRows(block.indptr, places[block.indices], block.indices).with_values(), rows

        if self.partitioning.mmap_folder is None:
            pieces = self._route(source, SparseRows.take)
            return self.blocks.map(lambda block, parts: linked(block, block.arrivals(), stack(parts)), pieces)
        # Each block needs a large share of all rows, so one mapped copy is far less to move than one per block.
        parts = source.collect()
        starts = indptr_of(np.array([len(part.indptr) - 1 for part in parts])).astype(np.int32)
        return self.blocks.map(
            lambda block, rows: linked(block, starts[block.columns % block.step] + block.columns // block.step, rows),
            self.partitioning.share(stack(parts)),
        )

    def fetch_vectors(self, source: Blocks[np.ndarray]) -> Blocks[np.ndarray]:
        """For each block, the rows of `source` that its columns name, in their order."""
        pieces = self._route(source, lambda vectors, wanted: vectors.take(wanted, axis=0))
        return pieces.map(lambda parts, block: np.concatenate(parts).take(block.arrivals(), axis=0), self.blocks)

    def _route(self, source: Blocks, take: Callable) -> Blocks[list]:
        answers = source.map(
            lambda mine, requests: ((asker, take(mine, wanted)) for asker, wanted in enumerate(requests)),
            self._requests(),
        )
        return answers.exchange()

    @memoised
    def _requests(self) -> Blocks[list[np.ndarray]]:
        """For each block of the column ids: the positions in it that each of our blocks needs."""
        count = self.partitioning.count

        def ask(block: Block) -> Iterator[tuple[int, np.ndarray]]:
            return (
                (owner, wanted["row"] // count) for owner, wanted in partition_by_row({"row": block.columns}, count)
            )

        return self.blocks.map(ask).exchange().store(now=False)

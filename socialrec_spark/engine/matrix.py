"""`Matrix`: a sparse matrix packed into CSR blocks by row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from socialrec_spark.engine.blocks import Blocks, Partitioning, Pieces
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.spill import joined
from socialrec_spark.kernels.sparse import (
    SparseRows,
    compact,
    find,
    group,
    pair_keys,
    row_sums,
    stack,
)

type Columns = dict[str, np.ndarray]
"""Arrays of one length. As the entries of a matrix they include `row` and `column`."""

type FetchedRows = tuple[SparseRows, SparseRows]
"""One block's entries as links, of weight 1, to rows of another matrix; and those rows."""


@dataclass(frozen=True)
class Block:
    """One part of a Matrix: sparse rows sorted by column, with their ids and with named values.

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
        return np.repeat(per_row, self.counts, axis=0)

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Positive weights, scaled to sum to 1 in each row."""
        return (weights / self.expand_rows(row_sums(self.indptr, weights))).astype(np.float32)

    def repeats(self) -> np.ndarray:
        """Flags the entries that have the row and column of the one before."""
        return (np.diff(self.indices, prepend=-1) == 0) & (np.diff(self.row_ids, prepend=-1) == 0)

    def entries(self) -> Columns:
        return {"row": self.row_ids, "column": self.column_ids, **self.values}

    def rows(self, values: np.ndarray | None = None) -> SparseRows:
        """The rows with ids for indices."""
        return SparseRows(self.indptr, self.column_ids, self.indices).with_values(values)

    def has(self, other: Block) -> np.ndarray:
        """Flags the entries of `other` that this block has too."""
        return find(*(pair_keys(block.row_ids, block.column_ids) for block in (self, other)))[1]

    def with_values(self, **values: np.ndarray) -> Block:
        """The same entries with these values instead."""
        return replace(self, values=values)

    def union(self, *others: Block) -> Block:
        return Block.pack(self.ids, self.step, concatenate([block.entries() for block in (self, *others)]))

    def keep(self, wanted: np.ndarray) -> Block:
        chosen = np.flatnonzero(wanted)
        used, indices = compact(self.indices[chosen])
        values = {name: array[chosen] for name, array in self.values.items()}
        return Block(self.ids, self.step, np.searchsorted(chosen, self.indptr), indices, self.columns[used], values)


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

    def named_by(self, links: Matrix, is_partial: object) -> Matrix:
        """If `links` is only a part of its matrix, just the rows that it points at, which spares work on the rest."""
        return self.select_rows(links.filled_columns() if is_partial else None)

    def filled_columns(self) -> Blocks[np.ndarray]:
        """Flags the columns that have an entry."""
        step = self.partitioning.count
        return self.partitioning.ids(self.shape[1]).map(
            lambda ids, requests: np.bincount(np.concatenate(requests) // step, minlength=len(ids)) > 0,
            self._requests(),
        )

    def entries(self) -> Blocks[Columns]:
        return self.blocks.map(Block.entries)

    def union(self, *others: Matrix) -> Matrix:
        """The entries of all, which have the same values. A pair that is in two of them stands twice."""
        return self.map(Block.union, *(other.blocks for other in others))

    def resized(self, shape: tuple[int, int], partitioning: Partitioning) -> Matrix:
        """The same entries in a shape that is no smaller."""
        if partitioning is not self.partitioning:
            count = partitioning.count
            moved = self.entries().map(lambda mine: partition_by_row(mine, count)).exchange(partitioning)
            return Matrix.pack(moved.map(concatenate), shape).store()

        def extend(block: Block, ids: np.ndarray) -> Block:
            return replace(block, ids=ids, indptr=np.pad(block.indptr, (0, len(ids) - len(block.ids)), "edge"))

        return Matrix(self.blocks.map(extend, partitioning.ids(shape[0])), shape)

    def transpose(self) -> Matrix:
        flipped = self.blocks.map(lambda block: {"row": block.column_ids, "column": block.row_ids, **block.values})
        return Matrix.shuffle(flipped, self.shape[::-1])

    def fetch_rows(self, source: Blocks[SparseRows], is_stored: bool = False) -> Blocks[FetchedRows]:
        """For each block, the rows of `source` that its columns name, among those that its partition needs.

        If `source` is stored, and so cheap to evaluate twice, a partition reads its own rows where they lie.
        """

        def link(block: Block, fetched: tuple[np.ndarray, SparseRows]) -> FetchedRows:
            places, rows = fetched
            return SparseRows(block.indptr, places[block.columns][block.indices], block.indices).with_values(), rows

        return self.blocks.map(link, self._fetch(source, SparseRows.take, partial(stack, join=joined), is_stored))

    def fetch_vectors(self, source: Blocks[np.ndarray]) -> Blocks[np.ndarray]:
        """For each block, the rows of `source` that its columns name, in their order. `source` is evaluated twice."""
        fetched = self._fetch(source, partial(np.take, axis=0), joined, own_in_place=True)
        return self.blocks.map(lambda block, got: got[1].take(got[0][block.columns], axis=0), fetched)

    def _fetch[T](
        self, source: Blocks[T], take: Callable[[T, np.ndarray], T], join: Callable[[list[T]], T], own_in_place: bool
    ) -> Blocks[tuple[np.ndarray, T]]:
        """For each partition: each id's place among the rows that it got, and those rows."""
        step, partitions, size = self.partitioning.count, self.partitioning.partitions, self.shape[1]

        def answer(mine: T, requests: list[np.ndarray], block: int) -> Pieces:
            askers = (asker for asker in range(len(requests)) if not (own_in_place and asker == block % partitions))
            return ((asker, (requests[asker], take(mine, requests[asker] // step))) for asker in askers)

        def arrange(answers: list[tuple[np.ndarray, T]], own: Sequence[tuple[np.ndarray, T]] = ()) -> Any:
            parts = [*own, *answers]
            return _places(parts, size), join([rows for _, rows in parts])

        sent = source.map(answer, self._requests(), self.partitioning.each(int))
        received = sent.exchange(self.partitioning.by_partition())
        if not own_in_place:
            return received.map(arrange)
        return received.map(arrange, self.partitioning.ids(size).map(lambda *pair: pair, source).per_partition(list))

    @memoised
    def _requests(self) -> Blocks[list[np.ndarray]]:
        """For each block of the column ids: those of its ids that each partition needs."""
        count, size = self.partitioning.count, self.shape[1]

        def ask(blocks: Iterator[Block]) -> Pieces:
            needed = np.zeros(size, bool)
            for block in blocks:
                needed[block.columns] = True
            ids = np.flatnonzero(needed).astype(np.int32)
            return ((owner, wanted["row"]) for owner, wanted in partition_by_row({"row": ids}, count))

        return self.blocks.per_partition(ask).exchange(self.partitioning)


def _places(parts: list[tuple[np.ndarray, Any]], size: int) -> np.ndarray:
    """For each id that is in a part, its place among those of all parts."""
    ids, places = np.concatenate([ids for ids, _ in parts]), np.empty(size, np.int32)
    places[ids] = np.arange(len(ids), dtype=np.int32)
    return places

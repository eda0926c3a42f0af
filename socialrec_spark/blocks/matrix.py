"""`Matrix`: a sparse matrix packed into CSR blocks by row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from socialrec_spark.blocks.spread import Blocks, Layout
from socialrec_spark.kernels.sparse import Rows, compact, find, group, owners, pair_keys, pointers, row_sums, stack

type Columns = dict[str, np.ndarray]
"""Arrays of one length. As the entries of a matrix they include `row` and `column`."""


@dataclass(frozen=True)
class Block:
    """Rows sorted by column. `indices` point into `columns`, the ids that this block refers to."""

    ids: np.ndarray
    step: int  # the layout's number of blocks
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

    def of_rows(self, per_row: ArrayLike) -> np.ndarray:
        """Each entry's row of `per_row`."""
        return np.asarray(per_row)[owners(self.indptr)]

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Positive weights, scaled to sum to 1 in each row."""
        return (weights / self.of_rows(row_sums(self.indptr, weights))).astype(np.float32)

    def repeats(self) -> np.ndarray:
        """Flags the entries that have the row and column of the one before."""
        return (np.diff(self.indices, prepend=-1) == 0) & (np.diff(self.row_ids, prepend=-1) == 0)

    def places(self, *keys: np.ndarray) -> np.ndarray:
        """Each entry's place in its row, from 0, by rising keys. The first key decides first, and the column last."""
        rows, place = owners(self.indptr), np.empty(len(self.indices), np.int32)
        place[np.lexsort((*keys[::-1], rows))] = np.arange(len(rows)) - self.indptr[rows]
        return place

    def entries(self) -> Columns:
        return {"row": self.row_ids, "column": self.column_ids, **self.values}

    def arrivals(self) -> np.ndarray:
        """Where each of `columns` lies among answers that arrive block by block."""
        position = np.empty(len(self.columns), np.int32)
        position[group(self.columns % self.step, self.step)[1]] = np.arange(len(self.columns))
        return position

    def rows(self, values: np.ndarray | None = None) -> Rows:
        """The rows with ids for indices."""
        return Rows.weighted(self.indptr, self.column_ids, values)

    def has(self, other: Block) -> np.ndarray:
        """Flags the entries of `other` that this block has too."""
        return find(*(pair_keys(block.row_ids, block.column_ids) for block in (self, other)))[1]

    def holding(self, **values: np.ndarray) -> Block:
        """The same entries with these values instead."""
        return replace(self, values=values)

    def keep(self, wanted: np.ndarray) -> Block:
        used, indices = compact(self.indices[wanted])
        values = {name: array[wanted] for name, array in self.values.items()}
        return Block(self.ids, self.step, pointers(wanted)[self.indptr], indices, self.columns[used], values)


@dataclass(frozen=True)
class Fetched:
    """Rows of another matrix, and the row that each entry of one block names."""

    rows: Rows
    indptr: np.ndarray
    places: np.ndarray

    def links(self, values: np.ndarray | None = None) -> Rows:
        """The block's rows as pointers into `rows`."""
        return Rows.weighted(self.indptr, self.places, values)


def concatenate(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def deal(entries: Columns, count: int) -> Iterator[tuple[int, Columns]]:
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
        step = entries.layout.count
        return cls(entries.layout.ids(shape[0]).map(lambda ids, mine: Block.pack(ids, step, mine), entries), shape)

    @classmethod
    def shuffle(cls, entries: Blocks[Columns], shape: tuple[int, int]) -> Matrix:
        """From entries that lie anywhere."""
        count = entries.layout.count
        return cls.pack(entries.map(lambda mine: deal(mine, count)).exchange().map(concatenate), shape)

    @property
    def layout(self) -> Layout:
        return self.blocks.layout

    def map(self, function: Callable[..., Block], *others: Blocks) -> Matrix:
        return Matrix(self.blocks.map(function, *others), self.shape)

    def store(self, now: bool = True, sweep: bool = False) -> Matrix:
        return Matrix(self.blocks.store(now, sweep), self.shape)

    def rows_of(self, flags: Blocks[np.ndarray] | None) -> Matrix:
        """With the rows that are not flagged left empty. Without flags, all stay."""
        return self.map(lambda block, wanted: block.keep(block.of_rows(wanted)), flags) if flags else self

    def filled_columns(self) -> Blocks[np.ndarray]:
        """Flags the columns that have an entry."""
        return self.layout.ids(self.shape[1]).map(
            lambda ids, requests: np.bincount(np.concatenate(requests), minlength=len(ids)) > 0, self._requests
        )

    def transpose(self) -> Matrix:
        flipped = self.blocks.map(lambda block: {"row": block.column_ids, "column": block.row_ids, **block.values})
        return Matrix.shuffle(flipped, self.shape[::-1])

    def fetch_rows(self, source: Blocks[Rows]) -> Blocks[Fetched]:
        """For each block, the rows of `source` that its columns name."""
        if not self.layout.maps_files:
            return self._route(source, Rows.take).map(
                lambda parts, block: Fetched(stack(parts), block.indptr, block.arrivals()[block.indices]), self.blocks
            )
        # Each block needs a large share of all rows, so one mapped copy is far less to move than one per block.
        parts = source.collect()
        starts = pointers(np.array([len(part.indptr) - 1 for part in parts])).astype(np.int32)

        def point(rows: Rows, block: Block) -> Fetched:
            places = starts[block.columns % block.step] + block.columns // block.step
            return Fetched(rows, block.indptr, places[block.indices])

        return self.layout.share(stack(parts)).map(point, self.blocks)

    def fetch_vectors(self, source: Blocks[np.ndarray]) -> Blocks[np.ndarray]:
        """For each block, the rows of `source` that its columns name, in their order."""
        pieces = self._route(source, lambda vectors, wanted: vectors.take(wanted, axis=0))
        return pieces.map(lambda parts, block: np.concatenate(parts).take(block.arrivals(), axis=0), self.blocks)

    def _route(self, source: Blocks, take: Callable) -> Blocks[list]:
        answers = source.map(
            lambda mine, requests: ((asker, take(mine, wanted)) for asker, wanted in enumerate(requests)),
            self._requests,
        )
        return answers.exchange()

    @cached_property
    def _requests(self) -> Blocks[list[np.ndarray]]:
        """For each block of the column ids: the positions in it that each of our blocks needs."""
        count = self.layout.count

        def ask(block: Block) -> Iterator[tuple[int, np.ndarray]]:
            return ((owner, wanted["row"] // count) for owner, wanted in deal({"row": block.columns}, count))

        return self.blocks.map(ask).exchange().store(now=False)

"""Compressed sparse rows, and the reorderings that build them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.jit import kernel


class SparseRows(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1] of `indices` and `values`."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    def with_values(self, values: np.ndarray | None = None) -> SparseRows:
        """The same entries with these values, or else with ones."""
        return self._replace(values=np.ones(len(self.indices), np.float32) if values is None else values)

    def take(self, rows: np.ndarray) -> SparseRows:
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = indptr_of(lengths)
        entries = np.repeat(self.indptr[rows] - indptr[:-1], lengths)
        entries += np.arange(indptr[-1])
        return SparseRows(indptr, self.indices[entries], self.values[entries])

    def keep(self, wanted: np.ndarray) -> SparseRows:
        return SparseRows(indptr_of(wanted)[self.indptr], self.indices[wanted], self.values[wanted])


def stack(parts: list[SparseRows], join: Callable[[list[np.ndarray]], np.ndarray] = np.concatenate) -> SparseRows:
    return SparseRows(
        indptr_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        join([part.indices for part in parts]),
        join([part.values for part in parts]),
    )


def indptr_of(lengths: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def row_indices(indptr: np.ndarray) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def row_sums(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(row_indices(indptr), values, len(indptr) - 1).astype(np.float64, copy=False)


def group(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort of keys below `count`: where each key's run starts, and the order."""
    indptr, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.int32)
    _group(np.require(keys, np.int32, ["C", "W"]), indptr, order)
    return indptr[:-1], order


@kernel
def _group(keys: np.ndarray, indptr: np.ndarray, order: np.ndarray) -> None:
    for entry in range(len(keys)):
        indptr[keys[entry] + 2] += 1
    for key in range(2, len(indptr)):
        indptr[key] += indptr[key - 1]
    for entry in range(len(keys)):
        order[indptr[keys[entry] + 1]] = entry
        indptr[keys[entry] + 1] += 1


def compact(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in order, and each entry's position among them; np.unique without its sort."""
    seen = np.zeros(ids.max(initial=0) + 1, bool)
    seen[ids] = True
    distinct = np.flatnonzero(seen).astype(np.int32)
    position = np.empty(len(seen), np.int32)
    position[distinct] = np.arange(len(distinct), dtype=np.int32)
    return distinct, position[ids]


def pair_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One integer per entry, which sorts by row and then by column."""
    return rows.astype(np.int64) << 32 | columns


def find(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key belongs among the `ordered` ones, and whether it is there. No key is negative."""
    places = np.searchsorted(ordered, keys)
    return places, np.append(ordered, -1)[places] == keys


def rank_in_row(indptr: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each entry's rank in its row, from 1, by rising keys. The first key decides first, and the position last."""
    rows = row_indices(indptr)
    order, pairs = np.arange(len(rows)), np.empty(len(rows), np.complex128)
    for key in reversed(keys):
        # Complex numbers sort by their real part first, several times as fast as np.lexsort does two keys.
        pairs.real, pairs.imag = rows, key[order]
        order = order[np.argsort(pairs, kind="stable")]
    ranks = np.empty(len(rows), np.int32)
    ranks[order] = np.arange(len(rows)) - indptr[rows] + 1
    return ranks


def among_lowest(indptr: np.ndarray, priority: np.ndarray, limit: int) -> np.ndarray:
    """Flags the `limit` entries of lowest priority in each row."""
    lengths = np.diff(indptr)
    wanted = np.repeat(lengths <= limit, lengths)
    in_long_row = np.flatnonzero(~wanted)
    wanted[in_long_row] = rank_in_row(indptr_of(lengths[lengths > limit]), priority[in_long_row]) <= limit
    return wanted


def lowest_per_row(rows: SparseRows, priority: np.ndarray, limit: int) -> SparseRows:
    """Cut each row to the `limit` entries of lowest priority."""
    return rows.keep(among_lowest(rows.indptr, priority, limit))


def weighted_sums(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Σ weight·vector for each row."""
    from scipy.sparse import csr_array  # slow to import, and most workers never need it

    return csr_array((weights.astype(np.float32), indices, indptr), (len(indptr) - 1, len(vectors))) @ vectors

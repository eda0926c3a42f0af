"""Compressed sparse rows, and the reorderings that build them."""

from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.jit import kernel


class Rows(NamedTuple):
    """Row r holds the entries indptr[r]:indptr[r + 1] of `indices` and `values`."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @staticmethod
    def weighted(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray | None) -> Rows:
        """Values default to ones."""
        return Rows(indptr, indices, np.ones(len(indices), np.float32) if values is None else values)

    def take(self, rows: np.ndarray) -> Rows:
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = pointers(lengths)
        entries = np.repeat(self.indptr[rows] - indptr[:-1], lengths)
        entries += np.arange(indptr[-1])
        return Rows(indptr, self.indices[entries], self.values[entries])

    def keep(self, wanted: np.ndarray) -> Rows:
        return Rows(pointers(wanted)[self.indptr], self.indices[wanted], self.values[wanted])


def stack(parts: list[Rows]) -> Rows:
    return Rows(
        pointers(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


def pointers(lengths: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def owners(indptr: np.ndarray) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def row_sums(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(owners(indptr), values, len(indptr) - 1).astype(np.float64, copy=False)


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


def lowest_per_row(rows: Rows, priority: np.ndarray, limit: int) -> Rows:
    """Cut each row to the `limit` entries of lowest priority."""
    wanted = np.ones(len(priority), bool)
    for row in np.flatnonzero(np.diff(rows.indptr) > limit):
        start, end = rows.indptr[row : row + 2]
        wanted[start + np.argsort(priority[start:end], kind="stable")[limit:]] = False
    return rows.keep(wanted)

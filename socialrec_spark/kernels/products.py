"""A product of two sparse matrices, at chosen entries only."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scratch import id_bound, span
from socialrec_spark.kernels.sparse import SparseRows


def products_at(
    links: SparseRows, neighbour_rows: SparseRows, wanted: SparseRows, find_strongest: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each `wanted` entry, Σ link's value · neighbour's value; and if asked, the link that adds most, or −1.

    `links` point at rows of `neighbour_rows`. Their values have several columns, as do the sums. The first column
    decides which link adds most. No row of `neighbour_rows` repeats an index.
    """
    links = links.with_values(np.ascontiguousarray(links.values, np.float32))
    totals = np.zeros((len(wanted.indices), links.values.shape[1]), np.float32)
    strongest = np.full(len(wanted.indices) if find_strongest else 0, -1, np.int32)
    places = np.full(id_bound(neighbour_rows, wanted), -1, np.int32)
    longest = np.diff(wanted.indptr).max(initial=0)
    work = places, np.empty(longest, np.float32), np.empty(longest + 1, np.int32), np.empty(longest + 1, np.float32)
    sums = np.empty((totals.shape[1], longest))
    _multiply(links, neighbour_rows, wanted.indptr, wanted.indices, *work, sums, totals, strongest)
    return totals, strongest


@kernel
def _multiply(
    links: SparseRows,
    rows: SparseRows,
    indptr: np.ndarray,
    wanted: np.ndarray,
    places: np.ndarray,
    most: np.ndarray,
    met: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
    strongest: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        first, end = indptr[row], indptr[row + 1]
        if first == end:
            continue
        for place in range(first, end):
            places[wanted[place]], most[place - first] = place - first, 0
        sums[:, : end - first] = 0
        for link in span(links, row):
            count = np.uint64(0)
            for entry in span(rows, links.indices[link]):
                at = places[np.uint32(rows.indices[entry])]
                met[count], values[count] = (
                    at,
                    rows.values[entry],
                )  # written every time, as no branch could be predicted
                count += np.uint64(at >= 0)
            for column in range(totals.shape[1]):
                weight = np.float64(links.values[link, column])
                for k in range(count if weight else np.uint64(0)):
                    sums[column, np.uint32(met[k])] += weight * values[k]
            for k in range(count if len(strongest) else np.uint64(0)):
                added = links.values[link, 0] * values[k]
                if added > most[met[k]]:
                    most[met[k]], strongest[first + met[k]] = added, link
        for place in range(first, end):
            places[wanted[place]] = -1
            for column in range(totals.shape[1]):
                totals[place, column] = sums[column, place - first]

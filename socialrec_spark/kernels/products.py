"""A product of two sparse matrices, at chosen entries only."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scratch import id_bound, span
from socialrec_spark.kernels.sparse import SparseRows


def products_at(links: SparseRows, neighbour_rows: SparseRows, wanted: SparseRows) -> tuple[np.ndarray, np.ndarray]:
    """For each `wanted` entry, Σ link's value · neighbour's value; and the link that adds most, or −1 if none adds.

    `links` point at rows of `neighbour_rows`. Their values have several columns, as do the sums. The first column
    decides which link adds most.
    """
    links = links.with_values(np.ascontiguousarray(links.values, np.float32))
    totals = np.zeros((len(wanted.indices), links.values.shape[1]), np.float32)
    strongest = np.full(len(wanted.indices), -1, np.int32)
    places = np.full(id_bound(neighbour_rows, wanted), -1, np.int32)
    most = np.empty(np.diff(wanted.indptr).max(initial=0), np.float32)
    _multiply(links, neighbour_rows, wanted.indptr, wanted.indices, places, most, totals, strongest)
    return totals, strongest


@kernel
def _multiply(
    links: SparseRows,
    rows: SparseRows,
    indptr: np.ndarray,
    wanted: np.ndarray,
    places: np.ndarray,
    most: np.ndarray,
    totals: np.ndarray,
    strongest: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        first, end = indptr[row], indptr[row + 1]
        if first == end:
            continue
        for place in range(first, end):
            places[wanted[place]], most[place - first] = place, 0
        for link in span(links, row):
            for entry in span(rows, links.indices[link]):
                at = places[np.uint32(rows.indices[entry])]
                if at >= 0:
                    for column in range(totals.shape[1]):
                        totals[np.uint32(at), column] += links.values[link, column] * rows.values[entry]
                    added = links.values[link, 0] * rows.values[entry]
                    if added > most[at - first]:
                        most[at - first], strongest[at] = added, link
        for place in range(first, end):
            places[wanted[place]] = -1

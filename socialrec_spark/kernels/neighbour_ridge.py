"""Regress each sparse row on the rows of its neighbours: a sparse relative of SLIM and EASE."""

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.scratch import id_bound, span
from socialrec_spark.kernels.sparse import SparseRows


def link_weights(
    targets: SparseRows,
    links: SparseRows,
    neighbour_rows: SparseRows,
    penalties: np.ndarray,
    budgets: np.ndarray,
    sweeps: int = 2,
) -> np.ndarray:
    """For each row, minimise |target − Σ w·neighbour|² + penalty·Σ w² over w ≥ 0, by coordinate descent from 0.

    `links` point at rows of `neighbour_rows`, and are taken by falling value. A link is passed over, and keeps a weight
    of 0, if its row would take the entries of those before it past the row's budget.
    """
    weights = np.zeros(len(links.indices), np.float32)
    residual = np.zeros(id_bound(targets, neighbour_rows), np.float32)
    _descend(
        targets,
        links,
        neighbour_rows,
        penalties.astype(np.float32),
        budgets.astype(np.int64),
        sweeps,
        residual,
        weights,
    )
    return weights


@kernel
def _descend(
    targets: SparseRows,
    links: SparseRows,
    rows: SparseRows,
    penalties: np.ndarray,
    budgets: np.ndarray,
    sweeps: int,
    residual: np.ndarray,
    weights: np.ndarray,
) -> None:
    """`residual` is all zeros between rows."""
    for row in range(len(penalties)):
        if targets.indptr[row] == targets.indptr[row + 1]:
            continue
        first = links.indptr[row]
        order = np.argsort(-links.values[first : links.indptr[row + 1]], kind="mergesort")
        taken, left = 0, budgets[row]
        for at in range(len(order)):
            link = first + order[at]
            length = rows.indptr[links.indices[link] + 1] - rows.indptr[links.indices[link]]
            if length <= left:
                order[taken], taken, left = link, taken + 1, left - length
        for entry in span(targets, row):
            residual[targets.indices[entry]] = targets.values[entry]
        for _ in range(sweeps):
            for link in order[:taken]:
                weights[link] = _step(rows, links.indices[link], weights[link], penalties[row], residual)
        _clear(targets, row, residual)
        for link in order[:taken]:
            _clear(rows, links.indices[link], residual)


@helper
def _step(rows: SparseRows, row: int, weight: np.float32, penalty: np.float32, residual: np.ndarray) -> np.float32:
    """The best weight of one neighbour while the others stay, with `residual` brought up to date."""
    along = squares = np.float32(0)
    for entry in span(rows, row):
        along += rows.values[entry] * residual[np.uint32(rows.indices[entry])]
        squares += rows.values[entry] * rows.values[entry]
    best = (along + squares * weight) / (squares + penalty)
    best = best if best > 0 else np.float32(0)
    if best != weight:
        for entry in span(rows, row):
            residual[np.uint32(rows.indices[entry])] -= (best - weight) * rows.values[entry]
    return best


@helper
def _clear(rows: SparseRows, row: int, residual: np.ndarray) -> None:
    for entry in span(rows, row):
        residual[np.uint32(rows.indices[entry])] = 0

"""Maximise Σα − ½ Σ_b α_bᵀ H_b α_b, where H is the input kernel times the output kernel."""

from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.kgr_gram import missed, output_kernel
from socialrec_spark.kernels.simd import lanes_for, load, padded, plus, store, times, total
from socialrec_spark.kernels.sparse import SparseRows, row_indices

_SETTLED = 1e-4  # a sweep that moves no α by more ends its block
_BINS_PER_SIGMA = 2


def one_pass(
    cells: SparseRows, vectors: np.ndarray, exact: bool, residuals: np.ndarray, sigma: float, bound: float, sweeps: int
) -> np.ndarray:
    """α with each cell between 0 and `bound`, by coordinate ascent in each block alone."""
    alpha = np.zeros(len(residuals), np.float32)
    problem = residuals, float(sigma), float(bound), sweeps, alpha
    if exact:
        _sweep_exact(cells, vectors, *problem)
    else:
        _sweep_binned(cells, padded(vectors), *problem, lanes_for(vectors.shape[1]))
    return alpha


@kernel
def _sweep_exact(
    cells: SparseRows,
    vectors: np.ndarray,
    residuals: np.ndarray,
    sigma: float,
    bound: float,
    sweeps: int,
    result: np.ndarray,
) -> None:
    for block in range(len(cells.indptr) - 1):
        start, end = cells.indptr[block], cells.indptr[block + 1]
        size, alpha = end - start, result[start:end]
        gram, margins = np.empty((size, size), np.float32), np.zeros(size, np.float32)
        for i in range(size):
            row = vectors[cells.values[start + i]]
            for j in range(i + 1):
                alike = output_kernel(residuals[start + i], residuals[start + j], sigma)
                gram[i, j] = gram[j, i] = row[cells.indices[start + j]] * alike
        for _ in range(sweeps):
            most = 0.0
            for i in range(size):
                change = np.float32(min(max(alpha[i] + (1 - margins[i]) / gram[i, i], 0.0), bound) - alpha[i])
                if change != 0:
                    alpha[i] += change
                    most = max(most, abs(float(change)))
                    for j in range(size):
                        margins[j] += change * gram[i, j]
            if most < _SETTLED:
                break


@kernel
def _sweep_binned(
    cells: SparseRows,
    vectors: np.ndarray,
    residuals: np.ndarray,
    sigma: float,
    bound: float,
    sweeps: int,
    result: np.ndarray,
    lanes: tuple[int, ...],
) -> None:
    """Linear in a block's size: cells whose residuals round alike share one sum of α times features."""
    rank, step = vectors.shape[1], sigma / _BINS_PER_SIGMA
    gaps = np.array([missed(vectors[slot]) for slot in range(len(vectors))])
    for block in range(len(cells.indptr) - 1):
        start, end = cells.indptr[block], cells.indptr[block + 1]
        if start == end:
            continue
        rounded = np.rint(residuals[start:end] / step)
        order = np.argsort(rounded, kind="mergesort")
        rounded, slots = rounded[order], cells.values[start:end][order]
        edges = np.array(
            [at for at in range(end - start + 1) if at in (0, end - start) or rounded[at] != rounded[at - 1]]
        )
        bins = len(edges) - 1
        alike = np.empty((bins, bins), np.float32)
        for i in range(bins):
            for j in range(bins):
                alike[i, j] = output_kernel(rounded[edges[i]] * step, rounded[edges[j]] * step, sigma)
        features, own = vectors[slots], gaps[slots]
        alpha, sums = np.zeros(end - start), np.zeros((bins, rank), np.float32)
        for _ in range(sweeps):
            most = 0.0
            for i in range(bins):
                felt = times(alike[i, 0], load(sums, 0, lanes))
                for j in range(1, bins):
                    felt = plus(felt, times(alike[i, j], load(sums, j, lanes)))
                store(sums, i, plus(load(sums, i, lanes), times(-1, felt)))
                for cell in range(edges[i], edges[i + 1]):
                    vector = load(features, cell, lanes)
                    margin = total(times(felt, vector)) + own[cell] * alpha[cell]
                    change = min(max(alpha[cell] + 1 - margin, 0.0), bound) - alpha[cell]
                    if change != 0:
                        alpha[cell] += change
                        most = max(most, abs(change))
                        felt = plus(felt, times(change, vector))
                store(sums, i, plus(load(sums, i, lanes), felt))
            if most < _SETTLED:
                break
        for cell in range(end - start):
            result[start + order[cell]] = alpha[cell]


class Solution(NamedTuple):
    alpha: np.ndarray
    objective: float
    gap: float  # the optimum exceeds the objective by no more
    iterations: int


def frank_wolfe(
    cells: SparseRows,
    vectors: np.ndarray,
    exact: bool,
    residuals: np.ndarray,
    sigma: float,
    bound: float,
    iterations: int,
    tolerance: float,
) -> Solution:
    """α ≥ 0 whose sum over each column is at most `bound`. `cells` holds every block."""
    alpha, margins, blocks = np.zeros(len(residuals)), np.zeros(len(residuals)), row_indices(cells.indptr)
    for done in range(iterations + 1):
        chosen = _lowest_in_columns(cells.values, margins, len(vectors))
        direction = -alpha
        direction[chosen] += bound
        gap, objective = float((1 - margins) @ direction), float(alpha @ (1 - margins / 2))
        if gap <= tolerance * (objective + gap) or done == iterations:
            break
        change = bound * _sum_of_rows(cells, vectors, exact, residuals, float(sigma), chosen, blocks) - margins
        curvature = direction @ change
        step = min(1.0, gap / curvature) if curvature > 0 else 1.0
        alpha += step * direction
        margins += step * change
    return Solution(alpha.astype(np.float32), objective, gap, done)


@kernel
def _lowest_in_columns(slots: np.ndarray, margins: np.ndarray, columns: int) -> np.ndarray:
    """Each column's cell of smallest margin, if that is below 1."""
    lowest, chosen = np.ones(columns), np.full(columns, -1)
    for cell in range(len(slots)):
        if margins[cell] < lowest[slots[cell]]:
            lowest[slots[cell]], chosen[slots[cell]] = margins[cell], cell
    return chosen[chosen >= 0]


@kernel
def _sum_of_rows(
    cells: SparseRows,
    vectors: np.ndarray,
    exact: bool,
    residuals: np.ndarray,
    sigma: float,
    chosen: np.ndarray,
    blocks: np.ndarray,
) -> np.ndarray:
    """The sum of the chosen cells' rows of H."""
    sums = np.zeros(len(residuals))
    for cell in chosen:
        vector = vectors[cells.values[cell]]
        for other in range(cells.indptr[blocks[cell]], cells.indptr[blocks[cell] + 1]):
            near = vector[cells.indices[other]] if exact else np.dot(vector, vectors[cells.values[other]])
            sums[other] += 1.0 if other == cell else near * output_kernel(residuals[cell], residuals[other], sigma)
    return sums

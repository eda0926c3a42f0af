"""The density of a cell's residual: the positive part of z(y) = Σ α_j K(c, j) R(y, e_j) over its block's cells."""

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.kgr_gram import missed, output_kernel
from socialrec_spark.kernels.sparse import SparseRows

STATISTICS = "mean", "median", "mode"
_REACH, _POINTS_PER_SIGMA, _MOST_POINTS = 6, 4, 512  # of the grid, which extends _REACH σ past the residuals
_LEAST_MASS = 1e-12


@kernel
def describe(
    cells: SparseRows,
    vectors: np.ndarray,
    exact: bool,
    residuals: np.ndarray,
    alpha: np.ndarray,
    asked: SparseRows,
    asked_vectors: np.ndarray,
    sigma: float,
    statistic: int,
    signed: bool,
) -> np.ndarray:
    """For each asked cell: the density's mass, its statistic (by its place in STATISTICS) and its variance.
    They are zeros where it has no mass.

    Moments have a closed form unless the kernel is `signed`. Everything else is read from a grid.
    """
    described, on_grid = np.zeros((len(asked.values), 3), np.float32), signed or statistic > 0
    for block in range(len(cells.indptr) - 1):
        start, end = cells.indptr[block], cells.indptr[block + 1]
        if start == end or asked.indptr[block] == asked.indptr[block + 1]:
            continue
        columns, own = cells.indices[start:end], residuals[start:end]
        low, high = own.min(), own.max()
        points = min(int(((high - low) / sigma + 2 * _REACH) * _POINTS_PER_SIGMA), _MOST_POINTS) if on_grid else 3
        grid = np.linspace(low - _REACH * sigma, high + _REACH * sigma, points)
        terms = np.empty((points, end - start), np.float32)
        for k in range(points):
            for j in range(end - start):
                terms[k, j] = alpha[start + j] * (output_kernel(grid[k], own[j], sigma) if on_grid else own[j] ** k)
        factors = terms if exact else np.dot(terms, vectors[cells.values[start:end]])
        sums, near = np.empty(points, np.float32), np.empty(end - start, np.float32)
        for cell in range(asked.indptr[block], asked.indptr[block + 1]):
            vector = asked_vectors[asked.values[cell]]
            if exact:
                for j in range(end - start):
                    near[j] = vector[columns[j]]
                np.dot(factors, near, sums)
            else:
                np.dot(factors, vector, sums)
                j = np.searchsorted(columns, asked.indices[cell])
                if j < end - start and columns[j] == asked.indices[cell]:
                    sums += missed(vector) * terms[:, j]
            if on_grid:
                _from_grid(grid, sums, sigma, statistic, described[cell])
            elif sums[0] > _LEAST_MASS:
                mean = min(max(sums[1] / sums[0], low), high)  # approximate weights can be negative
                variance = min(max(sums[2] / sums[0] - mean**2, 0.0), (high - low) ** 2 / 4)
                described[cell, 0], described[cell, 1], described[cell, 2] = sums[0], mean, variance + 2 * sigma**2
    return described


@helper
def _from_grid(grid: np.ndarray, z: np.ndarray, sigma: float, statistic: int, result: np.ndarray) -> None:
    step, total, first, second, peak = grid[1] - grid[0], 0.0, 0.0, 0.0, 1
    for k in range(len(grid)):
        height = max(z[k], 0.0)
        total, first, second = total + height, first + height * grid[k], second + height * grid[k] ** 2
        if 0 < k < len(grid) - 1 and z[k] > z[peak]:
            peak = k
    if total <= _LEAST_MASS:
        return
    centre = first / total
    result[0], result[2] = total * step / (2 * sigma * np.sqrt(np.pi)), max(second / total - centre**2, 0.0)
    if statistic == 1:
        k, left = 0, total / 2
        while left > z[k]:
            left -= max(z[k], 0.0)
            k += 1
        centre = grid[k] + step * (left / z[k] - 0.5)
    elif statistic == 2:  # the top of the parabola through the highest point and its neighbours
        bend = 2 * z[peak] - z[peak - 1] - z[peak + 1]
        centre = grid[peak] + (step * (z[peak + 1] - z[peak - 1]) / (2 * bend) if bend > 0 else 0.0)
    result[1] = centre

"""The density of a cell's residual: the positive part of z(y) = Σ α_j K(c, j) R(y, e_j) over its block's cells."""

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.kgr_gram import Cells, missed, output_kernel

STATISTICS = "mean", "median", "mode"
_REACH, _POINTS_PER_SIGMA, _MOST_POINTS = 6, 4, 512  # of the grid, which extends _REACH σ past the residuals
_LEAST_MASS = 1e-12


def describe(
    cells: Cells,
    exact: bool,
    residuals: np.ndarray,
    alpha: np.ndarray,
    asked: Cells,
    sigma: float,
    statistic: str,
    signed: bool,
) -> np.ndarray:
    """For each asked cell: the density's mass, its `statistic` and its variance; or zeros where it has no mass.

    Moments have a closed form unless the kernel is `signed`. Everything else is read from a grid.
    """
    described = np.zeros((len(asked.slots), 3), np.float32)
    on_grid = signed or statistic != "mean"
    _describe(cells, exact, residuals, alpha, asked, float(sigma), STATISTICS.index(statistic), on_grid, described)
    return described


@kernel
def _describe(
    cells: Cells,
    exact: bool,
    residuals: np.ndarray,
    alpha: np.ndarray,
    asked: Cells,
    sigma: float,
    statistic: int,
    on_grid: bool,
    described: np.ndarray,
) -> None:
    for block in range(len(cells.indptr) - 1):
        start, end = cells.indptr[block], cells.indptr[block + 1]
        if start == end or asked.indptr[block] == asked.indptr[block + 1]:
            continue
        columns, own = cells.columns[start:end], residuals[start:end]
        low, high = own.min(), own.max()
        points = min(int(((high - low) / sigma + 2 * _REACH) * _POINTS_PER_SIGMA), _MOST_POINTS) if on_grid else 3
        grid = np.linspace(low - _REACH * sigma, high + _REACH * sigma, points)
        terms = np.empty((points, end - start), np.float32)
        for k in range(points):
            for j in range(end - start):
                terms[k, j] = alpha[start + j] * (output_kernel(grid[k], own[j], sigma) if on_grid else own[j] ** k)
        factors = terms if exact else np.dot(terms, cells.vectors[cells.slots[start:end]])
        sums, near = np.empty(points, np.float32), np.empty(end - start, np.float32)
        for cell in range(asked.indptr[block], asked.indptr[block + 1]):
            vector = asked.vectors[asked.slots[cell]]
            if exact:
                for j in range(end - start):
                    near[j] = vector[columns[j]]
                np.dot(factors, near, sums)
            else:
                np.dot(factors, vector, sums)
                j = np.searchsorted(columns, asked.columns[cell])
                if j < end - start and columns[j] == asked.columns[cell]:
                    sums += missed(vector) * terms[:, j]
            if on_grid:
                _from_grid(grid, sums, sigma, statistic, described[cell])
            elif sums[0] > _LEAST_MASS:
                mean = min(max(sums[1] / sums[0], low), high)  # approximate weights can be negative
                variance = min(max(sums[2] / sums[0] - mean**2, 0.0), (high - low) ** 2 / 4)
                described[cell, 0], described[cell, 1], described[cell, 2] = sums[0], mean, variance + 2 * sigma**2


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

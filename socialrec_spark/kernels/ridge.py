"""One weighted ridge regression per row: the half-step of every ALS in this library."""

from typing import Any

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.simd import lanes_for, load, padded, plus, prefetch, store, times, total

_LOOK_AHEAD = 12
_LEAST_STRENGTH = 0.1  # of the mean; without a constant penalty, a weak direction would be stretched without bound
_SOLVED = 1e-12  # of the first squared residual: the limit of float32


def solve_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    other: np.ndarray,
    start: np.ndarray,
    penalties: np.ndarray,
    steps: int,
    centres: np.ndarray | None = None,
    diagonals: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise Σ w·(target − x·other)² + Σ penalty·(x − centre)² by conjugate gradients from `start`.

    `penalties` has two columns: for a vector's first entry, which is a bias, and for the rest. Biases are added
    rather than multiplied. `centres` has a row for each row, or one for all.
    With two rows of `diagonals` there are no biases, and each column of `penalties` multiplies one of those rows.
    """
    design, solution = padded(other), padded(start)
    offsets = np.zeros(len(design), np.float32)
    if diagonals is None:
        offsets[:], design[:, 0] = other[:, 0], 1
        diagonals = np.array([np.arange(start.shape[1]) == 0, np.arange(start.shape[1]) > 0])
    masks = padded(diagonals)
    _solve(
        indptr,
        indices,
        targets,
        np.empty(0, np.float32) if weights is None else weights,
        design,
        offsets,
        solution,
        np.zeros_like(masks[:1]) if centres is None else padded(centres),
        np.ascontiguousarray(penalties, np.float32),
        masks,
        steps,
        lanes_for(start.shape[1]),
    )
    return np.ascontiguousarray(solution[:, : start.shape[1]])


def solve_implicit(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    other: np.ndarray,
    start: np.ndarray,
    gram: np.ndarray,
    penalty: float,
    steps: int,
    row_penalties: np.ndarray | None = None,
) -> np.ndarray:
    """The step of Hu, Koren and Volinsky (2008): `solve_rows` without biases, and with x·gram·x added to the loss.

    That term stands for all the pairs without an entry. In the basis that whitens gram + penalty, it is a plain ridge
    penalty, and conjugate gradients need few steps. `row_penalties` add to `penalty`.
    """
    strengths, basis = np.linalg.eigh(gram.astype(np.float64))
    strengths = np.maximum(strengths, 0) + penalty
    squares = strengths if row_penalties is None else strengths + max(strengths.mean() * _LEAST_STRENGTH, 1e-30)
    shrink, grow = (basis / np.sqrt(squares)).astype(np.float32), (basis * np.sqrt(squares)).astype(np.float32)
    penalties = np.column_stack([np.ones(len(start)), np.zeros(len(start)) if row_penalties is None else row_penalties])
    problem = indptr, indices, targets, weights, other @ shrink, start @ grow, penalties
    return solve_rows(*problem, steps, diagonals=np.array([strengths / squares, 1 / squares])) @ shrink.T


@helper
def _dot(left: Any, right: Any) -> Any:
    return total(times(left, right))


@kernel
def _solve(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    design: np.ndarray,
    offsets: np.ndarray,
    solution: np.ndarray,
    centres: np.ndarray,
    penalties: np.ndarray,
    masks: np.ndarray,
    steps: int,
    lanes: tuple[int, ...],
) -> None:
    weighted, last = len(weights) > 0, len(indices) - 1
    for row in range(len(indptr) - 1):
        centre = load(centres, row if len(centres) > 1 else 0, lanes)
        if indptr[row] == indptr[row + 1]:
            store(solution, row, centre)
            continue
        penalty = plus(times(penalties[row, 0], load(masks, 0, lanes)), times(penalties[row, 1], load(masks, 1, lanes)))
        x = load(solution, row, lanes)
        residual = times(penalty, plus(centre, times(-1, x)))
        for entry in range(indptr[row], indptr[row + 1]):
            prefetch(design, indices[entry + _LOOK_AHEAD if entry + _LOOK_AHEAD < last else last], lanes)
            vector = load(design, indices[entry], lanes)
            error = targets[entry] - offsets[indices[entry]] - _dot(vector, x)
            residual = plus(residual, times(error * weights[entry] if weighted else error, vector))
        direction, size = residual, _dot(residual, residual)
        enough = size * _SOLVED + 1e-30
        for _ in range(steps):
            if size <= enough:
                break
            image = times(penalty, direction)
            for entry in range(indptr[row], indptr[row + 1]):
                if entry + _LOOK_AHEAD < indptr[row + 1]:
                    prefetch(design, indices[entry + _LOOK_AHEAD], lanes)
                vector = load(design, indices[entry], lanes)
                along = _dot(vector, direction)
                image = plus(image, times(along * weights[entry] if weighted else along, vector))
            curvature = _dot(direction, image)
            if curvature <= 0:
                break
            x = plus(x, times(size / curvature, direction))
            residual = plus(residual, times(-size / curvature, image))
            previous, size = size, _dot(residual, residual)
            direction = plus(residual, times(size / previous, direction))
        store(solution, row, x)

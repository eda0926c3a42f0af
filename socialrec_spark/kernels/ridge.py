"""One weighted ridge regression per row: the half-step of every ALS in this library."""

from typing import Any

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.simd import lanes_for, load, padded, plus, prefetch, store, times, total

_LOOK_AHEAD = 12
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
    biased: bool = True,
) -> np.ndarray:
    """Minimise Σ w·(target − x·other)² + Σ penalty·(x − centre)² by conjugate gradients from `start`.

    `penalties` has two columns: for a vector's first entry and for the rest. If `biased`, first entries
    are biases, which are added rather than multiplied. `centres` has a row for each row, or one for all.
    """
    design, solution = padded(other), padded(start)
    offsets = np.zeros(len(design), np.float32)
    if biased:
        offsets[:], design[:, 0] = other[:, 0], 1
    masks = padded(np.array([np.arange(start.shape[1]) == 0, np.arange(start.shape[1]) > 0]))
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
    confidence: np.ndarray,
    other: np.ndarray,
    start: np.ndarray,
    gram: np.ndarray,
    penalty: float,
    steps: int,
) -> np.ndarray:
    """The step of Hu, Koren and Volinsky (2008): entries are ones with a confidence above 1, the rest zeros.

    The zeros add x·gram·x to the loss. In the basis that whitens gram + penalty, that is a plain ridge penalty of 1.
    """
    strengths, basis = np.linalg.eigh(gram.astype(np.float64))
    roots = np.sqrt(np.maximum(strengths, 0) + penalty)
    shrink, grow = (basis / roots).astype(np.float32), (basis * roots).astype(np.float32)
    weights = confidence - np.float32(1)
    ones = np.ones((len(start), 2))
    solved = solve_rows(
        indptr, indices, confidence / weights, weights, other @ shrink, start @ grow, ones, steps, biased=False
    )
    return solved @ shrink.T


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

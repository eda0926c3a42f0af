"""One weighted ridge regression per row, in which no factor may be negative."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.simd import lanes_for, load, padded, plus, store, times, total

_SETTLED = 1e-4  # a sweep's largest move, as a share of the largest entry


def solve_nonnegative(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    other: np.ndarray,
    start: np.ndarray,
    penalties: np.ndarray,
    sweeps: int,
    gram: np.ndarray | None = None,
) -> np.ndarray:
    """The problem of `solve_rows`, by coordinate descent from `start`. Biases may have either sign.

    With `gram`, vectors have no bias, and x·gram·x is added to each row's loss.
    """
    width, design, solution = start.shape[1], padded(other), padded(start)
    floors = np.zeros(width, np.float32)
    if gram is None:
        targets, design[:, 0], floors[0], gram = targets - other[indices, 0], 1, -np.inf, np.zeros((width, width))
    weights = np.ones(len(indices), np.float32) if weights is None else weights
    targets, weights, penalties = (np.ascontiguousarray(array, np.float32) for array in (targets, weights, penalties))
    _descend(
        indptr, indices, targets, weights, penalties, design, padded(gram), floors, solution, sweeps, lanes_for(width)
    )
    return np.ascontiguousarray(solution[:, :width])


@kernel
def _descend(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    design: np.ndarray,
    gram: np.ndarray,
    floors: np.ndarray,
    solution: np.ndarray,
    sweeps: int,
    lanes: tuple[int, ...],
) -> None:
    """Each row's normal equations are `left`·x = `right`."""
    width, left, right = len(floors), gram.copy(), gram[:1].copy()
    for row in range(len(indptr) - 1):
        if indptr[row] == indptr[row + 1]:
            store(solution, row, times(0, load(gram, 0, lanes)))
            continue
        store(right, 0, times(0, load(gram, 0, lanes)))
        for k in range(width):
            store(left, k, load(gram, k, lanes))
            left[k, k] += penalties[row, min(k, 1)]
        for entry in range(indptr[row], indptr[row + 1]):
            weighted = times(weights[entry], load(design, indices[entry], lanes))
            store(right, 0, plus(load(right, 0, lanes), times(targets[entry], weighted)))
            for k in range(width):
                store(left, k, plus(load(left, k, lanes), times(design[indices[entry], k], weighted)))
        for _ in range(sweeps):
            largest_move = largest = 0.0
            for k in range(width):
                slope = right[0, k] - total(times(load(left, k, lanes), load(solution, row, lanes)))
                best = max(floors[k], solution[row, k] + slope / left[k, k] if left[k, k] > 0 else 0)
                largest_move, largest = max(largest_move, abs(best - solution[row, k])), max(largest, abs(best))
                solution[row, k] = best
            if largest_move <= _SETTLED * largest:
                break

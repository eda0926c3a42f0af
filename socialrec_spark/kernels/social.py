"""Gradients of trust-influence matrix factorisation, as its paper defines the loss."""

import numpy as np

from socialrec_spark.kernels.jit import kernel
from socialrec_spark.kernels.scoring import dots


def logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def weighted_sums(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Σ weight·vector for each row."""
    sums = np.zeros((len(indptr) - 1, vectors.shape[1]), np.float32)
    _weighted_sums(indptr, indices, weights.astype(np.float32), np.ascontiguousarray(vectors), sums)
    return sums


@kernel
def _weighted_sums(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, vectors: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(sums)):
        for entry in range(indptr[row], indptr[row + 1]):
            for k in range(sums.shape[1]):
                sums[row, k] += weights[entry] * vectors[indices[entry], k]


def rating_gradient(
    indptr: np.ndarray, indices: np.ndarray, targets: np.ndarray, own: np.ndarray, other: np.ndarray, penalty: float
) -> np.ndarray:
    """Of Σ (g(own·other) − target)² + penalty·Σ n·|own|², by `own`."""
    squashed = logistic(dots(indptr, indices, own, other))
    slopes = (squashed - targets) * squashed * (1 - squashed)
    return 2 * (
        weighted_sums(indptr, indices, slopes, other) + (penalty * np.diff(indptr)).astype(np.float32)[:, None] * own
    )

"""KGR's input kernels between columns, exact or as Nyström features, and its output kernel between residuals.

The KGR kernels take cells as sparse rows: row b holds block b's cells, sorted by column. A cell's value is the row of
`vectors` that describes its column: its whole row of the kernel if that is exact, and its features if not.
"""

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel
from socialrec_spark.kernels.sparse import SparseRows

_LEAST_EIGENVALUE = 1e-5  # as a share of the largest; below it lies rounding error


def cosines(
    vectors: SparseRows, landmarks: SparseRows, lengths: np.ndarray, landmark_lengths: np.ndarray
) -> np.ndarray:
    """Between sparse vectors and landmarks. `vectors` points at rows of `landmarks`, one for each coordinate."""
    products = np.zeros((len(lengths), len(landmark_lengths)), np.float32)
    _multiply(vectors, landmarks, products)
    for scale in (lengths[:, None], landmark_lengths):
        products /= np.where(scale > 0, scale, np.inf)
    return np.clip(products, -1, 1, out=products)


@kernel
def _multiply(left: SparseRows, right: SparseRows, products: np.ndarray) -> None:
    for row in range(len(products)):
        sums = products[row]
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            inner, value = left.indices[entry], left.values[entry]
            for other in range(np.uint64(right.indptr[inner]), np.uint64(right.indptr[inner + 1])):
                sums[np.uint32(right.indices[other])] += value * right.values[other]


def input_kernel(cosine: np.ndarray, kind: str, degree: float, width: float) -> np.ndarray:
    if kind == "linear":
        return cosine
    if kind == "polynomial":
        return ((1 + cosine) / 2) ** degree
    return np.exp(-((2 - 2 * cosine) ** (1 if kind == "gaussian" else degree / 2)) / (2 * width**2))


def nystrom_map(among_landmarks: np.ndarray, rank: int) -> np.ndarray:
    """Times a column's kernel with the landmarks, it gives features whose inner products approximate the kernel."""
    values, vectors = np.linalg.eigh(among_landmarks.astype(np.float64))
    kept = np.flatnonzero(values > _LEAST_EIGENVALUE * values[-1])[-rank:]
    return (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)


@helper
def output_kernel(first: float, second: float, sigma: float) -> float:
    return np.exp(-((first - second) ** 2) / (4 * sigma * sigma))


@kernel
def missed(features: np.ndarray) -> float:
    """What features lack of their column's kernel with itself, which is known to be 1."""
    return max(1.0 - np.dot(features, features), 0.0)

"""Penalties estimated from the training ratings."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.training import Training

_LEAST_SHARE = 0.01  # of the ratings' variance, for any one component
_LEAST_NOISE = 0.1


@dataclass(frozen=True)
class Estimates:
    user_bias: float
    item_bias: float
    factors: float


def estimate_penalties(training: Training) -> Estimates:
    """Empirical Bayes: a bias's penalty is the variance of the noise over the variance of such biases.

    That variance is the covariance of two ratings in one row. The factor penalty is where a search starts:
    about the largest singular value that noise alone would have, in units of the ratings' deviation.
    """
    scale = training.scale

    def moments(block: Block) -> np.ndarray:
        ratings, counts = scale.standard(block["rating"]).astype(np.float64), block.counts
        products = np.square(row_sums(block.indptr, ratings)) - row_sums(block.indptr, np.square(ratings))
        return np.array(
            [(products / np.maximum(counts, 1)).sum(), np.maximum(counts - 1, 0).sum(), counts @ np.sqrt(counts)]
        )

    def compute() -> Estimates:
        sides = training.by_user.blocks.map(
            lambda *blocks: np.array([moments(block) for block in blocks]), training.ratings.by_item.blocks
        )
        products, pairs, roots = sides.sum().T
        variances = np.maximum(products / np.maximum(pairs, 1), _LEAST_SHARE)
        noise = max(1 - variances.sum(), _LEAST_NOISE)
        # Rounded, so that the last bits of a sum, which vary with the blocks, do not.
        return Estimates(
            *(float(f"{value:.3g}") for value in (*noise / variances, noise**0.5 * roots.sum() / training.count))
        )

    return training.once("penalties", compute)

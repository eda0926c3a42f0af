"""Paired intervals. One user's results are not independent, so users are resampled whole, in hashed clusters."""

import numpy as np

CLUSTERS = 2_000
_RESAMPLES = 2_000


def resampled_means(cells: np.ndarray, seed: int) -> np.ndarray:
    """`cells` has a row for each cluster: a count, then sums. The first row of means is of the data as it is."""
    cells = cells[cells[:, 0] > 0]
    draws = np.random.default_rng(seed % 2**64).multinomial(len(cells), np.full(len(cells), 1 / len(cells)), _RESAMPLES)
    totals = np.vstack([np.ones(len(cells)), draws]) @ cells
    return totals[:, 1:] / totals[:, :1]


def with_interval(differences: np.ndarray) -> dict[str, float]:
    """From a column like those of `resampled_means`: the `difference`, and the ends of its 95% interval."""
    low, high = np.quantile(differences[1:], [0.025, 0.975])
    return {"difference": float(differences[0]), "low": float(low), "high": float(high)}

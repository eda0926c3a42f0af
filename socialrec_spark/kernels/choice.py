"""A multinomial logit over each user's candidates, whose weights depend on how much is known of the user.

Each signal enters as its share of the user's highest, and as the logarithm of that. The last signal is a count,
whose own logarithm enters too.
"""

from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.sparse import row_indices

_FLOOR = 0.03
_GATES = 5
_HALF_KNOWN = 10  # ratings, or trust edges
_CURVATURE_ROWS = 100_000


def gates(ratings: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """For each user, how far each row of the weights applies."""
    known, linked, rated = ratings / (ratings + _HALF_KNOWN), degrees / (degrees + _HALF_KNOWN), ratings > 0
    return np.column_stack([known, (1 - known) * rated, ~rated, linked * rated, linked * ~rated]).astype(np.float32)


class Prior(NamedTuple):
    """A Gaussian belief about the weights. Its mean is what stands without data to learn from."""

    mean: np.ndarray  # a row for each gate
    precision: np.ndarray  # among the gates, and the same for each column


def weak_prior(signal_count: int) -> Prior:
    """All signals count alike, and each kind of user is learnt on their own."""
    mean = np.zeros((_GATES, 2 * signal_count + 1))
    mean[:2, 0 : 2 * signal_count : 2] = 0.5
    mean[:3, -1] = 0.3, 0.3, 1.0
    return Prior(mean, 2.0 * np.eye(_GATES))


def strong_prior(exponents: np.ndarray) -> Prior:
    """The chance of a pick is the product of the signals to these powers, and kinds of user differ little."""
    mean, everyone = np.zeros((_GATES, 2 * len(exponents) + 1)), np.arange(_GATES) < 3  # those gates sum to 1
    mean[everyone, 1::2] = exponents
    return Prior(mean, np.linalg.inv(np.outer(everyone, everyone) / 50 + np.eye(_GATES) / 200))


def _over_row(reduction: np.ufunc, indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each entry, its row's `values` reduced, as by `np.maximum`."""
    lengths = np.diff(indptr)
    return np.repeat(reduction.reduceat(values, indptr[:-1][lengths > 0]), lengths[lengths > 0], axis=0)


def shares(indptr: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Each value over the highest in its user's row."""
    return signals / (_over_row(np.maximum, indptr, signals) + np.float32(1e-9))


def _logarithms(relative: np.ndarray) -> np.ndarray:
    return np.log1p(relative / np.float32(_FLOOR))


def contributions(
    indptr: np.ndarray, signals: np.ndarray, relative: np.ndarray, user_gates: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """What each signal adds to each candidate's score, which is their sum. `relative` holds their `shares`."""
    own = (user_gates @ weights).astype(np.float32)
    of_shares, of_logarithms, of_count = (
        np.repeat(columns, np.diff(indptr), axis=0) for columns in (own[:, :-1:2], own[:, 1::2], own[:, -1])
    )
    parts = of_shares * relative + of_logarithms * _logarithms(relative)
    parts[:, -1] += of_count * np.log1p(signals[:, -1])
    return parts


def learn_weights(
    indptr: np.ndarray, signals: np.ndarray, user_gates: np.ndarray, hits: np.ndarray, belief: Prior
) -> np.ndarray:
    """Maximise the likelihood of `hits`, a weight per candidate, under the prior. No user's row is empty."""
    from scipy.optimize import minimize  # only the driver needs it

    prior, rows = belief.mean, row_indices(indptr)
    if not len(rows):
        return prior
    terms = np.empty((len(rows), prior.shape[1]), np.float32)
    terms[:, :-1:2], terms[:, -1] = shares(indptr, signals), np.log1p(signals[:, -1])
    terms[:, 1::2] = _logarithms(terms[:, :-1:2])
    open_gates, sizes = user_gates[rows], np.diff(indptr)[rows].astype(np.float32)
    terms -= _over_row(np.add, indptr, terms) / sizes[:, None]
    totals = _over_row(np.add, indptr, hits)
    precision = np.kron(belief.precision, np.eye(prior.shape[1]))
    whiten = _whitening(open_gates, terms, totals / sizes, precision)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        shift = whiten @ position
        by_gate = terms @ (prior + shift.reshape(prior.shape)).astype(np.float32).T
        score = np.einsum("ij,ij->i", by_gate, open_gates).astype(np.float64)
        score -= _over_row(np.maximum, indptr, score)
        odds = np.exp(score)
        sums = np.add.reduceat(odds, indptr[:-1])
        surplus = (totals * odds / sums[rows] - hits).astype(np.float32)
        slope = ((open_gates.T * surplus) @ terms).ravel() + precision @ shift
        return shift @ precision @ shift / 2 - hits @ (score - np.log(sums)[rows]), slope @ whiten

    best = minimize(loss, np.zeros(prior.size), jac=True, method="L-BFGS-B", options={"maxiter": 50, "ftol": 1e-7})
    return prior + (whiten @ best.x).reshape(prior.shape)


def _whitening(open_gates: np.ndarray, terms: np.ndarray, weights: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Coordinates in which L-BFGS needs tens of steps instead of hundreds. A sample of the rows is enough."""
    step = 1 + len(terms) // _CURVATURE_ROWS
    scaled = open_gates[::step] * np.sqrt(step * weights[::step, None]).astype(np.float32)
    design = (scaled[:, :, None] * terms[::step, None, :]).reshape(len(scaled), -1)
    strengths, basis = np.linalg.eigh(design.T @ design + precision)
    return basis / np.sqrt(np.maximum(strengths, np.linalg.eigvalsh(precision)[0]))  # whatever the rounding


def ndcg(finders: np.ndarray, ranks: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Each user's NDCG, from the user and the rank of every hit, and the most hits that each could have had."""
    ideal = np.cumsum(1 / np.log2(np.arange(depths.max(initial=0)) + 2))
    return np.bincount(finders, 1 / np.log2(ranks + 1), len(depths)) / ideal[depths - 1]

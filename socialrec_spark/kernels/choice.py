"""A multinomial logit over each user's candidates, whose weights depend on how much is known of the user.

Each signal enters as its share of the user's highest, and as the logarithm of that. The last signal is a count,
whose own logarithm enters too.
"""

import numpy as np

from socialrec_spark.kernels.sparse import row_indices

_FLOOR = 0.03
_HALF_KNOWN = 10  # ratings, or trust edges
_PRIOR_STRENGTH = 2.0


def gates(ratings: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """For each user, how far each row of the weights applies."""
    known, linked, rated = ratings / (ratings + _HALF_KNOWN), degrees / (degrees + _HALF_KNOWN), ratings > 0
    return np.column_stack([known, (1 - known) * rated, ~rated, linked * rated, linked * ~rated]).astype(np.float32)


def prior_weights(signal_count: int) -> np.ndarray:
    """Where learning starts, and what stands without data to learn from."""
    weights = np.zeros((gates(np.zeros(1), np.zeros(1)).shape[1], 2 * signal_count + 1))
    weights[:2, 0 : 2 * signal_count : 2] = 0.5
    weights[:3, -1] = 0.3, 0.3, 1.0
    return weights


def _terms(indptr: np.ndarray, signals: np.ndarray, k: int) -> list[np.ndarray]:
    filled = np.flatnonzero(np.diff(indptr))
    values = np.ascontiguousarray(signals[:, k])
    highest = np.repeat(np.maximum.reduceat(values, indptr[filled]), np.diff(indptr)[filled]) if len(values) else values
    share = values / (highest + np.float32(1e-9))
    terms = [share, np.log1p(share / np.float32(_FLOOR))]
    return [*terms, np.log1p(values)] if k == signals.shape[1] - 1 else terms


def utilities(
    indptr: np.ndarray, signals: np.ndarray, user_gates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's score, and the signal that lifts it most above the user's average candidate."""
    per_user, rows = (user_gates @ weights).astype(np.float32), row_indices(indptr)
    score, lift = np.zeros(len(rows), np.float32), np.full(len(rows), -np.inf, np.float32)
    leader = np.full(len(rows), signals.shape[1] - 1, np.int8)
    for k in range(signals.shape[1]):
        part = sum(per_user[:, 2 * k + j][rows] * term for j, term in enumerate(_terms(indptr, signals, k)))
        score += part
        above = (
            part - (np.bincount(rows, part, len(per_user)) / np.maximum(np.diff(indptr), 1)).astype(np.float32)[rows]
        )
        leads = (above > lift) & (signals[:, k] > 0)
        lift[leads], leader[leads] = above[leads], k
    return score, leader


def learn_weights(indptr: np.ndarray, signals: np.ndarray, user_gates: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Maximise the likelihood of `hits`, a weight per candidate, under a Gaussian prior. No user's row is empty."""
    from scipy.optimize import minimize  # only the driver needs it

    prior, rows, starts = prior_weights(signals.shape[1]), row_indices(indptr), indptr[:-1]
    if not len(rows):
        return prior
    terms = np.column_stack([term for k in range(signals.shape[1]) for term in _terms(indptr, signals, k)])
    terms -= (np.add.reduceat(terms, starts) / np.diff(indptr)[:, None]).astype(np.float32)[rows]
    design = (user_gates[rows, :, None] * terms[:, None, :]).reshape(len(rows), -1)
    totals = np.add.reduceat(hits, starts)[rows]
    # In coordinates that whiten the design, L-BFGS needs tens of steps instead of hundreds.
    curvature = (design.T * (totals / np.diff(indptr)[rows]).astype(np.float32)) @ design
    strengths, basis = np.linalg.eigh(curvature.astype(np.float64))
    whiten = basis / np.sqrt(np.maximum(strengths, 0) + _PRIOR_STRENGTH)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        shift = whiten @ position
        score = (design @ (prior.ravel() + shift).astype(np.float32)).astype(np.float64)
        score -= np.maximum.reduceat(score, starts)[rows]
        log_chance = score - np.log(np.add.reduceat(np.exp(score), starts))[rows]
        slope = (totals * np.exp(log_chance) - hits).astype(np.float32) @ design + _PRIOR_STRENGTH * shift
        return _PRIOR_STRENGTH * shift @ shift / 2 - hits @ log_chance, slope @ whiten

    best = minimize(loss, np.zeros(prior.size), jac=True, method="L-BFGS-B", options={"maxiter": 50, "ftol": 1e-7})
    return prior + (whiten @ best.x).reshape(prior.shape)


def ndcg(finders: np.ndarray, ranks: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Each user's NDCG, from the user and the rank of every hit, and the most hits that each could have had."""
    ideal = np.cumsum(1 / np.log2(np.arange(depths.max(initial=0)) + 2))
    return np.bincount(finders, 1 / np.log2(ranks + 1), len(depths)) / ideal[depths - 1]

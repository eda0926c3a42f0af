"""Learn a `Scorer` from candidates whose hits are known, and let those hits decide whether it gets trees."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.kernels import choice
from socialrec_spark.kernels.sparse import rank_in_row, row_indices
from socialrec_spark.models.social_ranker.forest import Forest
from socialrec_spark.models.social_ranker.scorer import Candidates, Scorer, shortlist
from socialrec_spark.models.social_ranker.signals import SIGNALS

DEPTH = 10  # of the lists that a scorer is learnt for
_LEAST_GAIN = 1.005  # less is within what other trees would score by chance, and not worth their time
_LEAST_FOR_TREES = 1_000  # users with a hit; on fewer, the choice between the scorers would be chance


@dataclass(frozen=True)
class Examples:
    """The candidates of a sample of users. Those with no hit teach nothing, and are only counted."""

    candidates: Candidates
    hits: np.ndarray  # flags the candidates that were held out
    held_out: np.ndarray  # how many ratings of each user were
    sampled_users: int
    sampled_held_out: int

    def ndcg(self, indptr: np.ndarray, hits: np.ndarray, scores: np.ndarray) -> float:
        ranks = rank_in_row(indptr, -scores)
        shown = hits & (ranks <= DEPTH)
        each = choice.ndcg(row_indices(indptr)[shown], ranks[shown], np.minimum(self.held_out, DEPTH))
        return float(each.sum() / self.sampled_users)


def untrained_scorer() -> Scorer:
    return Scorer(list(SIGNALS), choice.prior_weights(len(SIGNALS)).tolist())


def learn_scorer(examples: Examples, seed: int, signals: tuple[str, ...] = SIGNALS) -> Scorer:
    """`signals` end with popularity."""
    found, hits = examples.candidates, examples.hits
    if not hits.any():
        return untrained_scorer()
    values = found.signals.take([SIGNALS.index(name) for name in signals], axis=1)
    worth = hits / np.minimum(examples.held_out, DEPTH)[row_indices(found.indptr)]
    weights = choice.learn_weights(found.indptr, values, choice.gates(found.ratings, found.edges), worth)
    scorer = Scorer(list(signals), weights.tolist())

    evidence = scorer.evidence(found)
    indptr, rows, scores = shortlist(found.indptr, evidence, np.ones(len(hits), bool), DEPTH)
    ndcg = {"logit": examples.ndcg(indptr, hits[rows], scores)}
    if np.count_nonzero(has_ratings := found.ratings > 0) >= _LEAST_FOR_TREES:
        taught, corrected = has_ratings[row_indices(indptr)], scores.copy()
        table, sizes = evidence.take(rows[taught]).tree_features(), np.diff(indptr)[has_ratings]
        forest, corrections = _cross_fit(sizes, table, scores[taught], hits[rows[taught]], seed)
        corrected[taught] += corrections
        ndcg["trees"] = examples.ndcg(indptr, hits[rows], corrected)
        if ndcg["trees"] > _LEAST_GAIN * ndcg["logit"]:
            scorer = replace(scorer, forest=forest)
    measured = {
        "scorer": "trees" if scorer.forest else "logit",
        "ndcg": ndcg,
        "candidate_recall": float(hits.sum() / examples.sampled_held_out),
        "users": examples.sampled_users,
    }
    return replace(scorer, validation=measured)


def _cross_fit(
    sizes: np.ndarray, table: np.ndarray, scores: np.ndarray, hits: np.ndarray, seed: int
) -> tuple[Forest, np.ndarray]:
    """Grow trees on each half of the users. Returns their mean, and each row's correction by the other half's."""
    half_of_row = np.repeat(np.arange(len(sizes)) % 2, sizes)

    def fit(half: int) -> Forest:
        rows = half_of_row == half
        return Forest.fit(table[rows], scores[rows], hits[rows], sizes[half::2], seed)

    with ThreadPoolExecutor() as threads:
        forests = list(threads.map(fit, (0, 1)))
    return Forest.mean(forests), np.where(half_of_row, forests[0].predict(table), forests[1].predict(table))

"""Learn a `Scorer` from candidates whose hits are known, and let those hits decide whether it gets trees."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.features.timeline import as_text
from socialrec_spark.kernels import choice
from socialrec_spark.kernels.sparse import rank_in_row, row_indices
from socialrec_spark.models.social_ranker.forest import Forest
from socialrec_spark.models.social_ranker.popularity import HALF_LIVES, USUAL_TREND
from socialrec_spark.models.social_ranker.scorer import Candidates, Scorer, shortlist

DEPTH = 10  # of the lists that a scorer is learnt for
_DOUBTFUL_GAIN, _CLEAR_GAIN = 1.0, 2.5  # of trees over the logit, in standard errors
_LEAST_FOR_TREES = 4_000  # users with a hit; on fewer, the choice between the scorers would be chance
_LEAST_TREND_GAIN, _HALF_BELIEVED_HITS = 1.1, 400
_PERSONAL = "recent_items", "recent_trustees", "category"


@dataclass(frozen=True)
class Examples:
    """The candidates of a sample of users. Those with no hit teach nothing, and are only counted."""

    candidates: Candidates
    hits: np.ndarray  # flags the candidates that were held out
    held_out: np.ndarray  # how many ratings of each user were
    sampled_users: int
    sampled_held_out: int
    cuts: tuple[float, ...] = ()  # the moments after which ratings were held out, unless at random

    def ndcg(self, indptr: np.ndarray, hits: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """What each user adds to the mean over the sample."""
        ranks = rank_in_row(indptr, -scores)
        shown = hits & (ranks <= DEPTH)
        each = choice.ndcg(row_indices(indptr)[shown], ranks[shown], np.minimum(self.held_out, DEPTH))
        return each / self.sampled_users


def untrained_scorer(signals: tuple[str, ...]) -> Scorer:
    return Scorer(list(signals), _prior(signals, USUAL_TREND).mean.tolist())


def learn_scorer(examples: Examples, seed: int, signals: tuple[str, ...] = ()) -> Scorer:
    """`signals` end with popularity."""
    found, hits = examples.candidates, examples.hits
    signals = signals or found.names
    if not hits.any():
        return untrained_scorer(signals)
    values = found.signals.take([found.names.index(name) for name in signals], axis=1)
    # Weighed as NDCG does, unless after cuts, where hits are too few to discount any.
    worth = hits / (1 if examples.cuts else np.minimum(examples.held_out, DEPTH)[row_indices(found.indptr)])
    trend, gates = _best_trend(examples), choice.gates(found.ratings, found.edges)
    prior = _prior(signals, trend)
    weights = choice.learn_weights(found.indptr, values, gates, worth, prior)
    if examples.cuts:  # hits share the fashions of their weeks, so they say less than the likelihood takes them to
        weights -= (weights - prior.mean) * _HALF_BELIEVED_HITS / (hits.sum() + _HALF_BELIEVED_HITS)
    scorer = Scorer(list(signals), weights.tolist())

    evidence = scorer.evidence(found)
    indptr, rows, scores = shortlist(found.indptr, evidence, np.ones(len(hits), bool), DEPTH)
    ndcg = {"logit": examples.ndcg(indptr, hits[rows], scores)}
    # After a cut, trees would learn which items were hot in those very weeks, and the other half of the users agree.
    if not examples.cuts and np.count_nonzero(has_ratings := found.ratings > 0) >= _LEAST_FOR_TREES:
        taught, corrected = has_ratings[row_indices(indptr)], scores.copy()
        table, sizes = evidence.take(rows[taught]).tree_features(), np.diff(indptr)[has_ratings]
        forest, corrections = _cross_fit(sizes, table, scores[taught], hits[rows[taught]], seed)
        corrected[taught] += corrections
        ndcg["trees"] = examples.ndcg(indptr, hits[rows], corrected)
        if weight := _weight_of_trees(ndcg["trees"] - ndcg["logit"]):
            scorer = replace(scorer, forest=forest.scaled(weight))
    measured = {
        "scorer": "trees" if scorer.forest else "logit",
        "ndcg": {name: float(each.sum()) for name, each in ndcg.items()},
        "candidate_recall": float(hits.sum() / examples.sampled_held_out),
        "users": examples.sampled_users,
        "cuts": [as_text(cut) for cut in examples.cuts],
    }
    return replace(scorer, validation=measured | ({"trend": trend} if trend in signals else {}))


def _weight_of_trees(gains: np.ndarray) -> float:
    """From 0 to 1. It rises with the evidence, since a switch would reshuffle the lists whenever chance tipped it."""
    errors = gains.sum() / max(gains.std() * np.sqrt(len(gains)), 1e-12)
    return float(np.interp(errors, (_DOUBTFUL_GAIN, _CLEAR_GAIN), (0, 1)))


def _best_trend(examples: Examples) -> str:
    """The signal of recent popularity that does best alone."""
    found = examples.candidates

    def merit(name: str) -> float:
        ndcg = examples.ndcg(found.indptr, examples.hits, found.signals[:, found.names.index(name)])
        return ndcg.sum() * (_LEAST_TREND_GAIN if name == USUAL_TREND else 1)

    return max(HALF_LIVES, key=merit) if examples.cuts else USUAL_TREND


def _prior(signals: tuple[str, ...], trend: str) -> choice.Prior:
    """With times, what little can be learnt only adjusts recent popularity."""
    if trend not in signals:
        return choice.weak_prior(len(signals))
    return choice.strong_prior(np.array([1.0 if name == trend else 0.1 * (name in _PERSONAL) for name in signals]))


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

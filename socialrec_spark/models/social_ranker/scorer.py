"""`Scorer`: from the signals of each user's candidates to their best items, and the signal that led to each."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from socialrec_spark.features.catalogue import NO_CATEGORY
from socialrec_spark.kernels import choice
from socialrec_spark.kernels.sparse import (
    SparseRows,
    among_lowest,
    indptr_of,
    pair_keys,
    rank_in_row,
    row_indices,
    weighted_sums,
)
from socialrec_spark.models.base.lists import CAUSES
from socialrec_spark.models.persistence.serialiser import storable
from socialrec_spark.models.social_ranker.forest import Forest
from socialrec_spark.models.social_ranker.signals import CAUSE_OF

_SHORTLIST = 30  # candidates beyond a list's length that the trees may lift into it


class Candidates(NamedTuple):
    """User r has the rows indptr[r]:indptr[r + 1] of `signals`, which has a column for each of `names`."""

    indptr: np.ndarray
    names: tuple[str, ...]
    signals: np.ndarray
    ratings: np.ndarray  # how many each user has
    edges: np.ndarray


class Evidence(NamedTuple):
    """What a score is made from, with a row for each candidate."""

    parts: np.ndarray  # what each signal adds to the logit's score
    shares: np.ndarray  # of the user's highest
    values: np.ndarray
    counts: np.ndarray  # the user's ratings and edges

    def take(self, rows: np.ndarray) -> Evidence:
        return Evidence(*(table.take(rows, axis=0) for table in self))

    def with_signals(self, columns: np.ndarray, other: Evidence) -> Evidence:
        """With the flagged signals as they are in `other`."""
        parts, shares, values = (np.where(columns, new, old) for new, old in zip(other[:3], self[:3], strict=True))
        return Evidence(parts, shares, values, self.counts)

    def logit(self) -> np.ndarray:
        """Added in order. Another order would round otherwise, and swap near ties in the lists of stored models."""
        return reduce(np.add, self.parts.T)

    def tree_features(self) -> np.ndarray:
        return np.column_stack([self.logit(), self.counts, self.shares, self.values])


class CategoryLimit(NamedTuple):
    categories: np.ndarray  # of each candidate
    most: int

    def within(self, indptr: np.ndarray, evidence: Evidence, eligible: np.ndarray) -> np.ndarray:
        """Flags each user's best candidates in each category, the eligible first, and all that have no category."""
        keys, scores = pair_keys(row_indices(indptr), self.categories), np.where(eligible, evidence.logit(), -np.inf)
        order, flags = np.argsort(keys, kind="stable"), self.categories == NO_CATEGORY
        flags[order] |= among_lowest(indptr_of(np.unique(keys, return_counts=True)[1]), -scores[order], self.most)
        return flags


class Best(NamedTuple):
    rows: np.ndarray  # among the candidates
    score: np.ndarray
    rank: np.ndarray
    leader: np.ndarray  # a place in CAUSES
    helped_by_items: np.ndarray


@storable("Scorer")
@dataclass(frozen=True)
class Scorer:
    """A logit, and perhaps trees that correct its scores for the best candidates."""

    signals: list[str]
    weights: list[list[float]]
    forest: Forest | None = None
    validation: dict[str, Any] | None = None  # how it did on the slice that it was learnt on
    checks_leader: bool = True  # formats 1 and 2 did not, and their answers must stay

    def evidence(self, found: Candidates) -> Evidence:
        values = np.ascontiguousarray(found.signals[:, [found.names.index(name) for name in self.signals]])
        shares, gates = choice.shares(found.indptr, values), choice.gates(found.ratings, found.edges)
        parts = choice.contributions(found.indptr, values, shares, gates, np.array(self.weights))
        counts = np.column_stack([found.ratings, found.edges]).astype(np.float32)[row_indices(found.indptr)]
        return Evidence(parts, shares, values, counts)

    def score(self, evidence: Evidence) -> np.ndarray:
        return evidence.logit() + self._correction(evidence)

    def best(self, found: Candidates, eligible: np.ndarray, top: int, limit: CategoryLimit | None = None) -> Best:
        """Each user's `top` among their `eligible` candidates."""
        evidence = self.evidence(found)
        if limit:
            eligible = eligible & limit.within(found.indptr, evidence, eligible)
        short = shortlist(found.indptr, evidence, eligible, top)
        score = self.score(evidence.take(short.indices))
        rank = rank_in_row(short.indptr, -score)
        listed, rows = rank <= top, short.indices[rank <= top]
        average = _average(found.indptr, evidence).take(row_indices(short.indptr)[listed])
        return Best(rows, score[listed], rank[listed], *self._reasons(evidence.take(rows), average))

    def _reasons(self, evidence: Evidence, average: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """The leader is the cause that lifts an item most above the user's average candidate, among those without
        which its score would fall. Also flags the items for which `similar_items` is such a cause."""
        nothing, correction = Evidence(*map(np.zeros_like, evidence)), self._correction(evidence)
        lifts = np.full((len(correction), len(CAUSES)), -np.inf, np.float32)
        for place, cause in enumerate(CAUSES):
            columns = np.array([CAUSE_OF[name] == cause for name in self.signals])
            rows = np.flatnonzero(evidence.values[:, columns].any(axis=1))
            present = evidence.take(rows)
            lift, gain = (
                (present.parts - other.parts)[:, columns].sum(axis=1)
                + (correction[rows] - self._correction(present.with_signals(columns, other)))
                for other in (average.take(rows), nothing.take(rows))
            )
            lifts[rows, place] = np.where(gain > 0, lift, -np.inf) if self.checks_leader else lift
        helps = lifts > -np.inf
        leader = np.where(helps.any(axis=1), lifts.argmax(axis=1), CAUSES.index("popularity"))
        return leader.astype(np.int8), helps[:, CAUSES.index("similar_items")]

    def _correction(self, evidence: Evidence) -> np.ndarray:
        """Users without ratings get none: on them, trees do no better than the logit."""
        if self.forest is None:
            return np.zeros(len(evidence.parts), np.float32)
        return self.forest.predict(evidence.tree_features()) * (evidence.counts[:, 0] > 0)


def shortlist(indptr: np.ndarray, evidence: Evidence, eligible: np.ndarray, top: int) -> SparseRows:
    """Each user's best eligible candidates by the logit: their rows, holding its scores."""
    rows = SparseRows(indptr, np.arange(len(eligible)), evidence.logit()).keep(eligible)
    return rows.keep(among_lowest(rows.indptr, -rows.values, top + _SHORTLIST))


def _average(indptr: np.ndarray, evidence: Evidence) -> Evidence:
    """A row for each user."""
    rows, shares = np.arange(indptr[-1]), 1 / np.diff(indptr)[row_indices(indptr)]
    return Evidence(*(weighted_sums(indptr, rows, shares, table) for table in evidence))

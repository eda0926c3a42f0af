"""The choice between the logit and the trees, and the reasons that they give, on candidates with known rules."""

import numpy as np
import pytest

from socialrec_spark.models.base.lists import CAUSES
from socialrec_spark.models.social_ranker.learning import Examples, learn_scorer
from socialrec_spark.models.social_ranker.scorer import Candidates
from socialrec_spark.models.social_ranker.signals import CAUSE_OF, signal_names

EACH, SIGNALS = 12, signal_names()
TASTE, TRUSTEES = SIGNALS.index("taste"), SIGNALS.index("trustees")


def by_one_signal(signals):
    return signals[:, TRUSTEES]


def by_agreement(signals):
    """No sum of one term for each signal can follow this."""
    return -np.abs(signals[:, TASTE] - signals[:, TRUSTEES])


def examples(rule, users, seed=0):
    signals = np.random.default_rng(seed).random((users * EACH, len(SIGNALS)), np.float32)
    appeal = rule(signals).reshape(users, EACH)
    found = Candidates(np.arange(users + 1) * EACH, SIGNALS, signals, np.full(users, 10), np.zeros(users))
    return Examples(found, (appeal == appeal.max(axis=1, keepdims=True)).ravel(), np.full(users, 2), users, 2 * users)


def best(scorer, found, top):
    return scorer.best(found, np.ones(len(found.signals), bool), top)


@pytest.fixture(scope="module")
def scorers():
    return {rule: learn_scorer(examples(rule, 4_000), 0) for rule in (by_one_signal, by_agreement)}


def test_the_signal_that_decides_is_learnt_and_named(scorers):
    fresh = examples(by_one_signal, 300, seed=1)
    first = best(scorers[by_one_signal], fresh.candidates, 1)
    assert fresh.hits[first.rows].mean() > 0.85 and (first.leader == CAUSES.index("trustees")).mean() > 0.95
    assert scorers[by_one_signal].validation["candidate_recall"] == 0.5


def test_trees_are_chosen_where_they_do_better_on_other_users(scorers):
    with_trees, fresh = scorers[by_agreement], examples(by_agreement, 1_000, seed=1)
    without = learn_scorer(examples(by_agreement, 3_999), 0)
    assert (with_trees.validation["scorer"], without.validation["scorer"]) == ("trees", "logit")
    hits = [fresh.hits[best(scorer, fresh.candidates, 1).rows].mean() for scorer in (with_trees, without)]
    assert hits[0] > 1.3 * hits[1]


def test_trees_that_do_worse_on_other_users_are_dropped():
    noise = np.random.default_rng(5).gumbel(size=4_000 * EACH)
    scorer = learn_scorer(examples(lambda signals: 3 * by_one_signal(signals) + noise, 4_000), 0)
    assert scorer.forest is None and set(scorer.validation["ndcg"]) == {"logit", "trees"}


@pytest.mark.parametrize("rule", [by_one_signal, by_agreement])
def test_without_its_leading_signal_an_items_score_falls(scorers, rule):
    scorer, found = scorers[rule], examples(rule, 300, seed=2).candidates
    listed = best(scorer, found, 3)
    rows, scores, leaders = (values[listed.rank == 3] for values in (listed.rows, listed.score, listed.leader))
    signals = found.signals.copy()
    signals[rows] *= np.array([CAUSES.index(CAUSE_OF[name]) for name in SIGNALS]) != leaders[:, None]
    assert (scorer.score(scorer.evidence(found._replace(signals=signals)))[rows] < scores).all()

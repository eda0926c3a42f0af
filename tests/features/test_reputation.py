"""Reputation against NumPy, and the rule for surges on cases worked out on paper."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import socialrec_spark as socialrec
from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.solvers.factors import Scale
from socialrec_spark.features.graph import pagerank
from socialrec_spark.features.reputation.surges import CellRules
from socialrec_spark.features.timeline import Timeline

LEVELS, USUAL = np.array([0.001, 0.01, 0.1]), np.full((3, 1), 0.5)


def walked(trust, seeds, size):
    steps = np.zeros((size, size))
    steps[trust.trustee, trust.truster] = 1 / trust.truster.map(trust.truster.value_counts())
    ranks = start = np.isin(np.arange(size), seeds).astype(float)
    for _ in range(7):
        ranks = 0.15 * start + 0.85 * steps @ ranks
    return ranks / ranks.sum()


def test_reputation_flows_from_the_broadest_raters_and_not_into_a_clique(spark, sample):
    clique = pd.merge(*(pd.DataFrame({name: range(400, 460)}) for name in ("truster", "trustee")), how="cross")
    trust = pd.concat([sample.trust, clique.query("truster != trustee")])
    votes = (1 / sample.train.groupby("item").user.transform("size")).groupby(sample.train.user).sum()
    votes = votes[votes.index.isin(trust.truster)]
    found = socialrec.reputation(sample.train_frame, spark.createDataFrame(trust), blocks=3).toPandas()
    expected = walked(trust, votes.nlargest(int(len(votes) ** 0.5)).index, 460)
    np.testing.assert_allclose(found.reputation, expected[found.user], rtol=1e-5)
    assert (found.reputation[found.user >= 400] == 0).sum() == 60


@pytest.mark.parametrize("fits_memory", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_reputation_flows_from_the_trusted(spark, sample, monkeypatch, fits_memory):
    monkeypatch.setattr(pagerank, "fits_graphx", lambda *_: fits_memory)
    trusted = spark.createDataFrame([(3,), (77,), (9_999,)], "user int")
    found = socialrec.reputation(sample.train_frame, sample.trust_frame, trusted).toPandas()
    np.testing.assert_allclose(found.reputation, walked(sample.trust, [3, 77], 400)[found.user], rtol=1e-5)


def test_a_trusted_list_that_matches_nobody_is_refused(spark, sample):
    estimator = socialrec.SocialRanker().setTrust(sample.trust_frame).setTrusted(spark.range(5_000, 5_003))
    with pytest.raises(socialrec.InputError, match="No user is in both the ratings and the trusted input"):
        estimator.fit(sample.train_frame)


def surplus(reputations, ratings=5.0, times=0.0, recent_after=None):
    """The raters of one item who would be discounted."""
    raters = np.arange(len(reputations), dtype=np.int32)
    values = {"rating": np.broadcast_to(ratings, raters.shape), "time": np.broadcast_to(times, raters.shape)}
    block = Block.pack(np.zeros(1, np.int32), 1, {"row": 0 * raters, "column": raters, **values})
    rules = CellRules(LEVELS, Scale(3, 1, 1, 5), Timeline.of(np.arange(100.0)), recent_after)
    kinds = rules.cells(block, np.array(reputations, np.float32)[:, None])
    return {int(rater) for cells in kinds for rater in cells.surplus_raters(USUAL, 1, raters)}


def test_an_allowance_of_unproven_raters_stays():
    """With no reputable rater it is 6 × (0.5 × 2 + 3) = 24, and of 30 there stay 30 × (24 / 30)⁶ = 7.9."""
    assert [len(surplus([0] * count)) for count in (24, 30, 200)] == [0, 23, 200]


def test_a_surge_leaves_the_usual_number_and_takes_the_least_reputable():
    """22 reputable raters keep 0.5 × (22 − 2) = 10 others."""
    assert surplus([0.5] * 22 + [0.0005] * 10 + [0] * 500) == set(range(32, 532))


def test_an_items_admirers_do_not_vouch_for_those_who_bury_it():
    reputations = [0.5] * 100 + [0] * 100
    assert surplus(reputations) == set()
    assert surplus(reputations, ratings=np.repeat([5.0, 1.0], 100)) == set(range(100, 200))


def test_old_raters_do_not_vouch_for_a_recent_surge():
    assert surplus([0.5] * 100 + [0] * 100, times=np.repeat([10.0, 95.0], 100), recent_after=80) == set(range(100, 200))


@given(st.lists(st.integers(0, 60), min_size=4, max_size=4), st.integers(0, 3_000))
def test_no_ring_is_large_enough_to_pass_the_allowance(honest, ring):
    reputations = np.repeat([0.5, 0.05, 0.005, 0.0005, 0], [*honest, ring + 1])
    gone = surplus(reputations)
    staying = np.delete(reputations, list(gone))
    assert gone.isdisjoint(range(honest[0]))
    assert (staying < LEVELS[0]).sum() <= 6 * (0.5 * (sum(honest[:3]) + 2) + 3)

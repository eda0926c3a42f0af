"""Rings of fake accounts, in every method and through a job."""

import json

import numpy as np
import pandas as pd
import pytest
from fake_rings import FIRST_FAKE, Ring
from support import frame, options, predictions, read

from socialrec_spark import KGR, Blend, InfluenceMF, SocialRanker, TrustWMF, open_run
from socialrec_spark.cli.main import main
from socialrec_spark.engine.frames import to_table
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.columns import ColumnSettings, cleaned

RING = Ring(accounts=150, trusts_fakes=10, trusts_real=5, cover=4, fooled=2)
QUICK = {"pagerankRounds": 3, "maxIter": 3, "listIter": 2, "listRank": 8, "blocks": 2}
slow = pytest.mark.slow


def with_discounted(spark, ratings, trust, settings):
    """Users from 350 on are discounted, whatever they do."""
    with cleaned(frame(spark, ratings), frame(spark, trust), ColumnSettings(), settings) as inputs:
        training = prepare(inputs, settings)
    users = training.vocabulary.users
    flags = users.frame.selectExpr("index AS row", "array(float(id < 350)) AS vector")
    return training.counting(to_table(flags, training.vocabulary.partitioning, users.size, 1, missing=1))


@pytest.mark.parametrize(
    ("method", "own"),
    [
        pytest.param(TrustWMF, {"influenceExponent": 0}, marks=slow, id="trust_wmf"),
        pytest.param(TrustWMF, {"solver": "sgd", "neighbourWeight": 0, "trustWeight": 0}, marks=slow, id="sgd"),
        pytest.param(InfluenceMF, {"influenceExponent": 0}, marks=slow, id="influence_mf"),
        pytest.param(InfluenceMF, {"influenceExponent": 0, "form": "paper"}, marks=slow, id="paper_form"),
        pytest.param(Blend, {"innerFolds": 2, "maxTrees": 10}, marks=slow, id="blend"),
        pytest.param(KGR, {}, marks=slow, id="kgr"),
    ],
)
def test_nothing_that_discounted_accounts_do_reaches_another_user(spark, sample, method, own):
    settings, random = method(**QUICK, **own).settings, np.random.default_rng(0)
    ratings = sample.train.assign(time=random.integers(1_600_000_000, 1_700_000_000, len(sample.train)))
    other, other_trust, theirs = ratings.copy(), sample.trust.copy(), ratings.user >= 350
    other.loc[theirs, ["rating", "time"]] = 1, 1_700_100_000
    if own.get("solver") != "sgd":  # whose order of visits follows the pairs
        other.loc[theirs, "item"] = (other["item"] + 1) % 200
    if method is not Blend:  # which sees textbook PageRank
        moved = (other_trust.truster >= 350) & (other_trust.trustee < 350)
        other_trust = pd.concat([other_trust, other_trust[moved].assign(trustee=other_trust.trustee // 2)])
    answers = []
    for rows in ((ratings, sample.trust), (other, other_trust)):
        training = with_discounted(spark, *rows, settings)
        model = method.train(training, method.choose_settings(training, settings))
        answers.append([predictions(model, sample.test_frame)])
        if own == {"influenceExponent": 0}:
            answers[-1].append(model.recommend(5).toPandas().sort_values(["user", "rank"], ignore_index=True))
    for first, second in zip(*answers, strict=True):
        pd.testing.assert_frame_equal(first[first.user < 350], second[second.user < 350], atol=1e-4)
        assert method is KGR or not first[first.user >= 350].equals(second[second.user >= 350])


@pytest.mark.medium
def test_a_job_discounts_a_ring_and_says_so(spark, sample, tmp_path):
    target, (ratings, trust) = RING.target_in(sample.train), RING.added_to(sample.train, sample.trust)
    inputs = sample.save(tmp_path) | {"trusted": tmp_path / "trusted.csv", "pairs": tmp_path / "pairs.parquet"}
    ratings.to_parquet(inputs["ratings"], index=False)
    trust.to_parquet(inputs["trust"], index=False)
    inputs["trusted"].write_text("\n".join(["user", *map(str, range(0, 400, 20))]))
    pd.DataFrame({"user": range(400), "item": target}).to_parquet(inputs["pairs"])
    run = tmp_path / "run"
    settings = [f"{key}={value}" for key, value in QUICK.items()]
    assert main(["trust-wmf", *options(**inputs, output=run), "--set", *settings]) == 0

    discounted, lists = read(run, "discounted_users", "user").user, read(run, "recommendations")
    assert (discounted >= FIRST_FAKE).sum() >= 147 and (discounted < FIRST_FAKE).sum() <= 2
    assert not (lists["item"][lists.user < FIRST_FAKE] == target).any()
    assert lists.user.value_counts()[discounted].eq(10).all() and lists.merge(ratings, on=["user", "item"]).empty
    assert read(run, "pair_predictions").prediction.mean() < sample.train.query("item == @target").rating.mean() + 0.6
    influence = read(run, "influence", "user")
    assert (
        influence.reputation.sum() == pytest.approx(1)
        and influence.reputation[influence.user >= FIRST_FAKE].sum() < 0.01
    )

    said, lost = json.loads((run / "run.json").read_text())["discounted"], ratings[ratings.user.isin(discounted)]
    assert (said["accounts"], said["share"]) == (len(discounted), pytest.approx(len(lost) / len(ratings)))
    assert (said["items"][0]["item"], said["items"][0]["lost"]) == (str(target), (lost["item"] == target).sum())
    assert f"{said['share']:.2%} of the ratings were discounted" in (run / "report.html").read_text()
    assert set(open_run(spark, run).model.discountedUsers().toPandas().user) == set(discounted)


@slow
def test_honest_data_gives_the_same_lists_and_a_ring_cannot_be_folded_in(spark, sample):
    fitted = [
        SocialRanker(listIter=2, useReputation=is_used).setTrust(sample.trust_frame).fit(sample.train_frame)
        for is_used in (True, False)
    ]
    lists = [model.recommend(5).toPandas().sort_values(["user", "rank"], ignore_index=True) for model in fitted]
    pd.testing.assert_frame_equal(*lists)

    ratings, _ = RING.added_to(sample.train, sample.trust)
    newcomer = pd.DataFrame({"user": [5_000], "item": [0], "rating": [4.0]})
    new_rows = frame(spark, pd.concat([ratings[ratings.user >= FIRST_FAKE], newcomer]))
    guarded, unguarded = (model.foldIn(new_rows) for model in fitted)
    assert guarded.discountedUsers().count() == RING.accounts and unguarded.discountedUsers().count() == 0
    counts = [model.training.item_counts() for model in (guarded, unguarded, fitted[0])]
    totals = [table.column_mean(0) * table.size for table in counts]
    assert totals[0] == pytest.approx(totals[2] + 1) and totals[1] > totals[0] + RING.accounts

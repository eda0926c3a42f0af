"""`SocialRanker` on its own. The contract tests cover it with ratings and trust."""

import json

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from support import options

from socialrec_spark import InputError, SocialRanker, SocialRankerModel
from socialrec_spark.cli.main import main
from socialrec_spark.engine.vocabulary import decode


@pytest.fixture(scope="module")
def model(sample):
    """From bare events, without trust."""
    return SocialRanker(listIter=2, listRank=16).fit(sample.train_frame.drop("rating"))


def listed(model):
    return model.recommend(5).toPandas().sort_values(["user", "rank"], ignore_index=True)


@pytest.fixture(scope="module")
def lists(model):
    return listed(model)


def test_events_alone_give_lists_that_beat_bestsellers(sample, lists):
    assert list(lists.columns) == ["user", "rank", "item", "score", "trusted_raters", "led_by", "because_of"]
    assert set(lists.user) == set(sample.train.user) and lists.merge(sample.train).empty
    bestsellers = sample.test["item"].isin(sample.train["item"].value_counts().index[:5]).sum()
    assert len(lists.merge(sample.test)) > 1.1 * bestsellers


@pytest.mark.slow
def test_a_folded_in_user_gets_a_list_of_their_own_through_saving(spark, sample, model, lists, tmp_path):
    events = sample.train[sample.train.user == 1][["user", "item"]].assign(user=9_999)
    PipelineModel([model.foldIn(spark.createDataFrame(events))]).save(str(tmp_path / "model"))
    (loaded,) = PipelineModel.load(str(tmp_path / "model")).stages
    assert isinstance(loaded, SocialRankerModel)
    found = listed(loaded)
    pd.testing.assert_frame_equal(found[found.user != 9_999], lists, atol=1e-5)
    twins = set(found["item"][found.user == 9_999]), set(lists["item"][lists.user == 1])
    assert len(twins[0] & twins[1]) >= 3 and not twins[0] & set(events["item"])


def test_the_item_weights_match_a_dense_descent(sample, model):
    """docs/methods.md in NumPy, for the items whose neighbours all fit the budget."""
    table = pd.crosstab(sample.train.user, sample.train["item"])
    picks = table.to_numpy(float)
    activity, raters = picks.sum(axis=1), picks.sum(axis=0)
    weight = np.maximum(activity / np.quantile(activity, 0.5, method="inverted_cdf"), 1) ** -0.3
    gram, expected = (picks.T * weight) @ picks, np.zeros((len(raters),) * 2)
    likeness = (picks.T * activity**-0.25) @ picks / np.sqrt(raters + 10)
    np.fill_diagonal(likeness, 0)
    checked = np.flatnonzero(300 * (raters + 2) >= raters.sum())
    for target in checked:
        nearest = np.argsort(-likeness[target], kind="stable")[: min(120, np.count_nonzero(likeness[target]))]
        for source in [*nearest, *nearest]:
            unexplained = gram[source, target] - gram[source] @ expected[:, target]
            unexplained += gram[source, source] * expected[source, target]
            expected[source, target] = max(0, unexplained / (gram[source, source] + 20 + 0.3 * raters[target]))
    items, entries = model.vocabulary.items, model.parameters.item_weights.entries()
    stored = decode(entries, ("source", items), ("target", items), "weight float").toPandas()
    found = stored.pivot_table("weight", "source", "target").reindex(index=table.columns, columns=table.columns)
    whole = found.count(axis=1).to_numpy() < 100  # sources that were not cut to their strongest targets
    assert len(checked) > 50 and whole.sum() > 50
    np.testing.assert_allclose(found.fillna(0).to_numpy()[whole][:, checked], expected[whole][:, checked], atol=1e-5)


def test_because_of_is_the_users_own_item_of_highest_weight(sample, model, lists):
    items, entries = model.vocabulary.items, model.parameters.item_weights.entries()
    weights = decode(entries, ("own", items), ("item", items), "weight float").toPandas()
    offers = lists.merge(sample.train.rename(columns={"item": "own"})).merge(weights)
    strongest = offers.loc[offers.groupby(["user", "item"]).weight.idxmax()].dropna()
    assert len(strongest) == lists.because_of.count() > len(lists) / 2
    assert (strongest.own == strongest.because_of).all()


@pytest.mark.slow
def test_an_item_scores_lower_for_the_same_user_without_its_reason(spark, sample, model, lists):
    asked = lists[lists["rank"] == 3].dropna()[["user", "item", "because_of"]]
    theirs = sample.train.merge(asked.drop(columns="item"))
    copies = [theirs.assign(user=theirs.user + 1_000), theirs.query("item != because_of").eval("user = user + 2_000")]
    folded = model.foldIn(spark.createDataFrame(pd.concat(copies)[["user", "item"]]))
    scores = folded.recommend(200).toPandas().set_index(["user", "item"]).score
    before, after = (
        scores.reindex(zip(asked.user + n, asked["item"], strict=True), fill_value=-np.inf).to_numpy()
        for n in (1_000, 2_000)
    )
    assert len(asked) > 200 and (after < before).mean() > 0.9


@pytest.mark.slow
def test_the_lists_do_not_depend_on_the_blocks(sample, lists):
    other = SocialRanker(listIter=2, listRank=16, blocks=5, broadcastMegabytes=0).fit(sample.train_frame.drop("rating"))
    assert len(listed(other).merge(lists, on=["user", "rank", "item"])) > 0.99 * len(lists)


def test_an_earlier_model_must_have_the_same_rank(sample, model):
    with pytest.raises(InputError, match="has listRank 16, but listRank is 64"):
        Pipeline(stages=[SocialRanker().setInitialModel(model)]).fit(sample.train_frame.drop("rating"))


@pytest.mark.slow
def test_its_job_needs_no_trust_and_can_tune(sample, tmp_path):
    inputs = sample.save(tmp_path)
    asked = options(ratings=inputs["ratings"], feedback="implicit", output=tmp_path / "run")
    assert main(["social-ranker", *asked, "--set", "listIter=2", "trials=1"]) == 0
    ndcg = pd.read_parquet(tmp_path / "run/metrics").query("segment == 'all' and metric == 'ndcg'")
    assert list(ndcg.model) == ["social_ranker", "no_trust", "popularity"] and ndcg.value.argmin() == 2
    chosen = json.loads((tmp_path / "run/run.json").read_text())["ranker"]
    assert chosen["scorer"] == "logit" and 0.5 < chosen["candidate_recall"] < 1
    assert list(pd.read_parquet(tmp_path / "run/trials").metric) == ["ndcg"] * 2


def test_a_saved_estimator_still_takes_bare_events(sample, tmp_path):
    SocialRanker(listIter=1, listRank=8).save(str(tmp_path / "estimator"))
    events = sample.train_frame.where("user < 10").drop("rating")
    assert SocialRanker.load(str(tmp_path / "estimator")).fit(events).getFeedback() == "implicit"

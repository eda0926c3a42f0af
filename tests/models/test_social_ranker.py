"""`SocialRanker` on its own. The contract tests cover it with ratings and trust."""

import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from support import options

from socialrec_spark import InputError, SocialRanker, SocialRankerModel
from socialrec_spark.cli.main import main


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
    assert list(lists.columns) == ["user", "rank", "item", "score", "trusted_raters", "led_by"]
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
    assert list(pd.read_parquet(tmp_path / "run/trials").metric) == ["ndcg"] * 2


def test_a_saved_estimator_still_takes_bare_events(sample, tmp_path):
    SocialRanker(listIter=1, listRank=8).save(str(tmp_path / "estimator"))
    events = sample.train_frame.where("user < 10").drop("rating")
    assert SocialRanker.load(str(tmp_path / "estimator")).fit(events).getFeedback() == "implicit"

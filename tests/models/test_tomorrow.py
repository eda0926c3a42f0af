"""Time, the catalogue and stable lists, on ratings whose fashions are known."""

import numpy as np
import pandas as pd
import pytest
from support import fashions, frame, predictions

from socialrec_spark import InputError, SocialRanker, SocialRankerModel, TrustWMF
from socialrec_spark.pipeline.churn import churn

RATINGS, CATALOGUE = fashions()
TRAIN, TEST = RATINGS[:-500], RATINGS[-500:]
QUICK = {"listIter": 2, "listRank": 8}


def listed(model, top=5, **options):
    return model.recommend(top, **options).toPandas().sort_values(["user", "rank"], ignore_index=True)


def hits_of_rule(scores):
    """Of five items for each test user: the unrated ones with the highest of these scores."""
    offers = TEST[["user"]].drop_duplicates().merge(scores.nlargest(60).reset_index(), how="cross")
    unrated = offers.merge(TRAIN[["user", "item"]], how="left", indicator=True).query("_merge == 'left_only'")
    return len(unrated.groupby("user").head(5)[["user", "item"]].merge(TEST))


@pytest.fixture(scope="module")
def model(spark):
    return SocialRanker(**QUICK).setItems(spark.createDataFrame(CATALOGUE)).fit(frame(spark, TRAIN))


@pytest.fixture(scope="module")
def lists(model):
    return listed(model)


def test_lists_beat_recent_popularity_on_what_came_next(model, lists):
    days = (TRAIN.time.max() - TRAIN.time) / 86_400
    by_rule = [hits_of_rule((0.5 ** (days / life)).groupby(TRAIN["item"]).sum()) for life in (5, 25, 90, np.inf)]
    assert len(lists.merge(TEST)) > 1.1 * max(by_rule) and lists.merge(TRAIN).empty
    assert len(model.ranker_validation()["cuts"]) == 3 and lists.led_by.mode()[0] == "trending"


def test_unrated_items_are_listed_by_their_category(spark, model):
    new = CATALOGUE[~CATALOGUE["item"].isin(TRAIN["item"])]
    found = listed(model, 1, allowed=spark.createDataFrame(new))
    assert new.category.nunique() == 5 and set(found.user) == set(TRAIN.user)
    assert (found["item"] % 5 == found.user % 5).mean() > 0.9 and set(found.led_by) == {"category"}


def test_a_limit_for_each_category_holds_and_lists_stay_full(model, lists):
    def most_of_a_category(table):
        return table.groupby(["user", table["item"] % 5]).size().max()

    found = listed(model, maxPerCategory=1)
    assert most_of_a_category(found) == 1 < most_of_a_category(lists) and len(found) == len(lists)


@pytest.mark.slow
def test_wrong_dates_and_another_unit_of_time_leave_the_lists(spark, lists):
    wrong = pd.DataFrame({"user": range(900, 905), "item": 7, "rating": 3.0, "time": 4_000_000_000})
    other = pd.concat([TRAIN.assign(time=(TRAIN.time - 1_500_000_000) * 3), wrong])
    found = listed(SocialRanker(**QUICK).setItems(spark.createDataFrame(CATALOGUE)).fit(frame(spark, other)))
    assert len(found.merge(lists, on=["user", "item"])) > 0.9 * len(lists) and 7 not in set(found["item"])


@pytest.mark.slow
def test_times_and_the_catalogue_are_saved_and_serve_a_fold_in(spark, model, lists, tmp_path):
    model.save(str(tmp_path / "model"))
    loaded = SocialRankerModel.load(str(tmp_path / "model"))
    pd.testing.assert_frame_equal(listed(loaded), lists, atol=1e-5)
    new = TRAIN[TRAIN.user == 1].assign(user=999)
    for rows in (new, new.drop(columns="time")):
        found = listed(loaded.foldIn(spark.createDataFrame(rows)))
        pd.testing.assert_frame_equal(found[found.user != 999], lists, atol=1e-5)
        assert len(set(found["item"][found.user == 999]) & set(lists["item"][lists.user == 1])) >= 3


@pytest.mark.slow
def test_without_use_time_the_lists_are_those_of_no_times(spark):
    ignored = SocialRanker(**QUICK, useTime=False).fit(frame(spark, TRAIN))
    pd.testing.assert_frame_equal(listed(ignored), listed(SocialRanker(**QUICK).fit(frame(spark, TRAIN.iloc[:, :3]))))
    with pytest.raises(InputError, match="maxPerCategory needs categories"):
        ignored.recommend(maxPerCategory=2)


@pytest.mark.slow
def test_a_users_bias_follows_their_latest_ratings(spark):
    """docs/methods.md in pandas."""
    settings = {"trustWeight": 0, "neighbourWeight": 0, "rank": 0, "ratingMin": -9, "ratingMax": 9}
    ratings = frame(spark, TRAIN)
    plain, drifted = (predictions(TrustWMF(**settings, biasDrift=on).fit(ratings), ratings) for on in (False, True))
    ages = plain.time.max() - plain.time
    weights = 0.5 ** (ages / ages.quantile(0.05))
    sums = [
        values.groupby(plain.user).transform("sum") for values in (weights * (plain.rating - plain.prediction), weights)
    ]
    np.testing.assert_allclose(drifted.prediction - plain.prediction, sums[0] / (sums[1] + 20), atol=1e-3)


@pytest.mark.slow
def test_a_few_new_rows_and_ids_leave_the_lists_of_idle_users(spark, sample):
    """The new ids sort first, so they move every other id's position."""
    new = pd.DataFrame({"user": [-1, -1, -2], "item": [-1, 5, 9], "rating": 4.0})
    before, more = SocialRanker().fit(sample.train_frame), frame(spark, pd.concat([sample.train, new]))
    lists = before.recommend(10)
    for estimator, most in ((SocialRanker(), 0.08), (SocialRanker().setInitialModel(before), 0.04)):
        assert churn(lists, estimator.fit(more).recommend(10))[0] < most


def test_churn_worked_by_hand(spark):
    def lists(**items):
        rows = [(user, rank, item) for user, own in items.items() for rank, item in enumerate(own, 1)]
        return spark.createDataFrame(rows, "user string, rank int, item string")

    assert churn(lists(a="xyz", b="xy", gone="x"), lists(a="zxq", b="qxy", new="q")) == (2 / 5, 2)

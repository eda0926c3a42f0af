"""Lists, trust for newcomers, folding in, and going on from an earlier model."""

import numpy as np
import pandas as pd
import pytest
from support import predictions, rmse

from socialrec_spark import Blend, InfluenceMF, SocialRankerModel, TrustWMF, TrustWMFModel
from socialrec_spark.engine.solvers.factors import Scale
from socialrec_spark.features.factorisation import fit_biases
from socialrec_spark.features.neighbours import pseudo
from socialrec_spark.features.neighbours.cosine import similar_users
from socialrec_spark.features.neighbours.pseudo import find_pseudo_ratings
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.columns import cleaned
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.blend.profiles import Profiles
from socialrec_spark.pipeline.request import read_config
from socialrec_spark.progress import journal


@pytest.fixture(scope="module")
def model(sample):
    return TrustWMF(pagerankRounds=5, blocks=2).setTrust(sample.trust_frame).fit(sample.train_frame)


@pytest.fixture(scope="module")
def lists(model):
    return model.recommend(5).toPandas()


def test_everyone_gets_a_full_list_of_unrated_items(sample, lists):
    assert set(lists.user) == {*sample.train.user, *sample.trust.truster, *sample.trust.trustee}
    assert lists.merge(sample.train, on=["user", "item"]).empty and not lists.duplicated(["user", "item"]).any()
    ordered = lists.sort_values(["user", "rank"]).groupby("user")
    assert ordered["rank"].agg(tuple).eq([(1, 2, 3, 4, 5)] * ordered.ngroups).all()
    assert ordered.score.is_monotonic_decreasing.all()


def test_lists_beat_bestsellers(sample, lists):
    popular = sample.train["item"].value_counts().rename("n").reset_index()
    unrated = (
        lists[["user"]]
        .drop_duplicates()
        .merge(popular, how="cross")
        .merge(sample.train, how="left")
        .query("rating.isna()")
    )
    bestsellers = unrated.sort_values("n", ascending=False).groupby("user").head(5)
    ours, theirs = (len(table[["user", "item"]].merge(sample.test)) for table in (lists, bestsellers))
    assert ours > 1.1 * theirs


def test_reasons_count_trustees_and_name_them_only_on_request(sample, model, lists):
    neighbour_rows = (
        sample.trust.merge(sample.train, left_on="trustee", right_on="user")
        .groupby(["truster", "item"])
        .trustee.agg(sorted)
    )
    assert "trustees" not in lists.columns
    named = model.recommend(5, nameTrustees=True).toPandas()
    assert named.trusted_raters.sum() > 100
    for row in named.itertuples():
        expected = neighbour_rows.get((row.user, row.item), [])
        assert (row.trusted_raters, list([] if row.trustees is None else row.trustees)) == (len(expected), expected)


def test_filters_and_strangers(spark, model):
    users, allowed, blocked = (
        spark.createDataFrame([(k,) for k in ids], "id long") for ids in ([1, 2, 77777], range(60), [0, 47])
    )
    found = model.recommend(4, users, allowed, blocked, minRating=3.2).toPandas()
    assert found.groupby("user").size().to_dict() == {1: 4, 2: 4, 77777: 4}
    assert set(found["item"]) <= set(range(1, 60)) - {47}
    assert found.predicted_rating.min() >= 3.2
    assert set(found.led_by[found.user == 77777]) == {"popularity"}


def test_lists_come_in_mllibs_shape(sample, model, lists):
    (row,) = model.recommendForUserSubset(sample.train_frame.where("user = 1"), 5).collect()
    assert [entry.item for entry in row.recommendations] == list(lists[lists.user == 1].sort_values("rank")["item"])


@pytest.mark.slow
def test_with_implicit_feedback_a_rating_method_fits_a_ranker(sample, tmp_path):
    estimator = TrustWMF(feedback="implicit", listIter=2).setTrust(sample.trust_frame)
    estimator.fit(sample.train_frame.drop("rating")).save(str(tmp_path / "model"))
    model = TrustWMFModel.load(str(tmp_path / "model"))
    assert isinstance(model, SocialRankerModel)
    assert len(model.recommend(5).toPandas().merge(sample.test, on=["user", "item"])) > 150


def test_predictions_alone_do_not_pay_for_lists(sample):
    with journal() as kept:
        estimator = TrustWMF(maxIter=1, validationShare=0, trustWeight=0, neighbourWeight=0)
        model = estimator.fit(sample.train_frame)
        model.transform(sample.test_frame).count()
    assert "Factorisation" in kept.seconds and not {"Implicit factorisation", "List weights"} & set(kept.seconds)


@pytest.mark.slow
def test_a_user_without_ratings_is_predicted_from_their_trustees(sample):
    estimator = InfluenceMF(pagerankRounds=5).setTrust(sample.trust_frame)
    newcomers = sample.test_frame.where("user % 40 = 3")
    social, alone = (
        predictions(estimator.fit(sample.train_frame, changes), newcomers)
        for changes in ({}, {estimator.socialWeight: 0})
    )
    assert rmse(social) < 0.97 * rmse(alone)


@pytest.mark.slow
def test_the_papers_form_of_influence_mf_learns(sample):
    estimator = InfluenceMF(**read_config("influence_mf_paper") | {"pagerankRounds": 5, "maxIter": 15}).setTrust(
        sample.trust_frame
    )
    assert rmse(predictions(estimator.fit(sample.train_frame), sample.test_frame)) < 0.97 * sample.test.rating.std()


@pytest.mark.slow
def test_folded_in_users_do_nearly_as_well_as_after_retraining(sample, model):
    new, theirs = "user % 10 = 1", sample.test_frame.where("user % 10 = 1")
    edges = "truster % 10 = 1 OR trustee % 10 = 1"
    old = (
        TrustWMF(**dict(model.settings))
        .setTrust(sample.trust_frame.where(f"NOT ({edges})"))
        .fit(sample.train_frame.where(f"NOT {new}"))
    )
    folded = old.foldIn(sample.train_frame.where(new), sample.trust_frame.where(edges))
    before, after, retrained = (rmse(predictions(one, theirs)) for one in (old, folded, model))
    assert after < 0.93 * before and after < 1.03 * retrained  # the sample's items lose a tenth of their few raters
    untouched = sample.trust.query("truster % 10 == 1 or trustee % 10 == 1").to_numpy().ravel()
    first, second = (
        predictions(one, sample.test_frame).query(
            "user not in @untouched and user % 10 != 1", local_dict={"untouched": untouched}
        )
        for one in (old, folded)
    )
    assert len(first) > 100
    pd.testing.assert_frame_equal(first, second)


def test_a_few_users_get_the_same_lists_without_the_work_for_everyone(sample, model, lists, tmp_path):
    model.save(str(tmp_path / "model"))
    loaded = TrustWMFModel.load(str(tmp_path / "model"))
    listed = loaded.recommend(5, sample.train_frame.where("user % 100 = 17")).orderBy("user", "rank").toPandas()
    expected = lists.query("user % 100 == 17").sort_values(["user", "rank"], ignore_index=True)
    assert len(listed) == 20
    pd.testing.assert_frame_equal(listed, expected, check_dtype=False)  # pandas makes floats of ids among nulls
    for_everyone = [similar_users.known(one.training, one.settings, None) for one in (loaded, model)]
    assert for_everyone[0] is None and for_everyone[1] is not None


def test_fold_in_borrows_for_its_users_alone_what_training_would(sample, model):
    training, vocabulary = model.training, model.vocabulary
    only = vocabulary.flags(vocabulary.users, sample.train_frame.select("user").where("user % 10 = 1"))
    few, everyone = (
        vocabulary.decode(find_pseudo_ratings(training, model.settings, flags).entries(), pseudo.SCHEMA)
        .orderBy("user", "item")
        .toPandas()
        for flags in (only, None)
    )
    assert few.neighbours.any() and few.trustees.any()
    pd.testing.assert_frame_equal(few, everyone[everyone.user % 10 == 1].reset_index(drop=True))


@pytest.mark.slow
def test_training_goes_on_from_an_earlier_model_without_those_who_left(sample, model):
    ratings, trust = sample.train_frame.where("user != 8"), sample.trust_frame.where("truster != 8 AND trustee != 8")
    warm = TrustWMF(pagerankRounds=5, warmIter=1, pseudoIter=1).setTrust(trust).setInitialModel(model).fit(ratings)
    assert warm.getMaxIter() == 1 and warm.getFactorPenalty() == model.getFactorPenalty()
    assert rmse(predictions(warm, sample.test_frame)) < 1.01 * rmse(predictions(model, sample.test_frame))
    assert warm.vocabulary.users.frame.where("id = 8").count() == 0
    assert warm.inherits_other_ratings and not model.inherits_other_ratings


def test_quantiles_of_a_rating_distribution_worked_by_hand():
    levels, scale, chances = Levels.of(np.array([1.0, 2, 3])), Scale(2, 1, 1, 3), np.array([[0.2, 0.4, 0.4]])
    assert levels.quantile(chances, 0.5, scale, stepped=True) == [2]
    assert [levels.quantile(chances, share, scale)[0] for share in (0.05, 0.5, 0.7)] == pytest.approx([1, 2.25, 2.75])
    binned = Levels.of(np.arange(1000.0))
    assert not binned.exact and binned.values == pytest.approx(np.arange(49.5, 1000, 100))


def test_the_blends_profiles_match_pandas(sample):
    blend, table = Blend(blocks=3), sample.train.sort_values(["user", "item"], ignore_index=True)
    with cleaned(sample.train_frame, None, blend.columns, blend.settings) as inputs:
        training = prepare(inputs, blend.settings)
        pairs, levels = training.by_user, Levels.of(table.rating.to_numpy())
        described = Profiles.of(training, fit_biases(training), levels).at(pairs)
        parts = pairs.blocks.map(lambda block, own: block.entries() | own, described).collect()
    found = pd.concat(map(pd.DataFrame, parts)).sort_values(["row", "column"], ignore_index=True)
    by_user, items = found.groupby("row"), found.column
    others = (by_user.item_bias.transform("sum") - found.item_bias) / (by_user.row.transform("size") + 2)
    second_order = others.groupby(items).transform("sum") / (others.groupby(items).transform("size") + 1)
    np.testing.assert_allclose(found.item_company_bias, second_order, atol=1e-4)

    # Users are fitted last, so the chances summed over a busy user's ratings come close to their counts.
    top = len(levels.values) - 1
    counts = found.assign(seen=levels.place(table.rating) == top).groupby("row")[["seen", f"chance_{top}"]].sum()
    busy = counts[counts.seen >= 10]
    assert len(busy) > 10 and (busy[f"chance_{top}"] / busy.seen).between(0.75, 1.25).all()

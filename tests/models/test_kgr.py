"""KGR on Spark, against its test vector and against pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from socialrec_spark import KGR, InputError, KGRModel
from socialrec_spark.engine.matrix import concatenate
from socialrec_spark.evaluation.groups import RelevanceSettings, score_groups
from socialrec_spark.models.kgr.groups import Groups
from socialrec_spark.models.kgr.mapping import fit_mapping

PAIR = ["user", "item"]
RANDOM = np.random.default_rng(0)
ALL = pd.DataFrame(np.argwhere(RANDOM.random((14, 12)) < 0.6), columns=PAIR)
ALL["rating"] = RANDOM.integers(1, 6, len(ALL)).astype(float)
HELD = (RANDOM.random(len(ALL)) < 0.2) | (ALL.item >= 10)  # two items are new
TRAIN, TEST = ALL[~HELD], ALL[HELD]
MEMBERS = pd.DataFrame({"group": list("aaabbccd"), "user": [0, 1, 2, 2, 3, 4, 5, 99]})


def pooled(ratings):
    return MEMBERS.merge(ratings).groupby(["group", "item"]).rating.mean()


def entries(matrix):
    return pd.DataFrame(concatenate(matrix.entries().collect())).sort_values(["row", "column"])


def rows(table):
    return next(table.chunks()).collect()[0][1]


@pytest.fixture(scope="module")
def model(spark):
    estimator = KGR(shrinkage=0.5, blocks=2).setGroups(spark.createDataFrame(MEMBERS))
    return estimator.fit(spark.createDataFrame(TRAIN))


def test_the_test_vector(spark):
    cells = [(0, 0, 4.0), (0, 1, 3.0), (0, 2, 1.0), (1, 0, 3.0), (1, 1, 3.5), (2, 1, 2.0), (2, 2, 2.5)]
    form = {"variant": "kgr_item", "residuals": "additive", "degree": 2, "sigma": 0.5, "bound": 1, "shrinkage": 0}
    estimator = KGR(**form, solver="frank_wolfe", maxIter=20_000, tol=1e-7, maxGroupSize=1, blocks=2)
    fitted = estimator.fit(spark.createDataFrame(cells, [*PAIR, "rating"]))
    mapping = fitted.parameters
    support, kernel = entries(mapping.support), rows(mapping.kernel)
    close = {"abs": 1e-4}
    assert list(support.residual) == pytest.approx([0.5476, 0.2143, -0.7024, -1.0357, 0.131, -0.369, 1.2143], **close)
    assert [kernel[1, 2], kernel[1, 3], kernel[2, 3]] == pytest.approx([0.2328, 0.1467, 0.0005], **close)
    assert list(support.alpha) == pytest.approx([0.4738, 0.2779, 0.4927, 0.5262, 0.3453, 0.3767, 0.5073], **close)
    assert mapping.report["objective"] == pytest.approx(2.28455, **close)
    predicted = fitted.transform(spark.createDataFrame([(1, 2), (2, 0)], PAIR)).toPandas().sort_values("user")
    assert list(predicted.prediction) == pytest.approx([1.2525, 3.3934], **close)


@pytest.mark.parametrize(("variant", "exact"), [("hybrid_sum", True), ("hybrid_product", False)])
def test_hybrid_kernels_of_multiplicative_residuals(model, variant, exact):
    def kernel(ratings):
        logs = np.log(ratings.unstack().reindex(columns=range(10)))
        ratios = np.exp(logs.sub(logs.mean(axis=1), axis=0) - logs.mean() + logs.stack().mean()).fillna(0)
        return (1 - cdist(ratios.T, ratios.T, "cosine") / 2) ** 8

    form = {"variant": variant, "residuals": "multiplicative", "centreRatios": False, "beta": 0.3}
    settings = model.settings.replace(**form, exactColumns=100 * exact)
    found = rows(fit_mapping(model.training, settings).kernel)[1:]
    own, personal = kernel(pooled(TRAIN)), kernel(TRAIN.set_index(PAIR).rating)
    expected = 0.3 * own + 0.7 * personal if exact else own * personal
    np.testing.assert_allclose(found[:, 1:] if exact else found @ found.T, expected, atol=1e-5)


def test_groups_are_scored_on_held_out_ratings_alone(spark, model):
    predicted, measured = score_groups(model, spark.createDataFrame(TEST), RelevanceSettings())
    found = predicted.toPandas().set_index(["group", "item"]).sort_index()
    pd.testing.assert_series_equal(found.rating, pooled(TEST), check_dtype=False)
    assert found.prediction.between(1, 5).all() and (found.spread > 0).all()
    assert measured["groups"]["kgr"]["rmse"] == pytest.approx(((found.prediction - found.rating) ** 2).mean() ** 0.5)


@pytest.mark.slow
def test_a_person_gets_the_mean_of_their_groups_after_loading(spark, model, tmp_path):
    model.save(str(tmp_path / "model"))
    asked = spark.createDataFrame([("a", 3), ("b", 3), ("nobody", 3)], ["group", "item"])
    groups = model.transformGroups(asked).toPandas().set_index("group").prediction
    people = KGRModel.load(str(tmp_path / "model")).transform(spark.createDataFrame([(0, 3), (2, 3), (9, 3)], PAIR))
    assert groups.nunique() == 3
    assert model.transform(spark.createDataFrame([], "user long, item long")).collect() == []
    expected = {0: groups["a"], 2: (groups["a"] + groups["b"]) / 2, 9: groups["nobody"]}
    assert {row.user: row.prediction for row in people.collect()} == pytest.approx(expected)


def test_lists_hold_the_best_of_what_no_member_rated(model):
    lists = model.recommendForAllGroups(2).selectExpr("group", "inline(recommendations)").toPandas()
    unrated = (10 - pooled(TRAIN).groupby("group").size()).reindex(list("abcd"), fill_value=10)
    assert dict(lists.group.value_counts()) == dict(unrated[unrated > 0].clip(upper=2))
    assert lists.merge(pooled(TRAIN).reset_index()).empty
    np.testing.assert_allclose(lists.score, lists.item.map(TRAIN.item.value_counts()) * (lists.prediction - 1) / 4)
    assert all(mine.is_monotonic_decreasing for _, mine in lists.groupby("group").score)


def test_a_cap_keeps_the_owner_and_the_strongest_trust(spark, model):
    edges = spark.createDataFrame(
        [(0, 1, 0.2), (0, 2, 0.9), (0, 3, 0.5), (4, 0, 1.0)], "a long, b long, strength float"
    )
    groups = Groups.of_trust(model.vocabulary, model.vocabulary.pack_links(edges, "a", "b", "strength"), 0)
    found = {tuple(row) for row in groups.capped(3).frame().collect()}
    assert found == {(user, user) for user in [*range(14), 99]} | {(0, 2), (0, 3), (4, 0)}
    counts = TRAIN.user.value_counts()
    budget = int(len(TRAIN) + counts[[2, 3, 0]].sum())
    assert [groups.cap_for(model.training.user_counts, budget + more) for more in (0, counts[1])] == [3, 0]


def test_warm_starts_and_implicit_feedback_are_refused(spark, model):
    with pytest.raises(InputError, match="earlier model"):
        KGR().setInitialModel(model).fit(spark.createDataFrame(TRAIN))
    with pytest.raises(InputError, match="implicit"):
        KGR(feedback="implicit").fit(spark.createDataFrame(TRAIN))

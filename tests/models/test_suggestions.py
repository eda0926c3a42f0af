"""Similar items, people to trust, embeddings, and blocks for one user."""

import numpy as np
import pandas as pd
import pytest
from support import frame, options, predictions, read

from socialrec_spark import KGR, InputError, SocialRanker, SocialRankerModel, TrustWMF, open_run
from socialrec_spark.cli.main import main

QUICK = {"listIter": 2, "listRank": 8, "blocks": 3}


@pytest.fixture(scope="module")
def edges(sample):
    """Known edges, a few of them distrust; and hidden ones. The clique from 500 on is trusted by nobody else."""
    draws = np.random.default_rng(0).random(len(sample.trust))
    known = sample.trust.assign(strength=np.where(draws < 0.25, -1, 1))[draws > 0.15]
    clique = pd.DataFrame(
        [(one, other, 1) for one in range(500, 520) for other in (1, *range(500, 520))], columns=known.columns
    )
    return pd.concat([known, clique]), sample.trust[draws <= 0.15]


@pytest.fixture(scope="module")
def model(spark, sample, edges):
    return SocialRanker(**QUICK).setTrust(frame(spark, edges[0])).fit(sample.train_frame)


def test_similar_items_match_numpy(spark, sample, model):
    picks = np.zeros((400, 200))
    picks[sample.train.user, sample.train["item"]] = 1
    raters = picks.sum(axis=0)
    scores = (picks.T * np.maximum(picks.sum(axis=1), 1) ** -0.25) @ picks / np.sqrt(np.outer(raters, raters + 10))
    np.fill_diagonal(scores, 0)
    scores[:, :20] = 0
    found = model.similarItems(4, blocked=spark.range(20)).toPandas().sort_values(["item", "rank"])
    np.testing.assert_allclose(found.score, scores[found["item"], found.similar_item], rtol=1e-4)
    np.testing.assert_allclose(found.score, -np.sort(-scores)[:, :4].ravel(), rtol=1e-4)


def test_suggested_trustees_are_new_reputable_and_better_than_the_most_followed(model, edges):
    (known, hidden), found = edges, model.recommendTrustees(5).toPandas().rename(columns={"user": "truster"})
    assert set(found.groupby("truster")["rank"].agg(frozenset)) == {frozenset(range(1, 6))}
    assert found.merge(known).empty and (found.truster != found.trustee).all() and (found.trustee < 500).all()
    trust = known[known.strength > 0].query("truster != trustee")
    paths = trust.merge(trust, left_on="trustee", right_on="truster").value_counts(["truster_x", "trustee_y"])
    assert list(found.mutual) == [paths.get(pair, 0) for pair in zip(found.truster, found.trustee, strict=True)]
    assert (
        len(found.merge(hidden))
        > hidden.trustee.isin(trust[trust.truster < 500].trustee.value_counts().index[:5]).sum()
    )


@pytest.mark.slow
def test_distrust_is_saved_and_folded_in(spark, model, tmp_path):
    asking = spark.createDataFrame([(7,)], "user long")
    first, second = (row.trustee for row in model.recommendTrustees(2, asking).orderBy("rank").collect())
    model.foldIn(trust=spark.createDataFrame([(7, first, -1)], "truster long, trustee long, strength int")).save(
        str(tmp_path / "m")
    )
    loaded = SocialRankerModel.load(str(tmp_path / "m"))
    assert [row.trustee for row in loaded.recommendTrustees(1, asking).collect()] == [second]
    assert loaded.recommend(1).count() == model.recommend(1).count()


def test_embeddings_give_the_preferences(sample, model):
    users, items = (side.toPandas().set_index("id").features for side in (model.userEmbeddings, model.itemEmbeddings))
    found = predictions(model, sample.test_frame)
    products = np.einsum("ij,ij->i", np.stack(users[found.user]), np.stack(items[found["item"]]))
    np.testing.assert_allclose(found.prediction, products, atol=1e-5)


@pytest.mark.slow
def test_a_block_with_a_user_is_for_that_user_alone(spark, model):
    users = spark.createDataFrame([(5,), (6,), (9_001,), (9_002,)], "user long")

    def lists(blocked=None):
        found = model.recommend(4, users, blocked=blocked).toPandas().sort_values("rank")
        return found.groupby("user")["item"].agg(list)

    before = lists()
    rows = [(5, before[5][0]), (5, before[6][0]), (9_001, before[9_001][0]), (None, before[6][3])]
    after = lists(spark.createDataFrame(rows, "user long, item long"))
    assert after.map(len).eq(4).all() and before[6][0] in after[6] and before[9_002][0] in after[9_002]
    assert not any(item in after[user] for user, item in rows[:3]) and before[6][3] not in set(after.sum())
    with pytest.raises(InputError, match="No user is in both"):
        model.recommend(4, blocked=spark.createDataFrame([("nobody", 3)], "user string, item long"))


@pytest.mark.slow
@pytest.mark.parametrize("method", [TrustWMF, KGR])
def test_rating_models_answer_as_the_ranker_does(spark, sample, edges, model, method):
    other = method(**QUICK, maxIter=2).setTrust(frame(spark, edges[0])).fit(sample.train_frame)
    for ask in (lambda one: one.similarItems(2), lambda one: one.recommendTrustees(2), lambda one: one.itemEmbeddings):
        assert sorted(ask(other).collect()) == sorted(ask(model).collect())


@pytest.mark.slow
def test_a_job_writes_them_all_and_says_why_an_item_is_missing(spark, sample, tmp_path):
    rated = set(sample.train["item"][sample.train.user == 5])
    for_all, for_one, *others = (item for item in sample.train["item"].value_counts().index if item not in rated)
    (tmp_path / "blocked.csv").write_text(f"user,item\n,{for_all}\n5,{for_one}\n")
    asked = options(**sample.save(tmp_path), blocked=tmp_path / "blocked.csv", output=tmp_path / "run")
    assert (
        main(["trust-wmf", *asked, "--set", "listIter=2", "suggestTrustees=3", "embeddings=true", "similarItems=2"])
        == 0
    )
    run, lists = open_run(spark, tmp_path / "run"), read(tmp_path / "run", "recommendations")
    assert for_all not in set(lists["item"]) and 5 not in set(lists.user[lists["item"] == for_one]) != set()
    assert (run.similar_items.count(), run.suggested_trustees.count(), run.embeddings_items.count()) == (
        400,
        1_200,
        200,
    )
    assert run.similar_items.where(f"similar_item = {for_all}").isEmpty()
    assert list(pd.read_parquet(tmp_path / "run/embeddings/users").columns) == ["id", "features"]

    own = lists[lists.user == 5].sort_values("rank")["item"]
    cases = {
        for_all: "blocked for everyone",
        for_one: "blocked for this user",
        min(rated): "rated it already",
        own.iloc[1]: "in place 2",
        9_999: "does not know it",
        next(item for item in others if item not in set(own)): r"puts it in place \d\d|too low",
    }
    for item, reason in cases.items():
        assert run.explain(5, item)["why_not"].reason.str.contains(reason).all(), reason

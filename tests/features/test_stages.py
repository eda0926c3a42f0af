"""The shared stages on real Spark and GraphFrames, beside NetworkX and pandas."""

from contextlib import ExitStack

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import socialrec_spark as socialrec
from socialrec_spark.features.graph import pagerank, trust_graph
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.columns import ColumnSettings, cleaned
from socialrec_spark.models.trust_wmf import TrustWMFSettings
from socialrec_spark.progress import journal


def networkx_ranks(trust, users, weight=None):
    graph = nx.from_pandas_edgelist(trust, "truster", "trustee", edge_attr=weight, create_using=nx.DiGraph)
    graph.add_nodes_from(users)
    return pd.Series(nx.pagerank(graph, tol=1e-13, max_iter=500, weight=weight))


def pandas_neighbours(ratings, limit=30):
    centred = ratings.assign(
        x=ratings.rating.astype(float) - ratings.rating.astype(float).groupby(ratings.user).transform("mean")
    )
    pairs = centred.merge(centred.rename(columns={"user": "neighbour", "x": "y"}), on="item").query("user != neighbour")
    sums = pairs.eval("xy = x * y \n xx = x * x \n yy = y * y \n overlap = 1").groupby(["user", "neighbour"]).sum()
    found = sums.assign(similarity=(sums.xy / np.sqrt(sums.xx * sums.yy)).round(9)).query(
        "overlap > 3 and similarity > 0.5"
    )
    ranked = found.reset_index().sort_values(["user", "similarity", "neighbour"], ascending=[True, False, True])
    return ranked.groupby("user").head(limit)[["user", "neighbour", "similarity", "overlap"]]


def same(found, expected, keys, **tolerance):
    ordered = [table.sort_values(keys).reset_index(drop=True) for table in (found, expected[found.columns])]
    pd.testing.assert_frame_equal(*ordered, check_dtype=False, **tolerance)


def test_influence_is_textbook_pagerank_whatever_the_noise(spark, sample):
    noisy = pd.concat([sample.trust, sample.trust.head(50), pd.DataFrame({"truster": [1], "trustee": [1]})])
    ratings = pd.concat([sample.train, pd.DataFrame({"user": [9999], "item": [1], "rating": [3.0]})])
    found = (
        socialrec.influence(spark.createDataFrame(noisy), spark.createDataFrame(ratings))
        .toPandas()
        .set_index("user")
        .pagerank
    )
    assert found.sub(networkx_ranks(sample.trust, ratings.user), fill_value=1).abs().sum() < 1e-4


@pytest.mark.slow
def test_weighted_influence_follows_strengths(spark):
    trust = pd.DataFrame({"truster": [*"aabcd"], "trustee": [*"bccae"], "strength": [9.0, 1, 2, 5, 3]})
    found = socialrec.influence(
        spark.createDataFrame(trust), weightedTrust=True, damping=0.5, pagerankRounds=14
    ).toPandas()
    graph = nx.from_pandas_edgelist(trust, "truster", "trustee", "strength", nx.DiGraph)
    assert dict(found.to_numpy()) == pytest.approx(nx.pagerank(graph, 0.5, tol=1e-12, weight="strength"), abs=1e-4)


@pytest.mark.slow
def test_a_graph_that_outgrows_memory_takes_the_route_that_spills(spark, monkeypatch):
    assert pagerank.fits_graphx(spark, 50_000, 500_000) and not pagerank.fits_graphx(spark, 5_000_000, 50_000_000)
    monkeypatch.setattr(pagerank, "_BYTES_PER_EDGE", 10**12)
    monkeypatch.delattr(pagerank, "by_graphx")
    trust = pd.DataFrame({"truster": [*"aabc"], "trustee": [*"bccd"], "strength": [9.0, 1, 2, 5]})
    found = socialrec.influence(spark.createDataFrame(trust), pagerankRounds=4).toPandas().set_index("user").pagerank
    assert found.sub(networkx_ranks(trust, [])).abs().sum() < 1e-5  # unweighted, whatever the strengths


def test_neighbours_match_pandas(sample):
    found = socialrec.pearson_neighbours(sample.train_frame, neighbours=5, blocks=3).toPandas()
    assert len(found) > 500
    same(found, pandas_neighbours(sample.train, 5), ["user", "neighbour"])


def test_repeated_ratings_are_settled_before_the_search(sample):
    found = socialrec.pearson_neighbours(sample.train_frame.union(sample.train_frame.limit(2000))).toPandas()
    same(found, pandas_neighbours(sample.train), ["user", "neighbour"])


def test_past_the_budget_quiet_pairs_are_left_out_and_the_recall_is_measured(sample, caplog):
    pairs = (sample.train.groupby("item").size() ** 2).sum()
    with journal() as kept:
        found = socialrec.pearson_neighbours(sample.train_frame, pairBudget=int(pairs * 0.4), blocks=3).toPandas()
    noted, exact = kept.notes["pearson_pairs"], pandas_neighbours(sample.train)
    assert noted["exact"] == pairs and 0.3 * pairs < noted["compared"] <= 0.4 * pairs
    # So few users are all in the sample.
    assert noted["recall"] == pytest.approx(len(exact.merge(found, on=["user", "neighbour"])) / len(exact))
    assert 0.5 < noted["recall"] < 0.9 and "Raise pairBudget" in caplog.text
    every = pandas_neighbours(sample.train, 10**6)
    same(found, every.merge(found[["user", "neighbour"]]), ["user", "neighbour"])  # no similarity is approximate


@pytest.mark.parametrize("weighted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_pagerank_goes_on_from_earlier_ranks_as_far_as_the_graph_has_changed(spark, sample, weighted):
    settings = TrustWMFSettings(weightedTrust=weighted, damping=0.6, pagerankRounds=20)
    trust = sample.trust.assign(strength=1.0 + weighted * (sample.trust.trustee % 3))

    def ranked(edges):
        graph = nx.from_pandas_edgelist(edges, "truster", "trustee", "strength", nx.DiGraph)
        graph.add_nodes_from(sample.train.user)
        return pd.Series(nx.pagerank(graph, 0.6, tol=1e-13, weight="strength"))

    with cleaned(sample.train_frame, spark.createDataFrame(trust), ColumnSettings(), settings) as inputs:
        graph = prepare(inputs, settings).graph
    for earlier, rounds in ((trust, [0]), (trust.iloc[3:], range(5, 15))):
        given = spark.createDataFrame(ranked(earlier).rename_axis("user").reset_index(name="pagerank"))
        graph.earlier_ranks = graph.table_of(given)
        with journal() as kept, ExitStack() as caches:
            found = graph.ranks(settings, caches).toPandas().set_index("user").pagerank
        assert kept.notes["pagerank"]["rounds"] in rounds
        assert ranked(earlier).sub(ranked(trust)).abs().sum() <= kept.notes["pagerank"]["earlier_error"] + 1e-9
        assert found.sub(ranked(trust)).abs().sum() < 0.6**20


@pytest.mark.slow
def test_a_large_graph_stops_once_its_measured_error_is_small_enough(sample, monkeypatch):
    monkeypatch.setattr(trust_graph, "_MANY_EDGES", 1)
    with journal() as kept:
        found = socialrec.influence(sample.trust_frame).toPandas().set_index("user").pagerank
    assert kept.notes["pagerank"]["rounds"] < 25
    assert found.sub(networkx_ranks(sample.trust, [])).abs().sum() < 0.85**50


@pytest.mark.medium
def test_pseudo_ratings_match_pandas(sample):
    settings = {"maxPseudoRatings": 0, "maxPseudoWeight": 0, "influenceExponent": 1, "blocks": 3}
    found = socialrec.pseudo_ratings(sample.train_frame, sample.trust_frame, **settings).toPandas()

    def pooled(links, source, name, count):
        neighbour_rows = links.merge(sample.train.rename(columns={"user": source}), on=source)
        sums = (
            neighbour_rows.eval("total = link * rating")
            .groupby(["user", "item"])
            .agg(total=("total", "sum"), link=("link", "sum"), n=("link", "size"))
        )
        return pd.DataFrame({name: sums.total / sums.link, count: sums.n})

    trust = sample.trust.rename(columns={"truster": "user"})
    trust = trust.assign(link=trust.trustee.map(networkx_ranks(sample.trust, sample.train.user)))
    similar = pandas_neighbours(sample.train).rename(columns={"similarity": "link"})
    both = pooled(trust, "trustee", "trust_rating", "trustees").join(
        pooled(similar, "neighbour", "neighbour_rating", "neighbours"), how="outer"
    )
    both = both.drop(pd.MultiIndex.from_frame(sample.train[["user", "item"]]), errors="ignore").fillna(
        {"trustees": 0, "neighbours": 0}
    )
    a = np.where(both.trustees == 0, 1, np.minimum(both.neighbours / 5, 1))
    both["rating"], both["weight"] = (
        (1 - a) * both.trust_rating.fillna(0) + a * both.neighbour_rating.fillna(0),
        (1 - a) * 0.2 + a * 0.1,
    )
    same(found, both.reset_index(), ["user", "item"], atol=1e-3)


def test_caps_bound_each_users_pseudo_ratings(sample):
    settings = {"maxPseudoRatings": 7, "maxPseudoWeight": 0.5, "influenceExponent": 0}
    per_user = (
        socialrec.pseudo_ratings(sample.train_frame, sample.trust_frame, **settings).toPandas().groupby("user").weight
    )
    assert per_user.size().max() == 7
    assert per_user.sum().max() == pytest.approx(0.5)


@pytest.mark.parametrize(("printed", "expected"), [(False, 3.0), (True, 2.0)])
def test_trust_group_rating_worked_by_hand(spark, printed, expected):
    ratings = spark.createDataFrame(
        [("b", "x", 4.0), ("c", "x", 2.0), ("d", "y", 5.0), ("a", "y", 1.0)], "user string, item string, rating double"
    )
    trust = spark.createDataFrame([("a", "b"), ("a", "c"), ("a", "d")], "truster string, trustee string")
    found = socialrec.trust_group_ratings(ratings, trust, influenceExponent=0, divideByAllTrustees=printed).collect()
    assert [tuple(row) for row in found] == [("a", "x", pytest.approx(expected), 2)]


def test_a_hopeless_configuration_is_refused_by_name(sample):
    with pytest.raises(socialrec.InputError, match=r"taskMegabytes = 1\. Raise blocks"):
        socialrec.TrustWMF(blocks=1, taskMegabytes=1).setTrust(sample.trust_frame).fit(sample.train_frame)

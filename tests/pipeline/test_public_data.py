"""Default settings on the public data sets, as their files come."""

import networkx as nx
import pandas as pd
import pytest

from socialrec_spark import new_run, read_inputs

pytestmark = pytest.mark.slow


def test_on_epinions_trust_helps_and_influence_is_networkxs(spark, public_data, tmp_path):
    paths = {name: public_data / f"epinions/{name}_data.txt.bz2" for name in ("ratings", "trust")}
    run = new_run(spark, "trust-wmf", tmp_path / "run", **paths)
    ours, twin, biases, popular = (run.results.loc[name] for name in ("trust_wmf", "no_trust", "biases", "popularity"))
    assert ours.RMSE < twin.RMSE < biases.RMSE < 1.05 and ours["cold users' RMSE"] < twin["cold users' RMSE"]
    assert ours.NDCG > twin.NDCG > 2 * popular.NDCG

    ratings, trust = (table.toPandas() for table in read_inputs(spark, **paths))
    graph = nx.from_pandas_edgelist(trust, "truster", "trustee", create_using=nx.DiGraph)
    graph.add_nodes_from(ratings.user)
    expected = pd.Series(nx.pagerank(graph, tol=1e-13, max_iter=500))
    assert run.influence.toPandas().set_index("user").pagerank.sub(expected, fill_value=1).abs().sum() < 1e-4

"""The kernels behind lists, beside SciPy, NumPy and LightGBM."""

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from support import rows_of

from socialrec_spark.kernels.forest import forest_sums, nodes_of, trees_by_output
from socialrec_spark.kernels.neighbour_ridge import link_weights
from socialrec_spark.kernels.products import products_at
from socialrec_spark.kernels.sparse import SparseRows
from socialrec_spark.models.social_ranker.forest import Forest

seeds = st.integers(0, 2**32 - 1)


def sparse(random, *shape):
    dense = (random.random(shape) * (random.random(shape) < 0.5)).astype(np.float32)
    return dense, rows_of(dense, dense > 0)


@given(seeds)
def test_link_weights_converge_to_the_non_negative_ridge(seed):
    random = np.random.default_rng(seed)
    (targets, own), (linked, links), (others, rows) = (sparse(random, *shape) for shape in ((6, 15), (6, 8), (8, 15)))
    penalties = 0.5 + random.random(6)
    found = link_weights(own, links, rows, penalties, np.full(6, 999), sweeps=200)
    for row, chosen in enumerate(linked > 0):
        if chosen.any():
            design = np.vstack([others[chosen].T, np.sqrt(penalties[row]) * np.eye(chosen.sum())])
            expected = nnls(design, np.pad(targets[row], (0, chosen.sum())))[0]
            np.testing.assert_allclose(found[links.indptr[row] : links.indptr[row + 1]], expected, atol=1e-4)


def test_a_link_past_the_budget_is_passed_over_for_weaker_ones_that_fit():
    others = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 0], [0, 0, 0, 0, 0, 1]], np.float32)
    links = SparseRows(np.array([0, 3]), np.arange(3, dtype=np.int32), np.array([0.9, 0.5, 0.1], np.float32))
    target = rows_of(np.ones((1, 6), np.float32), np.ones((1, 6), bool))
    found = link_weights(target, links, rows_of(others, others > 0), np.ones(1), np.array([4]))
    assert found == pytest.approx([2 / 3, 0, 1 / 2])


@given(seeds)
def test_products_at_chosen_entries_match_the_dense_product(seed):
    random = np.random.default_rng(seed)
    (left, links), (right, rows), (asked, wanted) = (sparse(random, *shape) for shape in ((7, 5), (5, 9), (7, 9)))
    two_columns = links.with_values(np.column_stack([links.values, links.values**2]))
    totals, strongest = products_at(two_columns, rows, wanted, find_strongest=True)
    np.testing.assert_allclose(totals.T, [(left @ right)[asked > 0], (left**2 @ right)[asked > 0]], rtol=1e-5)
    terms = (left[:, None, :] * right.T)[asked > 0]
    expected = np.where(terms.any(axis=1), terms.argmax(axis=1), -1)
    assert np.append(links.indices, -1)[strongest].tolist() == expected.tolist()


def test_a_forest_predicts_what_lightgbm_does():
    random = np.random.default_rng(0)
    table = random.random((1_000, 5), np.float32).round(1)
    labels = table[:, 0] * table[:, 1] + (table[:, 2] > 0.5)
    boosters = [
        lightgbm.train({"max_depth": 4, "num_leaves": leaves, "verbosity": -1}, lightgbm.Dataset(table, labels), 9)
        for leaves in (5, 16)
    ]
    forest = Forest.mean([Forest.of(booster.model_to_string()) for booster in boosters])
    np.testing.assert_allclose(forest.predict(table), np.mean([one.predict(table) for one in boosters], 0), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"num_leaves": 2}, {"num_leaves": 40}, {"min_data_in_leaf": 2_000}, {"objective": "multiclass", "num_class": 3}],
    ids=["stumps", "deep", "no split", "three outputs"],
)
def test_trees_of_any_shape_sum_to_what_lightgbm_does(settings):
    table = np.random.default_rng(0).normal(size=(1_001, 5)).astype(np.float32).round(1)
    labels = (table[:, 0] * table[:, 1] > 0) + 1.0 * (table[:, 2] > 0.5)
    booster = lightgbm.train({"min_data_in_leaf": 2, "verbosity": -1} | settings, lightgbm.Dataset(table, labels), 7)
    outputs = trees_by_output(booster.model_to_string())
    sums = np.column_stack([forest_sums(table, nodes_of(trees, np.float64)) for trees in outputs])
    np.testing.assert_allclose(sums.squeeze(), booster.predict(table, raw_score=True), rtol=1e-12)

"""Each compiled kernel beside plain NumPy."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from support import ROOT, rows_of

from socialrec_spark.engine.matrix import Block
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.nonnegative import solve_nonnegative
from socialrec_spark.kernels.pooling import pool, weighted_means
from socialrec_spark.kernels.ridge import solve_implicit, solve_rows
from socialrec_spark.kernels.scoring import keep_highest
from socialrec_spark.kernels.sgd import descend
from socialrec_spark.kernels.simd import padded
from socialrec_spark.kernels.similarity import deviations, most_similar, pair_similarity
from socialrec_spark.kernels.sparse import rank_in_row

seeds = st.integers(0, 2**32 - 1)


def ratings(seed, shape=(12, 9), density=0.6):
    random = np.random.default_rng(seed)
    return random, random.integers(1, 6, shape).astype(np.float32), random.random(shape) < density


@given(seeds, st.sampled_from([0, 3, 10]))
def test_ridge_step_solves_the_normal_equations(seed, rank):
    random, dense, mask = ratings(seed)
    weights = random.random(dense.shape, np.float32)
    other, start, centres = (random.normal(size=(n, rank + 1)).astype(np.float32) for n in (9, 12, 12))
    penalties = random.uniform(0.5, 3, (12, 2))
    solved = solve_rows(*rows_of(dense, mask), weights[mask], other, start, penalties, 40, centres)
    for row, seen in enumerate(mask):
        design = np.column_stack([np.ones(9), other[:, 1:]])[seen]
        ridge, weighted = np.diag([penalties[row, 0]] + [penalties[row, 1]] * rank), design.T * weights[row, seen]
        expected = np.linalg.solve(
            weighted @ design + ridge, weighted @ (dense[row] - other[:, 0])[seen] + ridge @ centres[row]
        )
        np.testing.assert_allclose(solved[row], expected, atol=2e-4)


@given(seeds)
def test_implicit_step_counts_every_zero(seed):
    random, dense, mask = ratings(seed)
    other, start = (random.normal(size=(n, 4)).astype(np.float32) for n in (9, 12))
    indptr, indices, extra = rows_of(dense, mask)
    own = random.uniform(0, 3, len(mask)) * (seed % 2)
    solved = solve_implicit(
        indptr, indices, 1 + 1 / extra, extra, other, start, other.T @ other, 0.7, 20, own if own.any() else None
    )
    for row, seen in enumerate(mask):
        weighted = other.T * np.where(seen, dense[row] + 1, 1)
        np.testing.assert_allclose(
            solved[row], np.linalg.solve(weighted @ other + (0.7 + own[row]) * np.eye(4), weighted @ seen), atol=1e-4
        )


@given(seeds, st.booleans())
def test_nonnegative_step_matches_scipy(seed, has_gram):
    random, dense, mask = ratings(seed)
    other, start = (random.normal(size=(n, 4)).astype(np.float32) for n in (9, 12))
    indptr, indices, targets = rows_of(dense, mask)
    weights, gram = random.uniform(0.5, 2, len(indices)), other.T @ other if has_gram else None
    solved = solve_nonnegative(indptr, indices, targets, weights, other, start, np.tile([2.0, 1.0], (12, 1)), 500, gram)
    for row in np.flatnonzero(mask.any(axis=1)):
        span = slice(indptr[row], indptr[row + 1])
        design, wanted, roots = other[indices[span]].copy(), targets[span], np.sqrt(weights[span])
        if not has_gram:
            wanted, design[:, 0] = wanted - design[:, 0], 1
        left = np.vstack([design * roots[:, None], np.diag(np.sqrt([2, 1, 1, 1])), other * has_gram])
        floors = [0 if has_gram else -np.inf, 0, 0, 0]
        expected = lsq_linear(left, np.pad(wanted * roots, (0, 13)), (floors, np.inf), method="bvls").x
        np.testing.assert_allclose(solved[row], expected, atol=5e-3)


@pytest.mark.parametrize("pseudo", [False, True])
def test_sgd_steps_along_half_the_gradient(pseudo):
    random = np.random.default_rng(1)
    user, item = random.normal(size=(2, 1, 4)).astype(np.float32)
    rates = np.array([[0.02, 0.02, 0.005, 0.5], [0.005, 0.005, 0.01, 0.3]], np.float32)
    step, _, on_bias, on_factors = rates[int(pseudo)]
    weight, share = 0.2 if pseudo else 1.0, np.array([[0.3, 0.7]], np.float32)

    def loss(x):
        p, q = x[:4], x[4:]
        biases, factors = p[0] ** 2 + q[0] ** 2, p[1:] @ p[1:] + q[1:] @ q[1:]
        fit = weight * (1.5 - p[0] - q[0] - p[1:] @ q[1:]) ** 2
        return fit + (on_bias + weight * 0.3) * biases + (on_factors + weight * 0.7) * factors

    before = np.r_[user[0], item[0]].astype(float)
    gradient = [(loss(before + nudge) - loss(before - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(8)]
    first = np.zeros(1, np.int32)
    entry = first, first, np.float32([1.5]), np.float32([weight]), np.array([pseudo])
    descend(np.arange(1), *entry, rates, user, item, share, share)
    np.testing.assert_allclose(np.r_[user[0], item[0]], before - step * np.array(gradient) / 2, atol=1e-6)


def pearson(dense, mask):
    centred = np.where(
        mask, dense - (dense * mask).sum(1, keepdims=True, dtype=float) / np.maximum(mask.sum(1, keepdims=True), 1), 0
    )
    lengths = np.sqrt((centred**2 @ mask.T) * (mask @ (centred**2).T))
    return np.divide(centred @ centred.T, lengths, out=np.zeros_like(lengths), where=lengths > 0), centred


@given(seeds, st.integers(0, 4), st.sampled_from([-0.5, 0.0, 0.5]), st.integers(1, 5))
def test_neighbours_are_the_best_above_both_thresholds(seed, min_overlap, min_similarity, limit):
    _, dense, mask = ratings(seed)
    dense[0] = 3  # no variance
    similarity, centred = pearson(dense, mask)
    overlap, mine = mask.astype(int) @ mask.T, rows_of(dense, mask)
    mine = mine._replace(values=deviations(mine.indptr, mine.values))
    found = most_similar(
        np.arange(12, dtype=np.int32),
        mine,
        rows_of(centred.T, mask.T),
        mask.sum(0)[mine.indices],
        limit,
        min_overlap,
        min_similarity,
    )
    similarity = similarity.round(9)
    expected = set()
    for u in range(12):
        eligible = [
            v for v in range(12) if v != u and overlap[u, v] > min_overlap and similarity[u, v] > min_similarity
        ]
        expected |= {
            (u, v, similarity[u, v], overlap[u, v]) for v in sorted(eligible, key=lambda v: -similarity[u, v])[:limit]
        }
    assert set(zip(*found, strict=True)) == expected
    everyone = rows_of(np.zeros((12, 12), np.int32), np.ones((12, 12), bool))
    np.testing.assert_allclose(pair_similarity(everyone, mine, mine).reshape(12, 12), similarity, atol=1e-6)


def test_a_rating_equal_to_the_mean_deviates_by_nothing():
    assert deviations(np.array([0, 3]), np.float32([3.2, 3.3, 3.4]))[1] == 0


@given(seeds, st.integers(1, 9))
def test_pooling_keeps_the_unrated_items_with_most_raters(seed, limit):
    random, dense, mask = ratings(seed, density=0.4)
    weights, linked = random.uniform(0.1, 1, (12, 12)).astype(np.float32), random.random((12, 12)) < 0.3
    neighbour_rows = rows_of(dense, mask)
    pooled = pool(
        np.arange(12, dtype=np.int32), rows_of(weights, linked), neighbour_rows, limit, excluded=neighbour_rows
    )
    raters = (linked.astype(int) @ mask) * ~mask
    for user in range(12):
        mine = slice(*pooled.indptr[user : user + 2])
        items, own = pooled.indices[mine], weights[user] * linked[user]
        assert sorted(raters[user, items]) == sorted(raters[user][raters[user] > 0])[-limit:]
        assert len(set(items)) == len(items)
        np.testing.assert_allclose(
            weighted_means(pooled)[mine, 0], (own @ (dense * mask))[items] / (own @ mask)[items], rtol=1e-5
        )


@given(seeds, st.integers(1, 12))
def test_top_items_equal_a_full_sort(seed, count):
    random = np.random.default_rng(seed)
    users = random.integers(-3, 4, (20, 3)).astype(np.float32)  # whole numbers, so that scores tie exactly
    items, seen = random.integers(-9, 10, (1500, 3)).astype(np.float32), random.random((20, 1500)) < 0.3
    scores, found = np.full((20, count), -np.inf, np.float32), np.zeros((20, count), np.int32)
    keep_highest(scores, found, users, np.arange(1500, dtype=np.int32), items, rows_of(seen, seen))
    expected = np.argsort(-np.where(seen, -np.inf, users @ items.T), kind="stable")[:, :count]
    np.testing.assert_array_equal(np.sort(found), np.sort(expected))


@given(seeds)
def test_packing_sorts_entries_and_loses_none(seed):
    random, dense, mask = ratings(seed)
    rows, columns = random.permutation(np.argwhere(mask)).astype(np.int32).T
    block = Block.pack(
        np.arange(1, 36, 3, dtype=np.int32),
        3,
        {"row": rows * 3 + 1, "column": columns * 5, "rating": dense[rows, columns]},
    )
    np.testing.assert_array_equal(np.column_stack([block.row_ids // 3, block.column_ids // 5]), np.argwhere(mask))
    np.testing.assert_array_equal(block["rating"], dense[mask])
    np.testing.assert_array_equal(block.keep(block["rating"] > 3).has(block), dense[mask] > 3)


@given(st.lists(st.lists(st.floats(-9, 9, width=32), max_size=6), max_size=5))
def test_places_rank_each_row(rows):
    indptr = np.cumsum([0, *map(len, rows)])
    expected = [sorted(range(len(row)), key=lambda k: -row[k]).index(k) + 1 for row in rows for k in range(len(row))]
    assert rank_in_row(indptr, -np.array([score for row in rows for score in row])).tolist() == expected


def test_draws_are_uniform_and_depend_on_the_seed():
    drawn = uniform(-5, np.arange(300)[:, None], np.arange(300))
    assert np.abs(np.histogram(drawn, 10, (0, 1))[0] / 9000 - 1).max() < 0.05
    assert abs(np.corrcoef(drawn.ravel(), uniform(6, np.arange(300)[:, None], np.arange(300)).ravel())[0, 1]) < 0.02


def test_kernels_run_from_a_zip_with_nowhere_to_cache(tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for path in [ROOT / "socialrec_spark/__init__.py", *(ROOT / "socialrec_spark/kernels").glob("*.py")]:
            archive.write(path, path.relative_to(ROOT))
    nowhere = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "code.zip" / "a file is no folder")
    )
    script = "import numpy, socialrec_spark.kernels.sparse as s; print(s.__file__, s.group(numpy.array([1, 0]), 2)[1])"
    environment = os.environ | nowhere | {"PYTHONPATH": str(tmp_path / "code.zip")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path)) and done.stdout.endswith("[1 0]\n"), done.stderr


@given(seeds, st.integers(0, 5))
def test_pooling_gives_the_wanted_items_and_then_the_highest_totals(seed, limit):
    random, dense, mask = ratings(seed, density=0.4)
    weights, linked = random.integers(-3, 4, (12, 12)).astype(np.float32), random.random((12, 12)) < 0.3
    dense, wanted = np.rint(dense), random.random(mask.shape) < 0.2  # whole numbers, so that totals tie exactly
    links, neighbour_rows = rows_of(weights, linked), rows_of(dense, mask)
    pooled = pool(
        np.arange(12, dtype=np.int32),
        links,
        neighbour_rows,
        limit,
        wanted=rows_of(dense, wanted),
        by_total=np.ones(1),
    )
    totals, reached = (weights * linked) @ (dense * mask), linked @ mask
    for user in range(12):
        mine, first = slice(*pooled.indptr[user : user + 2]), np.flatnonzero(wanted[user]).tolist()
        best = sorted(np.flatnonzero(reached[user] & ~wanted[user]), key=lambda item: -totals[user, item])[:limit]
        items = pooled.indices[mine].tolist()
        assert items[: len(first)] == first and sorted(items[len(first) :]) == sorted(best)
        np.testing.assert_array_equal(pooled.values["total"][mine, 0], totals[user, items])


@given(st.integers(1, 3_000), st.integers(1, 70))
def test_padded_rows_start_on_a_cache_line_and_end_in_zeros(count, width):
    rows = np.arange(count * width, dtype=np.float32).reshape(count, width)
    wide = padded(rows)
    assert wide.ctypes.data % 64 == 0 and wide.flags.c_contiguous
    np.testing.assert_array_equal(wide, np.pad(rows, ((0, 0), (0, -width % 8))))

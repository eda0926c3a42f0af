"""The distributed solvers beside dense NumPy."""

import gc
import time
from itertools import islice

import numpy as np
import pytest
from support import jobs_of, predictions, rmse

from socialrec_spark import InputError, TrustWMF, WeightedALS
from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.resources import CachedFrame, release_unused
from socialrec_spark.engine.solvers.als import Als
from socialrec_spark.engine.solvers.factors import Factors, Penalties, Ratings, Scale
from socialrec_spark.engine.solvers.logistic import PaperLoss
from socialrec_spark.engine.solvers.sgd import Sgd
from socialrec_spark.engine.solvers.stopping import best_of, early_stopped, run_for
from socialrec_spark.engine.vector_table import compute_table
from socialrec_spark.engine.vocabulary import IdHashes
from socialrec_spark.pipeline.request import read_config
from socialrec_spark.spark.session import checkpoints_in

USERS, ITEMS, SCALE = 14, 11, Scale(3.0, 1.0, 1.0, 5.0)
PENALTIES = Penalties(user=(2, 3), item=(1, 4), per_real=(0.05, 0.5), per_pseudo=(0.01, 0.2))
RANDOM = np.random.default_rng(3)
MASK, DENSE = RANDOM.random((USERS, ITEMS)) < 0.5, RANDOM.integers(1, 6, (USERS, ITEMS)).astype(np.float32)
PSEUDO = RANDOM.random((USERS, ITEMS)) < 0.4
WEIGHT = np.where(PSEUDO, 0.2, 1).astype(np.float32)
P, Q = (RANDOM.normal(0, 0.5, (size, 4)).astype(np.float32) for size in (USERS, ITEMS))


def matrix(partitioning, mask, **values):
    rows, columns = np.argwhere(mask).astype(np.int32).T
    entries = {"row": rows, "column": columns} | {name: dense[mask] for name, dense in values.items()}
    return Matrix.shuffle(
        partitioning.each(lambda block: {name: array[block::3] for name, array in entries.items()}), mask.shape
    ).store()


def table(partitioning, rows):
    return compute_table(partitioning.ids(len(rows)).map(lambda ids: rows[ids]), *rows.shape)


def whole(blocks):
    parts = blocks.collect()
    rows = np.empty((sum(map(len, parts)), parts[0].shape[1]))
    for block, part in enumerate(parts):
        rows[block::3] = part
    return rows


def problem(spark, broadcast_bytes):
    partitioning = Partitioning(spark, 3, broadcast_bytes)
    by_user = matrix(partitioning, MASK, rating=DENSE, weight=WEIGHT, pseudo=PSEUDO)
    ratings = Ratings(by_user, MASK.sum(), IdHashes.by_position(partitioning, MASK.shape))
    return ratings, Factors(SCALE, table(partitioning, P), table(partitioning, Q))


@pytest.mark.parametrize("broadcast_bytes", [10**6, 0], ids=["broadcast", "routed"])
def test_one_als_iteration_matches_numpy(spark, broadcast_bytes):
    def ridge(mask, dense, weight, pseudo, other, constant):
        solved = []
        for seen, rating, w, flags in zip(mask, dense, weight, pseudo, strict=True):
            design = np.column_stack([np.ones(len(other)), other[:, 1:]])[seen]
            bias, factors = (
                constant + (~flags[seen]).sum() * np.array([0.05, 0.5]) + flags[seen].sum() * np.array([0.01, 0.2])
            )
            normal = design.T * w[seen] @ design + np.diag([bias, *[factors] * 3])
            solved.append(np.linalg.solve(normal, design.T * w[seen] @ (rating - 3 - other[:, 0])[seen]))
        return np.array(solved)

    found = next(Als(SCALE, PENALTIES, 3, steps=8).iterate(*problem(spark, broadcast_bytes)))
    users = ridge(MASK, DENSE, WEIGHT, PSEUDO, Q, (2, 3))
    np.testing.assert_allclose(whole(found.users.own), users, atol=1e-5)
    np.testing.assert_allclose(
        whole(found.items.own), ridge(MASK.T, DENSE.T, WEIGHT.T, PSEUDO.T, users, (1, 4)), atol=1e-5
    )


@pytest.mark.parametrize("solver", [Als(SCALE, PENALTIES, 3, learn_offsets=True), Sgd(SCALE, PENALTIES, 3, 0.01, 0.01)])
def test_a_small_problem_takes_one_job_and_gives_the_same_model(spark, solver):
    ratings, start = problem(spark, 10**6)
    with jobs_of(spark) as jobs:
        alone = run_for(2, solver, ratings, start)
    spread = next(islice(solver.iterate(ratings, start), 1, None))
    assert len(jobs) == 1
    for side in ("users", "items"):
        np.testing.assert_allclose(*(whole(getattr(model, side).own) for model in (alone, spread)), atol=1e-6)


def test_early_stopping_is_the_same_in_one_task_and_routed(spark):
    def curve(broadcast_bytes):
        ratings, start = problem(spark, broadcast_bytes)
        held_out = matrix(ratings.by_user.partitioning, ~MASK, rating=DENSE)
        return early_stopped(held_out, 3, 0, Als(SCALE, PENALTIES, 3), ratings, start).curve

    assert curve(10**6) == pytest.approx(curve(0))


def test_a_stratified_epoch_sums_every_ratings_gradient_once(spark):
    """With tiny steps the order does not matter, so the epoch is one step of gradient descent."""
    steps = np.where(PSEUDO, 0.5e-4, 2e-4) * MASK
    found = next(
        Sgd(SCALE, Penalties(per_real=(0.05, 0.5), per_pseudo=(0.01, 0.2)), 3, 2e-4, 0.5e-4).iterate(
            *problem(spark, 10**6)
        )
    )
    errors = steps * WEIGHT * (DENSE - 3 - P[:, :1] - Q[:, 0] - P[:, 1:] @ Q[:, 1:].T)
    decay = np.stack([steps * np.where(PSEUDO, 0.01, 0.05), *[steps * np.where(PSEUDO, 0.2, 0.5)] * 3], axis=2)
    for moved, before, pull, shrink, other in (
        (found.users, P, errors, decay.sum(1), Q),
        (found.items, Q, errors.T, decay.sum(0), P),
    ):
        expected = pull @ np.column_stack([np.ones(len(other)), other[:, 1:]]) - shrink * before
        np.testing.assert_allclose(whole(moved.own) - before, expected, atol=1e-5)


def test_influence_gradient_matches_finite_differences(spark):
    partitioning, random = Partitioning(spark, 3, 10**6), np.random.default_rng(5)
    trusts = (random.random((USERS, USERS)) < 0.3) & ~np.eye(USERS, dtype=bool)
    similarity, share = random.random((2, USERS, USERS), np.float32)

    def loss(users, items):
        fit = (MASK * (1 / (1 + np.exp(-users @ items.T)) - (DENSE - 1) / 4) ** 2).sum()
        gaps = ((users[:, None] - share[:, :, None] * users[None]) ** 2).sum(2)
        return (
            fit
            + 0.02 * MASK.sum(1) @ (users**2).sum(1)
            + 0.03 * MASK.sum(0) @ (items**2).sum(1)
            + 0.4 * (trusts * similarity * gaps).sum()
        )

    def numeric(function, at):
        nudges = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
        return np.reshape([(function(at + nudge) - function(at - nudge)) / 2e-6 for nudge in nudges], at.shape)

    ratings, links = (
        Ratings(matrix(partitioning, MASK, rating=DENSE), MASK.sum(), IdHashes.by_position(partitioning, MASK.shape)),
        matrix(partitioning, trusts, similarity=similarity, share=share),
    )
    paper, users, items = PaperLoss(SCALE, 0.02, 0.03, 0.4), table(partitioning, P), table(partitioning, Q)
    by_user, by_item = (
        paper.of_users(ratings, (links, links.transpose()), users, items),
        paper.of_ratings(ratings.by_item(), items, users, 0.03),
    )
    np.testing.assert_allclose(
        whole(by_user.map(lambda found: found.slope)), numeric(lambda x: loss(x, Q), P.astype(float)), atol=1e-4
    )
    np.testing.assert_allclose(
        whole(by_item.map(lambda found: found.slope)), numeric(lambda x: loss(P, x), Q.astype(float)), atol=1e-4
    )


def test_early_stopping_returns_the_best_model(spark):
    """Every rating is 3, and each model predicts 3 plus its users' bias, which is therefore its RMSE."""
    partitioning = Partitioning(spark, 3, 10**6)
    held_out, items = matrix(partitioning, MASK, rating=0 * DENSE + 3), table(partitioning, 0 * Q)
    biases = iter([1.0, 0.8, 0.9, 0.7, 0.75, 0.71, 0.1])
    models = (Factors(SCALE, table(partitioning, 0 * P + np.float32(bias)), items) for bias in biases)
    trial = best_of(models, held_out, most=20, gain=1e-4)
    assert trial.curve == pytest.approx((1.0, 0.8, 0.9, 0.7)) and next(biases) == 0.1
    assert trial.model.users.column_mean(0) == pytest.approx(0.7)


@pytest.mark.slow
def test_the_paper_preset_learns_and_repeats_itself(sample):
    estimator = TrustWMF(**read_config("trust_wmf_paper") | {"maxIter": 4, "blocks": 2}).setTrust(sample.trust_frame)
    first, second = (predictions(estimator.fit(sample.train_frame), sample.test_frame) for _ in range(2))
    assert first.equals(second)
    assert rmse(first) < 0.95 * sample.test.rating.std()


def test_divergence_is_an_error(spark):
    with pytest.raises(InputError, match="diverged"):
        list(islice(Sgd(SCALE, Penalties(), 3, 50.0, 50.0).iterate(*problem(spark, 10**6)), 5))


def persisted(spark):
    gc.collect()
    release_unused()
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def test_what_dies_in_a_reference_cycle_is_freed(spark):
    before = persisted(spark)
    cycle = [problem(spark, 0), problem(spark, 10**6)[1].users.own, CachedFrame(spark.range(3))]
    cycle.append(cycle)
    del cycle
    gc.collect()
    time.sleep(1.5)  # Py4J tells the JVM of dead handles once a second
    assert persisted(spark) <= before


@pytest.mark.parametrize("iterations", [26, 200])
@pytest.mark.slow
def test_long_routed_training_cuts_its_lineage_and_clears_up(spark, tmp_path, iterations):
    before = persisted(spark)
    with checkpoints_in(spark, str(tmp_path)):
        routed, broadcast = (
            next(islice(Als(SCALE, PENALTIES, 3).iterate(*problem(spark, size)), iterations, None))
            for size in (0, 10**6)
        )
        np.testing.assert_allclose(whole(routed.users.own), whole(broadcast.users.own), atol=1e-6)
        assert 1 <= len(list(tmp_path.glob("*/rdd-*"))) <= 4
    del routed, broadcast
    assert persisted(spark) <= before
    assert not list(tmp_path.glob("*/rdd-*"))


@pytest.mark.parametrize("fits", [1, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.medium
def test_fits_leave_no_caches_behind(spark, sample, fits):
    before = persisted(spark)
    for _ in range(fits):
        TrustWMF(maxIter=2, pagerankRounds=2, validationShare=0).setTrust(sample.trust_frame).fit(sample.train_frame)
        WeightedALS(maxIter=1).fit(sample.train_frame)
    assert persisted(spark) <= before

"""KGR's arithmetic against dense NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

from socialrec_spark.engine.matrix import Block
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.groups import figures, tally
from socialrec_spark.kernels.kgr_density import STATISTICS, describe
from socialrec_spark.kernels.kgr_gram import cosines, input_kernel, nystrom_map
from socialrec_spark.kernels.kgr_solvers import frank_wolfe, one_pass
from socialrec_spark.kernels.sparse import SparseRows, indptr_of
from socialrec_spark.models.kgr.gram import is_exact
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.models.kgr.solving import require_room

SIGMA, BLOCKS, COLUMNS = 0.5, 5, 7
seeds = st.integers(0, 1000)


class Problem:
    """With full-rank features, and residuals that lie on the solver's bins, both forms of the kernel are exact."""

    def __init__(self, seed, exact, kind="polynomial", rank=COLUMNS):
        random = np.random.default_rng(seed)
        self.exact, self.rated = exact, random.random((BLOCKS, COLUMNS)) < 0.6
        self.rated[0], self.rated[1] = True, False
        self.block, self.column = np.nonzero(self.rated)
        self.residuals = (random.integers(-6, 7, len(self.block)) * SIGMA / 2).astype(np.float32)
        points = random.normal(size=(COLUMNS, 12))
        self.kernel = input_kernel(np.clip(1 - cdist(points, points, "cosine"), -1, 1), kind, 2, 1).astype(np.float32)
        self.vectors = self.kernel if exact else self.kernel @ nystrom_map(self.kernel, rank)
        if not exact and rank < COLUMNS:
            self.kernel = self.vectors @ self.vectors.T
            np.fill_diagonal(self.kernel, 1)
        self.cells = self.at(self.rated)
        alike = np.exp(-(np.subtract.outer(self.residuals, self.residuals) ** 2) / (4 * SIGMA**2))
        same_block = np.equal.outer(self.block, self.block)
        self.gram = (self.kernel[np.ix_(self.column, self.column)] * alike * same_block).astype(float)

    def at(self, mask):
        columns = np.nonzero(mask)[1].astype(np.int32)
        return SparseRows(indptr_of(mask.sum(axis=1)), columns, columns), self.vectors

    def objective(self, alpha):
        return alpha.sum() - alpha @ self.gram @ alpha / 2

    def optimum(self, bound, constraints=()):
        return -optimize.minimize(
            lambda alpha: -self.objective(alpha),
            np.zeros(len(self.block)),
            jac=lambda alpha: self.gram @ alpha - 1,
            bounds=optimize.Bounds(0, bound),
            constraints=constraints,
            method="SLSQP",
            tol=1e-10,
        ).fun


@given(seeds)
def test_cosines_match_scipy_and_are_zero_without_length(seed):
    random = np.random.default_rng(seed)
    dense = (random.normal(size=(9, 6)) * (random.random((9, 6)) < 0.5)).astype(np.float32)
    dense[2] = 0
    left, right = (sparse.csr_array(side) for side in (dense, dense[:4].T))
    lengths = np.linalg.norm(dense, axis=1)
    rows = (SparseRows(side.indptr.astype(np.int64), side.indices, side.data) for side in (left, right))
    expected = np.nan_to_num(1 - cdist(dense, dense[:4], "cosine"))
    np.testing.assert_allclose(cosines(*rows, lengths, lengths[:4]), expected, atol=1e-6)


def test_input_kernels_are_functions_of_unit_vectors():
    points = np.random.default_rng(0).normal(size=(5, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    cosine, distance = np.clip(points @ points.T, -1, 1), cdist(points, points)
    expected = {
        "linear": cosine,
        "polynomial": (1 - distance**2 / 4) ** 1.5,
        "gaussian": np.exp(-(distance**2) / (2 * 0.7**2)),
        "poly_gaussian": np.exp(-(distance**1.5) / (2 * 0.7**2)),
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(input_kernel(cosine, kind, 1.5, 0.7), values, atol=1e-7)


@given(seeds, st.booleans(), st.sampled_from([3, COLUMNS]), st.sampled_from([0.4, 20]))
def test_one_pass_reaches_the_optimum_in_a_box(seed, exact, rank, bound):
    problem = Problem(seed, exact, rank=rank)
    alpha = one_pass(*problem.cells, exact, problem.residuals, SIGMA, bound, 200)
    assert alpha.min() >= 0 and alpha.max() <= bound + 1e-6
    assert problem.objective(alpha) == pytest.approx(problem.optimum(bound), abs=1e-4)


@given(seeds, st.booleans(), st.sampled_from([3, 2000]))
def test_frank_wolfe_is_feasible_and_its_gap_brackets_the_optimum(seed, exact, iterations):
    problem = Problem(seed, exact, rank=3)
    found = frank_wolfe(*problem.cells, exact, problem.residuals, SIGMA, 1.0, iterations, 0.01)
    in_column = np.equal.outer(np.arange(COLUMNS), problem.column).astype(float)
    assert found.alpha.min() >= 0 and (in_column @ found.alpha).max() <= 1 + 1e-6
    assert found.objective == pytest.approx(problem.objective(found.alpha), abs=1e-4)
    optimum = problem.optimum(np.inf, optimize.LinearConstraint(in_column, ub=1))
    assert found.objective - 1e-4 <= optimum <= found.objective + found.gap + 1e-4
    assert found.iterations == 3 if iterations == 3 else found.gap <= 0.01 * (found.objective + found.gap)


@pytest.mark.parametrize("statistic", ["mean", "median", "mode"])
@pytest.mark.parametrize("kind", ["polynomial", "linear"])
@pytest.mark.parametrize("exact", [True, False])
def test_statistics_match_numerical_integration(exact, kind, statistic):
    problem = Problem(1, exact, kind, rank=5 if kind == "linear" else COLUMNS)
    alpha = np.random.default_rng(0).uniform(0.1, 1, len(problem.block)).astype(np.float32)
    asked = problem.at(np.ones_like(problem.rated))
    found = describe(
        *problem.cells, exact, problem.residuals, alpha, *asked, SIGMA, STATISTICS.index(statistic), kind == "linear"
    )
    y, step = np.linspace(-7, 7, 7001, retstep=True)
    bumps = np.exp(-(np.subtract.outer(y, problem.residuals) ** 2) / (4 * SIGMA**2))
    for (block, column), (mass, centre, variance) in zip(np.ndindex(BLOCKS, COLUMNS), found, strict=True):
        z = np.maximum(bumps @ (alpha * problem.kernel[column, problem.column] * (problem.block == block)), 0)
        assert mass == pytest.approx(z.sum() * step / (2 * SIGMA * np.pi**0.5), abs=2e-3)
        if mass > 0.01:
            mean = np.average(y, weights=z)
            median = y[np.searchsorted(z.cumsum(), z.sum() / 2)]
            assert centre == pytest.approx({"mean": mean, "median": median, "mode": y[z.argmax()]}[statistic], abs=0.02)
            assert variance == pytest.approx(np.average((y - mean) ** 2, weights=z), abs=0.02)


def test_list_metrics_by_hand():
    # Row 0 ranks its 25 items in order; 0, 1 and 24 are relevant. Row 1 has one irrelevant item; row 2 has none.
    ratings = np.ones(26, np.float32)
    ratings[[0, 1, 24]] = 5
    predictions = np.append(np.linspace(4, 2, 25), 1)
    entries = {"row": np.repeat([0, 1], [25, 1]), "column": np.arange(26), "rating": ratings}
    found = figures(tally(Block.pack(np.arange(3), 1, entries), predictions, np.full(26, 3.95)))
    precision, recall = (2 / 20 + 0) / 2, 2 / 3
    assert found == pytest.approx(
        {
            "rmse": np.mean((predictions - ratings) ** 2) ** 0.5,
            "mae": np.abs(predictions - ratings).mean(),
            "precision_at_20": precision,
            "recall_at_20": recall,
            "f1_at_20": 2 * precision * recall / (precision + recall),
            "sensitivity": 1 / 3,
            "rows": 26,
        }
    )


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="degree"):
        KGRSettings.parse({"kernel": "poly_gaussian", "degree": 3})
    with pytest.raises(InputError, match="exactColumns"):
        is_exact(100_000, KGRSettings(exactColumns=10**6))
    with pytest.raises(InputError, match="one_pass"):
        require_room(40_000_000, KGRSettings(solver="frank_wolfe"))

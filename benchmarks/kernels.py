"""The solvers' kernels on one core, without Spark, beside single-machine libraries."""

import numpy as np
import pandas as pd
import scipy.sparse
import surprise
from harness import Bench
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from socialrec_spark.kernels.ridge import solve_implicit
from socialrec_spark.kernels.sgd import descend

_PASSES = 5


def kernels(bench: Bench) -> None:
    ratings = pd.read_parquet(bench.data() / "train.parquet")
    users, items = (pd.factorize(ratings[name])[0].astype(np.int32) for name in ("user", "item"))
    with threadpool_limits(1):
        for rank in bench.ranks:
            _als(bench, scipy.sparse.csr_matrix((np.full(len(users), 5, np.float32), (users, items))), rank)
        _sgd(bench, ratings, users, items)


def _als(bench: Bench, by_user: scipy.sparse.csr_matrix, rank: int) -> None:
    """Both solve the implicit-feedback loss with three conjugate-gradient steps."""

    def ours() -> None:
        vectors = [np.random.default_rng(0).random((size, rank), np.float32) / 100 for size in by_user.shape]
        matrices = by_user, by_user.T.tocsr()
        for side in (0, 1) * _PASSES:
            matrix, other = matrices[side], vectors[1 - side]
            rows = matrix.indptr.astype(np.int64), matrix.indices, matrix.data / (matrix.data - 1), matrix.data - 1
            vectors[side] = solve_implicit(*rows, other, vectors[side], other.T @ other, 10.0, 3)

    def theirs() -> None:
        AlternatingLeastSquares(rank, 10.0, iterations=_PASSES, num_threads=1).fit(by_user, show_progress=False)

    bench.race(f"ALS kernel at rank {rank}", ours, {"implicit": theirs})


def _sgd(bench: Bench, ratings: pd.DataFrame, users: np.ndarray, items: np.ndarray) -> None:
    """The same ratings and epochs, so the ratio is also that per rating and epoch."""
    trainset = surprise.Dataset.load_from_df(
        ratings[["user", "item", "rating"]], surprise.Reader()
    ).build_full_trainset()
    targets = (ratings.rating - ratings.rating.mean()).to_numpy(np.float32)
    rates = np.array([[0.005, 0.005, 0.02, 0.02]] * 2, np.float32)

    def ours() -> None:
        random = np.random.default_rng(0)
        vectors = [random.normal(0, 0.1, (ids.max() + 1, 11)).astype(np.float32) for ids in (users, items)]
        shares = [np.zeros((len(side), 2), np.float32) for side in vectors]
        for _ in range(_PASSES):
            entries = users, items, targets, np.ones_like(targets), np.zeros(len(targets), bool)
            descend(random.permutation(len(targets)), *entries, rates, *vectors, *shares)

    peer = {"Surprise": lambda: surprise.SVD(n_factors=10, n_epochs=_PASSES).fit(trainset)}
    bench.race(f"SGD, {_PASSES} epochs of {len(targets):,} ratings", ours, peer)

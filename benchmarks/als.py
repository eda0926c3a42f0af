"""WeightedALS beside MLlib's ALS: fitting, and top-10 lists."""

from functools import partial

from harness import Bench, consume
from pyspark.ml import Model
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS

from socialrec_spark import WeightedALS


def fit(bench: Bench) -> None:
    train, test, _ = bench.tables()
    blas = train.sparkSession._jvm.dev.ludovic.netlib.blas.BLAS
    print("MLlib's BLAS:", blas.getInstance().getClass().getSimpleName())
    # MLlib has no answer for an unseen id, so both are scored on the rest.
    test = test.join(train, "user", "left_semi").join(train, "item", "left_semi").cache()
    for rank in bench.ranks:
        peers = {f"MLlib, {blocks} blocks": partial(_mllib(rank, blocks).fit, train) for blocks in bench.peer_blocks}
        models = bench.race(f"Fit at rank {rank}", partial(WeightedALS(rank=rank, maxIter=10).fit, train), peers)
        for name, model in models.items():
            print(
                f"  {name}: held-out RMSE {RegressionEvaluator(labelCol='rating').evaluate(model.transform(test)):.4f}"
            )


def top(bench: Bench) -> None:
    """MLlib scores every pair whatever its factors, so one iteration serves it. Our pruning needs trained ones."""
    train, _, _ = bench.tables()
    users = train.select("user").distinct().orderBy("user").limit(40_000).repartition(2).cache()

    def recommend(model: Model) -> None:
        consume(model.recommendForUserSubset(users, 10))

    for rank in bench.ranks:
        ours, peer = WeightedALS(rank=rank).fit(train), _mllib(rank, bench.peer_blocks[0]).setMaxIter(1).fit(train)
        title = f"Top 10 for {users.count():,} users at rank {rank}"
        bench.race(title, partial(recommend, ours), {"MLlib": partial(recommend, peer)})


def _mllib(rank: int, blocks: int) -> ALS:
    return ALS(rank=rank, maxIter=10, numUserBlocks=blocks, numItemBlocks=blocks)

"""WeightedALS beside MLlib's ALS: fitting, and top-10 lists."""

from functools import partial

from harness import Bench, cached, consume, session
from pyspark.ml import Model
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame

from socialrec_spark import WeightedALS


def fit(bench: Bench) -> None:
    spark = session(bench.native_blas)
    data = bench.real or bench.generated(spark)
    train, test = cached(spark, data / "train.parquet"), cached(spark, data / "test.parquet")
    print("MLlib's BLAS:", spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName())
    # MLlib has no answer for an unseen id, so both are scored on the rest.
    test = test.join(train, "user", "left_semi").join(train, "item", "left_semi").cache()
    for rank in bench.ranks:
        peers = {f"MLlib, {blocks} blocks": partial(_mllib(rank, blocks).fit, train) for blocks in bench.peer_blocks}
        models = bench.race(f"Fit at rank {rank}", partial(WeightedALS(rank=rank, maxIter=10).fit, train), peers)
        for name, model in models.items():
            print(
                f"  {name}: held-out RMSE {RegressionEvaluator(labelCol='rating').evaluate(model.transform(test)):.4f}"
            )
        if not bench.native_blas:  # with it, MLlib's lists take several times as long
            _lists(bench, rank, train, models)


def _mllib(rank: int, blocks: int) -> ALS:
    return ALS(rank=rank, maxIter=10, numUserBlocks=blocks, numItemBlocks=blocks)


def _lists(bench: Bench, rank: int, train: DataFrame, models: dict[str, Model]) -> None:
    users = train.select("user").distinct().orderBy("user").limit(40_000).repartition(2).cache()

    def recommend(model: Model) -> None:
        consume(model.recommendForUserSubset(users, 10))

    ours, first_peer, *_ = models.values()
    bench.race(
        f"Top 10 for {users.count():,} users at rank {rank}",
        partial(recommend, ours),
        {"MLlib": partial(recommend, first_peer)},
    )

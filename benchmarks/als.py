"""WeightedALS beside MLlib's ALS: fitting, and top-10 lists."""

from functools import partial

from harness import Bench, consume
from pyspark.ml import Model
from pyspark.ml.evaluation import RankingEvaluator, RegressionEvaluator
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from socialrec_spark import WeightedALS


def fit(bench: Bench) -> None:
    train, test, _ = bench.tables()
    # MLlib has no answer for an unseen id, so both are scored on the rest.
    test = test.join(train, "user", "left_semi").join(train, "item", "left_semi").cache()
    for rank in bench.ranks:
        for estimator in (WeightedALS(rank=rank), _mllib(rank, bench.peer_blocks[0])):  # to warm both up
            estimator.setMaxIter(2).fit(train.sample(0.5, seed=0))
        peers = {f"MLlib, {blocks} blocks": partial(_mllib(rank, blocks).fit, train) for blocks in bench.peer_blocks}
        models = bench.race(f"Fit at rank {rank}", partial(WeightedALS(rank=rank, maxIter=10).fit, train), peers)
        for name, model in models.items():
            print(
                f"  {name}: held-out RMSE {RegressionEvaluator(labelCol='rating').evaluate(model.transform(test)):.4f}"
            )


def implicit_fit(bench: Bench) -> None:
    """Ratings stand in for counts. Lists are scored on a few thousand users, without the items that they have."""
    train, test, _ = bench.tables()
    truth = (
        test.join(train, "user", "left_semi")
        .groupBy("user")
        .agg(F.collect_set(F.col("item").cast("double")).alias("label"))
    )
    users = truth.orderBy(F.xxhash64("user")).limit(5_000).repartition(2).cache()
    own = train.join(users, "user", "left_semi").groupBy("user").agg(F.collect_set("item").alias("own")).cache()
    for rank in bench.ranks:
        ours, peer = (
            WeightedALS(rank=rank, implicitPrefs=True),
            _mllib(rank, bench.peer_blocks[0]).setImplicitPrefs(True),
        )
        for estimator in (ours, peer):  # to warm both up
            estimator.copy().setMaxIter(2).fit(train.sample(0.1, seed=0))
        peers = {
            f"MLlib, {blocks} blocks": partial(peer.copy().setNumBlocks(blocks).fit, train)
            for blocks in bench.peer_blocks
        }
        for name, model in bench.race(f"Implicit fit at rank {rank}", partial(ours.fit, train), peers).items():
            lists = model.recommendForUserSubset(users, 200).join(own, "user").join(users, "user")
            unseen = F.array_except("recommendations.item", "own").cast("array<double>")
            ndcg = RankingEvaluator(metricName="ndcgAtK", k=10).evaluate(lists.withColumn("prediction", unseen))
            print(f"  {name}: held-out NDCG@10 {ndcg:.4f}", flush=True)


def top(bench: Bench) -> None:
    """MLlib scores every pair whatever its factors, so one iteration serves it. Our pruning needs trained ones."""
    train, _, _ = bench.tables()
    users = train.select("user").distinct().orderBy("user").limit(40_000).repartition(2).cache()

    def recommend(model: Model) -> None:
        consume(model.recommendForUserSubset(users, 10))

    for rank in bench.ranks:
        ours, peer = WeightedALS(rank=rank).fit(train), _mllib(rank, bench.peer_blocks[0]).setMaxIter(1).fit(train)
        for model in (ours, peer):  # to warm both up
            consume(model.recommendForUserSubset(users.limit(2_000), 10))
        title = f"Top 10 for {users.count():,} users at rank {rank}"
        bench.race(title, partial(recommend, ours), {"MLlib": partial(recommend, peer)})


def _mllib(rank: int, blocks: int) -> ALS:
    return ALS(rank=rank, maxIter=10, numUserBlocks=blocks, numItemBlocks=blocks)

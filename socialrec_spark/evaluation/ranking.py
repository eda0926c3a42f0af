"""How good lists are, over the whole catalogue and every held-out user."""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.evaluation.ratings import COLD_BELOW


def list_metrics(
    lists: DataFrame, held_out: DataFrame, top: int, users: int, items: int
) -> list[tuple[str, str, str, float, int]]:
    """(model, segment, metric, value, users) for lists that have a `model` column. Each held-out item is a hit.

    `users` and `items` count those with training ratings. Novelty is in bits: −log2 of an item's share of the users.
    """
    truth = held_out.select("user", "item", F.lit(True).alias("hit"))
    sizes = truth.groupBy("user").agg(F.count("*").alias("held"))
    per_list = (
        lists.join(truth, ["user", "item"], "left")
        .groupBy("model", "user")
        .agg(
            F.sort_array(F.collect_list(F.when(F.col("hit"), F.col("rank")))).alias("ranks"),
            F.avg(-F.log2(F.col("_popularity") / users)).alias("bits"),
            F.max("_user_ratings").alias("known"),
        )
    )
    models = F.broadcast(lists.select("model").distinct())
    scored = sizes.crossJoin(models).join(per_list, ["model", "user"], "left")
    depth, hits = F.least("held", F.lit(top)), F.coalesce(F.array_size("ranks"), F.lit(0))
    ideals = [sum(1 / math.log2(rank + 2) for rank in range(count)) for count in range(top + 1)]
    per_user = {
        "ndcg": F.expr("aggregate(ranks, 0D, (sum, rank) -> sum + 1 / log2(rank + 1))")
        / F.array(*map(F.lit, map(float, ideals)))[depth.cast("int")],
        "precision": hits / top,
        "recall": hits / F.col("held"),
        "map": F.expr("aggregate(transform(ranks, (rank, k) -> (k + 1) / rank), 0D, (sum, share) -> sum + share)")
        / depth,
        "hit_rate": (hits > 0).cast("double"),
        "novelty": F.col("bits"),
    }
    known = F.coalesce("known", F.lit(0))
    segments = F.array_compact(
        F.array(F.lit("all"), F.when(known < COLD_BELOW, "cold_users"), F.when(known == 0, "users_0"))
    )
    means = [
        F.avg(value if name == "novelty" else F.coalesce(value, F.lit(0.0))).alias(name)
        for name, value in per_user.items()
    ]
    rows = (
        scored.withColumn("segment", F.explode(segments))
        .groupBy("model", "segment")
        .agg(F.count("*").alias("users"), *means)
        .collect()
    )
    distinct = lists.join(sizes, "user", "left_semi").groupBy("model").agg(F.count_distinct("item"))
    shown = {row[0]: row[1] for row in distinct.collect()}
    figures = [
        (row.model, row.segment, name, row[name], row.users)
        for row in rows
        for name in per_user
        if row[name] is not None
    ]
    return figures + [
        (row.model, "all", "coverage", shown.get(row.model, 0) / items, row.users)
        for row in rows
        if row.segment == "all"
    ]

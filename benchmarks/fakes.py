"""What rings of fake accounts gain, with reputation and without."""

from dataclasses import dataclass

import pandas as pd
from fake_rings import FIRST_FAKE, RINGS
from harness import Bench, session
from pyspark.sql import functions as F

from socialrec_spark import TrustWMF


@dataclass(frozen=True)
class Outcome:
    """For real users."""

    lists: pd.Series  # how many hold each item
    ratings: pd.Series  # each target's mean prediction
    discounted: pd.Series  # the accounts


def rings(bench: Bench) -> None:
    """--data is a fold with whole-number ids. If its ratings have `time`, rings arrive in the last week."""
    ratings, trust = (pd.read_parquet(bench.data() / f"{name}.parquet") for name in ("train", "trust"))
    chosen = {name: ring for name, ring in RINGS.items() if name in bench.rings or not bench.rings}
    targets = sorted({int(ring.target_in(ratings)) for ring in chosen.values()})
    seeds = trust[["truster"]].drop_duplicates().sample(bench.trusted, random_state=0).set_axis(["user"], axis=1)
    before = _outcome(ratings, trust, seeds, targets, True)
    print(f"Without fakes, {len(before.discounted)} accounts are discounted", flush=True)
    for name, ring in chosen.items():
        target = ring.target_in(ratings)
        for is_used in (True, False):
            after = _outcome(*ring.added_to(ratings, trust), seeds, targets, is_used)
            fakes = (after.discounted >= FIRST_FAKE).sum()
            print(
                f"{name}, useReputation={is_used}:",
                f"lists {before.lists.get(target, 0)} to {after.lists.get(target, 0)}, "
                f"rating {after.ratings[target] - before.ratings[target]:+.2f}, "
                f"discounted {fakes} fakes and {len(after.discounted) - fakes} real users",
                flush=True,
            )


def _outcome(
    ratings: pd.DataFrame, trust: pd.DataFrame, seeds: pd.DataFrame, targets: list[int], is_used: bool
) -> Outcome:
    spark, is_real = session(), F.col("user") < FIRST_FAKE
    estimator = TrustWMF(useReputation=is_used).setTrust(spark.createDataFrame(trust))
    if is_used and len(seeds):
        estimator.setTrusted(spark.createDataFrame(seeds))
    model = estimator.fit(spark.createDataFrame(ratings))
    users = spark.createDataFrame(ratings[["user"]].drop_duplicates()).where(is_real)
    predicted = model.transform(users.withColumn("item", F.explode(F.lit(targets)))).toPandas()
    lists = model.recommend(10).where(is_real).select("item").toPandas()["item"].value_counts()
    discounted = model.discountedUsers().toPandas().user
    return Outcome(lists, predicted.groupby("item").prediction.mean(), discounted)

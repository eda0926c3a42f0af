"""Store models and a run, with the answers that they give: python tests/formats/write_fixtures.py FOLDER

Run it once for each new format, with the release that writes that format. Stored fixtures are never written again.
"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
from pyspark.sql import functions as F

from socialrec_spark import KGR, Blend, InfluenceMF, Sample, SocialRanker, TrustWMF, WeightedALS, new_run, start_session
from socialrec_spark.models.social_ranker import learning

QUICK = {"pagerankRounds": 10, "listRank": 8, "blocks": 2, "maxIter": 5}
TOP = 5


def write_table(frame, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(frame.toArrow(), path)


def write_inputs(spark):
    """Users are text and items are numbers. Some test rows have a user or an item that training lacks."""
    ratings, trust = Sample(users=90, items=60, ratings=1_500, edges=500, seed=3).tables(spark)
    held_out = (F.pmod(F.xxhash64("user", "item"), 5) == 0) | (F.col("user") % 30 == 1) | (F.col("item") == 7)
    columns = "concat('u', user) AS user", "item", "rating"
    tables = {
        "train": ratings.where(~held_out).selectExpr(*columns),
        "timed": ratings.where(~held_out).selectExpr(*columns, "time"),
        "items": spark.range(3, 70).selectExpr(
            "int(id) AS item", "string(id % 4) AS category", "concat('No. ', id) AS title"
        ),
        "test": ratings.where(held_out).selectExpr(*columns),
        "trust": trust.selectExpr("concat('u', truster) AS truster", "concat('u', trustee) AS trustee"),
        "groups": spark.range(90).selectExpr("concat('g', id % 20) AS group", "concat('u', id) AS user"),
    }
    for name, table in tables.items():
        write_table(table, f"inputs/{name}.parquet")
    return [spark.read.parquet(f"inputs/{name}.parquet") for name in tables]


def write_models(train, timed, items, test, trust, groups):
    with_distrust = trust.withColumn("strength", F.expr("if(pmod(xxhash64(truster, trustee), 10) = 0, -1, 1)"))
    estimators = {
        "trust_wmf": TrustWMF(rank=3, **QUICK).setTrust(trust),
        "social_ranker": SocialRanker(listRank=8, blocks=2).setTrust(trust),
        "social_ranker_trees": SocialRanker(listRank=8, blocks=2).setTrust(trust),
        "folded_in": TrustWMF(rank=3, **QUICK).setTrust(trust),
        "timed": TrustWMF(rank=3, maxPerCategory=2, **QUICK).setTrust(trust).setItems(items),
        "discounted": TrustWMF(rank=3, **QUICK).setTrust(with_distrust),
        "influence_mf": InfluenceMF(rank=3, **QUICK).setTrust(trust),
        "influence_mf_paper": InfluenceMF(rank=3, form="paper", **QUICK).setTrust(trust),
        "kgr": KGR(**QUICK).setTrust(trust),
        "kgr_given_groups": KGR(**QUICK).setGroups(groups),
        "blend": Blend(rank=3, innerFolds=3, maxTrees=12, learningRate=0.3, **QUICK).setTrust(trust),
        "weighted_als": WeightedALS(rank=3, blocks=2),
        "weighted_als_implicit": WeightedALS(rank=3, blocks=2, implicitPrefs=True, coldStartStrategy="drop"),
    }
    ring = train.sparkSession.range(200).selectExpr("concat('fake', id)", "11", "float(1)")
    estimators["trust_wmf"].save("estimator")
    for name, estimator in estimators.items():
        always_trees = patch.multiple(
            learning, _LEAST_FOR_TREES=0, _weight_of_trees=lambda _: 1.0
        )  # so few users would get none
        with always_trees if name.endswith("trees") else nullcontext():
            model = estimator.fit({"timed": timed, "discounted": train.union(ring)}.get(name, train))
        if name == "folded_in":
            model = model.foldIn(test.where("user IN ('u1', 'u5')"))
        answers = {"predictions": model.transform(test)}
        if name.startswith("weighted_als"):
            answers["lists"] = model.recommendForAllUsers(TOP).select("user", F.inline("recommendations"))
        else:
            answers["lists"] = model.recommend(TOP)
        if name.startswith("kgr"):
            answers["group_lists"] = model.recommendForAllGroups(TOP).select("group", F.inline("recommendations"))
        for kind, table in answers.items():
            write_table(table, f"answers/{name}/{kind}.parquet")
        model.save(f"models/{name}")


def main(folder):
    folder.mkdir()
    os.chdir(folder)  # so that the run records only relative paths
    spark = start_session()
    write_models(*write_inputs(spark))
    inputs = {"ratings": "timed", "trust": "trust", "test": "test", "items": "items"}
    inputs = {option: f"inputs/{name}.parquet" for option, name in inputs.items()}
    new_run(spark, "trust-wmf", "run", QUICK | {"rank": 3, "top": TOP}, **inputs)
    for checksum in list(Path().rglob(".*.crc")):
        checksum.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

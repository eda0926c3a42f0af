"""A notebook that stays open: fits side by side, any DataFrame, and many rounds."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import functions as F
from support import ROOT, predictions

from socialrec_spark import (
    KGR,
    Blend,
    InfluenceMF,
    InputError,
    KGRModel,
    SocialRanker,
    TrustWMF,
    TrustWMFModel,
    WeightedALS,
    influence,
)
from socialrec_spark.spark.session import checkpoints_in

STORED = ROOT / "tests/formats/format_1/models"
QUICK = {"maxIter": 2, "pagerankRounds": 25, "validationShare": 0, "innerFolds": 2, "maxTrees": 5, "listIter": 1}


def quick(kind, sample, **more):
    estimator = kind(**{key: value for key, value in (QUICK | more).items() if hasattr(kind, key)})
    return estimator if kind is WeightedALS else estimator.setTrust(sample.trust_frame)


@pytest.mark.parametrize("kind", [WeightedALS, TrustWMF, SocialRanker, InfluenceMF, KGR, Blend])
@pytest.mark.slow
def test_concurrent_fits_equal_the_same_fits_in_sequence(sample, kind):
    def fit(seed):
        rounds = 25 if seed else 2  # so that one fit frees its caches while the other is at work
        return predictions(
            quick(kind, sample, seed=seed, pagerankRounds=rounds).fit(sample.train_frame), sample.test_frame
        )

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, range(2), timeout=600))
    for seed, found in enumerate(together):
        pd.testing.assert_frame_equal(found, fit(seed))


@pytest.mark.slow
def test_cross_validation_in_parallel(sample):
    estimator = quick(TrustWMF, sample, pagerankRounds=50)
    grid = [{estimator.rank: rank} for rank in (0, 4)]
    asked = {"estimator": estimator, "estimatorParamMaps": grid, "numFolds": 2, "seed": 1}
    errors = [
        CrossValidator(**asked, evaluator=RegressionEvaluator(labelCol="rating"), parallelism=threads)
        .fit(sample.train_frame)
        .avgMetrics
        for threads in (2, 1)
    ]
    assert errors[0] == pytest.approx(errors[1]) and errors[0][0] != errors[0][1]


def test_pagerank_frees_its_own_caches_and_checkpoints_and_no_others(spark, sample, tmp_path):
    def persisted():
        return set(spark.sparkContext._jsc.getPersistentRDDs())

    theirs = []
    with checkpoints_in(spark, str(tmp_path)), ThreadPoolExecutor(1) as pool:
        ranking = pool.submit(influence, sample.trust_frame, weightedTrust=True, pagerankRounds=4)
        while not ranking.done():
            theirs.append(spark._jsparkSession.range(3).rdd().cache())
            time.sleep(0.2)
    assert ranking.result().count() and {rdd.id() for rdd in theirs} <= persisted()
    assert not [rdd for rdd in spark.sparkContext._jsc.getPersistentRDDs().values() if "PageRank" in rdd.toString()]
    assert not list(tmp_path.glob("*/rdd-*"))
    for rdd in theirs:
        rdd.unpersist(False)


@pytest.fixture(scope="module")
def model(spark):
    return TrustWMFModel.load(str(STORED / "trust_wmf"))


def drawn_afresh(spark, user="user", prefix="u"):
    """Gives other rows each time that it is evaluated."""
    draw = "CAST(double(java_method('java.lang.Math', 'random')) * 90 AS INT)"
    return spark.range(300).selectExpr(f"concat('{prefix}', {draw}) AS {user}", f"{draw} AS item", "id")


@pytest.mark.slow
def test_a_nondeterministic_input_is_evaluated_once(spark, model):
    found = model.transform(drawn_afresh(spark)).toPandas().sort_values("id", ignore_index=True)
    again = model.transform(spark.createDataFrame(found.drop(columns="prediction")))
    pd.testing.assert_frame_equal(found, again.toPandas().sort_values("id", ignore_index=True))
    assert len(found) == 300 and found.prediction.nunique() > 100
    groups = KGRModel.load(str(STORED / "kgr")).transformGroups(drawn_afresh(spark, "group")).toPandas()
    assert len(groups) == 300 and groups.prediction.notna().all()
    lists = model.recommend(2, drawn_afresh(spark).where("id < 10").select("user")).toPandas()
    assert len(lists) == 2 * lists.user.nunique() > 8
    assert (
        WeightedALS(maxIter=1).fit(drawn_afresh(spark).where("id < 40").withColumnRenamed("id", "rating")).globalMean
        == 19.5
    )


def test_any_columns_come_back_as_they_were(spark, model):
    names = ["_row", "_column", "_id", "_c0", "_user", "row", "a.b`c", "twice", "twice", "Twice"]
    rows = spark.createDataFrame([("u5", 3, *range(8)), ("u5", 3, *range(8)), (None, 4, *range(8))]).toDF(*names)
    rows = rows.withColumn("map", F.create_map(F.lit(1), F.lit(2)))
    found = model.transform(rows, {model.userCol: "_row", model.itemCol: "_column"})
    assert found.schema.fields[:-1] == rows.schema.fields and found.columns[-1] == "prediction"
    assert sorted((row[:-1] for row in found.collect()), key=str) == sorted(map(tuple, rows.collect()), key=str)
    with pytest.raises(InputError, match="exists already"):
        model.transform(spark.createDataFrame([("u5", 3, 1.0)], "user string, item int, PREDICTION double"))
    swapped = model.copy({model.userCol: "item", model.itemCol: "rank"}).recommendForAllUsers(1).first()
    assert swapped["item"].startswith("u") and isinstance(swapped.recommendations[0]["rank"], int)


ROUNDS = """
import contextlib, json, pathlib, sys
from socialrec_spark import Sample, TrustWMF, start_session

scratch = pathlib.Path(sys.argv[1])
spark = start_session("2g", {"spark.local.dir": str(scratch)})
ratings, trust = Sample(2_000, 1_500, 40_000, 10_000).tables(spark)
estimator = TrustWMF(maxIter=2, pagerankRounds=3, validationShare=0, listIter=1).setTrust(trust)
for _ in range(20):
    model = estimator.fit(ratings)
    model.recommend(3).count()
    model.transform(ratings).count()
    del model
    memory = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().head()._2()  # in all, and free
    sizes = []
    for path in scratch.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes += [path.stat().st_size] * path.is_file()
    cached = len(spark.sparkContext._jsc.getPersistentRDDs())
    print("ROUND", json.dumps([cached, memory._1() - memory._2(), len(sizes), sum(sizes)]))
"""


@pytest.mark.slow
def test_storage_and_disk_stay_flat_over_twenty_rounds(tmp_path):
    done = subprocess.run([sys.executable, "-c", ROUNDS, tmp_path], capture_output=True, text=True, cwd=tmp_path)
    rounds = np.array([json.loads(line[6:]) for line in done.stdout.splitlines() if line.startswith("ROUND")])
    assert len(rounds) == 20, done.stderr[-3000:]
    # Cached RDDs, storage memory, files and their bytes. What piled up would have grown fourfold.
    assert (rounds[15:].min(axis=0) <= 1.25 * rounds[1:6].max(axis=0)).all(), rounds

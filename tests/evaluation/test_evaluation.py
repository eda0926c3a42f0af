import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from socialrec_spark.data.inputs import from_frames
from socialrec_spark.evaluation.ranking import list_metrics
from socialrec_spark.evaluation.ratings import paired_differences
from socialrec_spark.evaluation.splits import SplitSettings, split
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.progress import journal


def folds(ratings, trust, **settings):
    return split(from_frames(ratings, trust), SplitSettings(**settings))


def pairs(frame):
    return {(int(row.user), row.item) for row in frame.collect()}


def test_folds_divide_the_ratings_whatever_their_partitions_or_id_type(sample):
    first = folds(sample.train_frame, None, split="kfold", folds=3)
    second = folds(
        sample.train_frame.repartition(5).withColumn("user", F.col("user").cast("string")), None, split="kfold", folds=3
    )
    held = [pairs(fold.held_out) for fold in first]
    assert held == [pairs(fold.held_out) for fold in second]
    assert sum(map(len, held)) == len(set.union(*held)) == len(sample.train)
    assert pairs(first[0].ratings) == held[1] | held[2]


def test_a_split_by_time_hides_later_ratings_and_edges(spark):
    ratings = spark.createDataFrame(
        [(k % 5, k, 1.0 + k % 4, 1_700_000_000 + k) for k in range(100)], "user int, item int, rating double, time long"
    )
    trust = spark.createDataFrame([(0, 1, 1_700_000_010), (1, 2, 1_700_000_090)], "truster int, trustee int, time long")
    (fold,) = folds(ratings, trust, split="time")
    assert {item for _, item in pairs(fold.held_out)} == set(range(80, 100))
    inputs, settings = from_frames(ratings, trust), ModelSettings()
    whole = prepare(inputs, settings)
    training = fold.training_set(whole.vocabulary, whole.graph, settings)
    assert training.count == 80 and [tuple(row) for row in training.trust.frame().collect()] == [(0, 1, 1.0)]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("1700000000 + id", set(range(800, 1_000))),
        ("if(id < 5, 4e9, 1700000000 + id)", set(range(801, 1_000))),  # the misdated stay in training
        ("1 + id div 84", set(range(756, 1_000))),  # a dozen periods
        ("1700000000 + 86400 * (id div 990)", None),
    ],
)
def test_by_default_the_latest_ratings_are_held_out_if_times_can_be_cut(spark, time, expected):
    ratings = spark.range(1_000).selectExpr("id % 5 AS user", "id AS item", "1 + id % 4 AS rating", f"{time} AS time")
    with journal() as kept:
        (fold,) = folds(ratings, None)
    held = {item for _, item in pairs(fold.held_out)}
    if expected:
        assert held == expected and kept.notes["split"]["kind"] == "time"
    else:
        assert 150 < len(held) < 250 and min(held) < 50 and "too coarse" in kept.notes["split"]["reason"]


def test_list_metrics_worked_by_hand(spark):
    """Users a and b are known, and c and d are strangers who share a list. Item q is new."""
    known = [("a", "w"), ("b", "x"), ("b", "y"), ("b", "z"), ("e", "v"), ("f", "v")]
    inputs = from_frames(
        spark.createDataFrame(
            [(*pair, 3.0 + k % 2) for k, pair in enumerate(known)], "user string, item string, rating double"
        ),
        None,
    )
    training = prepare(inputs, ModelSettings(blocks=1))  # ids are numbered in order, from 1
    entries = np.array([(1, 3, 1, 2), (1, 4, 2, 1), (1, 5, 3, 4), (3, 2, 1, 1), (0, 4, 1, 1)], np.int32).T
    lists = training.vocabulary.partitioning.each(
        lambda _: dict(zip(("row", "column", "rank", "popularity"), entries, strict=True))
    )
    held_out = spark.createDataFrame([*map(tuple, ["ax", "az", "bv", "cy", "cq", "dx"])], "user string, item string")
    found = {row[1:3]: row[3] for row in list_metrics(training, held_out, {"model": lists}, 3).figures}
    by_hand = {
        "ndcg": (1.5 + 1) / (1 + 1 / np.log2(3)) / 4,
        "precision": (2 / 3 + 1 / 3) / 4,
        "recall": (1 + 1 / 2) / 4,
        "map": ((1 + 2 / 3) / 2 + 1 / 2) / 4,
        "hit_rate": 2 / 4,
        "novelty": (1 + 2 + 2) / 3,
        "coverage": 3 / 5,
    }
    assert {metric: found["all", metric] for metric in by_hand} == pytest.approx(by_hand)
    assert found["users_0", "recall"] == 0.25


def test_bootstrap_interval_agrees_with_the_normal_approximation(spark):
    first, second = np.abs(np.random.default_rng(0).normal(size=(2, 4000)))
    scored = spark.createDataFrame(pd.DataFrame({"user": range(4000), "rating": 0.0, "a": first, "b": second}))
    row = paired_differences(scored, {"A": "a", "B": "b"}, 0).set_index(["model", "metric"]).loc["A", "mae"]
    assert row.difference == pytest.approx((first - second).mean())
    assert row.high - row.low == pytest.approx(2 * 1.96 * (first - second).std() / np.sqrt(4000), rel=0.1)

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F
from support import predictions, rmse

from socialrec_spark import InputError, WeightedALS
from socialrec_spark.spark.session import checkpoints_in


@pytest.fixture(scope="module")
def model(sample):
    return WeightedALS(rank=6, blocks=2).fit(sample.train_frame)


def test_it_is_at_least_as_accurate_as_mllib(spark, sample, model, tmp_path):
    with checkpoints_in(spark, str(tmp_path)):  # or MLlib's lineage overflows the stack
        peer = ALS(rank=6, numUserBlocks=1, numItemBlocks=1, checkpointInterval=4)
        theirs = predictions(peer.fit(sample.train_frame), sample.test_frame)
    answered = theirs.prediction.notna()
    assert rmse(predictions(model, sample.test_frame)[answered]) <= rmse(theirs[answered])


def test_factors_give_the_predictions_and_the_lists(sample, model):
    users, items = (side.toPandas().set_index("id").sort_index() for side in (model.userFactors, model.itemFactors))
    scores = (
        model.globalMean
        + users.bias.to_numpy()[:, None]
        + items.bias.to_numpy()
        + np.stack(users.features) @ np.stack(items.features).T
    )
    known = predictions(model, sample.train_frame)
    np.testing.assert_allclose(
        known.prediction,
        scores[users.index.get_indexer(known.user), items.index.get_indexer(known["item"])].clip(1, 5),
        atol=1e-4,
    )
    for row in model.recommendForAllUsers(3).collect():
        assert [entry.item for entry in row.recommendations] == list(
            items.index[np.argsort(-scores[users.index.get_loc(row.user)])[:3]]
        )
    (row,) = model.recommendForItemSubset(sample.train_frame.where("item = 0"), 2).collect()
    assert [entry.user for entry in row.recommendations] == list(users.index[np.argsort(-scores[:, 0])[:2]])


def test_routes_blocks_and_partitions_do_not_change_the_model(sample, model):
    other = WeightedALS(rank=6, blocks=3, broadcastMegabytes=0).fit(sample.train_frame.repartition(5))
    np.testing.assert_allclose(*(predictions(one, sample.test_frame).prediction for one in (model, other)), atol=1e-5)
    first, second = (
        {row.user: [entry.item for entry in row[1]] for row in one.recommendForAllUsers(3).collect()}
        for one in (model, other)
    )
    assert first == second


def test_a_weight_of_two_is_a_repeated_row(sample):
    twice = sample.train_frame.withColumn("w", F.when(F.col("item") % 2 == 0, 2).otherwise(1))
    fits = (
        WeightedALS(maxIter=3, weightCol="w").fit(twice),
        WeightedALS(maxIter=3).fit(twice.union(twice.where("w = 2"))),
    )
    np.testing.assert_allclose(*(predictions(fit, sample.test_frame).prediction for fit in fits), atol=1e-3)


def test_pipeline_with_other_columns_and_any_ids_saves_and_loads(spark, tmp_path):
    rows = [
        (user, item, float(1 + len(user) % 5))
        for user in ("007", "7", "alice", "3000000000")
        for item in (2**53 + 1, 2**53)
    ]
    table = spark.createDataFrame(rows, "`who.id` string, what long, stars double")
    fitted = Pipeline(stages=[WeightedALS(userCol="who.id", itemCol="what", ratingCol="stars", maxIter=2)]).fit(table)
    fitted.save(str(tmp_path / "saved"))
    loaded = PipelineModel.load(str(tmp_path / "saved"))
    assert sorted(loaded.transform(table).collect()) == sorted(fitted.transform(table).collect())
    assert (loaded.stages[0].userFactors.count(), loaded.stages[0].itemFactors.count()) == (4, 2)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((None, 1, 3.0, 1.0), "null id"),
        ((1, 2, float("nan"), 1.0), "rating that is null"),
        ((1, 2, 3.0, -1.0), "weight that is negative"),
    ],
)
def test_bad_rows_are_named(spark, row, cause):
    with pytest.raises(InputError, match=cause):
        WeightedALS(weightCol="w").fit(
            spark.createDataFrame([(1, 1, 3.0, 1.0), row], "user int, item int, rating double, w double")
        )


def test_no_rows_and_wrong_settings_are_refused(sample):
    with pytest.raises(InputError, match="no ratings"):
        WeightedALS().fit(sample.train_frame.limit(0))
    with pytest.raises(InputError, match="Did you mean 'regParam'"):
        WeightedALS(regparam=1)

"""WeightedALS in the place of MLlib's ALS, beside MLlib itself."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import RankingEvaluator, RegressionEvaluator
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as F
from support import predictions, rmse

from socialrec_spark import InputError, WeightedALS, WeightedALSModel

IMPLICIT = {"implicitPrefs": True, "alpha": 2.0, "regParam": 0.3, "rank": 5, "maxIter": 8}


def mllib(**params):
    """Its default seed changes from process to process."""
    return ALS(numUserBlocks=1, numItemBlocks=1, seed=0, **params)


@pytest.fixture(scope="module")
def counts(sample):
    """Some are 0 or less, which MLlib takes for no pick."""
    return sample.train_frame.selectExpr("int(user) AS user", "int(item) AS item", "rating - 2 AS rating")


@pytest.fixture(scope="module")
def pair(counts):
    return WeightedALS(**IMPLICIT).fit(counts), mllib(**IMPLICIT).fit(counts)


def loss(model, sample):
    """Hu, Koren and Volinsky's, with a penalty for each pick."""
    users, items = np.zeros((400, model.rank)), np.zeros((200, model.rank))
    for table, side in ((users, model.userFactors), (items, model.itemFactors)):
        for index, features in side.collect():
            table[index] = features
    values = np.zeros((400, 200))
    values[sample.train.user, sample.train["item"]] = sample.train.rating - 2
    picks = values > 0
    penalty = picks.sum(axis=1) @ np.square(users).sum(axis=1) + picks.sum(axis=0) @ np.square(items).sum(axis=1)
    errors = (1 + IMPLICIT["alpha"] * abs(values)) * np.square(picks - users @ items.T)
    return errors.sum() + IMPLICIT["regParam"] * penalty, min(users.min(), items.min())


def test_every_param_getter_and_setter_of_mllib_is_there(spark):
    theirs, ours = ALS(), WeightedALS()
    for kind, own in ((ALS, WeightedALS), (ALSModel, WeightedALSModel)):
        assert [name for name in dir(kind) if not name.startswith("_") and not hasattr(own, name)] == []
    for param, value in theirs.extractParamMap().items():
        title = param.name[0].upper() + param.name[1:]
        assert getattr(getattr(ours, f"set{title}")(value), f"get{title}")() == value
    assert (
        ours.setNumBlocks(3).getNumItemBlocks() == 3
        and ours.setColdStartStrategy("DROP").getColdStartStrategy() == "drop"
    )


def test_implicit_fits_reach_mllibs_loss(pair, sample):
    ours, theirs = (loss(model, sample)[0] for model in pair)
    assert ours == pytest.approx(theirs, rel=0.005)


def test_implicit_models_have_mllibs_schemas(pair, counts):
    def schemas(model):
        subsets = model.recommendForUserSubset(counts, 2), model.recommendForItemSubset(counts, 2)
        tables = model.userFactors, model.itemFactors, model.recommendForAllUsers(2), model.recommendForAllItems(2)
        return model.rank, [table.schema.simpleString() for table in (*tables, *subsets)]

    assert schemas(pair[0]) == schemas(pair[1])


@pytest.mark.parametrize("strategy", ["nan", "drop"])
def test_cold_rows_are_treated_as_mllib_does(spark, pair, strategy):
    rows = spark.createDataFrame([(5, 1), (5, 9_999), (9_999, 1)], "user int, item int")
    ours, theirs = (predictions(model.copy().setColdStartStrategy(strategy), rows) for model in pair)
    pd.testing.assert_frame_equal(*(found.assign(prediction=found.prediction.isna()) for found in (ours, theirs)))
    assert len(ours) == (1 if strategy == "drop" else 3)


@pytest.mark.slow
def test_nonnegative_fits_are_as_good_as_mllibs(sample, counts):
    (ours, least), (theirs, _) = (
        loss(kind(**IMPLICIT, nonnegative=True).fit(counts), sample) for kind in (WeightedALS, mllib)
    )
    assert least == 0 and ours < 1.005 * theirs
    models = [
        kind(nonnegative=True, coldStartStrategy="drop", maxIter=6).fit(sample.train_frame)
        for kind in (WeightedALS, mllib)
    ]
    assert models[0].itemFactors.agg(F.min(F.array_min("features"))).first()[0] == 0
    assert rmse(predictions(models[0], sample.test_frame)) <= rmse(predictions(models[1], sample.test_frame))


@pytest.mark.slow
@pytest.mark.parametrize("power", [1, 5])
def test_lists_score_as_mllibs_under_its_ranking_evaluator(sample, power):
    """Ratings to the fifth power are like counts of plays, which take the solver many more steps."""
    counts = sample.train_frame.withColumn("rating", F.pow("rating", power))
    pair = [kind(**IMPLICIT | {"rank": 20}).fit(counts) for kind in (WeightedALS, mllib)]
    truth = counts.groupBy("user").agg(F.collect_set(F.col("item").cast("double")).alias("label"))
    listed = F.col("recommendations.item").cast("array<double>")
    ours, theirs = (
        RankingEvaluator(metricName="ndcgAtK").evaluate(
            model.recommendForAllUsers(10).join(truth, "user").withColumn("prediction", listed)
        )
        for model in pair
    )
    assert ours > 0.97 * theirs > 0.2


@pytest.mark.slow
def test_a_cross_validated_pipeline_saves_and_loads(sample, tmp_path):
    als = WeightedALS(maxIter=3, coldStartStrategy="drop")
    grid = ParamGridBuilder().addGrid(als.regParam, [1e-5, 0.15]).addGrid(als.rank, [7]).build()
    search = CrossValidator(
        estimator=Pipeline(stages=[als]),
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(labelCol="rating"),
        numFolds=2,
    )
    search.fit(sample.train_frame).save(str(tmp_path / "saved"))
    best = CrossValidatorModel.load(str(tmp_path / "saved")).bestModel.stages[0]
    assert (best.getRegParam(), best.rank, best.getColdStartStrategy()) == (0.15, 7, "drop")


@pytest.mark.medium
def test_sparks_own_example_runs_with_one_import_changed(spark, tmp_path, capsys):
    home = Path(pyspark.__file__).parent
    code = (home / "examples/src/main/python/ml/als_example.py").read_text()
    code = code.replace("from pyspark.ml.recommendation import ALS", "from socialrec_spark import WeightedALS as ALS")
    assert "WeightedALS" in code
    (tmp_path / "example.py").write_text(code.replace('"data/', f'"{home}/data/').replace("spark.stop()", ""))
    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
    assert 0.5 < float(capsys.readouterr().out.partition("error = ")[2].split()[0]) < 2


def test_events_need_no_rating_column_and_cannot_stop_early(counts):
    assert WeightedALS(implicitPrefs=True, ratingCol="", maxIter=1).fit(counts.drop("rating")).userFactors.count() > 300
    with pytest.raises(InputError, match="validationShare"):
        WeightedALS(implicitPrefs=True, validationShare=0.1).fit(counts)

"""What every recommendation method promises."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from support import options, predictions, read, rmse

from socialrec_spark import InputError
from socialrec_spark.cli.main import main
from socialrec_spark.models.registry import METHODS

QUICK = {"pagerankRounds": 5, "maxIter": 6, "listIter": 2, "innerFolds": 3, "maxTrees": 60, "learningRate": 0.2}
IN_QUICK_TESTS = "trust_wmf", "social_ranker"
# As shares of the ratings' deviation. The sample's noise alone is 0.66 of it.
WORST = {"trust_wmf": 0.86, "influence_mf": 0.86, "blend": 0.86, "kgr": 0.95}


def quick(method):
    return {key: value for key, value in QUICK.items() if key in method.settings_type.model_fields}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name in IN_QUICK_TESTS else pytest.mark.medium) for name in METHODS],
)
def estimator(request, sample):
    return METHODS[request.param](**quick(METHODS[request.param])).setTrust(sample.trust_frame)


@pytest.fixture(scope="module")
def model(estimator, sample):
    return estimator.fit(sample.train_frame)


@pytest.fixture(scope="module")
def predicted(model, sample):
    return predictions(model, sample.test_frame)


def test_accuracy_band(estimator, model, predicted, sample):
    assert len(predicted) == len(sample.test)
    if not model.predicts_ratings:
        bestsellers = sample.test["item"].isin(sample.train["item"].value_counts().index[:5]).sum()
        assert len(model.recommend(5).toPandas().merge(sample.test)) > 1.1 * bestsellers
        other_items = predictions(model, sample.test_frame.withColumn("item", (F.col("item") + 7) % 200))
        assert predicted.prediction.mean() > other_items.prediction.mean()
        return
    assert 0.6 < rmse(predicted) / sample.test.rating.std() < WORST[estimator.name]
    if estimator.name == "blend":
        assert 0.75 < predicted.rating.between(predicted.prediction_low, predicted.prediction_high).mean() < 0.85


def test_unknown_ids_get_finite_predictions(spark, model):
    rows = [("5", "1"), ("05", "1"), ("nobody", "1"), ("5", "nothing"), (None, None), ("5", "1")]
    found = model.transform(spark.createDataFrame(rows, "user string, item string")).toPandas()
    assert len(found) == len(rows) and found.prediction.between(*((1, 5) if model.predicts_ratings else (-1, 2))).all()
    by_user = found[found["item"] == "1"].groupby("user").prediction.first()
    assert by_user["05"] == by_user["nobody"] != by_user["5"]


def test_empty_input(estimator, model, sample):
    assert model.transform(sample.test_frame.limit(0)).collect() == []
    with pytest.raises(InputError):
        estimator.fit(sample.train_frame.limit(0))


def test_save_and_load(model, predicted, sample, tmp_path):
    model.save(str(tmp_path / "model"))
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".parquet", ".json", ".crc", ".txt"}
    loaded = type(model).load(str(tmp_path / "model"))
    assert loaded.settings == model.settings
    few = "user % 20 == 7"  # first, while nothing has been worked out for everyone
    expected = predicted.query(few).reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions(loaded, sample.test_frame.where(few)), expected, atol=1e-6)
    pd.testing.assert_frame_equal(predictions(loaded, sample.test_frame), predicted, atol=1e-6)


@pytest.mark.slow
def test_a_saved_estimator_gives_the_same_result_on_a_rescaled_copy(estimator, model, predicted, sample, tmp_path):
    """The same seed, other partitions, and ratings multiplied by a power of two, which no rounding can tell."""
    estimator.save(str(tmp_path / "estimator"))
    rescaled = sample.train_frame.withColumn("rating", F.col("rating") * 16).repartition(3)
    again = predictions(type(estimator).load(str(tmp_path / "estimator")).fit(rescaled), sample.test_frame)
    np.testing.assert_allclose(
        again.prediction / (16 if model.predicts_ratings else 1), predicted.prediction, atol=1e-4
    )


@pytest.mark.slow
def test_the_job_learns_nothing_from_test_rows(estimator, model, predicted, sample, tmp_path):
    """The model of the fixture never saw them. The job gets them with other ratings, and one row more."""
    inputs = sample.save(tmp_path)
    stranger = pd.DataFrame({"user": [10_000], "item": [10_000], "rating": [7.0]})
    pd.concat([sample.test.assign(rating=6 - sample.test.rating), stranger]).to_parquet(inputs["test"], index=False)
    settings = [f"{key}={value}" for key, value in quick(type(estimator)).items()]
    arguments = options(**inputs, output=tmp_path / "run", top=0)
    assert main([estimator.name.replace("_", "-"), *arguments, "--set", "report=false", *settings]) == 0
    if model.predicts_ratings:
        found = read(tmp_path / "run", "predictions")[:-1]
    else:
        found = predictions(type(model).load(str(tmp_path / "run/model")), sample.test_frame)
    np.testing.assert_allclose(found.prediction, predicted.prediction, atol=1e-6 if model.predicts_ratings else 1e-5)

"""What was written in each format still opens, and gives the answers that it gave then. See write_fixtures.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import functions as F
from support import options, predictions, read, rmse

import socialrec_spark as socialrec
from socialrec_spark.cli.main import main
from socialrec_spark.engine.vocabulary import IdHashes, Vocabulary

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5 = FORMATS = [
    Path(__file__).parent / f"format_{number}" for number in (1, 2, 3, 4, 5)
]
MODELS = {
    "trust_wmf": "TrustWMFModel",
    "trust_wmf_implicit": "SocialRankerModel",
    "influence_mf": "InfluenceMFModel",
    "influence_mf_paper": "InfluenceMFModel",
    "kgr": "KGRModel",
    "kgr_given_groups": "KGRModel",
    "blend": "BlendModel",
    "weighted_als": "WeightedALSModel",
    "weighted_als_implicit": "WeightedALSModel",
    "social_ranker": "SocialRankerModel",
    "social_ranker_trees": "SocialRankerModel",
    "folded_in": "TrustWMFModel",
    "timed": "TrustWMFModel",
    "discounted": "TrustWMFModel",
}
TOP = 5


def assert_same(found, expected):
    """Every stored column, row by row. A later release may add columns."""
    keys = [name for name in ("user", "group", "item") if name in expected]
    found, expected = (table[expected.columns].sort_values(keys, ignore_index=True) for table in (found, expected))
    assert len(expected)
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def length_of(folder, name):
    """CI opens a model of each method of format 1, and the one kind that is new in each later format."""
    if folder != FORMAT_1:
        is_new = (
            name
            == {FORMAT_2: "social_ranker", FORMAT_3: "social_ranker_trees", FORMAT_4: "timed", FORMAT_5: "discounted"}[
                folder
            ]
        )
        return pytest.mark.medium if is_new else pytest.mark.slow
    if name in ("kgr_given_groups", "influence_mf_paper", "trust_wmf_implicit"):
        return pytest.mark.slow
    return () if name in ("trust_wmf", "weighted_als") else pytest.mark.medium


def stored_input(spark, name, folder=FORMAT_1):
    return spark.read.parquet(str(folder / "inputs" / f"{name}.parquet"))


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}", marks=length_of(folder, name))
        for folder in FORMATS
        for name in MODELS
        if (folder / "models" / name).exists()
    ],
)
def test_a_stored_model_gives_its_stored_answers(spark, folder, name):
    """It is loaded as a stage of a saved Pipeline would be: by the module and class that its metadata names."""
    model = DefaultParamsReader.loadParamsInstance(str(folder / "models" / name), spark)
    assert isinstance(model, getattr(socialrec, MODELS[name]))
    questions = {
        "predictions": lambda: model.transform(stored_input(spark, "test", folder)),
        "lists": lambda: model.recommend(TOP),
        "group_lists": lambda: model.recommendForAllGroups(TOP).select("group", F.inline("recommendations")),
    }
    if name.startswith("weighted_als"):
        questions["lists"] = lambda: model.recommendForAllUsers(TOP).select("user", F.inline("recommendations"))
    answers = sorted((folder / "answers" / name).iterdir())
    assert answers
    for answer in answers:
        assert_same(questions[answer.stem]().toArrow().to_pandas(), pd.read_parquet(answer))


@pytest.mark.slow
def test_a_stored_model_knows_its_discounts_and_distrust(spark):
    model = socialrec.TrustWMFModel.load(str(FORMAT_5 / "models/discounted"))
    distrust = pd.read_parquet(FORMAT_5 / "models/discounted/distrust").rename(columns={"truster": "user"})
    suggested = model.recommendTrustees(80).toPandas()
    assert len(distrust) > 20 and len(suggested) > 5_000 and suggested.merge(distrust).empty
    assert model.discountedUsers().where("user LIKE 'fake%'").count() > 190


def test_a_model_stored_before_it_made_lists_predicts_and_learns_them(spark):
    expected = pd.read_csv(FORMAT_1 / "answers/trust_wmf_without_lists/predictions.csv", dtype={"user": str})
    model = socialrec.TrustWMFModel.load(str(FORMAT_1 / "models/trust_wmf_without_lists"))
    assert_same(predictions(model, spark.createDataFrame(expected[["user", "item"]])), expected)
    assert model.recommend(1).count() > 0


@pytest.mark.slow
def test_a_stored_estimator_keeps_its_settings_and_its_trust(spark, monkeypatch):
    """The stored answers come from a fit that drew by position, so this one must too."""
    monkeypatch.setattr(Vocabulary, "hashes", lambda self: IdHashes.by_position(self.partitioning, self.shape))
    estimator = socialrec.TrustWMF.load(str(FORMAT_1 / "estimator"))
    assert (estimator.getRank(), estimator.getPagerankRounds()) == (3, 10)
    found = predictions(estimator.fit(stored_input(spark, "train")), stored_input(spark, "test"))
    expected = read(FORMAT_1 / "answers/trust_wmf", "predictions.parquet")
    np.testing.assert_allclose(found.prediction, expected.prediction, atol=0.01)


@pytest.mark.parametrize(
    "folder",
    [FORMAT_1, *(pytest.param(later, marks=pytest.mark.slow) for later in FORMATS[1:])],
    ids=lambda path: path.name,
)
@pytest.mark.medium
def test_a_stored_run_opens_whole(spark, folder):
    run = socialrec.open_run(spark, str(folder / "run"))
    assert len(run.tables) == {FORMAT_4: 7, FORMAT_5: 8}.get(folder, 6)
    for table in run.tables:
        assert getattr(run, table).count() == len(pd.read_parquet(folder / "run" / table)) > 0
    assert run.results.RMSE["trust_wmf"] == pytest.approx(0.8858 if folder >= FORMAT_4 else 0.8496, abs=1e-4)
    assert run.results.RMSE["trust_wmf"] == pytest.approx(rmse(read(folder / "run", "predictions")))
    assert run.settings["rank"] == 3
    train = pd.read_parquet(folder / "inputs/train.parquet")
    assert set(run.explain("u5")["ratings"]["item"]) == set(train["item"][train.user == "u5"])
    assert len(run.charts()) == 9 and "Trust" in run._repr_html_()
    expected = read(folder / "run", "predictions")[["user", "item", "prediction"]]
    assert_same(predictions(run.model, stored_input(spark, "test", folder)), expected)


@pytest.mark.slow
def test_the_scoring_job_repeats_a_stored_run(spark, tmp_path):
    asked = options(model=FORMAT_1 / "run", test=FORMAT_1 / "inputs/test.parquet", top=TOP, output=tmp_path / "run")
    assert main(["recommend", *asked, "--set", "report=false"]) == 0
    for table in ("predictions", "recommendations"):
        assert_same(read(tmp_path / "run", table), read(FORMAT_1 / "run", table))


def test_a_newer_format_is_refused(spark, tmp_path):
    newer = shutil.copytree(FORMAT_1 / "models/trust_wmf", tmp_path / "newer")
    (newer / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(socialrec.InputError, match=r"format 99.*Upgrade"):
        socialrec.TrustWMFModel.load(str(newer))

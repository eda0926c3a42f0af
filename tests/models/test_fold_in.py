"""Folding in changes the answers of users whose own rows changed, and nobody else's."""

import pandas as pd
import pytest
from support import ROOT, options, predictions, read

import socialrec_spark as socialrec
from socialrec_spark import InputError
from socialrec_spark.cli.main import main

STORED = ROOT / "tests/formats/format_1"
TRAIN, TRUST = (pd.read_parquet(STORED / f"inputs/{name}.parquet") for name in ("train", "trust"))
TRUSTER = TRUST.truster.value_counts().index[0]
RATINGS, EDGES = "user string, item int, rating double", "truster string, trustee string, strength double"


def stored(name, kind="TrustWMFModel"):
    return getattr(socialrec, kind).load(str(STORED / "models" / name))


@pytest.fixture(scope="module")
def model(spark):
    return stored("trust_wmf")


def others(table, *changed):
    return table[~table.user.isin(changed)].sort_values(["user", "item"], ignore_index=True)


@pytest.mark.parametrize(
    ("name", "kind"), [("blend", "BlendModel"), ("trust_wmf", "TrustWMFModel"), ("influence_mf", "InfluenceMFModel")]
)
@pytest.mark.slow
def test_unchanged_users_keep_their_answers_through_fold_ins_and_saving(spark, tmp_path, name, kind):
    expected, lists = (pd.read_parquet(STORED / f"answers/{name}/{what}.parquet") for what in ("predictions", "lists"))
    liked = lists[lists.user == "u5"]["item"].iloc[0].item()
    resent = list(TRAIN[TRAIN.user == "u6"].itertuples(index=False))
    folded = stored(name, kind).foldIn(spark.createDataFrame([("u5", liked, 1.0), *resent], RATINGS))
    folded = folded.foldIn(trust=spark.createDataFrame([("a newcomer", "u7", 1.0)], EDGES))
    folded.save(str(tmp_path / "model"))
    loaded = type(folded).load(str(tmp_path / "model"))

    found = predictions(loaded, spark.createDataFrame(expected[["user", "item", "rating"]]))
    pd.testing.assert_frame_equal(others(found, "u5"), others(expected, "u5"), atol=1e-5)
    assert found.prediction[found.user == "u5"].mean() < expected.prediction[expected.user == "u5"].mean()
    listed = loaded.recommend(5).toPandas()[lists.columns]
    pd.testing.assert_frame_equal(others(listed, "u5", "a newcomer"), others(lists, "u5"), atol=1e-5)
    assert liked not in set(listed["item"][listed.user == "u5"]) and (listed.user == "a newcomer").sum() == 5


def test_rows_that_the_model_holds_change_nothing(spark, model):
    assert model.foldIn(spark.createDataFrame(TRAIN.head(30)), spark.createDataFrame(TRUST.head(1))) is model


@pytest.mark.slow
def test_distrust_withdraws_an_edge(spark, model, tmp_path):
    withdrawn = TRUST[TRUST.truster == TRUSTER].assign(strength=-1).iloc[1:]
    withdrawn.to_csv(tmp_path / "trust.csv", index=False)
    asked = options(model=STORED / "models/trust_wmf", trust=tmp_path / "trust.csv", top=20, output=tmp_path / "run")
    assert main(["recommend", *asked, "--set", "nameTrustees=true", "report=false"]) == 0
    (kept,) = set(TRUST.trustee[TRUST.truster == TRUSTER]) - set(withdrawn.trustee)
    assert list(socialrec.open_run(spark, tmp_path / "run").explain(TRUSTER)["trustees"].trustee) == [kept]
    assert set(read(tmp_path / "run", "recommendations").query("user == @TRUSTER").trustees.explode().dropna()) <= {
        kept
    }


def test_a_stray_rating_is_judged_by_the_models_scale(spark, model):
    with pytest.raises(InputError, match=r"999 lies far outside the model's scale, 1 to 5"):
        model.foldIn(spark.createDataFrame([("u5", 3, 999.0)], RATINGS))

"""The jobs through their command line, in the tests' own session."""

import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import ROOT, options, read, rmse

from socialrec_spark import open_run
from socialrec_spark.cli.main import main
from socialrec_spark.pipeline.request import read_config
from socialrec_spark.spark.session import suited_to_input

INPUTS = ROOT / "tests" / "data" / "inputs"
QUICK = ["--set", "pagerankRounds=5", "maxIter=4", "listIter=2"]


def job(name, *more, **values):
    return main([name, *options(**values), *more])


def record(run):
    return json.loads((run / "run.json").read_text())


@pytest.fixture(scope="module")
def inputs(sample, tmp_path_factory):
    return sample.save(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def run(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "main"
    assert job("trust-wmf", *QUICK, **inputs, pairs=inputs["test"], output=folder) == 0
    return folder


def test_tables_have_their_columns(run):
    columns = {
        "predictions": "user item rating prediction fold basis",
        "metrics": "model fold segment metric value rows",
        "recommendations": "user rank item score trusted_raters led_by predicted_rating because_of",
        "influence": "user pagerank reputation",
        "similar_items": "item rank similar_item score",
        "neighbours": "user neighbour similarity overlap",
        "pseudo_ratings": "user item trust_rating trustees neighbour_rating neighbours rating weight",
        "pair_predictions": "user item prediction basis",
    }
    assert {name: " ".join(pd.read_parquet(run / name).columns) for name in columns} == columns
    assert {path.name for path in run.iterdir()} - {"_socialrec.json"} == {
        *columns,
        "model",
        "run.json",
        "report.html",
        "_SUCCESS",
    }
    assert pd.read_parquet(run / "influence").pagerank.sum() == pytest.approx(1)


def test_metrics_agree_with_the_predictions(sample, run):
    found, metrics = (
        read(run, "predictions"),
        pd.read_parquet(run / "metrics").set_index(["model", "segment", "metric"]).value,
    )
    known = found.user.map(sample.train.user.value_counts()).fillna(0)
    assert metrics["trust_wmf", "all", "mae"] == pytest.approx((found.prediction - found.rating).abs().mean())
    assert metrics["trust_wmf", "cold_users", "rmse"] == pytest.approx(rmse(found[known < 5]))
    assert metrics["trust_wmf", "all", "r2"] == pytest.approx(1 - rmse(found) ** 2 / found.rating.var(ddof=0), abs=1e-6)
    assert metrics["mean", "all", "rmse"] == pytest.approx(rmse(found.assign(prediction=sample.train.rating.mean())))
    # Over all users, the seed decides whether trust wins on so small a sample.
    assert metrics["trust_wmf", "users_0", "rmse"] < metrics["no_trust", "users_0", "rmse"]
    assert max(metrics[name, "all", "rmse"] for name in ("trust_wmf", "no_trust")) < metrics["biases", "all", "rmse"]
    assert set(found.basis[known > 0]) == {"model"} and "model" not in set(found.basis[known == 0])
    hits = pd.read_parquet(run / "recommendations").merge(sample.test, on=["user", "item"])
    assert metrics["trust_wmf", "all", "hit_rate"] == pytest.approx(hits.user.nunique() / sample.test.user.nunique())


def test_a_retry_is_harmless_and_other_settings_are_refused(inputs, run):
    before = (run / "run.json").read_text()
    assert job("trust-wmf", *QUICK, **inputs, pairs=inputs["test"], output=run) == 0
    assert job("trust-wmf", *QUICK, "rank=3", **inputs, pairs=inputs["test"], output=run) == 2
    assert (run / "run.json").read_text() == before


@pytest.mark.slow
def test_a_saved_model_scores_as_its_run_did(inputs, run, tmp_path):
    assert job("recommend", model=run / "model", test=inputs["test"], output=tmp_path / "again") == 0
    np.testing.assert_allclose(
        read(tmp_path / "again", "predictions").prediction, read(run, "predictions").prediction, atol=1e-6
    )
    pd.testing.assert_frame_equal(
        *(read(folder, "recommendations", "user", "rank") for folder in (run, tmp_path / "again")), atol=1e-4
    )


@pytest.mark.slow
def test_a_newcomer_from_a_text_file_is_folded_in(run, tmp_path):
    (tmp_path / "new.csv").write_text("user,item,rating\nzed,0,1\nzed,47,1\nzed,94,1\n")
    (tmp_path / "users.csv").write_text("user\nzed\n")
    assert (
        job(
            "recommend",
            model=run,
            ratings=tmp_path / "new.csv",
            users=tmp_path / "users.csv",
            top=3,
            output=tmp_path / "out",
        )
        == 0
    )
    lists = pd.read_parquet(tmp_path / "out/recommendations")
    assert list(lists.user) == ["zed"] * 3 and not set(lists["item"]) & {0, 47, 94}
    others = pd.read_parquet(run / "recommendations").groupby("item").predicted_rating.mean()
    assert (lists.predicted_rating - lists["item"].map(others)).mean() < -0.15  # zed is hard to please


def test_a_run_can_be_explored(spark, sample, run):
    view = open_run(spark, str(run))
    assert view.predictions.count() == len(sample.test) and view.settings["maxIter"] <= 4
    explained = view.explain(np.int64(1))
    assert set(explained["ratings"]["item"]) == set(sample.train["item"][sample.train.user == 1])
    assert set(explained["trustees"].trustee) == set(sample.trust.trustee[sample.trust.truster == 1])
    assert list(explained["recommendations"]["rank"]) == list(range(1, 11))
    interval = view.record["trust_effect"]["rmse"]
    effect = "helped" if interval["high"] < 0 else "harmed" if interval["low"] > 0 else "made no clear difference to"
    assert f"Trust {effect} the predicted ratings" in view._repr_html_()
    assert len(view.charts()) == 9 and (view.compare(view)["metrics"].difference == 0).all()


@pytest.mark.slow
def test_a_failed_gate_withholds_the_run_and_relaxing_it_resumes(inputs, tmp_path):
    asked = {"ratings": inputs["ratings"], "trust": inputs["trust"], "top": 0, "output": tmp_path / "run"}
    assert job("influence-mf", *QUICK, "split=kfold", "folds=2", "maxRmse=0.1", **asked) == 3
    assert not (tmp_path / "run/_SUCCESS").exists() and (tmp_path / "run/metrics").exists()
    assert job("influence-mf", *QUICK, "split=kfold", "folds=2", "maxRmse=1", **asked) == 0
    assert {"influence", "fold-1", "model"} <= set(record(tmp_path / "run")["resumed"])
    assert len(read(tmp_path / "run", "predictions")) == len(pd.read_parquet(inputs["ratings"]))


@pytest.mark.slow
def test_tuning_writes_its_trials_and_settings_that_can_be_read(inputs, tmp_path):
    assert (
        job(
            "trust-wmf",
            *QUICK,
            "trials=2",
            "rank=4",
            "influenceExponent=0",
            "report=false",
            **inputs,
            top=0,
            output=tmp_path / "run",
        )
        == 0
    )
    trials, best = pd.read_parquet(tmp_path / "run/trials"), read_config(str(tmp_path / "run/best.toml"))
    assert len(trials) == 3 and best["rank"] == 4
    assert json.loads(trials.settings[trials.value.idxmin()]).items() <= best.items()


@pytest.mark.slow
def test_compare_runs_twins_ablations_and_sweeps(inputs, tmp_path):
    settings = "models=trust_wmf,mllib_als,mean", "ablations=true", "sweep.trustWeight=[0.05]"
    assert job("compare", *QUICK, *settings, **inputs, output=tmp_path / "run") == 0
    errors = (
        pd.read_parquet(tmp_path / "run/metrics")
        .query("segment == 'all'")
        .pivot(index="model", columns="metric", values="value")
    )
    variants = "", "_no_trust", "_trust_alone", "_neither", "_equal_influence", " trustWeight=0.05"
    assert set(errors.index) == {"mllib_als", "mean", *(f"trust_wmf{variant}" for variant in variants)}
    assert (
        errors.rmse.drop("trust_wmf_neither").is_unique and errors.fit_seconds["trust_wmf"] > errors.fit_seconds["mean"]
    )
    row = (
        pd.read_parquet(tmp_path / "run/differences")
        .set_index(["model", "against", "metric"])
        .loc["trust_wmf", "mean", "rmse"]
    )
    assert row.low < row.difference == pytest.approx(errors.rmse["trust_wmf"] - errors.rmse["mean"]) and row.high < 0


@pytest.mark.slow
def test_tiny_text_inputs_with_a_bad_row_allowed(spark, tmp_path):
    ratings = shutil.copy(INPUTS / "bad-word.csv", tmp_path / "<b>ratings.csv")
    assert (
        job(
            "trust-wmf", *QUICK, "maxBadShare=0.1", ratings=ratings, trust=INPUTS / "trust.csv", output=tmp_path / "run"
        )
        == 0
    )
    assert "five" in pd.read_parquet(tmp_path / "run/rejected").row.item()
    assert {"007", "7", "newcomer"} <= set(pd.read_parquet(tmp_path / "run/recommendations").user)
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;ratings.csv" in page and "<b>" not in page and "http" not in page


@pytest.mark.parametrize(
    ("ratings", "trust", "more", "cause"),
    [
        ("bad-word.csv", "trust.csv", [], "five"),
        ("bad-five-columns.csv", "trust.csv", [], "--ratings-columns"),
        ("ratings.csv", "bad-trust-strangers.csv", [], "No user is in both"),
        ("ratings.csv", "trust.csv", ["--set", "rnak=3"], "Did you mean 'rank'"),
        ("ratings.csv", "trust.csv", ["--set", "split=time", "pagerankRounds=1"], "needs a time column"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(spark, tmp_path, capfd, ratings, trust, more, cause):
    assert job("trust-wmf", *more, ratings=INPUTS / ratings, trust=INPUTS / trust, output=tmp_path / "run") == 2
    message = capfd.readouterr().err
    assert cause in message and "Traceback" not in message
    assert not list(tmp_path.iterdir())


def test_check_reports_without_training(spark, tmp_path, capfd):
    assert (
        job(
            "trust-wmf",
            "--check",
            ratings=INPUTS / "same-excel.csv",
            trust=INPUTS / "trust.csv",
            output=tmp_path / "run",
        )
        == 0
    )
    found = json.loads(capfd.readouterr().out)
    assert (found["ratings"]["rows"], found["ratings"]["columns"]["user"], found["preflight"]["users"]) == (
        26,
        "User ID",
        7,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 500])
def test_the_report_fits_a_browser_and_shows_its_charts(run, tmp_path, width):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    probe = """<script>onload = () => document.title = [[...document.images].filter(image => image.naturalWidth).length,
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    (tmp_path / "page.html").write_text((run / "report.html").read_text() + probe)
    offline = [
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags = [
        "--headless",
        "--disable-gpu",
        *offline,
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--window-size={width},900",
    ]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run(
        [browser, *flags, *as_root, "--dump-dom", (tmp_path / "page.html").as_uri()], capture_output=True, text=True
    )
    assert "<title>9,true</title>" in shown.stdout


def test_a_sessions_own_settings_are_left_alone(spark):
    own, key = spark.newSession(), "spark.sql.inMemoryColumnarStorage.compressed"
    with suited_to_input(own, 1):
        assert own.conf.get(key) == "false"
    assert own.conf.get(key, None) is None
    own.conf.set(key, "true")
    with suited_to_input(own, 1):
        assert own.conf.get(key) == "true"


def test_the_report_gives_intervals_and_sample_lists_that_name_nobody(sample, run):
    effects, page = record(run)["trust_effect"], (run / "report.html").read_text()
    metrics = pd.read_parquet(run / "metrics").query("segment == 'all'").set_index(["metric", "model"]).value
    for metric, effect in effects.items():
        assert effect["difference"] == pytest.approx(metrics[metric, "trust_wmf"] - metrics[metric, "no_trust"])
        assert effect["low"] < effect["difference"] < effect["high"]
    assert page.count("95% interval") == len(effects) == 2
    assert page.count("no clear difference") == sum(one["low"] <= 0 <= one["high"] for one in effects.values())
    assert [list(shown) for shown in record(run)["sample_lists"]] == [["items"]] * 3
    assert "Sample 3" in page and "own items" not in page

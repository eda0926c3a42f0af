"""Two nights of a series, on ratings with times and a catalogue."""

import json

import pandas as pd
import pytest
from support import fashions, options, read

from socialrec_spark import open_run
from socialrec_spark.cli.main import main
from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.report.page import verdicts


def test_a_loss_to_trending_is_put_in_words():
    def said(ours):
        rows = [(name, 0, "all", "ndcg", value, 9) for name, value in (("blend", ours), ("trending", 0.02))]
        return " ".join(verdicts({"model": "blend", "inputs": {}}, pd.DataFrame(rows, columns=COLUMNS)))

    assert "Trending beats these lists" in said(0.01) and "beats" not in said(0.03)


@pytest.mark.slow
def test_a_series_moves_from_a_random_split_to_one_by_time(spark, tmp_path, capsys):
    ratings, catalogue = fashions()
    trust = pd.DataFrame({"truster": range(495), "trustee": range(5, 500), "time": ratings.time.max()})
    for name, table in {"ratings": ratings, "items": catalogue[3:], "trust": trust}.items():
        table.to_parquet(tmp_path / f"{name}.parquet", index=False)
    series, inputs = tmp_path / "series", {name: tmp_path / f"{name}.parquet" for name in ("ratings", "items", "trust")}
    asked = "trust-wmf", *options(**inputs, output=series, model=series), "--set", "pagerankRounds=5", "listIter=2"
    gates = "maxNdcgDrop=0", "maxRmseRise=0"
    assert main([*asked, *gates, "split=holdout", "--run-id=1"]) == 0
    assert main([*asked, *gates, "maxPerCategory=3", "--run-id=2"]) == 0
    assert "Scored on a split by time" in capsys.readouterr().out

    first, second = (json.loads((series / night / "run.json").read_text()) for night in "12")
    assert (first["split"], first["ranker"]["cuts"]) == ({"kind": "holdout"}, [])
    assert second["start"]["kind"] == "warm" and second["headline"]["ndcg"] < first["headline"]["ndcg"]
    held_out = read(series / "2", "predictions").merge(ratings).time
    assert len(held_out) == pytest.approx(len(ratings) / 5, abs=2) and (ratings.time >= held_out.min()).sum() == len(
        held_out
    )

    metrics = pd.read_parquet(series / "2/metrics").query("segment == 'all'").set_index(["metric", "model"]).value
    assert metrics["ndcg", "trending"] > metrics["ndcg", "popularity"]
    before, after = (read(series / night, "recommendations")[["user", "item"]] for night in "12")
    assert metrics["churn", "trust_wmf"] == pytest.approx(1 - len(after.merge(before)) / len(after), abs=0.01)
    assert after.merge(catalogue[3:]).groupby(["user", "category"]).size().max() == 3

    page = (series / "2/report.html").read_text()
    assert "&lt;b&gt;No. " in page and "<b>" not in page and "split by time" in page and "lacks 3 rated items" in page
    explained = open_run(spark, str(series)).explain(1)["recommendations"]
    assert list(explained["rank"]) == list(range(1, 11))
    assert list(explained.title) == [f"<b>No. {item}" for item in explained["item"]]

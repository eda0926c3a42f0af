"""The order of runs in a series, and what a crash may leave of its bookkeeping."""

import json

import pytest

from socialrec_spark.io.output import resolve_run
from socialrec_spark.io.publishing.series import time_in


def state(out):
    return (out / "LATEST").read_text().strip(), sorted(path.name for path in out.iterdir() if path.is_dir())


@pytest.mark.parametrize(
    ("run_id", "time"),
    [
        ("2027-01-05", "20270105000000"),
        ("20270105T023000", "20270105023000"),
        ("load2027_01_05-14", "20270105140000"),
        ("scheduled__2027.01.05T02.30.00+00", "20270105023000"),
        ("monday", ""),
        ("build-1799107200", ""),
        ("3fa20270105c", ""),
        ("2027-13-05", ""),
    ],
)
def test_the_time_in_an_id(run_id, time):
    assert time_in(run_id) == time


def test_a_backfill_neither_becomes_the_latest_nor_deletes_a_run(opened, run, out):
    for day in ("03", "05", "06"):
        run(day, run_id=f"2027-01-{day}")
    with opened("04", "2027-01-04") as output:
        assert output.previous() == {"identity": "03"}
        assert str(output.earlier("model")).endswith("2027-01-03/model")
    run("04", run_id="20270104", keepRuns=1)
    run("again", run_id="2027-01-05", overwrite=True, keepRuns=1)
    assert state(out) == ("2027-01-06", ["2027-01-03", "2027-01-04", "2027-01-05", "2027-01-06", "20270104"])
    run("07", run_id="2027-01-07", keepRuns=2)
    assert state(out) == ("2027-01-07", ["2027-01-04", "2027-01-06", "2027-01-07"])  # the first is unfinished


def test_an_id_without_a_date_follows_every_run_before_it(run, out):
    run(run_id="2027-01-05")
    run(run_id="hotfix", keepRuns=1)
    run(run_id="2027-01-04", keepRuns=1)
    assert state(out) == ("hotfix", ["2027-01-04", "hotfix"])
    run(run_id="2027-01-06", keepRuns=2)
    assert state(out) == ("2027-01-06", ["2027-01-06", "hotfix"])


@pytest.mark.parametrize("left", [b"", b"\n", b"\0\0\0\0", b"2027-0"])
@pytest.mark.parametrize("next_id", ["2027-01-05", "2027-01-06"])
def test_a_spoilt_latest_stops_neither_readers_nor_the_next_run(spark, run, out, left, next_id):
    run(run_id="2027-01-05")
    (out / "LATEST").write_bytes(left)
    assert resolve_run(spark, str(out)).name == "2027-01-05"
    run(run_id=next_id)
    assert state(out)[0] == next_id


@pytest.mark.parametrize("file", ["_socialrec_work/plan.json", "_socialrec.json", "_socialrec_work/*/done/*.json"])
@pytest.mark.parametrize("next_id", ["r2", "r3"])
def test_half_written_bookkeeping_does_not_stop_the_next_run(opened, fill, run, out, file, next_id):
    run("a", run_id="r1")
    with opened("b", "r2") as output:
        fill(output, "b")
    next((out / "r2").glob(file), out / "r2" / file).write_text('{"manifest": {"ident')
    run("b", run_id=next_id)
    assert state(out)[0] == next_id and json.loads((out / next_id / "run.json").read_text()) == {"identity": "b"}
    assert (out / next_id / "metrics/shared").read_text() == "b"

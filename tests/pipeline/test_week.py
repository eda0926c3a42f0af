"""A week of nightly runs on separate executors, with all that can go wrong in one."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from servers import kill_tree
from support import options

pytestmark = pytest.mark.slow
QUICK = ["pagerankRounds=3", "maxIter=3", "listIter=2", "validationShare=0", "report=false", "keepRuns=3"]


@pytest.fixture
def session(tmp_path):
    """Takes a job's arguments, or SQL. Gives the exit status and the log."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = psutil.Popen([sys.executable, Path(__file__).with_name("week.py")], cwd=tmp_path, **pipes)

    def ask(request):
        print(json.dumps(request), file=process.stdin, flush=True)
        log = ""
        for line in process.stdout:
            if line.startswith("STATUS"):
                return int(line.split()[1]), log
            log += line
        raise AssertionError(log[-4000:])

    yield ask
    kill_tree(process)


def test_a_week_of_nights(session, sample, tmp_path):
    series, files = tmp_path / "series", sample.save(tmp_path)
    export = tmp_path / "export" / "part.parquet"
    export.parent.mkdir()
    sample.train.to_parquet(export)
    session(f"CREATE TABLE ratings USING parquet LOCATION '{export.parent}'")

    def night(day, *settings, status=0, output=series, top=0, **more):
        given = options(
            ratings="ratings", trust=files["trust"], output=output, run_id=f"2027-01-0{day}", top=top, **more
        )
        found, log = session(["trust-wmf", *given, f"--model={output}/model", "--set", *QUICK, *settings])
        assert found == status, log[-4000:]
        return json.loads((output / f"2027-01-0{day}/run.json").read_text()) if status != 2 else log

    def state():
        return (series / "LATEST").read_text().strip()[-1], [
            run.parent.name[-1] for run in sorted(series.glob("*/_SUCCESS"))
        ]

    # Each process has a working folder of its own, so to the executors this path is another disk.
    refusal = night(2, status=2, output=Path("/proc/self/cwd/unshared"))
    assert "do not share the driver's disk" in refusal and "Reading" not in refusal

    assert night(2)["start"] == {"kind": "cold", "reason": "the series has no earlier run"}

    # The table has grown. The run fails a gate, and its retry resumes; a further one finds nothing to do.
    pd.concat([sample.train, sample.test.head(200)]).to_parquet(export)
    night(3, "maxRmse=0.1", status=3)
    tuesday = night(3)
    assert tuesday["start"]["model"].endswith("2027-01-02/model") and "model" in tuesday["resumed"]
    assert tuesday["inputs"]["ratings"]["rows"] == len(sample.train) + 200
    assert night(3) == tuesday and state() == ("3", ["2", "3"])

    sample.train.head(1).to_parquet(export)
    (collapse,) = night(4, status=3)["failed_gates"]
    assert f"ratings from {len(sample.train) + 200:,} to 1," in collapse and "maxInputShrink=1" in collapse
    assert state() == ("3", ["2", "3"])

    # A crash leaves LATEST empty and a plan half-written. Tonight's test rows were among Tuesday's ratings.
    (series / "LATEST").write_text("")
    (series / "2027-01-04/_socialrec_work/plan.json").write_text('{"manifest": {')
    sample.train.to_parquet(export)
    thursday = night(5, test=files["test"])
    assert thursday["start"] == {"kind": "cold", "reason": "the earlier model trained on 200 of the test rows"}

    backfill = night(1, test=files["test"])
    assert backfill["start"]["kind"] == "cold" and backfill["headline"] == pytest.approx(thursday["headline"])
    assert state() == ("5", ["1", "2", "3", "5"])

    # The series turns to implicit feedback, which starts cold once and then warm.
    implicit = {"feedback": "implicit", "top": 5, "test": files["test"]}
    saturday, sunday = (night(day, "warmIter=1", **implicit) for day in (6, 7))
    assert "has feedback explicit" in saturday["start"]["reason"] and sunday["start"]["kind"] == "warm"
    assert saturday["headline"]["ndcg"] != sunday["headline"]["ndcg"] > 0.9 * saturday["headline"]["ndcg"]
    assert state() == ("7", ["5", "6", "7"])

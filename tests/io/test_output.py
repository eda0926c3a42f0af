import json
import shutil

import pytest
from support import kept_folder, kept_table, kept_value

from socialrec_spark.errors import InputError
from socialrec_spark.io.output import resolve_run
from socialrec_spark.redaction import remember_secrets


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def never(*_):
    raise AssertionError("computed again")


def test_finished_stages_are_resumed_and_only_published_ones_remain(spark, opened, tmp_path):
    out = tmp_path / "odd [1] {a,b} %20 é"
    rows = [("007", 2**53 + 1), ("7", None)]
    with pytest.raises(KeyboardInterrupt), opened(output=out) as output:
        kept_table(output, "kept", lambda: spark.createDataFrame(rows, "user string, item long"))
        kept_table(output, "private", lambda: spark.range(0), publish=False)
        assert kept_value(output, "counts", lambda: {"rows": (1, 2)}) == {"rows": [1, 2]}
        (output.scratch / "checkpoint").write_text("5")
        raise KeyboardInterrupt
    with opened(output=out) as output:
        assert sorted(map(tuple, kept_table(output, "kept", never).collect())) == rows
        assert kept_table(output, "private", never, publish=False).collect() == []
        assert kept_value(output, "counts", never) == {"rows": [1, 2]}
        assert (output.scratch / "checkpoint").read_text() == "5"
        assert output.resumed == ["kept", "private", "counts"]
        output.publish({"rmse": float("nan")})
    assert names(out) == ["_SUCCESS", "_socialrec.json", "kept", "run.json"]
    assert json.loads((out / "run.json").read_text()) == {"rmse": None}
    assert sorted(map(tuple, spark.read.parquet((output.folder / "kept").pattern).collect())) == rows


def test_stale_work_is_not_reused(opened):
    for identity in "aba":
        with opened(identity) as output:
            assert output.scratch.children() == []
            (output.scratch / "checkpoint").write_text(identity)
            assert kept_value(output, "stage", identity.upper) == identity.upper()
            assert output.resumed == []


def test_a_stage_that_lost_a_file_is_computed_again(opened, fill, run, out):
    with opened() as output:
        fill(output, "a")
    next(out.rglob("shared")).unlink()
    run()
    assert (out / "metrics/shared").read_text() == "a"


@pytest.mark.parametrize("run_id", [None, "monday"])
def test_a_finished_run_is_kept_unless_overwritten(run, out, snapshot, run_id):
    out.mkdir()
    assert run("a", run_id=run_id)
    before = snapshot(out)
    assert not run("a", run_id=run_id)
    assert not run("a", run_id=run_id, overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        run("b", run_id=run_id)
    assert snapshot(out) == before
    assert run("b", run_id=run_id, overwrite=True)
    assert [path.name for path in out.rglob("only-*")] == ["only-b"]


def test_a_finished_run_that_lost_a_file_is_not_called_done(run, out):
    run()
    shutil.rmtree(out / "metrics")
    with pytest.raises(InputError, match="lost files"):
        run()
    assert run(overwrite=True)


@pytest.mark.parametrize("run_id", [None, "monday"])
@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("file", ["notes.txt", ".hidden", "metrics/deep/mine", "12:30", "tuesday/run.json"])
def test_foreign_content_is_refused(run, out, snapshot, run_id, finished, file):
    if finished:
        run("a", run_id=run_id)
    for folder in {out, out / (run_id or "")}:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text("mine")
    before = snapshot(out)
    for identity in "ab":
        with pytest.raises(InputError, match="Nothing was deleted"):
            run(identity, run_id=run_id, overwrite=True)
    assert snapshot(out) == before


@pytest.mark.parametrize("run_id", [None, "monday"])
@pytest.mark.parametrize("file", ["_SUCCESS", "run.json", "_socialrec.json", "LATEST"])
def test_a_familiar_name_does_not_make_a_file_ours(run, out, run_id, file):
    out.mkdir()
    (out / file).write_bytes(b"my own \xff")
    with pytest.raises(InputError, match="Nothing was deleted"):
        run(run_id=run_id, overwrite=True)
    assert names(out) == [file]


def test_a_file_added_during_a_run_stops_publishing_but_costs_no_work(opened, fill, run, out):
    run("a")
    with pytest.raises(InputError, match="mine"), opened("b", overwrite=True) as output:
        fill(output, "b")
        (out / "metrics/mine").write_text("mine")
        output.publish({})
    assert (out / "_SUCCESS").exists()
    (out / "metrics/mine").unlink()
    with opened("b", overwrite=True) as output:
        kept_folder(output, "metrics", never)


def test_the_two_routes_do_not_mix(run, tmp_path):
    run(output=tmp_path / "single")
    run(output=tmp_path / "series", run_id="r")
    (tmp_path / "file").write_text("")
    for output, run_id in [("single", "r"), ("series", None), ("series/r", None), ("file", None)]:
        with pytest.raises(InputError):
            run("b", output=tmp_path / output, run_id=run_id, overwrite=True)


@pytest.mark.parametrize("path", ["out", "out/in.csv", ".", "x/../out/", "link/in.csv", "o*/*.csv", "{out,x}", "*"])
def test_overlap_with_an_input_is_refused(run, out, tmp_path, path):
    out.mkdir()
    (tmp_path / "link").symlink_to(out)
    for spelling in (f"{tmp_path}/{path}", f"file://{tmp_path}/{path}"):
        with pytest.raises(InputError, match="overlaps"):
            run(inputs=[spelling], overwrite=True)
    assert names(out) == []


def test_inputs_nearby_or_elsewhere_do_not_overlap(run, tmp_path):
    assert run(inputs=[tmp_path / "out.csv", tmp_path / "*.csv", tmp_path / "[", "jdbc:derby:memory:x", "db.table"])


@pytest.mark.parametrize("run_id", ["", "..", "a/b", "/a", "_a", "latest", "model", "a:b", "a*", "a\n", "x" * 201])
def test_a_run_id_is_a_plain_name(run, out, run_id):
    with pytest.raises(InputError, match="plain name"):
        run(run_id=run_id)
    assert not out.exists()


@pytest.mark.parametrize("run_id", [None, "monday"])
def test_bad_input_leaves_no_litter(opened, fill, tmp_path, run_id):
    with pytest.raises(InputError, match="line 3"), opened(run_id=run_id, output=tmp_path / "x/y") as output:
        fill(output, "a")
        raise InputError("line 3")
    assert names(tmp_path) == []


@pytest.mark.parametrize(("first", "second"), [(None, None), ("r1", "r1"), ("r1", "r2")])
def test_a_withheld_run_shows_its_metrics_and_harms_no_result(spark, opened, fill, run, out, snapshot, first, second):
    run("a", run_id=first)
    before = snapshot(out)
    with opened("b", second, overwrite=True) as output:
        assert output.previous() == {"identity": "a"}
        fill(output, "b")
        kept_folder(output, "model", lambda path: None)
        shown = output.withhold({"identity": "b"})
    assert {"metrics", "run.json"} <= {child.name for child in shown.children()}
    assert (shown / "metrics/shared").read_text() == "b"
    assert not (shown / "_SUCCESS").exists()
    assert before.items() <= snapshot(out).items()
    assert (resolve_run(spark, str(out)) / "a.txt").exists()
    with opened("b", second, overwrite=True) as output:
        kept_folder(output, "metrics", never)
        output.publish({})
    assert names(out / (second or "")) == ["_SUCCESS", "_socialrec.json", "metrics", "run.json"]


def test_latest_names_the_last_good_run(spark, opened, run, out):
    with opened(run_id="z") as output:
        assert output.previous() is None
    with pytest.raises(InputError, match="not a finished run"):
        resolve_run(spark, str(out / "z"))
    with pytest.raises(InputError, match="no run"):
        resolve_run(spark, str(out / "absent/model"))
    run("a", run_id="z")
    run("b", run_id="y")
    with pytest.raises(ZeroDivisionError), opened("c", "x") as output:
        kept_value(output, "stage", lambda: 1 / 0)
    assert not run("a", run_id="z")
    assert (out / "LATEST").read_text() == "y\n"
    for path, meant in [("", "y"), ("model", "y/model"), ("z", "z"), ("z/model/", "z/model")]:
        assert str(resolve_run(spark, f"{out}/{path}")) == f"file:{out}/{meant}"


def test_retention_goes_by_order_of_publishing_and_spares_what_it_does_not_own(opened, run, out):
    with opened(run_id="unfinished"):
        pass
    run(run_id="noted")
    (out / "noted/metrics/notes.txt").write_text("mine")
    for run_id in "zyx":
        run(run_id=run_id, keepRuns=2)
    assert names(out) == ["LATEST", "noted", "unfinished", "x", "y"]
    with pytest.raises(InputError, match="--run-id"):
        run(keepRuns=2)


def test_no_secret_is_published(opened, out, snapshot):
    remember_secrets({"fs.s3a.secret.key": "remembered-value"})
    with opened() as output:
        output.text("report.html", "<p>remembered-value</p>")
        output.publish({"input": "jdbc:x://db?password=shaped-value", "note": ["remembered-value"]})
    assert not [name for name, content in snapshot(out).items() if content and b"-value" in content]


def test_another_hadoop_file_system_with_the_sessions_settings(spark, run, tmp_path):
    spark.conf.set("fs.viewfs.mounttable.publishing.link./data", tmp_path.as_uri())
    for run_id in ("r1", "r2"):
        run(run_id, output="viewfs://publishing/data/runs", run_id=run_id, keepRuns=1)
    assert (tmp_path / "runs/LATEST").read_text() == "r2\n"
    assert (resolve_run(spark, "viewfs://publishing/data/runs") / "metrics/shared").read_text() == "r2"
    with pytest.raises(InputError, match="nosuch"):
        run(output="nosuch://x/y")

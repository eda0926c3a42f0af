"""Killed drivers, a full disk, an S3 store and a cluster, none of them simulated."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from servers import SPARK_HOME, kill_tree, s3_server, standalone_cluster
from support import kept_table

from socialrec_spark.io.storage import StorageError

pytestmark = pytest.mark.slow
LOCAL = ["--master", "local[1]"]


@contextmanager
def submitted(folder, options, script, *arguments):
    command = [SPARK_HOME / "bin" / "spark-submit", *options, "--conf", "spark.ui.enabled=false"]
    command += ["--driver-java-options", "-XX:TieredStopAtLevel=1", script, *arguments]
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        env = os.environ | {"SPARK_HOME": str(SPARK_HOME), "PYSPARK_PYTHON": sys.executable}
        process = psutil.Popen([str(part) for part in command], cwd=folder, env=env, stdout=stdout, stderr=stderr)
    try:
        yield process
    finally:
        kill_tree(process)


def driving(folder, options, *requests):
    (folder / "requests").write_text("\n".join(json.dumps(request, default=str) for request in requests))
    return submitted(folder, options, Path(__file__).with_name("driver.py"), folder / "requests")


def answers(folder, process):
    assert process.wait(600) == 0, (folder / "stdout").read_text()[-3000:]
    lines = (folder / "stdout").read_text().splitlines()
    return [json.loads(line.removeprefix("ANSWER")) for line in lines if line.startswith("ANSWER")]


def wait_for(file, process):
    while not file.exists():
        logs = [file.with_name(name).read_text()[-3000:] for name in ("stdout", "stderr")]
        assert process.poll() is None, logs
        time.sleep(0.2)


@pytest.mark.parametrize("victim", ["python", "jvm"])
def test_a_killed_driver_frees_its_lease_at_once_and_is_resumed(spark, opened, out, tmp_path, victim):
    paused = tmp_path / "paused"
    with driving(tmp_path, LOCAL, {"output": out, "rows": 10, "pause_at": paused, "leaseSeconds": 3600}) as jvm:
        wait_for(paused, jvm)
        with pytest.raises(Exception, match="Another run is writing"), opened("10"):
            pass
        (python,) = [child for child in jvm.children() if child.name().startswith("python")]
        {"python": python, "jvm": jvm}[victim].kill()
        try:
            {"python": python, "jvm": jvm}[victim].wait(60)  # a signal takes a moment to arrive
            assert not (out / "_SUCCESS").exists()
            with opened("10") as output:
                assert kept_table(output, "first", lambda: 1 / 0).count() == 10
                output.publish({})
        finally:
            if python.is_running():
                python.kill()
    assert sorted(path.name for path in out.iterdir()) == ["_SUCCESS", "_socialrec.json", "first", "run.json"]


def test_a_frozen_driver_loses_its_lease_and_spoils_nothing_when_it_wakes(run, out, tmp_path, snapshot):
    paused = tmp_path / "paused"
    with driving(tmp_path, LOCAL, {"output": out, "rows": 10, "pause_at": paused, "leaseSeconds": 1}) as jvm:
        wait_for(paused, jvm)
        jvm.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        run("winner")
        published = snapshot(out)
        jvm.send_signal(signal.SIGCONT)
        paused.unlink()
        assert "lost its lease" in answers(tmp_path, jvm)[0]["error"]
    assert snapshot(out) == published


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0"', disk], capture_output=True).returncode:
        pytest.skip("mounting a small tmpfs is not allowed here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("run_id", [None, "monday"])
def test_a_full_disk_is_named_and_harms_no_result(opened, run, small_disk, tmp_path, snapshot, run_id):
    out = small_disk / "out"
    run("a", output=out, run_id=run_id)
    before = snapshot(out)
    # In a JVM of its own, which holds on to the space of a Parquet file that it failed to close until it exits.
    with driving(tmp_path, LOCAL, {"output": out, "rows": 2_000_000, "run_id": run_id, "overwrite": True}) as driver:
        assert answers(tmp_path, driver)[0]["error"].startswith("No space is left")
    assert shutil.disk_usage(small_disk).free > 900_000
    with pytest.raises(StorageError, match="No space is left"), opened("b", run_id, True, output=out) as output:
        output.text("big.txt", "x " * 600_000)
    assert before.items() <= snapshot(out).items()
    assert run("b", output=out, run_id=run_id, overwrite=True)


def test_s3(tmp_path):
    paused = tmp_path / "paused"
    with s3_server() as server:
        series = {"output": f"{server.bucket_url}/series", "keepRuns": 2}
        single = {"output": f"{server.bucket_url}/single"}
        requests = [
            series | {"run_id": "r1", "rows": 3},
            series | {"run_id": "r2", "rows": 4},
            series | {"run_id": "r3", "rows": 5},
            series | {"run_id": "r2", "rows": 4},
            series | {"run_id": "r3", "rows": 6},
            series | {"run_id": "r3", "rows": 6, "overwrite": True},
            single | {"rows": 3},
            single | {"rows": 4, "overwrite": True},
            {"output": server.bucket_url, "rows": 3, "overwrite": True},
            series | {"run_id": "r4", "rows": 7, "pause_at": paused},
        ]
        with driving(tmp_path, [*LOCAL, *server.submit_options], *requests) as driver:
            wait_for(paused, driver)
            server.stop()
            paused.unlink()
            results = answers(tmp_path, driver)
    assert [result.get("sum") for result in results] == [6, 12, 20, 20, None, 30, 6, 12, None, None], results
    assert results[2]["previous"] == {"rows": 4}
    assert results[2]["holds"] == results[5]["holds"] == ["LATEST", "r2", "r3"]
    assert results[3]["done"]
    assert "--overwrite" in results[4]["error"]
    assert results[7]["holds"] == ["_SUCCESS", "_socialrec.json", "run.json", "second"]
    assert "Nothing was deleted" in results[8]["error"]
    assert "cannot be reached" in results[9]["error"]
    assert server.secret_key not in (tmp_path / "stdout").read_text() + (tmp_path / "stderr").read_text()


def test_the_cluster_runs_tasks_in_its_own_processes_and_leaves_none(tmp_path):
    script, paused = tmp_path / "job.py", tmp_path / "paused"
    script.write_text(
        "import os, pathlib, sys, time, pyspark\n"
        "context = pyspark.SparkContext()\n"
        "tasks = context.parallelize([0, 1], 2).barrier()\n"
        "seen = tasks.mapPartitions(lambda rows: [f'{os.getpid()} {os.environ[\"MARK\"]}' for _ in rows]).collect()\n"
        "pathlib.Path('seen').write_text(','.join(seen))\n"
        "pathlib.Path(sys.argv[1]).touch()\n"
        "time.sleep(600)\n"
    )
    with (
        standalone_cluster(tmp_path / "cluster", {"MARK": "worker"}) as cluster,
        submitted(tmp_path, cluster.submit_options, script, paused) as driver,
    ):
        wait_for(paused, driver)
        executors = [psutil.Process(pid) for pid in cluster.executor_pids()]
        assert len(executors) == 2
        assert set((tmp_path / "seen").read_text().split(",")) == {
            f"{pid} worker" for pid in cluster.python_worker_pids()
        }
    _, left = psutil.wait_procs(executors, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)

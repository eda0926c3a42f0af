"""The main job through spark-submit: on a standalone cluster, installed in other ways, and disturbed."""

import json
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from servers import kill_tree, s3_server, standalone_cluster
from support import ROOT, finish, options, read, submit

from socialrec_spark.cli.main import main

QUICK = ["--set", "pagerankRounds=8", "maxIter=3", "listIter=2", "validationShare=0", "blocks=2", "report=false"]
# Short runs end before the optimising compiler pays for itself.
QUICK_JVM = [f"--conf=spark.{role}.extraJavaOptions=-XX:TieredStopAtLevel=1" for role in ("driver", "executor")]
UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def arguments(sample, tmp_path_factory):
    return [*options(**sample.save(tmp_path_factory.mktemp("inputs"))), *QUICK]


@pytest.fixture(scope="module")
def undisturbed(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed") / "run"
    assert main(["trust-wmf", *arguments, "--top=0", f"--output={folder}"]) == 0
    return read(folder, "predictions")


def assert_same(run, undisturbed):
    assert (run / "_SUCCESS").exists()
    pd.testing.assert_frame_equal(read(run, "predictions"), undisturbed, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its workers have no home folder to write to."""
    folder = tmp_path_factory.mktemp("cluster")
    (nowhere := folder / "a file is no folder").touch()
    with standalone_cluster(folder, {"HOME": nowhere, "XDG_CACHE_HOME": nowhere}) as running:
        yield running


@pytest.fixture(scope="module")
def on_cluster(cluster, tmp_path_factory):
    """Executors get the code as a zip. `-S` hides the link that an editable install leaves to the checkout."""
    folder = tmp_path_factory.mktemp("code")
    code, python = shutil.make_archive(folder / "code", "zip", ROOT, "socialrec_spark"), folder / "python"
    libraries = sysconfig.get_path("purelib")
    python.write_text(f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{libraries}" exec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    assert subprocess.run([python, "-c", "import socialrec_spark.errors"], cwd="/", capture_output=True).returncode
    pythons = [f"--conf=spark.pyspark.python={python}", f"--conf=spark.pyspark.driver.python={sys.executable}"]
    return [*cluster.submit_options, *QUICK_JVM, *pythons, f"--py-files={code}"]


@pytest.mark.slow
def test_routed_factors_on_separate_executors_give_the_same_model(on_cluster, arguments, undisturbed, tmp_path):
    secret = ["--conf=spark.sql.ansi.enabled=false", "--conf=spark.hadoop.shop.password=open-sesame"]
    asked = [*arguments, "broadcastMegabytes=0", "--top=0", f"--output={tmp_path / 'run'}"]
    log = finish(submit("trust_wmf", asked, [*on_cluster, *secret], cwd=tmp_path))
    assert_same(tmp_path / "run", undisturbed)
    assert "pandas" not in log and "Warning:" not in log
    assert "open-sesame" not in log + (tmp_path / "run/run.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("victims", ["executor_pids", "python_worker_pids"])
def test_kills_in_pagerank_training_and_scoring_change_nothing(
    cluster, on_cluster, arguments, undisturbed, tmp_path, victims
):
    asked = [*arguments, "broadcastMegabytes=0", "verbose=true", "--top=0", f"--output={tmp_path / 'run'}"]
    process = submit("trust_wmf", asked, on_cluster, cwd=tmp_path)
    # The bias model is the last thing trained before the held-out rows are scored.
    moments, log = [("PageRank", 6), ("iteration 1 of 3", 0.2), ("iteration 6 of 6", 0.5)], []
    for line in process.stdout:
        log.append(line)
        if moments and moments[0][0] in line:
            time.sleep(moments.pop(0)[1])
            while not (pids := getattr(cluster, victims)()):
                assert process.poll() is None
                time.sleep(0.2)
            psutil.Process(pids[0]).kill()
    assert process.wait() == 0 and not moments, "".join(log)[-4000:]
    assert_same(tmp_path / "run", undisturbed)


@pytest.mark.slow
def test_a_driver_killed_at_twenty_moments_resumes(arguments, undisturbed, tmp_path):
    def start(run):
        process = submit("trust_wmf", [*arguments, "--top=0", f"--output={run}"], QUICK_JVM, cwd=tmp_path)
        next(line for line in process.stdout if "Starting Spark" in line)
        return process, time.monotonic()

    process, started = start(tmp_path / "timed")
    finish(process)
    whole, moments, kills, resumed = time.monotonic() - started, random.Random(0), 0, set()
    while kills < 20:
        run = Path(tempfile.mkdtemp(dir=tmp_path))
        while not (run / "_SUCCESS").exists():
            process, _ = start(run)
            try:
                process.communicate(timeout=moments.uniform(0.05, 0.8) * whole if kills < 20 else None)
                assert process.returncode == 0
            except subprocess.TimeoutExpired:
                kill_tree(psutil.Process(process.pid))
                kills += 1
        assert_same(run, undisturbed)
        record = json.loads((run / "run.json").read_text())
        assert all(len(pd.read_parquet(run / table)) for table in [*record["tables"], "model/vectors"])
        resumed.update(record["resumed"])
    assert {"pagerank", "fold-0"} <= resumed


def installed(folder, python, *requirements):
    """A new environment's `socialrec` command, run outside the checkout."""
    subprocess.run([UV, "venv", "--quiet", "--python", python, folder / "env"], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", folder / "env", *requirements], check=True, cwd=folder)

    def socialrec(*arguments):
        command = ["env", "-u", "PYSPARK_PYTHON", "-u", "SPARK_HOME", folder / "env/bin/socialrec", *arguments]
        return finish(
            subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )

    return socialrec


@pytest.mark.slow
@pytest.mark.parametrize(("source", "version"), [("wheel", "3.15"), ("git", "3.14")])
def test_an_installed_package_runs_a_preset(arguments, tmp_path, source, version):
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    socialrec = installed(
        tmp_path, version, next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    )
    socialrec("trust-wmf", *arguments, "report=true", "--config=trust_wmf_paper", "--output=run")
    found = read(tmp_path / "run", "predictions")
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["solver"] == "sgd"
    assert np.corrcoef(found.prediction, found.rating)[0, 1] > 0.3 and (tmp_path / "run/report.html").exists()


@pytest.mark.slow
def test_the_packed_environment_serves_workers_that_have_only_python(cluster, arguments, undisturbed, tmp_path):
    subprocess.run([ROOT / "scripts/pack", tmp_path / "socialrec.tar.gz"], check=True)
    bare = Path(sys.executable).resolve()
    assert subprocess.run([bare, "-c", "import numba"], capture_output=True).returncode
    packed = [
        f"--archives={tmp_path / 'socialrec.tar.gz'}#environment",
        f"--properties-file={ROOT / 'conf/cluster.properties'}",
        "--conf=spark.executor.cores=1",
        f"--conf=spark.pyspark.driver.python={sys.executable}",
        f"--conf=spark.executorEnv.SOCIALREC_PYTHON={bare}",
    ]
    asked = [*arguments, f"--output={tmp_path / 'run'}"]
    finish(submit("trust_wmf", asked, [*cluster.submit_options, *QUICK_JVM, *packed], cwd=tmp_path))
    assert_same(tmp_path / "run", undisturbed)


@pytest.mark.slow
def test_runs_checkpoints_and_inputs_live_on_s3(arguments, undisturbed, tmp_path):
    """The second job reads the first one's model from the store, and its predictions as test rows."""
    with s3_server() as store:
        spark_options, series = [*store.submit_options, *QUICK_JVM], f"{store.bucket_url}/nightly"
        routed = [*arguments, "broadcastMegabytes=0", "--top=0", f"--output={series}", "--run-id=monday"]
        log = finish(submit("trust_wmf", routed, spark_options, cwd=tmp_path))
        scoring = options(model=f"{series}/model", test=f"{series}/monday/predictions", top=0, output=tmp_path / "run")
        log += finish(submit("recommend", scoring, spark_options, cwd=tmp_path))
    assert_same(tmp_path / "run", undisturbed)
    assert store.secret_key not in log + (tmp_path / "run/run.json").read_text()


@pytest.mark.slow
def test_the_nightly_script_publishes_and_is_safe_to_repeat(sample, tmp_path):
    inputs = sample.save(tmp_path)
    command = [ROOT / "conf/nightly.sh", inputs["ratings"], inputs["trust"], tmp_path / "runs", "monday", *QUICK_JVM]
    command += ["--properties-file", ROOT / "conf/laptop.properties"]
    logs = [subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout for _ in range(2)]
    assert (tmp_path / "runs/LATEST").read_text().strip() == "monday"
    assert '"message": "Published"' in logs[0] and "already holds the result" in logs[1]


def test_setup_names_a_java_that_is_missing_or_old(tmp_path):
    def complaint():
        done = subprocess.run(["env", f"JAVA_HOME={tmp_path}", ROOT / "scripts/setup"], capture_output=True, text=True)
        assert done.returncode == 1
        (line,) = done.stderr.splitlines()
        return line

    assert "does not run" in complaint()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/java").write_text("""#!/bin/sh\necho 'openjdk version "17.0.15" 2025-04-15' >&2\n""")
    (tmp_path / "bin/java").chmod(0o755)
    assert "Java 25 or later is needed" in complaint() and "is Java 17" in complaint()

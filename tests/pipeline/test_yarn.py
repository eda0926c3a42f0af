"""The manual's own commands on a real YARN and HDFS, whose nodes have only Python and a Spark without GraphFrames."""

import json
import os
import re
import subprocess
import time

import pytest
from hadoop import hadoop_cluster
from support import ROOT, finish, read, rmse

MANUAL = (ROOT / "docs/clusters.md").read_text().replace("\\\n", "")
SUBMIT, NIGHTLY_CLIENT, NIGHTLY_CLUSTER = re.findall(r"^.*--master yarn.*$", MANUAL, re.MULTILINE)
QUICK = " --top 0 --set pagerankRounds=3 maxIter=3 validationShare=0 neighbourWeight=0 report=false"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Where the manual's relative paths hold."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("conf", "jobs", ".venv"):
        (folder / name).symlink_to(ROOT / name)
    subprocess.run([ROOT / "scripts/pack", "dist/socialrec.tar.gz"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def hadoop(sample, tmp_path_factory):
    shop = tmp_path_factory.mktemp("inputs")
    sample.train.to_parquet(shop / "ratings")
    sample.trust.to_csv(shop / "trust", index=False)
    with hadoop_cluster(tmp_path_factory.mktemp("hadoop")) as running:
        running.dfs("-put", shop, "/shop")
        yield running


@pytest.fixture
def start(hadoop, checkout):
    def launch(command):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK")}
        env = inherited | hadoop.environment | {"PATH": f"{checkout}/.venv/bin{os.pathsep}{os.environ['PATH']}"}
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, shell=True, cwd=checkout, env=env, **piped)

    yield launch
    print(hadoop.container_logs()[-8000:])  # shown if the test failed


def published(hadoop, folder):
    """Move the series from HDFS to `folder`, and give its latest run."""
    hadoop.dfs("-get", "/shop/runs", folder / "runs")
    hadoop.dfs("-rm", "-r", "/shop/runs")
    run = folder / "runs" / (folder / "runs/LATEST").read_text().strip()
    assert (run / "_SUCCESS").exists() and not list(folder.rglob("_socialrec_*"))
    found = read(run, "predictions")
    assert rmse(found) < 0.9 * found.rating.std()
    assert read(run, "influence", "user").pagerank.sum() == pytest.approx(1)
    return run


@pytest.mark.medium
def test_a_job_in_cluster_mode_publishes_to_hdfs(hadoop, start, tmp_path):
    finish(start(SUBMIT.replace(" jobs/", " --num-executors 1 --executor-cores 1 jobs/") + QUICK))
    assert published(hadoop, tmp_path).name == "monday"


@pytest.mark.slow
def test_the_nightly_recipe_in_client_mode_is_safe_to_repeat(hadoop, start, sample, tmp_path):
    logs = [finish(start(NIGHTLY_CLIENT)) for _ in range(2)]
    assert '"message": "Published"' in logs[0] and "already holds the result" in logs[1]
    assert set(read(published(hadoop, tmp_path), "recommendations").user) >= set(sample.train.user)


@pytest.mark.slow
def test_the_nightly_recipe_in_cluster_mode_outlives_its_application_master(hadoop, start, tmp_path):
    process = start(NIGHTLY_CLUSTER + " --conf spark.yarn.report.interval=10s")  # so that its pipe does not fill
    while '"message": "Writing"' not in hadoop.container_logs():
        assert process.poll() is None, finish(process)
        time.sleep(0.5)
    (master,) = hadoop.application_masters()
    master.kill()
    finish(process)
    run = published(hadoop, tmp_path)
    assert {"pagerank", "fold-0"} <= set(json.loads((run / "run.json").read_text())["resumed"])
    assert (run / "report.html").exists() and len(read(run, "recommendations"))


@pytest.mark.slow
def test_bad_input_fails_the_application(hadoop, start):
    finish(start(SUBMIT.replace("shop/ratings", "shop/absent")), status=1)
    assert re.search("ERROR ratings .*shop/absent", hadoop.container_logs())

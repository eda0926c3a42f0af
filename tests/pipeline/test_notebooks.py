"""The notebooks, and exploring a run over Spark Connect."""

import subprocess
import sys
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient
from servers import connect_server
from support import ROOT

from socialrec_spark import InputError, new_run, read_inputs
from socialrec_spark.progress import in_notebook

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
INPUTS = ROOT / "tests" / "data" / "inputs"


def test_notebooks_are_committed_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells]
    assert len(NOTEBOOKS) == 4 and not any(cell.get("outputs") for cell in cells)


def test_importing_a_kernel_makes_no_notebook():
    """Else a log file would fill with progress bars."""
    import_module("ipykernel")
    assert not in_notebook()


@pytest.mark.slow
def test_notebooks_run(tmp_path, monkeypatch):
    """In one kernel, to start Spark once. Each begins with no names defined."""
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", "--driver-java-options -XX:TieredStopAtLevel=1 pyspark-shell")
    cells = []
    for path in NOTEBOOKS:
        cells += [nbformat.v4.new_code_cell("%reset -f"), *nbformat.read(path, 4).cells]
    for number, cell in enumerate(cells):
        cell.id = str(number)
    client = NotebookClient(nbformat.v4.new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}})
    outputs = [output for cell in client.execute().cells for output in cell.get("outputs", [])]
    assert any("%|" in output.get("text", "") for output in outputs)
    shown = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in data for data in shown) == 9
    assert sum("Trust helped" in data.get("text/html", "") for data in shown) == 2


@pytest.mark.parametrize(("configured", "gigabytes"), [("", 4), ("spark.driver.memory 2g", 2)])
@pytest.mark.slow
def test_a_session_that_we_start_has_room_unless_spark_is_configured(tmp_path, configured, gigabytes):
    (tmp_path / "spark-defaults.conf").write_text(configured)
    code = "import socialrec_spark as s; print(s.start_session()._jvm.Runtime.getRuntime().maxMemory())"
    command = ["env", "-u", "SPARK_DRIVER_MEMORY", f"SPARK_CONF_DIR={tmp_path}", sys.executable, "-c", code]
    assert int(subprocess.check_output(command, cwd=tmp_path)) / 2**30 == pytest.approx(gigabytes, rel=0.15)


def test_files_are_read_as_a_job_reads_them(spark):
    ratings, trust = read_inputs(spark, INPUTS / "same-excel.csv", INPUTS / "same-trust-noise.csv")
    assert (ratings.count(), trust.count()) == (26, 6)


@pytest.mark.slow
def test_a_run_is_replaced_only_when_that_is_asked(spark, tmp_path):
    def run(model, **flags):
        settings = {"models": model, "report": False}
        return new_run(spark, "compare", tmp_path / "run", settings, ratings=INPUTS / "ratings.csv", **flags)

    run("mean")
    with pytest.raises(InputError, match="overwrite"):
        run("biases")
    assert list(run("biases", overwrite=True).results.index) == ["biases"]


OVER_CONNECT = """
import sys
from pyspark.sql import SparkSession
from socialrec_spark import InputError, TrustWMF, open_run

spark = SparkSession.builder.remote(sys.argv[2]).getOrCreate()
run = open_run(spark, sys.argv[1])
print(type(spark).__module__, len(run.explain("007")["ratings"]), len(run.results), len(run.charts()) > 0)
try:
    TrustWMF().fit(run.predictions)
except InputError as error:
    print(error)
"""


@pytest.mark.slow
def test_over_spark_connect_runs_open_and_training_is_refused(spark, tmp_path):
    inputs = {"ratings": INPUTS / "ratings.csv", "trust": INPUTS / "trust.csv"}
    run = new_run(spark, "trust-wmf", tmp_path / "run", {"pagerankRounds": 2, "top": 0}, **inputs)
    with connect_server(tmp_path / "server") as url:
        command = [sys.executable, "-c", OVER_CONNECT, tmp_path / "run", url]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert f"pyspark.sql.connect.session {len(run.explain('007')['ratings'])} 4 True" in done.stdout, done.stderr[
        -3000:
    ]
    assert "need a classic Spark session" in done.stdout

"""Time the library beside its peers: python benchmarks/run.py fit --ratings 10_000_000. Run nothing else meanwhile."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

BENCHMARKS = {
    "fit": "als",
    "top": "als",
    "implicit_fit": "als",
    "trustees": "suggestions",
    "extras": "suggestions",
    "traffic": "traffic",
    "neighbours": "stages",
    "sampled_neighbours": "stages",
    "trust_ratings": "stages",
    "pagerank": "stages",
    "kernels": "kernels",
    "newcomers": "everyday",
    "everyday": "everyday",
    "fold_in": "everyday",
    "trees": "everyday",
    "calls": "everyday",
    "published": "lists",
    "ablation": "lists",
    "dates": "tomorrow",
    "churn": "tomorrow",
    "rings": "fakes",
    "job": "jobs",
    "layouts": "jobs",
    "every_job": "jobs",
    "driver_heap": "jobs",
    "scale": "jobs",
    "list_growth": "jobs",
    "skew": "jobs",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--ratings", type=int, default=10_000_000, help="the size of the generated data")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder of train.parquet, test.parquet and trust.parquet to use instead",
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ranks", type=int, nargs="+", default=[10, 64])
    parser.add_argument("--peer-blocks", type=int, nargs="+", default=[2, 4, 10], help="block counts for MLlib to try")
    parser.add_argument("--jobs", nargs="+", default=[], help="for every_job, only these files of jobs/")
    parser.add_argument("--dates", nargs="+", default=[], help="for dates, the days on which to cut")
    parser.add_argument("--rings", nargs="+", default=[], help="for rings, only these of fake_rings.RINGS")
    parser.add_argument("--trusted", type=int, default=0, help="for rings, how many real trusters to name as seeds")
    parser.add_argument("--native-blas", action="store_true", help="let MLlib use the system's BLAS")
    parser.add_argument("--keep", type=Path, help="keep generated data in this folder, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("SPARK_HOME", str(Path(pyspark.__file__).parent))  # for the executors
        os.environ["PYSPARK_PYTHON"] = sys.executable
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        bench = import_module("harness").Bench(
            folder,
            options.ratings,
            options.repeats,
            options.ranks,
            options.data,
            options.peer_blocks,
            options.native_blas,
            options.jobs,
            options.dates,
            options.rings,
            options.trusted,
        )
        try:
            for name in options.names:
                getattr(import_module(BENCHMARKS[name]), name)(bench)
        finally:
            if spark := SparkSession.getActiveSession():
                spark.stop()

"""Whole jobs, from launch to exit: beside a bare MLlib script, at scale, and on skewed data."""

import json
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import JAVA_BLAS, Bench, session

from socialrec_spark import Sample

_HERE = Path(__file__).parent


def _main_job(data: Path, output: Path, *spark_options: str) -> list[str]:
    shutil.rmtree(output, ignore_errors=True)
    inputs = [
        f"--{flag}={data / name}.parquet" for flag, name in (("ratings", "train"), ("test", "test"), ("trust", "trust"))
    ]
    return _submit(*spark_options, _HERE.parent / "jobs/trust_wmf.py", *inputs, "--top=0", f"--output={output}")


def _submit(*arguments: object) -> list[str]:
    return ["spark-submit", "--master", "local[2]", *map(str, arguments)]


def _prepared(bench: Bench, sample: Sample | None = None) -> Path:
    if bench.real:
        return bench.real
    with session() as spark:
        return bench.generated(spark, sample)


def job(bench: Bench) -> None:
    data, output = _prepared(bench), bench.folder / "run"
    peer = _submit(
        f"--driver-java-options={JAVA_BLAS}",
        _HERE / "mllib_job.py",
        data / "train.parquet",
        data / "test.parquet",
        bench.folder / "peer",
    )
    bench.race(
        "The main job",
        lambda: subprocess.run(_main_job(data, output), check=True, capture_output=True),
        {"a bare MLlib script": lambda: subprocess.run(peer, check=True, capture_output=True)},
    )
    print(" ", json.loads((output / "run.json").read_text())["seconds"])


def scale(bench: Bench) -> None:
    """A user has 20 ratings and 10 trustees, and an item 200 raters. More are asked for, as repeats are dropped."""
    size = bench.ratings
    _watch(bench, _prepared(bench, Sample(size // 20, size // 200, size * 50 // 49, size * 58 // 100, seed=2)))


def skew(bench: Bench) -> None:
    """An item with a million raters, a user with a million followers, and that same user with 100,000 ratings."""
    data = bench.folder / "skewed"
    with session() as spark:
        plain = bench.generated(spark, Sample(1_000_000, 120_000, 3_000_000, 1_000_000, seed=3))
        everyone, rating = spark.range(1, 1_000_001), "CAST(1 + pmod(hash(id), 5) AS FLOAT)"
        added = {
            "train": everyone.selectExpr("id", "0", rating).union(
                everyone.where("id <= 100000").selectExpr("0", "id", rating)
            ),
            "trust": everyone.selectExpr("id", "0"),
        }
        for name in ("train", "test", "trust"):
            table = spark.read.parquet(str(plain / f"{name}.parquet"))
            (table.union(added[name]) if name in added else table).write.mode("overwrite").parquet(
                str(data / f"{name}.parquet")
            )
    _watch(bench, data)


def _watch(bench: Bench, data: Path) -> None:
    """Memory is the proportional set size of all the job's processes, which counts shared pages once."""
    started, free = time.perf_counter(), shutil.disk_usage(bench.folder).free
    # Room for GraphX to hold 50 million edges, which a full collection then hands back to the system.
    room = "--driver-memory=10g", "--conf=spark.memory.fraction=0.8", "--conf=spark.cleaner.periodicGC.interval=3min"
    process = psutil.Popen(_main_job(data, bench.folder / "run", *room))
    memory = disk = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = max(
                memory, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])
            )
        disk = max(disk, free - shutil.disk_usage(bench.folder).free)
        time.sleep(2)
    seconds = time.perf_counter() - started
    print(f"Exit status {process.returncode} after {seconds:.0f} s")
    print(f"Peak memory {memory / 1e9:.1f} GB, peak disk {disk / 1e9:.1f} GB")

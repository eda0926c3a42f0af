"""Whole jobs, from launch to exit: beside a bare MLlib script, at scale, and on skewed data."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from harness import JAVA_BLAS, Bench, executors, session, timed

from socialrec_spark import Sample

ROOT = Path(__file__).parents[1]
_JOBS = "trust_wmf", "recommend", "social_ranker", "influence_mf", "kgr", "compare", "blend"
# For GraphX to hold 50 million edges.
_ROOM = (
    "--conf=spark.executor.memory=6g",
    "--conf=spark.memory.fraction=0.8",
    "--conf=spark.cleaner.periodicGC.interval=3min",
)


def _main_job(data: Path, output: Path, *spark_options: str, top: int = 0) -> list[str]:
    shutil.rmtree(output, ignore_errors=True)
    return submit(
        *spark_options, ROOT / "jobs/trust_wmf.py", *input_options(data), f"--top={top}", f"--output={output}"
    )


def input_options(data: Path) -> list[str]:
    return [f"--ratings={data}/train.parquet", f"--trust={data}/trust.parquet", f"--test={data}/test.parquet"]


def submit(*arguments: object) -> list[str]:
    """On two separate executors, unless the arguments name another master."""
    cluster = f"--master={executors(7)}", "--conf=spark.executor.memory=4g", "--driver-memory=2g"
    return ["spark-submit", *cluster, "--conf=spark.driver.host=127.0.0.1", *map(str, arguments)]


def _prepared(bench: Bench, sample: Sample | None = None) -> Path:
    if bench.real:
        return bench.real
    with session() as spark:
        return bench.generated(spark, sample)


def job(bench: Bench) -> None:
    data, output = _prepared(bench), bench.folder / "run"
    peer = submit(
        f"--conf=spark.executor.extraJavaOptions={JAVA_BLAS}",
        ROOT / "benchmarks/mllib_job.py",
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


def layouts(bench: Bench) -> None:
    """The default job with `--test`: on executors, on a local master, and with many blocks."""
    data, output, events = _prepared(bench), bench.folder / "run", bench.folder / "events"
    logged = {"enabled": "true", "dir": events, "compress": "false", "rolling.enabled": "false"}
    variants = {"executors": ([], []), "local[2]": (["--master=local[2]"], []), "blocks=64": ([], ["--set=blocks=64"])}
    for name, (master, settings) in list(variants.items()) * bench.repeats:
        for folder in (output, events):
            shutil.rmtree(folder, ignore_errors=True)
        events.mkdir()
        options = *master, *(f"--conf=spark.eventLog.{key}={value}" for key, value in logged.items())
        command = submit(*options, ROOT / "jobs/trust_wmf.py", *input_options(data), f"--output={output}", *settings)
        seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
        print(f"{name}: {seconds:.0f} s, {_work_in(next(events.glob('[!.]*')))}", flush=True)


def _work_in(event_log: Path) -> str:
    events = [json.loads(line) for line in event_log.read_text().splitlines()]
    jobs = sum(event["Event"] == "SparkListenerJobStart" for event in events)
    tasks = [event["Task Metrics"] for event in events if "Task Metrics" in event]
    shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
    return f"{jobs} Spark jobs, {len(tasks):,} tasks, {shuffled / 1e6:,.0f} MB shuffled"


def every_job(bench: Bench) -> None:
    """Each with default settings and `--test`. `recommend` scores from the model of `trust_wmf`."""
    data = _prepared(bench)
    for name in bench.jobs or _JOBS:
        output, inputs = bench.folder / name, input_options(data)
        if name == "recommend":
            inputs = [f"--test={data}/test.parquet", f"--model={bench.folder / 'trust_wmf'}"]
        shutil.rmtree(output, ignore_errors=True)
        command = submit(ROOT / f"jobs/{name}.py", *inputs, f"--output={output}")
        seconds, _ = timed(partial(subprocess.run, command, check=True))
        print(f"{name}.py: {seconds:.0f} s from launch to exit", flush=True)


def driver_heap(bench: Bench) -> None:
    """The same users, items and edges with few ratings and with many, on a standalone cluster of two executors."""
    sys.path.append(str(ROOT / "tests"))
    from servers import standalone_cluster

    log, users = bench.folder / "gc.log", bench.ratings // 50
    for ratings in (bench.ratings // 10, bench.ratings):
        data = _prepared(bench, Sample(users, users // 4, ratings, users * 2, seed=4))
        with standalone_cluster(bench.folder / "cluster") as cluster:
            command = _main_job(data, bench.folder / "run", *cluster.submit_options, *_heap_logged(log))
            seconds, _ = timed(partial(subprocess.run, command, check=True))
        print(f"{ratings:,} ratings: {seconds:.0f} s, and {_most_live(log)}", flush=True)


def _heap_logged(log: Path) -> tuple[str, ...]:
    return f"--driver-java-options=-Xlog:gc:file={log}", "--conf=spark.cleaner.periodicGC.interval=30s"


def _most_live(log: Path) -> str:
    live = max(map(int, re.findall(r"Pause Full.*->(\d+)M", log.read_text())))
    return f"at most {live} MB live in the driver's heap"


def list_growth(bench: Bench) -> None:
    """The default job, with lists for everyone, on a tenth of the ratings and on all."""
    log = bench.folder / "gc.log"
    for size in (bench.ratings // 10, bench.ratings):
        data = _prepared(replace(bench, ratings=size))
        _watch(bench, _main_job(data, bench.folder / "run", *_heap_logged(log), top=10))
        print(f"{size:,} ratings: {_most_live(log)}", flush=True)


def scale(bench: Bench) -> None:
    """A user has 20 ratings and 10 trustees, and an item 200 raters. More are asked for, as repeats are dropped."""
    size = bench.ratings
    data = _prepared(bench, Sample(size // 20, size // 200, size * 50 // 49, size * 58 // 100, seed=2))
    _watch(bench, _main_job(data, bench.folder / "run", *_ROOM))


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
    _watch(bench, _main_job(data, bench.folder / "run", *_ROOM))


def _watch(bench: Bench, command: list[str]) -> None:
    """Memory is the proportional set size of all the job's processes, which counts shared pages once."""
    started, free = time.perf_counter(), shutil.disk_usage(bench.folder).free
    process = psutil.Popen(command)
    memory = driver = disk = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = max(
                memory, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)])
            )
            driver = max([driver, *(each.memory_info().rss for each in process.children() if "python" in each.name())])
        disk = max(disk, free - shutil.disk_usage(bench.folder).free)
        time.sleep(2)
    seconds = time.perf_counter() - started
    print(f"{seconds:.0f} s, peak memory {memory / 1e9:.1f} GB, peak disk {disk / 1e9:.1f} GB")
    print(f"The driver's Python took up to {driver / 1e6:,.0f} MB")
    if process.returncode:
        sys.exit(f"The job failed with exit status {process.returncode}.")
    record = json.loads((bench.folder / "run/run.json").read_text())
    print(record["seconds"], record["pearson_pairs"], sep="\n")

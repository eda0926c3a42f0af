"""Timing in alternating runs, and the generated data that the benchmarks share."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from socialrec_spark import Sample
from socialrec_spark.progress import journal

# MLlib uses a system BLAS if it finds one. On short vectors the calls cost more than they save.
JAVA_BLAS = " ".join(f"-Ddev.ludovic.netlib.{library}.nativeLib=none" for library in ("blas", "lapack"))


@dataclass(frozen=True)
class Bench:
    folder: Path  # for generated data and outputs
    ratings: int
    repeats: int
    ranks: list[int]
    real: Path | None  # a folder with train.parquet, test.parquet and trust.parquet, to use instead
    peer_blocks: list[int]
    native_blas: bool
    jobs: list[str]
    dates: list[str]
    rings: list[str]
    trusted: int

    def generated(self, spark: SparkSession, sample: Sample | None = None) -> Path:
        """A folder like `real`. By default a user has 25 ratings and 12 trustees, and an item 100 raters."""
        sample = sample or Sample(self.ratings // 25, self.ratings // 100, self.ratings, self.ratings // 2, seed=1)
        folder = self.folder / f"{sample.users}-{sample.items}-{sample.ratings}-{sample.edges}"
        if not (folder / "trust.parquet" / "_SUCCESS").exists():
            ratings, trust = sample.tables(spark)
            held_out = "pmod(xxhash64(user, item), 50) = 0"
            tables = {"train": ratings.where(f"NOT {held_out}"), "test": ratings.where(held_out), "trust": trust}
            for name, table in tables.items():
                table.drop("time").write.mode("overwrite").parquet(str(folder / f"{name}.parquet"))
        return folder

    def data(self) -> Path:
        return self.real or self.generated(session(self.native_blas))

    def tables(self) -> list[DataFrame]:
        """Training ratings, test ratings and trust, cached."""
        return [
            cached(session(self.native_blas), self.data() / f"{name}.parquet") for name in ("train", "test", "trust")
        ]

    def race(self, title: str, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
        """Print each one's times, and the ratio to the fastest peer. Returns each one's last result."""
        runners, results = {"ours": ours, **peers}, {}
        times: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(self.repeats):
            for name, runner in runners.items():
                seconds, results[name] = timed(runner)
                times[name].append(seconds)
        fastest = min(peers, key=lambda name: statistics.median(times[name]))
        ratios = [theirs / own for theirs, own in zip(times[fastest], times["ours"], strict=True)]
        print(
            f"{title}: {statistics.median(ratios):.2f}x as fast as {fastest} ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        for name, seconds in times.items():
            print(f"  {name}: " + ", ".join(f"{second:.2f}" for second in seconds) + " s", flush=True)
        return results


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def shown(title: str, work: Callable[[], Any]) -> Any:
    """Print how long `work` and its largest stages take, and return its result."""
    with journal() as kept:
        seconds, result = timed(work)
    stages = ", ".join(f"{name} {spent:.1f}" for name, spent in Counter(kept.seconds).most_common(4))
    print(f"{title}: {seconds:.1f} s    {stages}", flush=True)
    return result


def session(native_blas: bool = False) -> SparkSession:
    """Ours and the peer's: two separate one-core executors, and few shuffle partitions for those two cores."""
    spark = (
        SparkSession.builder.master(executors(6))
        .config("spark.driver.memory", "4g")
        .config("spark.executor.memory", "6g")
        .config("spark.executor.extraJavaOptions", "" if native_blas else JAVA_BLAS)
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.sql.shuffle.partitions", 8)
        .config("spark.ui.showConsoleProgress", False)
        .config("spark.log.level", "ERROR")
    )
    return spark.getOrCreate()


def executors(gigabytes: int) -> str:
    """The master that starts two executors of one core each, as processes of their own."""
    return f"local-cluster[2,1,{gigabytes * 1024}]"


def cached(spark: SparkSession, path: Path) -> DataFrame:
    frame = spark.read.parquet(str(path)).cache()
    frame.count()
    return frame


def consume(frame: DataFrame) -> DataFrame:
    frame.write.format("noop").mode("overwrite").save()
    return frame

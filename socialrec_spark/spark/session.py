"""A Spark session for our work. Whatever the user or the cluster has set stays as it is."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module

from py4j.protocol import Py4JError
from pyspark import SparkConf
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from socialrec_spark.errors import InputError, SocialRecError
from socialrec_spark.spark.arrow import without_pandas_warning
from socialrec_spark.spark.internals import jvm, restore_checkpoint_folder, set_log_level, start_jvm
from socialrec_spark.spark.jars import ensure_graphframes

_PARTITIONS = "spark.sql.shuffle.partitions"
_DRIVER_MEMORY = "4g"
_BYTES_PER_PARTITION = 16 << 20  # of input files, which are often compressed


def job_session(name: str, settings: Mapping[str, str] | None = None) -> SparkSession:
    if active := SparkSession.getActiveSession():
        return active
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # not under spark-submit, so Spark would take us for its shell
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_DRIVER_MEMORY", _DRIVER_MEMORY)  # which any `spark.driver.memory` beats
        settings = {"spark.ui.showConsoleProgress": "false", **(settings or {})}
    conf = SparkConf(loadDefaults=False).setAll(list((settings or {}).items()))
    _start_jvm(conf)  # through which spark-submit's options can be read
    conf = SparkConf().setAll(conf.getAll())
    conf.setIfMissing("spark.app.name", f"socialrec {name}").setIfMissing("spark.log.level", "ERROR")
    set_log_level(conf.get("spark.log.level") or "ERROR")
    if name != "notebook":
        conf.setIfMissing("spark.sql.legacy.parquet.nanosAsLong", "true")  # for the times that pandas writes
        # Else each column expression takes more calls to the JVM, to record our line of code.
        conf.setIfMissing("spark.python.sql.dataFrameDebugging.enabled", "false")
        # Our tasks are often shorter than the three seconds that Spark would wait for the executor with their data.
        conf.setIfMissing("spark.locality.wait", "0")
    if _has_metastore(conf):
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    if re.fullmatch(r"local(\[.*\])?", conf.get("spark.master") or "local"):
        conf.setIfMissing("spark.driver.host", "127.0.0.1")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _has_metastore(conf: SparkConf) -> bool:
    """Spark's shells use a Hive metastore that is configured, but a submitted program must ask for it."""
    loader = jvm().Thread.currentThread().getContextClassLoader()
    is_named = any(re.search(r"hive\.metastore|javax\.jdo", key) for key, _ in conf.getAll())
    return is_named or loader.getResource("hive-site.xml") is not None


def _start_jvm(conf: SparkConf) -> None:
    with without_pandas_warning():
        import_module("pyspark.testing.utils")  # as PySpark would, on its first call to the JVM
    try:
        start_jvm(conf)
    except PySparkRuntimeError as error:
        if error.getCondition() != "JAVA_GATEWAY_EXITED":
            raise
        raise SocialRecError("Spark did not start. It needs Java 25, in JAVA_HOME or on the PATH.") from None


@contextmanager
def suited_to_input(spark: SparkSession, size: int | None) -> Iterator[None]:
    """Spark's 200 partitions and its replanning between stages cost a small input more than the work does."""
    if size is None:
        yield
        return
    cores = spark.sparkContext.defaultParallelism
    suited = {
        _PARTITIONS: max(cores, size // _BYTES_PER_PARTITION),
        "spark.sql.adaptive.enabled": size > _BYTES_PER_PARTITION * cores,
        "spark.sql.inMemoryColumnarStorage.compressed": False,
    }
    unset = [key for key in suited if not _is_set(spark, key)]
    for key in unset:
        spark.conf.set(key, suited[key])
    try:
        yield
    finally:  # the session may be a notebook's
        with suppress(Py4JError, ConnectionError):
            for key in unset:
                spark.conf.unset(key)


def _is_set(spark: SparkSession, key: str) -> bool:
    """At launch or since. Spark's own defaults do not count."""
    return spark.conf.get(key, None) is not None


@contextmanager
def checkpoints_in(spark: SparkSession, folder: str) -> Iterator[None]:
    """Checkpoints on the output's file system outlive the loss of an executor."""
    before = spark.sparkContext.getCheckpointDir()
    spark.sparkContext.setCheckpointDir(folder)
    try:
        yield
    finally:
        with suppress(Py4JError, ConnectionError):  # the JVM may be why we are leaving
            restore_checkpoint_folder(spark, before)


def start_session(memory: str | None = None, settings: Mapping[str, str] | None = None) -> SparkSession:
    """Start a quiet session with GraphFrames ready, for a notebook. If one is running, GraphFrames is added to that.

    Args:
        memory: The driver's, such as "8g". By default what Spark's configuration says, or else 4 GB.
        settings: Spark's own settings.

    Returns:
        The session.
    """
    fresh = SparkSession.getActiveSession() is None
    spark = job_session("notebook", ({"spark.driver.memory": memory} if memory else {}) | dict(settings or {}))
    if isinstance(spark, SparkSession):  # not over Spark Connect
        if fresh and is_local(spark) and not _is_set(spark, _PARTITIONS):
            spark.conf.set(_PARTITIONS, 4 * spark.sparkContext.defaultParallelism)
        ensure_graphframes(spark)
    return spark


def on_terminal() -> bool:
    """Under spark-submit our output passes through the JVM, so only the JVM can tell."""
    return sys.stderr.isatty() or ("PYSPARK_GATEWAY_PORT" in os.environ and jvm().System.console() is not None)


def task_slots(spark: SparkSession) -> int:
    """How many tasks can run at once. Executors that have been asked for count before they have started."""
    context = spark.sparkContext
    conf = context.getConf()
    if is_local(spark) or conf.contains("spark.default.parallelism"):
        return context.defaultParallelism
    cores = int(conf.get("spark.executor.cores", "1")) // int(conf.get("spark.task.cpus", "1"))
    return max(context.defaultParallelism, cores * int(conf.get("spark.executor.instances", "0")))


def is_local(spark: SparkSession) -> bool:
    """Whether tasks run in the driver's own JVM."""
    return str(spark.sparkContext.master).partition("[")[0] == "local"


def require_classic(spark: SparkSession) -> None:
    if not isinstance(spark, SparkSession):
        raise InputError("Training and scoring need a classic Spark session; this one uses Spark Connect.")

"""A Spark session for our work. Whatever the user or the cluster has set stays as it is."""

import os
import sys
from collections.abc import Mapping

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from socialrec_spark.graph.jars import ensure_graphframes

_ROWS_PER_PARTITION = 2_000_000
_SHUFFLE = "spark.sql.shuffle.partitions"


def job_session(name: str, settings: Mapping[str, str] | None = None) -> SparkSession:
    if active := SparkSession.getActiveSession():
        return active
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable if "PYSPARK_GATEWAY_PORT" not in os.environ else "python3")
    conf = SparkConf(loadDefaults=False).setAll(list((settings or {}).items()))
    SparkContext._ensure_initialized(conf=conf)  # starts the JVM, through which spark-submit's options can be read
    conf = SparkConf().setAll(conf.getAll())
    defaults = {
        "spark.app.name": f"socialrec {name}",
        "spark.log.level": "ERROR",
        "spark.ui.showConsoleProgress": "false",
    }
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    size_shuffles(spark, 0)
    return spark


def size_shuffles(spark: SparkSession, rows: int) -> None:
    """Unless the user chose a number: Spark's 200 partitions are far too many for small data."""
    if not spark.sparkContext.getConf().contains(_SHUFFLE):
        spark.conf.set(_SHUFFLE, max(spark.sparkContext.defaultParallelism, rows // _ROWS_PER_PARTITION))


def start_session(memory: str = "4g", settings: Mapping[str, str] | None = None) -> SparkSession:
    """A quiet session with GraphFrames ready, for a notebook. If one is running, GraphFrames is added to that."""
    spark = job_session("notebook", {"spark.driver.memory": memory, **(settings or {})})
    if isinstance(spark, SparkSession):  # not over Spark Connect
        ensure_graphframes(spark)
    return spark

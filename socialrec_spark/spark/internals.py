"""Every private Spark call, each with its reason. tests/spark/test_internals.py fails if Spark changes one."""

import gc
import socket
import sys
import traceback
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pyspark import RDD, Broadcast, SparkConf, SparkContext
from pyspark.serializers import NoOpSerializer, pack_long
from pyspark.sql import DataFrame, SparkSession

_modules_frozen = 0


def start_jvm(conf: SparkConf) -> None:
    """spark-submit's options can be read only through the JVM, and a context would fix them before we add ours."""
    SparkContext._ensure_initialized(conf=conf)


def jvm() -> Any:
    """The driver's Java classes. PySpark has no call for Hadoop's file systems, the heap's size or a collection."""
    return SparkContext._jvm


def set_log_level(level: str) -> None:
    """A context applies `spark.log.level` only once it has logged its own start."""
    java = jvm().org.apache
    utilities = getattr(getattr(java.spark.util, "Utils$"), "MODULE$")
    utilities.log()  # or Spark would set up its logging afterwards
    utilities.setLogLevel(java.logging.log4j.Level.toLevel(level))


def java_array(kind: Any, *values: Any) -> Any:
    """For a Java method with variable arguments, which Py4J cannot fill."""
    array = SparkContext._gateway.new_array(kind, len(values))  # type: ignore[union-attr]
    for place, value in enumerate(values):
        array[place] = value
    return array


def hadoop_configuration(spark: SparkSession) -> Any:
    """With the session's own settings, as Spark's readers and writers see it."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def jar_class_loader(spark: SparkSession) -> Any:
    """The loader that `ADD JAR` extends. A thread's own loader misses what other threads added."""
    return spark._jsparkSession.sharedState().jarClassLoader()


def make_active(spark: SparkSession) -> None:
    """A new Python thread has a JVM thread of its own, with no active session. PySpark cannot set one."""
    jvm().org.apache.spark.sql.SparkSession.setActiveSession(spark._jsparkSession)


def is_stopped(spark: SparkSession) -> bool:
    """Any public call on a stopped session fails with an unspecific error."""
    return spark.sparkContext._jsc is None


def application_attempt(spark: SparkSession) -> int:
    """Counts from 1 in YARN's cluster mode, and is 0 elsewhere. PySpark gives only the application's id."""
    attempt = spark.sparkContext._jsc.sc().applicationAttemptId()
    return int(attempt.get()) if attempt.isDefined() else 0


def executor_storage_bytes(spark: SparkSession) -> int:
    """Of all executors, or of the driver where it runs the tasks. The public list does not say which is which."""
    listed = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    sizes = {entry.id(): entry.maxMemory() for entry in map(listed.apply, range(listed.size()))}
    drivers = sizes.pop("driver", 0)
    return sum(sizes.values()) or drivers


def java_stack_trace(error: BaseException) -> str:
    """PySpark keeps the Java causes of the exceptions that it converts out of their text."""
    return getattr(error, "_stackTrace", None) or ""


def restore_checkpoint_folder(spark: SparkSession, folder: str | None) -> None:
    """`setCheckpointDir` cannot unset the folder, and adds a new one below any that it is given."""
    getattr(spark.sparkContext._jsc.sc(), "checkpointDir_$eq")(jvm().scala.Option.apply(folder))


def source_bytes(frame: DataFrame) -> int:
    """The size of what the plan reads, as the optimiser knows it without a job. Above 2^62 if it does not."""
    leaves = frame._jdf.queryExecution().optimizedPlan().collectLeaves()
    return sum(int(str(leaves.apply(n).stats().sizeInBytes())) for n in range(leaves.size()))


def detached(frame: DataFrame) -> DataFrame:
    """The same rows behind a plan of their own, which Spark can neither plan anew nor take for another's.

    The public `localCheckpoint` would lose them with an executor, and `checkpoint` needs a folder.
    """
    spark, rows = frame.sparkSession, frame._jdf.queryExecution().toRdd()
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(rows, frame._jdf.schema(), False), spark)


def row_count(frame: DataFrame) -> int:
    """In one job of one stage. `DataFrame.count` shuffles its partial counts, which takes up to three jobs."""
    return frame._jdf.select(java_array(jvm().org.apache.spark.sql.Column)).queryExecution().toRdd().count()


def materialise(rdd: RDD) -> None:
    """`RDD.count` would send every cached value back to a Python worker."""
    rdd._jrdd.count()


def as_bytes(rdd: RDD) -> RDD:
    """The result of a Python function that gives bytes, which PySpark would otherwise pickle and batch."""
    rdd._bypass_serializer = True  # type: ignore[attr-defined]
    return RDD(rdd._jrdd, rdd.context, NoOpSerializer())


def shuffled_bytes(pairs: RDD, partitions: int) -> RDD:
    """From (partition, bytes) pairs. `partitionBy` would hold many in memory, and pickle them into one record."""
    flat = as_bytes(pairs.flatMap(lambda pair: (pack_long(pair[0]), pair[1])))
    keyed = jvm().PairwiseRDD(flat._jrdd.rdd()).asJavaPairRDD()
    shuffled = keyed.partitionBy(jvm().org.apache.spark.HashPartitioner(partitions))
    return RDD(jvm().PythonRDD.valueOfPair(shuffled), pairs.context, NoOpSerializer())


def aligned_union(rdds: Sequence[RDD]) -> RDD:
    """Of bytes. The JVM's union lines up partitions under a shared partitioner, which PySpark's does not know of."""
    together = reduce(lambda left, right: left.union(right), [rdd._jrdd for rdd in rdds])
    return RDD(together, rdds[0].context, NoOpSerializer())


def arrow_batches(frame: DataFrame, rows: int) -> RDD:
    """Arrow's record batches of up to `rows` rows, as bytes. `mapInArrow` would take a second Python worker."""
    batches = frame._jdf.toArrowBatchRdd(rows, "UTC", True, False).toJavaRDD()
    return RDD(batches, frame.sparkSession.sparkContext, NoOpSerializer())


def frame_of_batches(spark: SparkSession, batches: RDD, schema: str) -> DataFrame:
    """The reverse of `arrow_batches`, which Spark offers only to R."""
    types = jvm().org.apache.spark.sql.types.StructType.fromDDL(schema)
    utilities = jvm().org.apache.spark.sql.api.r.SQLUtils
    return DataFrame(utilities.toDataFrame(as_bytes(batches)._jrdd, types, spark._jsparkSession), spark)


def weak_reference(broadcast: Broadcast) -> Any:
    """To the JVM's own object, which lives for as long as Spark may recompute from it."""
    return jvm().java.lang.ref.WeakReference(broadcast._jbroadcast)


def broadcast_file(broadcast: Broadcast) -> Path:
    """The driver's own copy, which Spark leaves on disk until the session ends."""
    return Path(str(broadcast._path))


def graphx_ranks(
    graph: Any, rounds: int, reset: float, start: DataFrame | None, source: int | None = None
) -> DataFrame:
    """`id` and `rank` by the GraphX inside GraphFrames, which `GraphFrame.pageRank` calls too.

    That method cannot go on from the ranks in `start`, and also joins and caches a copy of every edge.
    With a `source`, the ranks are personalised to that vertex.
    """
    spark, java = graph.vertices.sparkSession, jvm()
    graphx, tags = java.org.apache.spark.graphframes.graphx, java.scala.reflect.ClassTag
    encoders, units, doubles = java.org.apache.spark.sql.Encoders, [tags.Unit()] * 2, [tags.Double()] * 2
    pairs = encoders.tuple(encoders.scalaLong(), encoders.scalaDouble())
    topology = graph._impl._jvm_graph.cachedTopologyGraphX().cache()  # which, despite its name, it is not
    # Boxed by the JVM, as Py4J would make an Integer of a small Long.
    boxed = java.java.util.OptionalLong.empty() if source is None else java.java.util.OptionalLong.of(source)
    origin = java.scala.jdk.javaapi.OptionConverters.toScala(boxed)
    ranked = graphx.lib.PageRank.runWithOptions(topology, rounds if start is None else 1, reset, origin, *units)
    if start is not None:  # that one round was for its edges, which hold their shares
        ranks, level = getattr(start._jdf, "as")(pairs).rdd(), java.org.apache.spark.storage.StorageLevel.MEMORY_ONLY()
        first = graphx.Graph.apply(ranks, ranked.edges(), 0.0, level, level, *doubles)
        ranked = graphx.lib.PageRank.runWithOptionsWithPreviousPageRank(topology, rounds, reset, origin, first, *units)
    return DataFrame(spark._jsparkSession.createDataset(ranked.vertices(), pairs).toDF(), spark).toDF("id", "rank")


def unpersist_labelled(spark: SparkSession, call_site: str) -> None:
    """GraphFrames caches RDDs that it gives no handle on. Other threads' caches must stay."""
    for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
        if rdd.toString().endswith(call_site):
            rdd.unpersist(False)


def tune_worker() -> None:
    """Spare a reused Python worker two delays that are each longer than one of our tasks."""
    global _modules_frozen
    # The JVM holds back a task's input until its command is acknowledged, which Linux puts off for 40 ms.
    for frame, _ in traceback.walk_stack(None):
        connection = frame.f_locals.get("sock") if frame.f_code.co_name == "worker" else None
        if getattr(connection, "family", None) in (socket.AF_INET, socket.AF_INET6) and hasattr(socket, "TCP_QUICKACK"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # type: ignore[union-attr]
    # After each task Spark collects garbage, which walks every object of every imported library.
    if len(sys.modules) != _modules_frozen:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()

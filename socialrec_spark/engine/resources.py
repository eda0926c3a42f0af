"""Free Spark's caches, broadcasts and checkpoints once the Python objects that use them are gone."""

import gc
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from pyspark import RDD, Broadcast
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.io.storage import Location
from socialrec_spark.spark.internals import broadcast_file, detached, is_stopped, jvm, weak_reference

_due: deque[SparkResource] = deque()
# Py4J lets go of a JVM object as soon as its handle is garbage, even if the handle's owner is then queued here.
_handles: dict[int, dict[str, Any]] = {}
_releasing = threading.RLock()
# Files of broadcasts that a recomputation may still need, each with a weak reference to the JVM object that would.
_paths_in_use: dict[Path, Any] = {}
_GARBAGE_TIME_SHARE = 0.05
_next_collection = 0.0


class SparkResource:
    """Something that Spark keeps for us. What it may still need for a recomputation is left to its own cleaner."""

    irreplaceable = False  # lineage ends here
    in_lineage = False  # some RDD is computed from it
    escaped = False  # so is a DataFrame, whose lifetime we cannot see

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        _handles[id(self)] = vars(self)

    def __del__(self, due: Any = _due) -> None:
        # Only queued: this may fire in the middle of another call to the JVM, on the same connection.
        if "_spark" in vars(self):  # else its constructor failed
            due.append(self)

    def _release(self) -> None:
        raise NotImplementedError


class StoredRDD(SparkResource):
    def __init__(self, spark: SparkSession, rdd: RDD) -> None:
        super().__init__(spark)
        self._rdd, self.irreplaceable = rdd, rdd.isCheckpointed()

    def _release(self) -> None:
        if self.irreplaceable and self.escaped:
            return
        self._rdd.unpersist()
        if self.irreplaceable and (folder := self._rdd.getCheckpointFile()):
            Location(self._spark, folder).delete()


class SharedValue(SparkResource):
    """A value on the driver, which Spark sends to each executor once."""

    def __init__(self, spark: SparkSession, value: Any) -> None:
        self.value = value
        self._broadcast: Broadcast | None = None
        self._sending = threading.Lock()
        super().__init__(spark)

    def broadcast(self) -> Broadcast:
        with self._sending:
            if self._broadcast is None:
                self._broadcast = self._spark.sparkContext.broadcast(self.value)
            return self._broadcast

    def _release(self) -> None:
        if self._broadcast is not None:
            # `unpersist` is no middle way: it deletes an executor's file, which that executor may not fetch again.
            if not self.in_lineage:
                self._broadcast.destroy()
            if (path := broadcast_file(self._broadcast)).exists():
                _paths_in_use[path] = weak_reference(self._broadcast)


class CachedFrame(SparkResource):
    """A table that is cached for as long as this object lives."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame.persist()
        super().__init__(frame.sparkSession)

    def _release(self) -> None:
        self.frame.unpersist()


def evaluated_once(frame: DataFrame, *keys: str) -> DataFrame:
    """`frame`, with the same rows however often it is used. They are kept as the files of a shuffle by `keys`,
    which Spark deletes once no DataFrame needs them."""
    return detached(frame.repartition(*keys))


def release_unused() -> None:
    with _releasing:
        while _due:
            resource = _due.popleft()
            del _handles[id(resource)]
            if not is_stopped(resource._spark):  # which would have taken everything with it
                resource._release()


def collect_garbage() -> None:
    """Free what earlier calls left, spending a bounded share of the time on it.

    Spark deletes shuffle files and broadcasts only after a collection in the JVM, and asks for one every half hour.
    """
    global _next_collection
    with _releasing:
        if (started := time.monotonic()) < _next_collection:
            return
        if _next_collection:  # before the first call there is nothing to free
            gc.collect()
            release_unused()
            jvm().System.gc()
            for path, user in list(_paths_in_use.items()):
                if user.refersTo(None):
                    path.unlink(missing_ok=True)
                    del _paths_in_use[path]
        _next_collection = started + (time.monotonic() - started) / _GARBAGE_TIME_SHARE

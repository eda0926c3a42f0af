"""Free Spark's caches, broadcasts and checkpoints once the Python objects that use them are gone."""

import gc
import shutil
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.blocks.parking import park
from socialrec_spark.storage import Location

_due: deque[Held] = deque()
# Py4J lets go of a JVM object as soon as its handle is garbage, even if the handle's owner is then queued here.
_handles: dict[int, dict[str, Any]] = {}
_releasing = threading.RLock()
# Files that a recomputation may still need, each with a weak reference to the JVM object that would.
_paths_in_use: dict[Path, Any] = {}
_GARBAGE_TIME_SHARE = 0.05
_next_collection = 0.0


class Held:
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


class Stored(Held):
    def __init__(self, spark: SparkSession, rdd: RDD, parking: Path | None) -> None:
        super().__init__(spark)
        self._rdd, self._parking, self.irreplaceable = rdd, parking, rdd.isCheckpointed()

    def _release(self) -> None:
        if self.irreplaceable and self.escaped:
            return
        self._rdd.unpersist(blocking=self._parking is not None)
        if self._parking:
            shutil.rmtree(self._parking, ignore_errors=True)
            _clear_with(self._spark, self._parking, self._rdd._jrdd.rdd())  # a recomputation writes there again
        if self.irreplaceable and (folder := self._rdd.getCheckpointFile()):
            Location(self._spark, folder).delete()


class Shared(Held):
    def __init__(self, spark: SparkSession, value: Any, parking: Path | None) -> None:
        self._parking = parking
        self.broadcast = spark.sparkContext.broadcast(park(value, parking))
        super().__init__(spark)

    def _release(self) -> None:
        self.broadcast.unpersist() if self.in_lineage else self.broadcast.destroy()
        # Spark leaves the driver's own copy on disk until the session ends.
        for path in (Path(str(self.broadcast._path)), self._parking):
            if path and path.exists():
                _clear_with(self._spark, path, self.broadcast._jbroadcast)


class Cached(Held):
    """A table as it is now. Later changes to its files, or to the caches of its source, do not reach `frame`."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = _detached(frame).persist()
        super().__init__(frame.sparkSession)

    def _release(self) -> None:
        self.frame.unpersist()


def evaluated_once(frame: DataFrame, *keys: str) -> DataFrame:
    """`frame`, with the same rows however often it is used. They are kept as the files of a shuffle by `keys`,
    which Spark deletes once no DataFrame needs them."""
    return _detached(frame.repartition(*keys))


def _detached(frame: DataFrame) -> DataFrame:
    """The same rows behind a plan of their own, which Spark can neither plan anew nor take for another's."""
    spark, rows = frame.sparkSession, frame._jdf.queryExecution().toRdd()
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(rows, frame._jdf.schema(), False), spark)


def release_unused() -> None:
    with _releasing:
        while _due:
            held = _due.popleft()
            del _handles[id(held)]
            if held._spark._sc._jsc is not None:  # else the session has stopped, and taken everything with it
                held._release()


def collect_garbage(spark: SparkSession) -> None:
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
            spark._jvm.System.gc()  # type: ignore[union-attr]
            for path, user in list(_paths_in_use.items()):
                if user.refersTo(None):
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
                    del _paths_in_use[path]
        _next_collection = started + (time.monotonic() - started) / _GARBAGE_TIME_SHARE


def _clear_with(spark: SparkSession, path: Path, user: Any) -> None:
    _paths_in_use[path] = spark._jvm.java.lang.ref.WeakReference(user)  # type: ignore[union-attr]

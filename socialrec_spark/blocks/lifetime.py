"""Free Spark's caches, broadcasts and checkpoints once the Python objects that use them are gone."""

import shutil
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
_parked_broadcasts: dict[Path, Path] = {}  # by the broadcast's own file, which Spark deletes once nothing can need it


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
        _clear(self._parking)
        if self.irreplaceable and (folder := self._rdd.getCheckpointFile()):
            Location(self._spark, folder).delete()


class Shared(Held):
    def __init__(self, spark: SparkSession, value: Any, parking: Path | None) -> None:
        super().__init__(spark)
        self._parking = parking
        self.broadcast = spark.sparkContext.broadcast(park(value, parking))

    def _release(self) -> None:
        self.broadcast.unpersist() if self.in_lineage else self.broadcast.destroy()
        if self._parking and self._parking.exists():
            _parked_broadcasts[Path(str(self.broadcast._path))] = self._parking


class Cached(Held):
    def __init__(self, frame: DataFrame) -> None:
        super().__init__(frame.sparkSession)
        self.frame = frame.persist()

    def _release(self) -> None:
        self.frame.unpersist()


def release_unused() -> None:
    while _due:
        held = _due.popleft()
        del _handles[id(held)]
        if held._spark._sc._jsc is not None:  # else the session has stopped, and taken everything with it
            held._release()
    for marker in [marker for marker in list(_parked_broadcasts) if not marker.exists()]:
        _clear(_parked_broadcasts.pop(marker, None))


def _clear(folder: Path | None) -> None:
    if folder:
        shutil.rmtree(folder, ignore_errors=True)

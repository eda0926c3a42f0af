"""`IdIndex`: the user's own ids, of any type, as dense integers and back."""

from dataclasses import dataclass, field, replace
from typing import Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from socialrec_spark.data.columns import quoted
from socialrec_spark.data.ids import cast_id
from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.resources import CachedFrame
from socialrec_spark.spark.internals import detached, row_count

UNKNOWN = 0
"""Every id that the index lacks gets this number, whose row in any matrix is empty."""

_JOIN_BYTES = 32  # per id, in a broadcast hash table of numbers
_FEW_ENTRIES = 12_000_000


@dataclass(eq=False)
class IdIndex:
    _cached: CachedFrame
    size: int
    _join: str
    _versions: tuple[object, ...] = field(default_factory=lambda: (object(),))  # those that it extends, then its own

    @property
    def frame(self) -> DataFrame:
        """`id` and `index`, which runs from 1."""
        return self._cached.frame

    @property
    def type(self) -> DataType:
        return self.frame.schema["id"].dataType

    @classmethod
    def load(cls, frame: DataFrame, partitioning: Partitioning) -> Self:
        """Cache ids that are numbered already. Later changes to their source do not reach the index."""
        cached = CachedFrame(detached(frame))
        size = row_count(cached.frame) + 1
        return cls(cached, size, "broadcast" if size * _JOIN_BYTES <= partitioning.broadcast_bytes else "shuffle_hash")

    @classmethod
    def build(cls, ids: DataFrame, partitioning: Partitioning) -> Self:
        """From a one-column frame, in which an id may repeat."""
        return cls.number(ids.distinct(), partitioning)

    @classmethod
    def number(cls, ids: DataFrame, partitioning: Partitioning) -> Self:
        """Number distinct ids in order. Text that spells a number sorts as one."""
        distinct = ids.toDF("id")
        is_text = isinstance(distinct.schema["id"].dataType, StringType)
        order = [*([F.col("id").try_cast("bigint").asc_nulls_last()] if is_text else []), F.col("id")]
        # A sort across partitions takes three more jobs, which would be most of a small input's time.
        ordered = (
            distinct.coalesce(1).sortWithinPartitions(*order)
            if partitioning.entries <= _FEW_ENTRIES
            else distinct.orderBy(*order)
        )
        return cls.load(ordered.zipWithIndex().selectExpr("id", "CAST(index + 1 AS INT) AS index"), partitioning)

    def extended(self, ids: DataFrame, partitioning: Partitioning) -> IdIndex:
        """With any new ids of a one-column frame numbered after these, and all in the frame's type."""
        kind, same_type = ids.schema[0].dataType, ids.schema[0].dataType == self.type
        known = self.frame.select(cast_id(F.col("id"), self.type, kind).alias("id"), "index")
        added = self.build(ids.toDF("id").join(known.hint(self._join), "id", "left_anti"), partitioning)
        if added.size == 1 and same_type:
            return self
        both = known.union(added.frame.select("id", (F.col("index") + (self.size - 1)).alias("index")))
        # The shuffle keeps the plan short, however often an index is extended.
        extended = self.load(both.repartition(partitioning.partitions), partitioning)
        return replace(extended, _versions=self._versions + extended._versions)

    def begins_with(self, other: IdIndex) -> bool:
        """Whether this is known to give all of `other`'s ids the same numbers."""
        return other._versions[-1] in self._versions

    def encode(self, frame: DataFrame, column: str, into: str) -> DataFrame:
        """Add the index of each id in `column` as `into`."""
        known = self.frame.toDF("_id", into).hint(self._join)
        key = cast_id(F.col(quoted(column)), frame.schema[column].dataType, self.type)
        return (
            frame.join(known, key == F.col("_id"), "left")
            .drop("_id")
            .withColumn(into, F.coalesce(into, F.lit(UNKNOWN)))
        )

    def decode(self, frame: DataFrame, column: str, keep_unknown: bool = False) -> DataFrame:
        """Turn the indexes in `column` back into ids. Rows of the unknown id are dropped, or kept with a null."""
        known = self.frame.toDF("_id", column).hint(self._join)
        joined = frame.join(known, column, "left" if keep_unknown else "inner")
        return joined.withColumn(column, F.col("_id")).select(frame.columns)

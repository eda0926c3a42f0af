"""`IdIndex`: the user's own ids, of any type, as dense integers and back."""

from typing import Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from socialrec_spark.blocks.lifetime import Cached
from socialrec_spark.blocks.spread import Layout
from socialrec_spark.data.columns import quoted
from socialrec_spark.data.ids import cast_id

UNKNOWN = 0
"""Every id that the index lacks gets this number, whose row in any matrix is empty."""

_JOIN_BYTES = 64  # per id in a broadcast hash table
_FEW_ENTRIES = 12_000_000


class IdIndex:
    def __init__(self, frame: DataFrame, broadcast_bytes: int) -> None:
        """`frame` holds `id` and `index`, which runs from 1."""
        self._cached = Cached(frame)
        self.frame = self._cached.frame
        self.type = frame.schema["id"].dataType
        self.size = self.frame.count() + 1
        self._join = "broadcast" if self.size * _JOIN_BYTES <= broadcast_bytes else "shuffle_hash"

    @classmethod
    def of(cls, ids: DataFrame, layout: Layout) -> Self:
        """Number the distinct values of a one-column frame in order. Text that spells a number sorts as one."""
        distinct = ids.toDF("id").distinct()
        is_text = isinstance(distinct.schema["id"].dataType, StringType)
        order = [*([F.col("id").try_cast("bigint").asc_nulls_last()] if is_text else []), F.col("id")]
        # A sort across partitions takes three more jobs, which would be most of a small input's time.
        ordered = (
            distinct.coalesce(1).sortWithinPartitions(*order)
            if layout.entries <= _FEW_ENTRIES
            else distinct.orderBy(*order)
        )
        return cls(ordered.zipWithIndex().selectExpr("id", "CAST(index + 1 AS INT) AS index"), layout.broadcast_bytes)

    def encode(self, frame: DataFrame, column: str, into: str) -> DataFrame:
        """Add the index of each id in `column` as `into`."""
        known = self.frame.toDF("_id", into).hint(self._join)
        key = cast_id(F.col(quoted(column)), frame.schema[column].dataType, self.type)
        return (
            frame.join(known, key == F.col("_id"), "left")
            .drop("_id")
            .withColumn(into, F.coalesce(into, F.lit(UNKNOWN)))
        )

    def decode(self, frame: DataFrame, *columns: str) -> DataFrame:
        """Turn the indexes in `columns` back into ids, dropping rows of the unknown id."""
        order = frame.columns
        for column in columns:
            known = self.frame.toDF("_id", column).hint(self._join)
            frame = frame.join(known, column, "inner").drop(column).withColumnRenamed("_id", column)
        return frame.select(order)

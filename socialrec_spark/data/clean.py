"""Repeats are settled in one shuffle, whose cached result holds the good rows and the notes on all others."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from socialrec_spark.data.columns import ID_SPACES, InputSchema, Table, choose_columns, schema_for
from socialrec_spark.data.ids import always_fits, cast_id, common_type
from socialrec_spark.data.rows import HARMLESS, SEPARATOR, parse_rows
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError
from socialrec_spark.spark.internals import source_bytes

_BYTES_PER_PARTITION = 8 * 2**20


@dataclass
class Cleaned:
    """One input. `tally` is filled by collecting `tally_query`."""

    schema: InputSchema
    label: str
    tables: Sequence[Table]
    columns: dict[str, Any]
    settled: DataFrame
    mutual: bool
    partitions: int
    tally: list[Row] = field(default_factory=list)

    def id_type(self, key: str) -> T.DataType:
        return self.settled.schema[key].dataType

    def tally_query(self, targets: dict[str, T.DataType]) -> DataFrame:
        """Counts by note and, for ratings, by narrow bands of value; and whether any id does not fit `targets`."""
        has = self.settled.columns
        value = F.col("value") if self.schema.value == "rating" else F.lit(0.0)
        seconds = F.col("time").cast("double") if "time" in has else F.lit(None).cast("double")
        misfits = {"user": F.lit(False), "item": F.lit(False)}
        for key in self.schema.keys:
            space, stored = ID_SPACES[key], self.id_type(key)
            if space in misfits and not always_fits(stored, targets[space]):
                misfits[space] |= cast_id(F.col(key), stored, targets[space]).isNull() & F.col(key).isNotNull()
        kind = F.substring_index("note", SEPARATOR, 1)
        band = F.when(F.col("note").isNull(), F.signum(value) * (F.rint(16 * F.log2(F.abs(value))) + 20000))
        return self.settled.groupBy(F.lit(self.schema.name).alias("input"), kind.alias("kind"), band.alias("band")).agg(
            F.sum("copies").alias("read"),
            F.count("*").alias("kept"),
            F.min(value).alias("low"),
            F.max(value).alias("high"),
            F.min(seconds).alias("first"),
            F.max(seconds).alias("last"),
            *[F.max(misfit).alias(f"misfit_{space}") for space, misfit in misfits.items()],
        )

    @property
    def good(self) -> list[Row]:
        return [row for row in self.tally if row.kind is None]

    @property
    def bad(self) -> dict[str, int]:
        return {row.kind: row.read for row in self.tally if row.kind is not None and row.kind not in HARMLESS}

    def summary(self) -> dict[str, Any]:
        read: Counter[str | None] = Counter()
        for row in self.tally:
            read[row.kind] += row.read
        kept = sum(row.kept for row in self.good)
        summary = {
            "source": self.label,
            "columns": self.columns,
            "read": read.total() - read["blank_or_title"],
            "rows": kept * (2 if self.mutual else 1),
            "repeats": read[None] - kept,
            "bad": sum(self.bad.values()),
            "bad_by_reason": self.bad,
        }
        summary |= {kind: read[kind] for kind in HARMLESS if read[kind]}
        if "time" in self.columns and kept:
            summary["unix_time_range"] = [min(row.first for row in self.good), max(row.last for row in self.good)]
        return summary

    def rows(self, types: dict[str, T.DataType], note: str | None = None) -> DataFrame:
        """The good rows, or those with this note, with ids of the given types."""
        ids = [
            cast_id(F.col(key), self.id_type(key), types.get(ID_SPACES[key], self.id_type(key))).alias(key)
            for key in self.schema.keys
        ]
        rest = [F.col("value").alias(self.schema.value)] if self.schema.value else []
        rest += [F.col("time")] if "time" in self.columns else []
        rest += [
            (F.col(role) if role in self.columns else F.lit(None).cast("string")).alias(role)
            for role in self.schema.texts
        ]
        good = self.settled.where(F.col("note").eqNullSafe(F.lit(note))).select(*ids, *rest)
        if self.mutual:
            return good.unionByName(good.toDF("trustee", "truster", *good.columns[2:]))
        return good

    def rejected(self) -> DataFrame:
        """`input, file, row, reason, copies`, where `copies` counts identical rows."""
        parts = F.split("note", SEPARATOR, 3)
        return self.settled.where(F.col("note").contains(SEPARATOR)).select(
            F.lit(self.schema.name).alias("input"),
            F.get(parts, 1).alias("file"),
            F.get(parts, 2).alias("row"),
            F.get(parts, 0).alias("reason"),
            "copies",
        )


def clean(tables: Sequence[Table], schema: InputSchema, label: str, settings: InputSettings) -> Cleaned:
    """Plan the cleaning of one input, and mark it for caching. No rows are cleaned until it is tallied."""
    schema = schema_for(tables[0], schema)
    choices = [choose_columns(table, schema) for table in tables]
    if any(chosen.keys() != choices[0].keys() for chosen in choices):
        raise InputError(f"its files have different columns: {sorted({', '.join(chosen) for chosen in choices})}")
    parts = [parse_rows(table, chosen, schema, settings) for table, chosen in zip(tables, choices, strict=True)]
    types = {key: common_type(part.schema[key].dataType for part in parts) for key in schema.keys}
    rows = union(
        [part.withColumns({k: cast_id(F.col(k), part.schema[k].dataType, types[k]) for k in types}) for part in parts]
    )
    # Spark finds cached data by plan, and would otherwise answer with an earlier reading of a file since changed.
    rows = rows.where(F.lit(uuid.uuid4().hex).isNotNull())
    # With each user's rows together, counting users and joining on them is several times as cheap.
    partitions, keys = _partitions(tables), schema.keys[:1] if schema.value else schema.keys
    settled = _settle(rows.repartition(partitions, *keys), schema, settings)
    names = tables[0].names
    columns = {role: names[place] if names else f"column {place + 1}" for role, place in choices[0].items()}
    mutual = schema.name == "trust" and settings.mutualTrust
    return Cleaned(schema, label, tables, columns, settled.persist(StorageLevel.MEMORY_AND_DISK), mutual, partitions)


def _settle(rows: DataFrame, schema: InputSchema, settings: InputSettings) -> DataFrame:
    keys, copies = [*schema.keys, "note"], F.count("*").alias("copies")
    timed, valued, is_trust = "time" in rows.columns, "value" in rows.columns, schema.name == "trust"
    if schema.value is None:
        return rows.groupBy(*keys, *(role for role in schema.texts if role in rows.columns)).agg(copies)
    if is_trust and not valued:  # an edge exists from its first mention
        return rows.groupBy(*keys).agg(F.lit(1.0).alias("value"), *[F.min("time").alias("time")] * timed, copies)
    latest: list[Column] = [F.max("time").alias("time")] * timed
    if not is_trust and settings.feedback == "implicit":
        return rows.groupBy(*keys).agg(F.sum("value" if valued else F.lit(1.0)).alias("value"), *latest, copies)
    # Equal repeats give back their value exactly, and no mean turns distrust into trust.
    lowest = (F.min("value") == F.max("value")) | ((F.min("value") <= 0) & F.lit(is_trust))
    mean = F.when(lowest, F.min("value")).otherwise(F.avg("value")).alias("value")
    settled = rows.groupBy(*keys, *["time"] * timed).agg(mean, copies)
    if timed:
        last = F.max_by("value", "time").alias("value")
        settled = settled.groupBy(*keys).agg(last, *latest, F.sum("copies").alias("copies"))
    if is_trust:
        return settled.withColumn("note", F.coalesce("note", F.when(F.col("value") <= 0, "distrust")))
    return settled


def _partitions(tables: Sequence[Table]) -> int:
    """Sized from the data, because Spark does not coalesce the last shuffle of a cached plan."""
    spark = tables[0].frame.sparkSession
    size = sum(source_bytes(table.frame) for table in tables)
    cores, configured = spark.sparkContext.defaultParallelism, int(spark.conf.get("spark.sql.shuffle.partitions") or 0)
    if size >= 2**62:  # Spark does not know
        return configured
    return max(cores, min(size // _BYTES_PER_PARTITION, max(configured, 100 * cores)))


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda one, other: one.union(other), frames)

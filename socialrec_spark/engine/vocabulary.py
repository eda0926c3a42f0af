"""`Vocabulary`: the users and items of one run, and how they are laid out in blocks."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from socialrec_spark.data.ids import cast_id
from socialrec_spark.engine.blocks import Blocks, Flags, Partitioning
from socialrec_spark.engine.frames import to_columns, to_frame, to_matrix, to_table
from socialrec_spark.engine.id_index import IdIndex
from socialrec_spark.engine.matrix import Columns, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.settings import Settings
from socialrec_spark.spark.background import in_background
from socialrec_spark.spark.internals import jvm
from socialrec_spark.spark.session import task_slots

BLOCK_ENTRIES = 6_000_000
_PARTITION_ENTRIES = 60_000_000  # bounds what a task reads, and what a lost one costs
_ENTRIES_PER_CORE = 20_000  # below this a task costs more than it saves
_HASH_VALUES = 2**24  # which a float32 holds exactly. Two ids that share one only share their random draws


class PartitioningSettings(Settings):
    blocks: int | None = Field(None, ge=1)
    """Number of blocks that users and items are split into. By default, sized from the data and the cores.
    A task works through several in turn, so more blocks take less memory but cause no more traffic."""
    broadcastMegabytes: float | None = Field(None, ge=0)
    """Larger factor tables are routed block to block. By default an eighth of the driver's heap, up to 64."""

    def partitioning(self, spark: SparkSession, entries: int) -> Partitioning:
        cores = min(task_slots(spark), 1 + entries // _ENTRIES_PER_CORE)
        partitions = cores * max(1, ceil(entries / (_PARTITION_ENTRIES * cores)))
        blocks = self.blocks or partitions * max(1, ceil(entries / (BLOCK_ENTRIES * partitions)))
        heap = jvm().Runtime.getRuntime().maxMemory()
        budget = min(heap // 8, 64 << 20) if self.broadcastMegabytes is None else self.broadcastMegabytes * 2**20
        return Partitioning(spark, blocks, int(budget), partitions, entries)


class IdHashes(NamedTuple):
    """By index, a number that follows from the id alone. Random draws go by it, so new ids change no other's."""

    users: Blocks[np.ndarray]
    items: Blocks[np.ndarray]

    @classmethod
    def by_position(cls, partitioning: Partitioning, shape: tuple[int, int]) -> Self:
        return cls(*(partitioning.each(lambda _, size=size: np.arange(size, dtype=np.int32)) for size in shape))  # type: ignore[misc]


def draws(matrix: Matrix, hashes: IdHashes, seed: int) -> Blocks[np.ndarray]:
    """A number in [0, 1) for each entry. `hashes` are those of the rows and of the columns."""
    return matrix.blocks.map(
        lambda block, rows, columns: uniform(seed, rows[block.row_ids], columns[block.column_ids]), *hashes
    )


@dataclass
class Vocabulary:
    partitioning: Partitioning
    users: IdIndex
    items: IdIndex
    groups: DataFrame | None = None  # `group` and `user`, if the user gave their own
    catalogue: DataFrame | None = None  # `item`, `category` and `title`
    hashes_ids: bool = True  # models of formats 1 to 3 drew by position, and their answers must stay
    distrust: DataFrame | None = None  # `truster` and `trustee`, so that nobody is suggested to those who distrust them
    trusted: DataFrame | None = None  # `user`: the accounts known to be real, while a model is trained

    @classmethod
    def build(cls, settings: PartitioningSettings, rows: int, users: DataFrame, items: DataFrame) -> Self:
        """From two frames of distinct ids. `rows` counts the ratings and the edges."""
        partitioning = settings.partitioning(users.sparkSession, rows)
        # Side by side, since each is a chain of small jobs that would leave cores idle.
        with in_background(partitioning.spark, lambda: IdIndex.number(items, partitioning)) as numbered:
            return cls(partitioning, IdIndex.number(users, partitioning), numbered.result())

    @property
    def shape(self) -> tuple[int, int]:
        return self.users.size, self.items.size

    @property
    def id_types(self) -> dict[str, DataType]:
        return {"user": self.users.type, "item": self.items.type}

    @memoised
    def hashes(self) -> IdHashes:
        if not self.hashes_ids:
            return IdHashes.by_position(self.partitioning, self.shape)

        def hashed(index: IdIndex, first_row: int) -> DataFrame:
            number = F.pmod(F.xxhash64(cast_id(F.col("id"), index.type, StringType())), _HASH_VALUES)
            return index.frame.select(F.col("index") + first_row, F.array(number.cast("float"))).toDF("row", "vector")

        users = self.users.size  # one table for both takes one Spark job
        rows = hashed(self.users, 0).union(hashed(self.items, users))
        both = to_table(rows, self.partitioning, sum(self.shape), 1).whole()
        return IdHashes(both.map(lambda table: table[:users, 0]), both.map(lambda table: table[users:, 0]))

    def id_frames(self) -> dict[str, DataFrame]:
        return {"user": self.users.frame.selectExpr("id AS user"), "item": self.items.frame.selectExpr("id AS item")}

    def encode(self, frame: DataFrame, user: str = "user", item: str = "item") -> DataFrame:
        """Add the indexes of the user and the item as `_row` and `_column`."""
        return self.items.encode(self.users.encode(frame, user, "_row"), item, "_column")

    def pack(self, encoded: DataFrame, *values: str) -> Matrix:
        """A matrix of users by items. Each value is a SQL expression with a name."""
        return to_matrix(encoded.selectExpr("_row AS row", "_column AS column", *values), self.partitioning, self.shape)

    def pack_pairs(self, encoded: DataFrame) -> Matrix:
        """The distinct pairs alone. Unknown ids share one index, so pairs that differ may repeat."""
        return self.pack(encoded).map(lambda block: block.keep(~block.repeats()))

    def pack_links(self, links: DataFrame, source: str, target: str, *values: str) -> Matrix:
        """A matrix of users by users."""
        encoded = self.users.encode(self.users.encode(links, source, "row"), target, "column")
        return to_matrix(encoded.selectExpr("row", "column", *values), self.partitioning, (self.users.size,) * 2)

    def flags(self, index: IdIndex, ids: DataFrame) -> Blocks[np.ndarray]:
        """For each user or item, whether it is in the one column of `ids`. The unknown id stands for all strangers."""
        rows = to_columns(index.encode(ids.toDF("id"), "id", "row").select("row"), self.partitioning)
        return self.partitioning.ids(index.size).map(lambda mine, named: np.isin(mine, named["row"]), rows)

    def user_flags(self, ids: DataFrame) -> Flags:
        return self.flags(self.users, ids).store()

    def flagged_users(self, flags: Flags) -> DataFrame:
        """`user`."""
        chosen = self.partitioning.ids(self.users.size).map(lambda ids, wanted: {"user": ids[wanted]}, flags)
        return self.users.decode(to_frame(chosen, "user int"), "user")

    def decode(self, entries: Blocks[Columns], values: str) -> DataFrame:
        """`user`, `item` and the values that the schema `values` names."""
        return decode(entries, ("user", self.users), ("item", self.items), values)


def decode(
    entries: Blocks[Columns], rows: tuple[str, IdIndex], columns: tuple[str, IdIndex], *values: str
) -> DataFrame:
    """Entries with their ids: `row` and `column` under the given names, then values such as "score double"."""
    frame = to_frame(entries, ", ".join(["row int", "column int", *values]))
    frame = frame.toDF(rows[0], columns[0], *frame.columns[2:])
    return columns[1].decode(rows[1].decode(frame, rows[0]), columns[0])

"""`Space`: the users and items of one run, and how they are laid out in blocks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from socialrec_spark.blocks.frames import to_columns, to_frame, to_matrix
from socialrec_spark.blocks.index import IdIndex
from socialrec_spark.blocks.matrix import Columns, Matrix
from socialrec_spark.blocks.spread import Blocks, Layout
from socialrec_spark.errors import InputError
from socialrec_spark.settings import Settings
from socialrec_spark.storage import is_local

BLOCK_ENTRIES = 6_000_000
_ENTRIES_PER_CORE = 20_000  # below this a task costs more than it saves


def require_classic(spark: SparkSession) -> None:
    if not isinstance(spark, SparkSession):
        raise InputError("Training and scoring need a classic Spark session; this one uses Spark Connect.")


class LayoutSettings(Settings):
    blocks: int | None = Field(None, ge=1)
    """Number of blocks that users and items are split into. By default, sized from the data and the cores."""
    broadcastMegabytes: float | None = Field(None, ge=0)
    """Larger factor tables are routed block to block. By default an eighth of the driver's heap, up to 256."""
    mapFiles: bool = True
    """With a local master, pass large arrays between processes as mapped files instead of through the JVM.
    Blocks then share one copy of the ratings that they borrow, whatever `broadcastMegabytes` is."""

    def layout(self, spark: SparkSession, entries: int) -> Layout:
        cores = min(spark.sparkContext.defaultParallelism, 1 + entries // _ENTRIES_PER_CORE)
        waves = max(1, -(-entries // (BLOCK_ENTRIES * cores)))
        heap = spark._jvm.Runtime.getRuntime().maxMemory()  # type: ignore[union-attr]
        budget = min(heap // 8, 256 << 20) if self.broadcastMegabytes is None else self.broadcastMegabytes * 2**20
        return Layout(spark, self.blocks or cores * waves, int(budget), self.mapFiles and is_local(spark), entries)


@dataclass
class Space:
    layout: Layout
    users: IdIndex
    items: IdIndex
    groups: DataFrame | None = None  # `group` and `user`, if the user gave their own

    @classmethod
    def of(
        cls,
        settings: LayoutSettings,
        rows: int,
        ratings: DataFrame,
        trust: DataFrame | None = None,
        *more_users: DataFrame,
    ) -> Self:
        """`rows` counts the ratings and the edges."""
        layout, users = settings.layout(ratings.sparkSession, rows), ratings.select("user")
        if trust is not None:
            users = users.union(trust.select(F.explode(F.array("truster", "trustee"))))
        for more in more_users:
            users = users.union(more.select("user"))
        # Side by side, since each is a chain of small jobs that would leave cores idle.
        with ThreadPoolExecutor(1) as pool:
            items = pool.submit(IdIndex.of, ratings.select("item"), layout)
            return cls(layout, IdIndex.of(users, layout), items.result())

    @property
    def shape(self) -> tuple[int, int]:
        return self.users.size, self.items.size

    @property
    def id_types(self) -> dict[str, DataType]:
        return {"user": self.users.type, "item": self.items.type}

    def id_frames(self) -> dict[str, DataFrame]:
        return {"user": self.users.frame.selectExpr("id AS user"), "item": self.items.frame.selectExpr("id AS item")}

    def encode(self, frame: DataFrame, user: str = "user", item: str = "item") -> DataFrame:
        """Add the indexes of the user and the item as `_row` and `_column`."""
        return self.items.encode(self.users.encode(frame, user, "_row"), item, "_column")

    def pack(self, encoded: DataFrame, *values: str) -> Matrix:
        """A matrix of users by items. Each value is a SQL expression with a name."""
        return to_matrix(encoded.selectExpr("_row AS row", "_column AS column", *values), self.layout, self.shape)

    def pack_pairs(self, encoded: DataFrame) -> Matrix:
        """The distinct pairs alone. Unknown ids share one index, so pairs that differ may repeat."""
        return self.pack(encoded).map(lambda block: block.keep(~block.repeats()))

    def pack_links(self, links: DataFrame, source: str, target: str, *values: str) -> Matrix:
        """A matrix of users by users."""
        encoded = self.users.encode(self.users.encode(links, source, "row"), target, "column")
        return to_matrix(encoded.selectExpr("row", "column", *values), self.layout, (self.users.size,) * 2)

    def flags(self, index: IdIndex, ids: DataFrame) -> Blocks[np.ndarray]:
        """For each user or item, whether it is in the one column of `ids`. The unknown id stands for all strangers."""
        rows = to_columns(index.encode(ids.toDF("id"), "id", "row").select("row"), self.layout)
        return self.layout.ids(index.size).map(lambda mine, named: np.isin(mine, named["row"]), rows)

    def decode(self, entries: Blocks[Columns], values: str) -> DataFrame:
        """`user`, `item` and the values that the schema `values` names."""
        frame = to_frame(entries, f"row int, column int, {values}").withColumnsRenamed(
            {"row": "user", "column": "item"}
        )
        return self.items.decode(self.users.decode(frame, "user"), "item")

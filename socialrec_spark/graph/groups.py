"""Groups of people, from trust or from the user's own table, and the ratings of those groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import to_frame, to_matrix
from socialrec_spark.blocks.index import UNKNOWN, IdIndex
from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.sparse import owners

_LARGEST_CAP = 1_000


@dataclass(frozen=True)
class Groups:
    """`members` has a row per group, and holds each member's `place`: a cap keeps the first."""

    space: Space
    index: IdIndex
    members: Matrix

    @classmethod
    def of_trust(cls, space: Space, trustees: Matrix | None, seed: int) -> Self:
        """Each user's own group: themselves, then those whom they trust, the strongest trust first."""

        def links(ids: np.ndarray, trusted: Block | None = None) -> Columns:
            own = ids[ids != UNKNOWN]
            entries = {"row": own, "column": own, "strength": np.full(len(own), np.inf, np.float32)}
            return (
                {name: np.append(mine, trusted.entries()[name]) for name, mine in entries.items()}
                if trusted
                else entries
            )

        entries = space.layout.ids(space.users.size).map(links, *([trustees.blocks] if trustees else []))
        return cls(space, space.users, _placed(Matrix.pack(entries, (space.users.size,) * 2), seed))

    @classmethod
    def of_table(cls, space: Space, table: DataFrame, seed: int) -> Self:
        """From distinct rows of `group` and `user`."""
        index = IdIndex.of(table.select("group"), space.layout)
        encoded = space.users.encode(index.encode(table, "group", "row"), "user", "column")
        links = encoded.selectExpr("row", "column", "1 AS strength")
        return cls(space, index, _placed(to_matrix(links, space.layout, (index.size, space.users.size)), seed))

    @property
    def owned(self) -> bool:
        """Whether each group is one user's, and goes by that user's id."""
        return self.index is self.space.users

    def capped(self, size: int) -> Self:
        return replace(self, members=self.members.map(lambda block: block.keep(block["place"] < size)))

    def cap_for(self, counts: Blocks[np.ndarray], budget: int) -> int:
        """The largest size (at least 2) at which members' `counts` sum to at most `budget`; 0 if whole groups do."""

        def by_place(block: Block, fetched: np.ndarray) -> np.ndarray:
            return np.bincount(np.minimum(block["place"], _LARGEST_CAP), fetched[block.indices], _LARGEST_CAP + 1)

        totals = np.cumsum(self.members.blocks.map(by_place, self.members.fetch_vectors(counts)).sum())
        return 0 if totals[-1] <= budget else max(2, int((totals <= budget).sum()))

    @cached_property
    def of_users(self) -> Matrix:
        return self.members.transpose()

    def ratings(self, personal: Matrix) -> Matrix:
        """Each group's mean `rating` of every item that a member has rated."""

        def average(block: Block, lent: Fetched) -> Columns:
            pooled = pool(block.ids, lent.links(), lent.rows, None)
            return {"row": block.ids[owners(pooled.indptr)], "column": pooled.items, "rating": pooled.means()[:, 0]}

        lent = self.members.fetch_rows(personal.blocks.map(lambda block: block.rows(block["rating"])))
        return Matrix.pack(self.members.blocks.map(average, lent), (self.index.size, personal.shape[1]))

    def frame(self) -> DataFrame:
        """`group` and `user`."""
        return self.decode(self.members.blocks.map(Block.entries), self.space.users, "user")

    def decode(self, entries: Blocks[Columns], columns: IdIndex, name: str, *values: str) -> DataFrame:
        """`group`, the columns' ids as `name`, and values such as "score double"."""
        frame = to_frame(entries, ", ".join(["row int", "column int", *values]))
        named = frame.withColumnsRenamed({"row": "group", "column": name})
        return columns.decode(self.index.decode(named, "group"), name)


def _placed(links: Matrix, seed: int) -> Matrix:
    def place(block: Block) -> Block:
        return block.holding(place=block.places(-block["strength"], uniform(seed, block.row_ids, block.column_ids)))

    return links.map(place).store(now=False)

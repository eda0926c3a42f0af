"""Bring each user the ratings of the people whom they are linked to, by several kinds of link at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix, concatenate
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.pooling import Pooled, pool
from socialrec_spark.kernels.sparse import Rows, lowest_per_row
from socialrec_spark.neighbours.pearson import PairSettings


class LendingSettings(PairSettings):
    maxLent: int = Field(2_000, ge=1)
    """A user with more ratings lends others a seeded sample of this many, which bounds the work per link."""


@dataclass(frozen=True)
class Borrowed:
    """One block's links and the rows that they point at."""

    links: Block
    lent: Fetched
    channel_count: int
    seed: int

    def pool(self, limit: int | None, **options: Any) -> Pooled:
        links = self.links
        options |= {"channels": links["channel"], "channel_count": self.channel_count, "seed": self.seed}
        return pool(links.ids, self.lent.links(links["weight"]), self.lent.rows, limit, **options)


def channelled(links: Sequence[Matrix | None]) -> Matrix:
    """Matrices of `weight` as one, in which `channel` is each link's place in the sequence."""
    present = {channel: matrix for channel, matrix in enumerate(links) if matrix}
    channels, (first, *rest) = list(present), present.values()

    def merge(*blocks: Block) -> Columns:
        return concatenate(
            [
                block.holding(
                    weight=block["weight"].astype(np.float32), channel=np.full(len(block.indices), channel, np.int8)
                )
                .keep(block["weight"] != 0)
                .entries()
                for channel, block in zip(channels, blocks, strict=True)
            ]
        )

    return Matrix.pack(first.blocks.map(merge, *(matrix.blocks for matrix in rest)), first.shape)


def lendable(ratings: Matrix, value: str, settings: LendingSettings) -> Blocks[Rows]:
    seed, most = settings.seed, settings.maxLent

    def lend(block: Block) -> Rows:
        rows = block.rows(block[value])
        if block.counts.max(initial=0) <= most:
            return rows
        return lowest_per_row(rows, uniform(seed, block.row_ids, rows.indices), most)

    return ratings.blocks.map(lend)


def borrow(links: Sequence[Matrix | None], ratings: Matrix, value: str, settings: LendingSettings) -> Blocks[Borrowed]:
    merged, count, seed = channelled(links).store(now=False), len(links), settings.seed
    lent = merged.fetch_rows(lendable(ratings, value, settings))
    return merged.blocks.map(lambda block, rows: Borrowed(block, rows, count, seed), lent)

"""Bring each user the ratings of the people whom they are linked to, by several kinds of link at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, FetchedRows, Matrix
from socialrec_spark.engine.vocabulary import IdHashes
from socialrec_spark.features.neighbours.budget import PairSettings
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.sparse import SparseRows, lowest_per_row


class NeighbourRowSettings(PairSettings):
    maxLent: int = Field(2_000, ge=1)
    """Of a trustee or neighbour with more ratings, a seeded sample of this many is used. That bounds the work
    per link."""


@dataclass(frozen=True)
class NeighbourRows:
    """One block's links and the rows that they point at."""

    links: Block
    fetched: FetchedRows
    channel_count: int

    def column(self, number: int) -> NeighbourRows:
        """Where the rows hold several values, with just one of them."""
        pointers, rows = self.fetched
        return replace(self, fetched=(pointers, rows.with_values(np.ascontiguousarray(rows.values[:, number]))))

    def pool(self, limit: int | None, **options: Any) -> SparseRows:
        pointers, rows = self.fetched
        options |= {"channels": self.links["channel"], "channel_count": self.channel_count}
        return pool(self.links.ids, pointers.with_values(self.links["weight"]), rows, limit, **options)


def stack_channels(links: Sequence[Matrix | None]) -> Matrix:
    """Matrices of `weight` as one, in which `channel` is each link's place in the sequence."""

    def label(channel: int, block: Block) -> Block:
        weights, labels = block["weight"].astype(np.float32), np.full(len(block.indices), channel, np.int8)
        return block.with_values(weight=weights, channel=labels).keep(block["weight"] != 0)

    return Matrix.union(*(matrix.map(partial(label, channel)) for channel, matrix in enumerate(links) if matrix))


def capped_rows(ratings: Matrix, value: str, hashes: IdHashes, settings: NeighbourRowSettings) -> Blocks[SparseRows]:
    seed, most = settings.seed, settings.maxLent

    def cap(block: Block, users: np.ndarray, items: np.ndarray) -> SparseRows:
        rows = block.rows(block[value])
        if block.counts.max(initial=0) <= most:
            return rows
        return lowest_per_row(rows, uniform(seed, users[block.row_ids], items[rows.indices]), most)

    return ratings.blocks.map(cap, *hashes)


def fetch_neighbour_rows(
    links: Sequence[Matrix | None], ratings: Matrix, value: str, hashes: IdHashes, settings: NeighbourRowSettings
) -> Blocks[NeighbourRows]:
    merged, count = stack_channels(links).store(now=False), len(links)
    neighbour_rows = merged.fetch_rows(capped_rows(ratings, value, hashes, settings))
    return merged.blocks.map(lambda block, rows: NeighbourRows(block, rows, count), neighbour_rows)

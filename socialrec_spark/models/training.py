"""`Training`: the rows that a model may learn from, and the stages computed from them, each at most once."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.demand import Flags, OnDemand
from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table, row_counts
from socialrec_spark.errors import InputError
from socialrec_spark.graph.network import Network
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.neighbours.overlap import co_pickers
from socialrec_spark.neighbours.pearson import NeighbourSettings, PairSettings, find_neighbours
from socialrec_spark.progress import stage
from socialrec_spark.solvers.factors import Ratings, Scale

COLD_BELOW = 5  # training ratings of a user or an item
_MOST_HELD_OUT = 2_000_000
_LEAST_HELD_OUT = 50  # fewer rows would choose by chance
_SIMILAR_ITEMS = 30
SIMILAR_STAGE = "Similar users and items"
_SLICE_STREAM = 0x51CE


@dataclass(frozen=True)
class Validation:
    """`rest` knows nothing of `held_out`, in any of its stages."""

    rest: Training
    held_out: Matrix


class Training:
    def __init__(
        self,
        space: Space,
        ratings: Matrix,
        network: Network | None = None,
        bounds: tuple[float | None, float | None] = (None, None),
    ) -> None:
        """`ratings` is stored. `bounds` are the ends of the rating scale, where the user has set them."""
        self.space, self.ratings, self.network, self.bounds = space, Ratings(ratings), network, bounds
        self._stages: dict[Hashable, Any] = {}

    @property
    def by_user(self) -> Matrix:
        return self.ratings.by_user

    @property
    def count(self) -> int:
        return self._summary[0]

    @property
    def scale(self) -> Scale:
        return self._summary[1]

    @cached_property
    def _summary(self) -> tuple[int, Scale]:
        def describe(block: Block) -> list[float]:
            weights = block.values.get("weight", np.ones(len(block.indices)))
            ratings, total = block["rating"].astype(np.float64), weights.sum(dtype=np.float64)
            mean = float(ratings @ weights / total) if total else 0.0
            ends = ratings.min(initial=np.inf), ratings.max(initial=-np.inf)
            return [len(ratings), total, mean, float(np.square(ratings - mean) @ weights), *ends]

        counts, totals, means, squares, lows, highs = np.array(self.by_user.blocks.map(describe).collect()).T
        if not totals.sum():
            raise InputError("There are no ratings to train on.")
        mean = float(means @ totals / totals.sum())
        spread = float(np.sqrt((squares.sum() + np.square(means - mean) @ totals) / totals.sum()))
        low, high = (
            float(seen if given is None else given)
            for given, seen in zip(self.bounds, (lows.min(), highs.max()), strict=True)
        )
        return int(counts.sum()), Scale(mean, spread if lows.min() < highs.max() and spread else 1.0, low, high)

    @cached_property
    def item_counts(self) -> Table:
        return row_counts(self.ratings.by_item)

    @property
    def user_counts(self) -> Blocks[np.ndarray]:
        return self.by_user.blocks.map(lambda block: block.counts)

    @property
    def trust(self) -> Network:
        if self.network is None:
            raise InputError("This model needs trust edges: pass --trust to a job, or call setTrust(trust) before fit.")
        return self.network

    def ratings_frame(self) -> DataFrame:
        """`user, item, rating`."""
        return self.space.decode(self.by_user.blocks.map(Block.entries), "rating float")

    def count_rated(self, pairs: DataFrame) -> int:
        """How many of these `user` and `item` pairs are among the ratings."""
        asked = self.space.pack_pairs(self.space.encode(pairs))
        return int(self.by_user.blocks.map(lambda mine, theirs: mine.has(theirs).sum(), asked.blocks).sum())

    def materialise(self) -> None:
        """Pack the rows now, so that they no longer depend on the inputs."""
        edges = [self.network.trustees.blocks] if self.network else []
        self.by_user.blocks.map(lambda *_: None, *edges).collect()

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """A stage's result. `key` is a name and every setting that the result depends on; only the latest is kept."""
        name, *identity = key if isinstance(key, tuple) else (key,)
        if name not in self._stages or self._stages[name][0] != identity:
            self._stages[name] = identity, compute()
        return self._stages[name][1]

    def part(self, ratings: Matrix) -> Training:
        return Training(self.space, ratings.store(now=False), self.network, self.bounds)

    def validation(self, share: float, seed: int) -> Validation | None:
        """A seeded slice for choosing settings, or None where it would be too small to tell."""
        share = min(share, _MOST_HELD_OUT / self.count)
        if share * self.count < _LEAST_HELD_OUT:
            return None
        return self.once(("validation", share, seed), lambda: self.slice(0, share, seed))

    def slice(self, low: float, high: float, seed: int, whole_users: float = 0) -> Validation:
        """Hold out the ratings whose seeded draw lies from `low` to below `high`, and all those of a share of users."""

        def held(block: Block) -> np.ndarray:
            drawn = uniform(seed ^ _SLICE_STREAM, block.row_ids, block.column_ids)
            return (low <= drawn) & (drawn < high) | block.of_rows(
                uniform(seed ^ _SLICE_STREAM, block.ids) < whole_users
            )

        rest = self.part(self.by_user.map(lambda block: block.keep(~held(block))))
        return Validation(rest, self.by_user.map(lambda block: block.keep(held(block))).store(now=False))

    def neighbours(self, settings: NeighbourSettings, only: Flags | None = None) -> Matrix:
        key = "neighbours", NeighbourSettings.within(settings)
        return self.on_demand(key, "Pearson neighbours", partial(find_neighbours, self.by_user, settings), only)

    def similar_users(self, settings: PairSettings, limit: int, only: Flags | None = None) -> Matrix:
        """Those who picked the same items."""

        def compute(asked: Flags | None) -> Matrix:
            counts = row_counts(self.by_user)
            return co_pickers(self.by_user.rows_of(asked), self.ratings.by_item, counts, limit, settings, "user")

        return self.on_demand(("similar users", limit, PairSettings.within(settings)), SIMILAR_STAGE, compute, only)

    def similar_items(self, settings: PairSettings, only: Flags | None = None) -> Matrix:
        """Those that the same users picked."""

        def compute(asked: Flags | None) -> Matrix:
            items = self.ratings.by_item.rows_of(asked)
            return co_pickers(items, self.by_user, self.item_counts, _SIMILAR_ITEMS, settings, "item")

        return self.on_demand(("similar items", PairSettings.within(settings)), SIMILAR_STAGE, compute, only)

    def on_demand(
        self, key: Hashable, title: str, compute: Callable[[Flags | None], Matrix], only: Flags | None
    ) -> Matrix:
        """As `once`, for a stage that can be computed for some rows alone."""

        def staged(asked: Flags | None) -> Matrix:
            with stage(title):
                return compute(asked).store(sweep=True)

        return self.once(key, OnDemand).rows(staged, only)

    def bare(self) -> Training:
        """The same rows without the stages, whose caches can then go."""
        bare = copy.copy(self)
        bare._stages = {}
        return bare

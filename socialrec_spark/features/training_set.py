"""`TrainingSet`: the rows that a model may learn from. What is derived from them is memoised on it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.factors import Ratings, Scale
from socialrec_spark.engine.vector_table import VectorTable, counted_rows, row_counts
from socialrec_spark.engine.vocabulary import Vocabulary, draws
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.settings import Seeded

COLD_BELOW = 5  # training ratings of a user or an item
_MOST_HELD_OUT = 2_000_000
_LEAST_HELD_OUT = 50  # fewer rows would choose by chance
_SLICE_STREAM = 0x51CE

type Bounds = tuple[float | None, float | None]
"""The ends of the rating scale, where the user has set them."""


class ValidationSettings(Seeded):
    validationShare: float = Field(0.1, ge=0, le=0.5)
    """Share of the training ratings (at most 2 million) held back to stop early and to choose the settings
    left unset. The model is then trained on all of them."""


@dataclass(frozen=True)
class Validation:
    """`rest` knows nothing of `held_out`, in anything that is derived from it."""

    rest: TrainingSet
    held_out: Matrix


@dataclass(eq=False)
class TrainingSet:
    vocabulary: Vocabulary
    ratings: Ratings
    graph: TrustGraph | None
    bounds: Bounds
    count: int
    scale: Scale
    has_times: bool  # whether `ratings` hold `time`, in Unix seconds
    reputation: VectorTable | None = None  # once `reputation_of` has computed it, or from a saved model

    @classmethod
    def build(
        cls,
        vocabulary: Vocabulary,
        ratings: Matrix,
        graph: TrustGraph | None = None,
        bounds: Bounds = (None, None),
        counted: VectorTable | None = None,
    ) -> Self:
        """Compute `ratings`, which are marked for storing, so that they no longer depend on the inputs.

        `counted` has 0 for each discounted account, whose rows serve only its own results, and 1 for the rest.
        """

        def describe(block: Block, counted: np.ndarray | None = None) -> list[float]:
            weights = block.values.get("weight", np.ones(len(block.indices)))
            if counted is not None:
                weights = weights * block.expand_rows(counted[:, 0])
            values, total = block["rating"].astype(np.float64), weights.sum(dtype=np.float64)
            mean = float(values @ weights / total) if total else 0.0
            ends = values.min(initial=np.inf), values.max(initial=-np.inf)
            return [len(values), total, mean, float(np.square(values - mean) @ weights), *ends, "time" in block.values]

        described = ratings.blocks.map(describe, *([counted.own] if counted else [])).collect()
        counts, totals, means, squares, lows, highs, timed = np.array(described).T
        if not totals.sum():
            raise InputError("There are no ratings to train on.")
        mean = float(means @ totals / totals.sum())
        spread = float(np.sqrt((squares.sum() + np.square(means - mean) @ totals) / totals.sum()))
        low, high = (
            float(seen if given is None else given)
            for given, seen in zip(bounds, (lows.min(), highs.max()), strict=True)
        )
        scale = Scale(mean, spread if lows.min() < highs.max() and spread else 1.0, low, high)
        count = int(counts.sum())
        packed = Ratings(ratings, max(count, vocabulary.partitioning.entries), vocabulary.hashes(), counted=counted)
        return cls(vocabulary, packed, graph, bounds, count, scale, has_times=bool(timed.any()))

    def counting(self, counted: VectorTable) -> TrainingSet:
        """The same rows, of which only these accounts' affect other users."""
        graph = self.graph.counting(counted) if self.graph else None
        training = self.build(self.vocabulary, self.by_user, graph, self.bounds, counted)
        return replace(training, reputation=self.reputation)

    def discounted_flags(self) -> Flags:
        if counted := self.ratings.counted:
            return counted.own.map(lambda rows: rows[:, 0] == 0)
        return self.user_counts.map(lambda counts: np.zeros(len(counts), bool))

    @property
    def by_user(self) -> Matrix:
        return self.ratings.by_user

    @memoised
    def item_counts(self) -> VectorTable:
        return row_counts(self.ratings.by_item())

    @memoised
    def user_count_table(self) -> VectorTable:
        return row_counts(self.by_user)

    @property
    def user_counts(self) -> Blocks[np.ndarray]:
        return self.by_user.blocks.map(lambda block: block.counts)

    @property
    def trust(self) -> TrustGraph:
        if self.graph is None:
            raise InputError("This model needs trust edges: pass --trust to a job, or call setTrust(trust) before fit.")
        return self.graph

    def ratings_frame(self) -> DataFrame:
        """`user, item, rating`."""
        return self.vocabulary.decode(self.by_user.entries(), "rating float")

    def count_rated(self, pairs: DataFrame) -> int:
        """How many of these `user` and `item` pairs are among the ratings."""
        asked = self.vocabulary.pack_pairs(self.vocabulary.encode(pairs))
        return int(self.by_user.blocks.map(lambda mine, theirs: mine.has(theirs).sum(), asked.blocks).sum())

    def validation(self, settings: ValidationSettings) -> Validation | None:
        """A seeded slice for choosing settings, or None where it would be too small to tell."""
        share = min(settings.validationShare, _MOST_HELD_OUT / self.count)
        return self._shared_slice(share, settings.seed) if share * self.count >= _LEAST_HELD_OUT else None

    @memoised
    def _shared_slice(self, share: float, seed: int) -> Validation:
        """A slice that is kept, so that a model, its twin and its trials share what is derived from it."""
        return self.slice(0, share, seed)

    def slice(self, low: float, high: float, seed: int) -> Validation:
        held = self.drawn(low, high, seed)
        return self.divide(held.map(np.logical_not), held)

    def drawn(self, low: float, high: float, seed: int, whole_users: float = 0) -> Blocks[np.ndarray]:
        """Flags the ratings whose seeded draw lies from `low` to below `high`, and all those of a share of users."""

        def chosen(block: Block, drawn: np.ndarray, users: np.ndarray) -> np.ndarray:
            hidden = uniform(seed ^ _SLICE_STREAM, users[block.ids]) < whole_users
            return (low <= drawn) & (drawn < high) | block.expand_rows(hidden)

        hashes = self.ratings.hashes
        return self.by_user.blocks.map(chosen, draws(self.by_user, hashes, seed ^ _SLICE_STREAM), hashes.users)

    def divide(self, kept: Blocks[np.ndarray], held: Blocks[np.ndarray]) -> Validation:
        """Each flags some of the ratings. Nothing is chosen or learnt by those of discounted accounts."""
        counted, rest = self.ratings.counted, self.by_user.map(Block.keep, kept).store(now=False)
        held_out = counted_rows(self.by_user.map(Block.keep, held), counted).store(now=False)
        return Validation(self.build(self.vocabulary, rest, self.graph, self.bounds, counted), held_out)

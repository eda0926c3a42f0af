"""Seeded ratings and trust of any size, generated on Spark. Degrees follow power laws, and friends share tastes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.spark.arrow import map_in_arrow

_CHUNK_USERS = 20_000
_TASTES = 6
_CIRCLE = 40  # users who share a taste and mostly trust each other
_GENRES = 20


@dataclass(frozen=True)
class Sample:
    """Generated ratings and trust of any size, in which degrees follow power laws and friends share tastes.

    Args:
        users: How many users.
        items: How many items.
        ratings: How many ratings to draw. Repeats are dropped, so there may be a tenth fewer.
        edges: How many trust edges to draw, likewise.
        seed: Decides all of them.
    """

    users: int = 2_000
    items: int = 1_500
    ratings: int = 40_000
    edges: int = 16_000
    seed: int = 0

    def tables(self, spark: SparkSession) -> tuple[DataFrame, DataFrame]:
        """Generate the tables on Spark.

        Args:
            spark: The session.

        Returns:
            `user, item, rating, time` and `truster, trustee`.
        """
        ratings = self._generate(spark, self._ratings, "user int, item int, rating float, time long")
        return (
            ratings.selectExpr("user", "item", "rating", "timestamp_seconds(time) AS time"),
            self._generate(spark, self._trust, "truster int, trustee int"),
        )

    def _generate(self, spark: SparkSession, make: Callable[[np.ndarray], dict], schema: str) -> DataFrame:
        def batches(starts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in starts:
                for start in batch[0].to_pylist():
                    yield pa.record_batch(make(np.arange(start, min(start + _CHUNK_USERS, self.users))))

        chunks = -(-self.users // _CHUNK_USERS)
        return map_in_arrow(spark.range(0, self.users, _CHUNK_USERS, min(chunks, 2 + chunks // 8)), batches, schema)

    def _ratings(self, users: np.ndarray) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, 0, users[0]])
        rows = _repeat(random, len(users), self.ratings / self.users, self.items // 4)
        items = _popular(random, self.items, len(rows))
        in_genre = items - items % _GENRES + users[rows] // _CIRCLE % _GENRES
        items = np.where((random.random(len(rows)) < 0.4) & (in_genre < self.items), in_genre, items)
        rows, items = _distinct(rows, items)
        circles = self._traits(1, self.users // _CIRCLE + 1)[users // _CIRCLE]
        tastes = (0.8 * circles + 0.6 * random.standard_normal(circles.shape))[rows]
        traits = self._traits(2, self.items)[items]
        liking = 0.4 * (tastes[:, 0] + traits[:, 0]) + 0.25 * np.einsum("ij,ij->i", tastes[:, 1:], traits[:, 1:])
        return {
            "user": users[rows].astype(np.int32),
            "item": _scatter(items, self.items),
            "rating": np.clip(np.rint(3.5 + liking + random.normal(0, 0.6, len(rows))), 1, 5).astype(np.float32),
            "time": random.integers(1_600_000_000, 1_700_000_000, len(rows)),
        }

    def _trust(self, users: np.ndarray) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, 3, users[0]])
        trusters = users[_repeat(random, len(users), self.edges / self.users, self.users // 4)]
        friends = trusters - trusters % _CIRCLE + random.integers(0, _CIRCLE, len(trusters))
        celebrities = _scatter(_popular(random, self.users, len(trusters)), self.users)
        trusters, trustees = _distinct(trusters, np.where(random.random(len(trusters)) < 0.6, friends, celebrities))
        real = (trusters != trustees) & (trustees < self.users)
        return {"truster": trusters[real].astype(np.int32), "trustee": trustees[real].astype(np.int32)}

    def _traits(self, stream: int, count: int) -> np.ndarray:
        return np.random.default_rng([self.seed, stream]).standard_normal((count, 1 + _TASTES), np.float32)


def _repeat(random: np.random.Generator, count: int, mean: float, most: int) -> np.ndarray:
    """Each number below `count`, repeated a Pareto-distributed number of times."""
    activity = np.minimum(random.pareto(1.8, count) + 0.1, most / mean)
    return np.repeat(np.arange(count), np.ceil(activity * mean / activity.mean()).astype(int))


def _popular(random: np.random.Generator, count: int, draws: int) -> np.ndarray:
    """The k-th most popular is drawn in proportion to k^-0.6."""
    return (count * random.random(draws) ** 2.5).astype(np.int64)


def _scatter(ranks: np.ndarray, count: int) -> np.ndarray:
    """A permutation, so that an id says nothing of popularity."""
    return (ranks * 2_147_483_647 % count).astype(np.int32)


def _distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.sort(first.astype(np.int64) << 32 | second)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return pairs >> 32, pairs & 0xFFFFFFFF

"""`Blocks`: one Python value per partition, combined lazily.

A `Blocks` is an expression over stored RDDs that share one partitioner. An action reads those side by side
and evaluates the whole expression in one Python task, so no intermediate value crosses to the JVM.
"""

import sys
import zipimport
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count
from typing import Any, Generic, TypeVar

import numpy as np
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession

from socialrec_spark.blocks.lifetime import Held, Shared, Stored, release_unused

T = TypeVar("T")
U = TypeVar("U")

_MAX_SHUFFLES = 24  # in one lineage; far below what overflows the JVM's stack
_tokens = count()


@dataclass
class _Task:
    block: int
    received: dict[int, list[Any]]
    known: dict[int, Any] = field(default_factory=dict)

    def value(self, compute: Callable[["_Task"], T]) -> T:
        if id(compute) not in self.known:
            self.known[id(compute)] = compute(self)
        return self.known[id(compute)]


def _same(block: int) -> int:
    return block


def forget_archives() -> None:
    """Before each task Spark has every zip importer read its archive again, which takes 0.1 s.

    Python makes importers anew, from its own cache, when an import needs them.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]


@dataclass
class Layout:
    """Id k lives in block k mod `count`, at position k div `count`."""

    spark: SparkSession
    count: int
    broadcast_bytes: int

    def ids(self, size: int) -> "Blocks[np.ndarray]":
        """Each block's ids below `size`."""
        step = self.count
        return self.each(lambda block: np.arange(block, size, step, dtype=np.int32))

    def each(self, function: Callable[[int], T], *holds: Held) -> "Blocks[T]":
        """A value made from each block's number."""
        return Blocks(self, {}, lambda task: function(task.block), holds)

    def share(self, value: T) -> "Blocks[T]":
        """The same large value for every block."""
        shared = Shared(self.spark, value)
        broadcast = shared.broadcast
        return self.each(lambda _: broadcast.value, shared)

    def deliver(self, parcels: RDD, holds: tuple[Held, ...] = (), shuffles: int = 0) -> "Blocks[list[Any]]":
        """Shuffle (block, sender, piece) triples. Each block gets its pieces in the order of their senders."""
        token = next(_tokens)
        keyed = parcels.map(lambda parcel: (parcel[0], (token, parcel[1:])))

        def pieces(task: _Task) -> list[Any]:
            return [piece for _, piece in sorted(task.received.pop(token, []), key=lambda parcel: parcel[0])]

        return Blocks(self, {token: keyed.partitionBy(self.count, _same)}, pieces, holds, shuffles + 1)

    @cached_property
    def blank(self) -> RDD:
        """An empty RDD with the layout's partitioner."""
        return self.spark.sparkContext.parallelize([], 1).partitionBy(self.count, _same)


@dataclass(eq=False)
class Blocks(Generic[T]):
    layout: Layout
    _sources: dict[int, RDD]
    _compute: Callable[[_Task], T]
    _holds: tuple[Held, ...] = ()  # caches and broadcasts that must outlive this expression
    _shuffles: int = 0

    def map(self, function: Callable[..., U], *others: "Blocks[Any]") -> "Blocks[U]":
        """`function` of this block's value and the others'. It must not change its arguments."""
        inputs = (self, *others)
        computes = [blocks._compute for blocks in inputs]
        return Blocks(
            self.layout,
            {token: rdd for blocks in inputs for token, rdd in blocks._sources.items()},
            lambda task: function(*[task.value(compute) for compute in computes]),
            tuple({id(held): held for blocks in inputs for held in blocks._holds}.values()),
            max(blocks._shuffles for blocks in inputs),
        )

    def exchange(self: "Blocks[Iterable[tuple[int, U]]]") -> "Blocks[list[U]]":
        """Send each (block, piece) to its block."""
        parcels = self._lineage(lambda sender, pieces: ((int(block), sender, piece) for block, piece in pieces))
        return self.layout.deliver(parcels, self._holds, self._shuffles)

    def collect(self) -> list[T]:
        release_unused()
        return self._evaluate(lambda _, value: [value]).collect()

    def sum(self) -> Any:
        return reduce(np.add, self.collect())

    def store(self, now: bool = True) -> "Blocks[T]":
        """Keep the values on the executors: computed at once, which frees their inputs, or on first use."""
        release_unused()
        spark, token = self.layout.spark, next(_tokens)
        rdd = self._lineage(lambda block, value: [(block, (token, value))]).persist(StorageLevel.MEMORY_AND_DISK)
        cut = self._shuffles >= _MAX_SHUFFLES
        if cut:
            rdd.checkpoint() if spark.sparkContext.getCheckpointDir() else rdd.localCheckpoint()
        if now or cut:
            rdd._jrdd.count()  # counted in the JVM, so that the values need not return to Python
        stored = Stored(spark, rdd)
        holds = (stored,) if cut else (stored, *(held for held in self._holds if not now or held.irreplaceable))
        return Blocks(
            self.layout, {token: rdd}, lambda task: task.received[token][0], holds, 0 if cut else self._shuffles
        )

    def rdd(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        """An RDD of what `emit` makes of each block's number and value. It stays valid after this object is gone."""
        for held in self._holds:
            held.escaped = True
        return self._lineage(emit)

    def _lineage(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        for held in self._holds:
            held.in_lineage = True
        return self._evaluate(emit)

    def _evaluate(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        compute, context = self._compute, self.layout.spark.sparkContext

        def run(block: int, records: Iterator[Any]) -> Iterator[Any]:
            received = defaultdict(list)
            for _, (token, value) in records:
                received[token].append(value)
            yield from emit(block, _Task(block, received).value(compute))
            forget_archives()

        # The JVM's union lines up partitions under a shared partitioner. PySpark's would first pickle them again.
        sources = [rdd._jrdd for rdd in self._sources.values() or [self.layout.blank]]
        together: RDD = RDD(reduce(lambda left, right: left.union(right), sources), context)
        return together.mapPartitionsWithIndex(run, preservesPartitioning=True)

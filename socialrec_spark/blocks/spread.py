"""`Blocks`: one Python value per partition, combined lazily.

A `Blocks` is an expression over stored RDDs that share one partitioner. An action reads those side by side
and evaluates the whole expression in one Python task, so no intermediate value crosses to the JVM.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pyspark import RDD, SparkFiles, StorageLevel
from pyspark.sql import SparkSession

from socialrec_spark.blocks.lifetime import Held, Shared, Stored, release_unused
from socialrec_spark.blocks.parking import park, unpark
from socialrec_spark.blocks.worker import tune_worker

_MAX_DEPTH = 40  # shuffles and stores in one lineage; far below what overflows the JVM's stack
_tokens = count()


@dataclass
class _Task:
    block: int
    received: dict[int, list[Any]]
    known: dict[int, Any] = field(default_factory=dict)

    def value[U](self, compute: Callable[[_Task], U]) -> U:
        if id(compute) not in self.known:
            self.known[id(compute)] = compute(self)
        return self.known[id(compute)]


def _same(block: int) -> int:
    return block


@dataclass
class Layout:
    """Id k lives in block k mod `count`, at position k div `count`."""

    spark: SparkSession
    count: int
    broadcast_bytes: int
    maps_files: bool = False  # only where all tasks run on the driver's machine
    entries: int = 0  # about how many ratings and edges there are

    @cached_property
    def parking(self) -> Path | None:
        """Inside a folder that Spark removes when it stops."""
        return Path(SparkFiles.getRootDirectory()) / "socialrec" if self.maps_files else None

    def new_parking(self) -> Path | None:
        return self.parking and self.parking / uuid.uuid4().hex

    def ids(self, size: int) -> Blocks[np.ndarray]:
        """Each block's ids below `size`."""
        step = self.count
        return self.each(lambda block: np.arange(block, size, step, dtype=np.int32))

    def each[U](self, function: Callable[[int], U], *holds: Held) -> Blocks[U]:
        """A value made from each block's number."""
        return Blocks(self, {}, lambda task: function(task.block), holds)

    def share[U](self, value: U) -> Blocks[U]:
        """The same large value for every block."""
        shared = Shared(self.spark, value, self.new_parking())
        broadcast = shared.broadcast
        return self.each(lambda _: unpark(broadcast.value), shared)

    def deliver(self, parcels: RDD, holds: tuple[Held, ...] = (), depth: int = 0) -> Blocks[list[Any]]:
        """Shuffle (block, sender, piece) triples. Each block gets its pieces in the order of their senders."""
        token = next(_tokens)
        keyed = parcels.map(lambda parcel: (parcel[0], (token, parcel[1:])))

        def pieces(task: _Task) -> list[Any]:
            return [piece for _, piece in sorted(task.received.pop(token, []), key=lambda parcel: parcel[0])]

        return Blocks(self, {token: keyed.partitionBy(self.count, _same)}, pieces, holds, depth + 1)

    @cached_property
    def blank(self) -> RDD:
        """An empty RDD with the layout's partitioner."""
        return self.spark.sparkContext.parallelize([], 1).partitionBy(self.count, _same)


class Blocks[T]:
    def __init__(
        self,
        layout: Layout,
        sources: dict[int, RDD],
        compute: Callable[[_Task], T],
        holds: tuple[Held, ...] = (),
        depth: int = 0,
    ) -> None:
        """`holds` are the caches and broadcasts that must outlive this expression."""
        self.layout, self._sources, self._compute, self._holds, self._depth = layout, sources, compute, holds, depth

    def map[U](self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        """`function` of this block's value and the others'. It must not change its arguments."""
        inputs = (self, *others)
        computes = [blocks._compute for blocks in inputs]
        return Blocks(
            self.layout,
            {token: rdd for blocks in inputs for token, rdd in blocks._sources.items()},
            lambda task: function(*[task.value(compute) for compute in computes]),
            tuple({id(held): held for blocks in inputs for held in blocks._holds}.values()),
            max(blocks._depth for blocks in inputs),
        )

    def exchange(self: Blocks[Any]) -> Blocks[list[Any]]:
        """Each value holds (block, piece) pairs. Send each piece to its block."""
        parcels = self._lineage(lambda sender, pieces: ((int(block), sender, piece) for block, piece in pieces))
        return self.layout.deliver(parcels, self._holds, self._depth)

    def collect(self) -> list[T]:
        release_unused()
        folder = self.layout.parking
        return [
            unpark(value, last_use=True) for value in self._evaluate(lambda _, value: [park(value, folder)]).collect()
        ]

    def sum(self) -> Any:
        values: list[Any] = self.collect()
        return reduce(np.add, values)

    def store(self, now: bool = True, sweep: bool = False) -> Blocks[T]:
        """Keep the values on the executors: computed at once, which frees their inputs, or on first use.

        `sweep` also deletes the files of the shuffles that fed them, which Spark would keep as long as the result.
        """
        release_unused()
        spark, token, cut = self.layout.spark, next(_tokens), self._depth >= _MAX_DEPTH
        folder = None if cut else self.layout.new_parking()
        rdd = self._lineage(lambda block, value: [(block, (token, park(value, folder)))])
        rdd.persist(StorageLevel.MEMORY_AND_DISK)
        if cut:
            rdd.checkpoint() if spark.sparkContext.getCheckpointDir() else rdd.localCheckpoint()
        if now or cut:
            rdd._jrdd.count()  # counted in the JVM, so that the values need not return to Python
        if sweep:
            rdd.cleanShuffleDependencies()
        inputs = () if cut else tuple(held for held in self._holds if not now or held.irreplaceable)
        holds, depth = (Stored(spark, rdd, folder), *inputs), 0 if cut else self._depth + 1
        return Blocks(self.layout, {token: rdd}, lambda task: unpark(task.received[token][0]), holds, depth)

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

        def run(block: int, records: Iterable[Any]) -> Iterator[Any]:
            tune_worker()
            received = defaultdict(list)
            for _, (token, value) in records:
                received[token].append(value)
            yield from emit(block, _Task(block, received).value(compute))

        # The JVM's union lines up partitions under a shared partitioner. PySpark's would first pickle them again.
        sources = [rdd._jrdd for rdd in self._sources.values() or [self.layout.blank]]
        together: RDD = RDD(reduce(lambda left, right: left.union(right), sources), context)
        return together.mapPartitionsWithIndex(run, preservesPartitioning=True)

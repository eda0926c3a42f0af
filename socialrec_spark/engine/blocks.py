"""`Blocks`: one Python value per partition, combined lazily.

A `Blocks` is an expression over stored RDDs that share one partitioner. An action reads those side by side
and evaluates the whole expression in one Python task, so no intermediate value crosses to the JVM.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession

from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.mmap_store import from_mmap, to_mmap
from socialrec_spark.engine.resources import SharedValue, SparkResource, StoredRDD, release_unused
from socialrec_spark.spark.internals import aligned_union, materialise, tune_worker

_MAX_DEPTH = 40  # shuffles and stores in one lineage; far below what overflows the JVM's stack
_tokens = count()

type Flags = Blocks[np.ndarray]
"""For each user or item, whether it is wanted."""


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
class Partitioning:
    """Id k lives in block k mod `count`, at position k div `count`."""

    spark: SparkSession
    count: int
    broadcast_bytes: int
    mmap_folder: Path | None = None  # only where all tasks run on the driver's machine
    entries: int = 0  # about how many ratings and edges there are

    def new_mmap_folder(self) -> Path | None:
        return self.mmap_folder and self.mmap_folder / uuid.uuid4().hex

    def ids(self, size: int) -> Blocks[np.ndarray]:
        """Each block's ids below `size`."""
        step = self.count
        return self.each(lambda block: np.arange(block, size, step, dtype=np.int32))

    def each[U](self, function: Callable[[int], U], *resources: SparkResource) -> Blocks[U]:
        """A value made from each block's number."""
        return Blocks(self, {}, lambda task: function(task.block), resources)

    def share[U](self, value: U) -> Blocks[U]:
        """The same large value for every block."""
        shared = SharedValue(self.spark, value, self.new_mmap_folder())
        broadcast = shared.broadcast
        return self.each(lambda _: from_mmap(broadcast.value), shared)

    def deliver(self, messages: RDD, resources: tuple[SparkResource, ...] = (), depth: int = 0) -> Blocks[list[Any]]:
        """Shuffle (block, sender, piece) triples. Each block gets its pieces in the order of their senders."""
        token = next(_tokens)
        keyed = messages.map(lambda message: (message[0], (token, message[1:])))

        def pieces(task: _Task) -> list[Any]:
            return [piece for _, piece in sorted(task.received.pop(token, []), key=lambda message: message[0])]

        return Blocks(self, {token: keyed.partitionBy(self.count, _same)}, pieces, resources, depth + 1)

    @memoised
    def blank(self) -> RDD:
        """An empty RDD with the shared partitioner."""
        return self.spark.sparkContext.parallelize([], 1).partitionBy(self.count, _same)


class Blocks[T]:
    def __init__(
        self,
        partitioning: Partitioning,
        sources: dict[int, RDD],
        compute: Callable[[_Task], T],
        resources: tuple[SparkResource, ...] = (),
        depth: int = 0,
    ) -> None:
        """`resources` are the caches and broadcasts that must outlive this expression."""
        self.partitioning, self._sources, self._compute, self._resources, self._depth = (
            partitioning,
            sources,
            compute,
            resources,
            depth,
        )

    def map[U](self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        """`function` of this block's value and the others'. It must not change its arguments."""
        inputs = (self, *others)
        computes = [blocks._compute for blocks in inputs]
        return Blocks(
            self.partitioning,
            {token: rdd for blocks in inputs for token, rdd in blocks._sources.items()},
            lambda task: function(*[task.value(compute) for compute in computes]),
            tuple({id(resource): resource for blocks in inputs for resource in blocks._resources}.values()),
            max(blocks._depth for blocks in inputs),
        )

    def exchange(self: Blocks[Any]) -> Blocks[list[Any]]:
        """Each value holds (block, piece) pairs. Send each piece to its block."""
        messages = self._lineage(lambda sender, pieces: ((int(block), sender, piece) for block, piece in pieces))
        return self.partitioning.deliver(messages, self._resources, self._depth)

    def collect(self) -> list[T]:
        release_unused()
        folder = self.partitioning.mmap_folder
        return [
            from_mmap(value, last_use=True)
            for value in self._evaluate(lambda _, value: [to_mmap(value, folder)]).collect()
        ]

    def sum(self) -> Any:
        values: list[Any] = self.collect()
        return reduce(np.add, values)

    def store(self, now: bool = True, sweep: bool = False) -> Blocks[T]:
        """Keep the values on the executors: computed at once, which frees their inputs, or on first use.

        `sweep` also deletes the files of the shuffles that fed them, which Spark would keep as long as the result.
        """
        release_unused()
        spark, token, cut = self.partitioning.spark, next(_tokens), self._depth >= _MAX_DEPTH
        folder = None if cut else self.partitioning.new_mmap_folder()
        rdd = self._lineage(lambda block, value: [(block, (token, to_mmap(value, folder)))])
        rdd.persist(StorageLevel.MEMORY_AND_DISK)
        if cut:
            rdd.checkpoint() if spark.sparkContext.getCheckpointDir() else rdd.localCheckpoint()
        if now or cut:
            materialise(rdd)
        if sweep:
            rdd.cleanShuffleDependencies()
        inputs = () if cut else tuple(resource for resource in self._resources if not now or resource.irreplaceable)
        resources, depth = (StoredRDD(spark, rdd, folder), *inputs), 0 if cut else self._depth + 1
        return Blocks(
            self.partitioning, {token: rdd}, lambda task: from_mmap(task.received[token][0]), resources, depth
        )

    def rdd(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        """An RDD of what `emit` makes of each block's number and value. It stays valid after this object is gone."""
        for resource in self._resources:
            resource.escaped = True
        return self._lineage(emit)

    def _lineage(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        for resource in self._resources:
            resource.in_lineage = True
        return self._evaluate(emit)

    def _evaluate(self, emit: Callable[[int, T], Iterable[Any]]) -> RDD:
        compute = self._compute

        def run(block: int, records: Iterable[Any]) -> Iterator[Any]:
            tune_worker()
            received = defaultdict(list)
            for _, (token, value) in records:
                received[token].append(value)
            yield from emit(block, _Task(block, received).value(compute))

        together = aligned_union(list(self._sources.values()) or [self.partitioning.blank()])
        return together.mapPartitionsWithIndex(run, preservesPartitioning=True)

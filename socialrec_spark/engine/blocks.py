"""`Blocks`: one Python value per block, combined lazily.

A `Blocks` is an expression over stored RDDs that share one partitioner, and over broadcast values. An action reads
those side by side and evaluates the whole expression in one Python task per partition, so no intermediate value
crosses to the JVM.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession

from socialrec_spark.engine import messages
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.resources import SharedValue, SparkResource, StoredRDD, release_unused
from socialrec_spark.engine.task import Compute, Scope, addressed, block_values
from socialrec_spark.spark.internals import aligned_union, as_bytes, materialise, shuffled_bytes, tune_worker

_MAX_DEPTH = 40  # shuffles and stores in one lineage; far below what overflows the JVM's stack
_topics = count()

type Flags = Blocks[np.ndarray]
"""For each user or item, whether it is wanted."""

type Pieces = Iterable[tuple[int, Any]]
"""Pairs of a block's number and something for that block."""


@dataclass
class Partitioning:
    """Id k lives in block k mod `count`, at position k div `count`. Block b lives in partition b mod `partitions`.

    Blocks are sized for a task's memory, and partitions for the cluster's cores.
    """

    spark: SparkSession
    count: int
    broadcast_bytes: int
    most_partitions: int = 2
    entries: int = 0  # about how many ratings and edges there are

    @property
    def partitions(self) -> int:
        return min(self.count, self.most_partitions)

    def by_partition(self) -> Partitioning:
        """The same partitions with one block each, for values that the blocks of a partition share."""
        return replace(self, count=self.partitions)

    def ids(self, size: int) -> Blocks[np.ndarray]:
        """Each block's ids below `size`."""
        step = self.count
        return self.each(lambda block: np.arange(block, size, step, dtype=np.int32))

    def each[U](self, function: Callable[[int], U]) -> Blocks[U]:
        """A value made from each block's number."""
        return Blocks(self, {}, lambda scope: function(scope.number))

    def share[U](self, value: U) -> Blocks[U]:
        """The same large value for every block. It is broadcast once a task needs it."""
        topic = next(_topics)
        return Blocks(self, {topic: SharedValue(self.spark, value)}, lambda scope: scope.shared(topic))

    def deliver[U](self, rdd: RDD, send: Callable[[int, Iterable[U]], Iterable[tuple[int, Pieces]]]) -> Blocks[list]:
        """Shuffle what `send` makes of each partition of `rdd`: pairs of a sender, which is unique, and its pieces.

        Each block gets its pieces in the order of their senders.
        """
        topic, partitions = next(_topics), self.partitions

        def records(partition: int, values: Iterable[U]) -> Iterator[tuple[int, bytes]]:
            tune_worker()
            for sender, pieces in send(partition, values):
                yield from addressed(topic, sender, pieces, partitions)

        shuffled = shuffled_bytes(rdd.mapPartitionsWithIndex(records), partitions)
        return Blocks(self, {topic: shuffled}, lambda scope: scope.pieces(topic), depth=1)

    @memoised
    def blank(self) -> RDD:
        """An empty RDD with the shared partitioner."""
        return shuffled_bytes(self.spark.sparkContext.emptyRDD(), self.partitions)


@dataclass(eq=False, repr=False)
class Blocks[T]:
    partitioning: Partitioning
    sources: dict[int, RDD | SharedValue]  # by topic
    compute: Compute[T]
    resources: tuple[SparkResource, ...] = ()  # the caches and broadcasts that must outlive this expression
    depth: int = 0

    def map[U](self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        """`function` of this block's value and the others'. It must not change its arguments.

        Any of the others may hold a value per partition, which each of its blocks then gets.
        """
        inputs = (self, *others)
        computes = [
            blocks.compute if blocks.partitioning.count == self.partitioning.count else _of_partition(blocks.compute)
            for blocks in inputs
        ]
        return Blocks(
            self.partitioning,
            {topic: source for blocks in inputs for topic, source in blocks.sources.items()},
            lambda scope: function(*[scope.value(compute) for compute in computes]),
            tuple({id(resource): resource for blocks in inputs for resource in blocks.resources}.values()),
            max(blocks.depth for blocks in inputs),
        )

    def per_partition[U](self, function: Callable[[Iterator[T]], U]) -> Blocks[U]:
        """One value for each partition, from those of its blocks in turn."""
        compute, blocks, step = self.compute, self.partitioning.count, self.partitioning.partitions

        def combine(scope: Scope) -> U:
            whole = scope.partition or scope
            return function(whole.of_block(block).value(compute) for block in range(scope.number, blocks, step))

        return Blocks(self.partitioning.by_partition(), self.sources, combine, self.resources, self.depth)

    def exchange(self: Blocks[Any], to: Partitioning | None = None) -> Blocks[list[Any]]:
        """Each value holds `Pieces`. Send each to its block, of this partitioning or of `to`."""
        received = (to or self.partitioning).deliver(self._lineage(), lambda _, sent: sent)
        return replace(received, resources=self._all_resources(), depth=self.depth + 1)

    @property
    def reads_rdds(self) -> bool:
        return bool(self._rdds())

    def all_blocks(self) -> Blocks[Callable[[], list[T]]]:
        """For an expression that reads no RDD: a function by which any block can evaluate them all."""
        compute, layout = self.compute, self._layout()

        def evaluator(scope: Scope) -> Callable[[], list[T]]:
            return partial(_all_values, compute, layout, scope.shared)

        return Blocks(self.partitioning, self.sources, evaluator, self.resources, self.depth)

    def collect(self) -> list[T]:
        """An expression that reads no RDD is evaluated on the driver, which holds all its inputs."""
        release_unused()
        if self.reads_rdds:
            records = self._evaluate().flatMap(lambda pair: messages.encode(0, *pair))
            return [value for _, value in messages.decode(as_bytes(records).collect())]
        shared = self._shared()
        return _all_values(self.compute, self._layout(), lambda topic: shared[topic].value)

    def sum(self) -> Any:
        values: list[Any] = self.collect()
        return reduce(np.add, values)

    def store(self, now: bool = True, sweep: bool = False) -> Blocks[T]:
        """Keep the values on the executors: computed at once, which frees their inputs, or on first use.

        `sweep` also deletes the files of the shuffles that fed them, which Spark would keep as long as the result.
        """
        release_unused()
        spark, topic, cut = self.partitioning.spark, next(_topics), self.depth >= _MAX_DEPTH

        def records(pair: tuple[int, T]) -> Iterator[bytes]:
            block, value = pair
            return messages.encode(topic, block, {block: [value]})

        rdd = as_bytes(self._lineage().flatMap(records, preservesPartitioning=True))
        # Serialised, Spark would hold them in chunks of 1 MiB, which take up to twice that of the JVM's heap.
        rdd.persist(StorageLevel.MEMORY_AND_DISK_DESER)
        if cut:
            rdd.checkpoint() if spark.sparkContext.getCheckpointDir() else rdd.localCheckpoint()
        if now or cut:
            materialise(rdd)
        if sweep:
            rdd.cleanShuffleDependencies()
        inputs = () if cut else tuple(one for one in self._all_resources() if not now or one.irreplaceable)
        resources, depth = (StoredRDD(spark, rdd), *inputs), 0 if cut else self.depth + 1
        return Blocks(self.partitioning, {topic: rdd}, lambda scope: scope.pieces(topic)[0], resources, depth)

    def rdd(self) -> RDD:
        """Pairs of a block's number and its value. The RDD stays valid after this object is gone."""
        for resource in self._all_resources():
            resource.escaped = True
        return self._lineage()

    def _lineage(self) -> RDD:
        for resource in self._all_resources():
            resource.in_lineage = True
        return self._evaluate()

    def _evaluate(self) -> RDD:
        compute, layout = self.compute, self._layout()
        broadcasts = {topic: shared.broadcast() for topic, shared in self._shared().items()}

        def run(partition: int, records: Iterable[bytes]) -> Iterator[tuple[int, T]]:
            tune_worker()
            return _values(compute, layout, lambda topic: broadcasts[topic].value, partition, records)

        inputs = aligned_union(self._rdds() or [self.partitioning.blank()])
        return inputs.mapPartitionsWithIndex(run, preservesPartitioning=True)

    def _layout(self) -> tuple[int, int]:
        return self.partitioning.count, self.partitioning.partitions

    def _rdds(self) -> list[RDD]:
        return [source for source in self.sources.values() if isinstance(source, RDD)]

    def _shared(self) -> dict[int, SharedValue]:
        return {topic: source for topic, source in self.sources.items() if isinstance(source, SharedValue)}

    def _all_resources(self) -> tuple[SparkResource, ...]:
        return *self.resources, *self._shared().values()


def _values[T](
    compute: Compute[T], layout: tuple[int, int], shared: Callable[[int], Any], partition: int, records: Iterable[bytes]
) -> Iterator[tuple[int, T]]:
    return block_values(compute, range(partition, *layout), records, shared)


def _all_values[T](compute: Compute[T], layout: tuple[int, int], shared: Callable[[int], Any]) -> list[T]:
    blocks, partitions = layout
    values = dict(pair for partition in range(partitions) for pair in _values(compute, layout, shared, partition, ()))
    return [values[block] for block in range(blocks)]


def _of_partition[T](compute: Compute[T]) -> Compute[T]:
    return lambda scope: (scope.partition or scope).value(compute)

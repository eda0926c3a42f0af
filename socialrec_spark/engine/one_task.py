"""Run code that is written for `Blocks` inside a single task, where a step costs no Spark job.

A job takes about a tenth of a second, and an iteration of a solver on a million ratings less than that.
"""

import io
import pickle
from collections.abc import Callable
from operator import call
from typing import Any

from pyspark import cloudpickle

from socialrec_spark.engine.blocks import Blocks, Partitioning


def in_one_task[R](partitioning: Partitioning, function: Callable[[], R]) -> R:
    """Every `Blocks` that `function` refers to is sent to that task. Its result may hold tables, but no `Blocks`."""
    program, inputs = _dumps(function)
    count, numbers = partitioning.count, partitioning.each(int)

    # What follows from broadcasts alone is evaluated in the task. Sent, a table that all blocks share would be
    # copied for each of them.
    sent = {number: blocks for number, blocks in enumerate(inputs) if blocks.reads_rdds}
    evaluators = {number: blocks.all_blocks() for number, blocks in enumerate(inputs) if number not in sent}
    order = [*sent, *evaluators]

    def run(received: list[tuple[Any, ...]], program: bytes, *evaluators: Callable[[], list[Any]]) -> bytes | None:
        if not received:
            return None
        here, values = _TaskPartitioning(count), [*zip(*received, strict=True), *map(call, evaluators)]
        by_number = {number: _TaskBlocks(here, list(one)) for number, one in zip(order, values, strict=True)}
        return _dumps(_loads(program, here, by_number)())[0]

    gathered = numbers.map(lambda _, *values: [(0, values)], *sent.values()).exchange()
    result = gathered.map(run, partitioning.share(program), *evaluators.values()).collect()[0]
    assert result is not None
    return _loads(result, partitioning, {})


class _TaskPartitioning(Partitioning):
    """Holds no session, and keeps every table whole."""

    def __init__(self, count: int) -> None:
        self.count, self.broadcast_bytes = count, 2**62

    def each[U](self, function: Callable[[int], U]) -> Blocks[U]:
        return _TaskBlocks(self, [function(block) for block in range(self.count)])

    def share[U](self, value: U) -> Blocks[U]:
        return self.each(lambda _: value)


class _TaskBlocks[T](Blocks[T]):
    """Values that are all at hand, so each step is done at once."""

    def __init__(self, partitioning: Partitioning, values: list[T]) -> None:
        self.partitioning, self._values = partitioning, values

    def map[U](self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        return _TaskBlocks(
            self.partitioning, list(map(function, self._values, *(one.collect() for one in others), strict=True))
        )

    def exchange(self: _TaskBlocks[Any], to: Partitioning | None = None) -> Blocks[list[Any]]:
        received: list[list[Any]] = [[] for _ in self._values]
        for pieces in self._values:
            for block, piece in pieces:
                received[block].append(piece)
        return _TaskBlocks(self.partitioning, received)

    def collect(self) -> list[T]:
        return self._values

    def store(self, now: bool = True, sweep: bool = False) -> Blocks[T]:
        return self


def _dumps(value: Any) -> tuple[bytes, list[Blocks[Any]]]:
    """A pickle that only refers to the partitioning and to each `Blocks`; and those `Blocks`."""
    found: dict[Blocks[Any], int] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, Blocks):
                return found.setdefault(part, len(found))
            return -1 if isinstance(part, Partitioning) else None

    file = io.BytesIO()
    Pickler(file, 5).dump(value)
    return file.getvalue(), list(found)


def _loads(pickled: bytes, partitioning: Partitioning, blocks: dict[int, Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return partitioning if number < 0 else blocks[number]

    return Unpickler(io.BytesIO(pickled)).load()

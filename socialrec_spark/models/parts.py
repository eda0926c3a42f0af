"""A fitted model is a tree of dataclasses whose leaves are plain values, Tables and Matrices.

A Table's rows are users if its field's name starts with `user`, and items otherwise. A Matrix holds the `strength`
of links between users if its field's name starts with `trust`, and otherwise the `rating` of items. The names of
the classes and of their fields are part of the saved format.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import from_table, to_vectors
from socialrec_spark.blocks.index import UNKNOWN, IdIndex
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.table import Table
from socialrec_spark.solvers.factors import Factors, Scale

T = TypeVar("T")

KINDS: dict[str, type] = {"Factors": Factors, "Scale": Scale}


def storable(kind: type[T]) -> type[T]:
    """Let a dataclass be built from a saved model."""
    KINDS[kind.__name__] = kind
    return kind


def index_of(space: Space, field: str) -> IdIndex:
    return space.users if field.startswith("user") else space.items


def map_tables(part: T, change: Callable[[str, Table], Table], name: str = "") -> T:
    if isinstance(part, Table):
        return change(name, part)  # type: ignore[return-value]
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: map_tables(getattr(part, f.name), change, f.name) for f in fields(part)})
    return part


def by_id(table: Table, index: IdIndex) -> DataFrame:
    """`id` and `vector`."""
    return index.decode(from_table(table), "row").toDF("id", "vector")


def realign(part: T, old: Space, new: Space) -> T:
    """The same vectors under another space's indexes. Ids that it lacks leave, and newcomers get the unknown id's."""

    def move(field: str, table: Table) -> Table:
        target = index_of(new, field)
        moved = target.encode(by_id(table, index_of(old, field)), "id", "row").where(f"row != {UNKNOWN}")
        unknown: Any = table.own.map(
            lambda rows, block: rows[:1] if block == 0 else None, table.layout.each(int)
        ).collect()[0]
        return Table(
            to_vectors(moved, new.layout, target.size, table.width, np.array(unknown)), target.size, table.width
        )

    return map_tables(part, move)

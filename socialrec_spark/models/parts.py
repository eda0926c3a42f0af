"""A fitted model is a tree of dataclasses whose leaves are plain values, Tables and Matrices.

A Table's rows are users if its field's name starts with `user`, and items otherwise. A Matrix holds the `strength`
of links between users if its field's name starts with `trust`, and otherwise the `rating` of items. The names of
the classes and of their fields are part of the saved format.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace

from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import from_table, to_vectors
from socialrec_spark.blocks.index import UNKNOWN, IdIndex
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Layout
from socialrec_spark.blocks.table import Table
from socialrec_spark.solvers.factors import Factors, Scale

KINDS: dict[str, type] = {"Factors": Factors, "Scale": Scale}


def storable[T](kind: type[T]) -> type[T]:
    """Let a dataclass be built from a saved model."""
    KINDS[kind.__name__] = kind
    return kind


def index_of(space: Space, field: str) -> IdIndex:
    return space.users if field.startswith("user") else space.items


def map_tables[T](part: T, change: Callable[[str, Table], Table], name: str = "") -> T:
    if isinstance(part, Table):
        return change(name, part)  # type: ignore[return-value]
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: map_tables(getattr(part, f.name), change, f.name) for f in fields(part)})
    return part


def by_id(table: Table, index: IdIndex) -> DataFrame:
    """`id` and `vector`."""
    return index.decode(from_table(table), "row").toDF("id", "vector")


def realign[T](part: T, old: Space, new: Space) -> T:
    return map_tables(
        part, lambda field, table: realign_table(table, index_of(old, field), index_of(new, field), new.layout)
    )


def realign_table(table: Table, old: IdIndex, new: IdIndex, layout: Layout) -> Table:
    """The same vectors under another index. Ids that it lacks leave, and newcomers get the unknown id's vector."""
    moved = new.encode(by_id(table, old), "id", "row").where(f"row != {UNKNOWN}")
    unknown = table.own.map(lambda rows: rows[:1]).collect()[UNKNOWN]
    return Table(to_vectors(moved, layout, new.size, table.width, unknown), new.size, table.width)

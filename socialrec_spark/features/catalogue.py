"""The catalogue's categories, packed."""

from dataclasses import dataclass

from socialrec_spark.engine.frames import to_table
from socialrec_spark.engine.id_index import IdIndex
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import Vocabulary

NO_CATEGORY = 0
NEEDS_CATEGORIES = "maxPerCategory needs categories: train with --items, or call setItems(items) before fit."


@dataclass(frozen=True)
class Categories:
    of_items: VectorTable  # each item's category as a number below `size`
    size: int


def categories_of(vocabulary: Vocabulary) -> Categories | None:
    """None if no item has one."""
    return found if vocabulary.catalogue is not None and (found := _categories(vocabulary)).size > 1 else None


@memoised
def _categories(vocabulary: Vocabulary) -> Categories:
    assert vocabulary.catalogue is not None
    partitioning, placed = vocabulary.partitioning, vocabulary.catalogue.where("category IS NOT NULL")
    index = IdIndex.build(placed.select("category"), partitioning)
    encoded = vocabulary.items.encode(index.encode(placed, "category", "number"), "item", "row")
    rows = encoded.selectExpr("row", "array(CAST(number AS FLOAT)) AS vector")
    return Categories(to_table(rows, partitioning, vocabulary.items.size, 1, NO_CATEGORY), index.size)

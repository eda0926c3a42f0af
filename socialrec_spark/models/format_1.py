"""Format 1 holds no list of its files, so its tables are checked against each other."""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.index import IdIndex
from socialrec_spark.models.saved_folder import SavedFolder

_ROWS_SAMPLED = 64
_ROWS_TO_JUDGE = 20  # per file; among fewer, a block may well be empty by chance


def check_index(folder: SavedFolder, part: str, index: IdIndex) -> None:
    """Ids are numbered from 1 without gaps."""
    last = index.frame.agg(F.max("index")).collect()[0][0]
    if last != index.size - 1:
        raise folder.incomplete(part, f"it has {index.size - 1:,} of {last or 0:,} ids")


def check_vectors(folder: SavedFolder, part: str, vectors: DataFrame, size: int, ids: str) -> None:
    """A table has a vector for each of the `size` rows of the part `ids`."""
    count, last = vectors.agg(F.count("*"), F.max("row")).collect()[0]
    _check_within(folder, ids, last, size)
    if count != size:
        raise folder.incomplete(part, f"a table has {count:,} of its {size:,} vectors")


def check_entries(folder: SavedFolder, part: str, entries: DataFrame, shape: tuple[int, int], ids: str) -> None:
    """Each file holds one block: the rows with one remainder after division by the number of blocks.

    `ids` is the part that numbers the columns. Where that is `items`, every one of them has a rating.
    """
    last_row, last_column, columns = entries.agg(F.max("row"), F.max("column"), F.count_distinct("column")).collect()[0]
    _check_within(folder, "users", last_row, shape[0])
    _check_within(folder, ids, last_column, shape[1])
    if not columns or (ids == "items" and columns < shape[1] - 1):
        raise folder.incomplete(part, f"a matrix has entries for {columns:,} of its {shape[1] - 1:,} columns")
    first_rows = F.slice(F.sort_array(F.collect_set("row")), 1, _ROWS_SAMPLED)
    files = [rows for _, rows in entries.groupBy("_metadata.file_name").agg(first_rows).collect()]
    if sum(map(len, files)) >= _ROWS_TO_JUDGE * len(files):
        blocks = math.gcd(*(row - rows[0] for rows in files for row in rows))
        if (found := len({rows[0] % blocks for rows in files})) < blocks:
            raise folder.incomplete(part, f"a matrix has {found} of its {blocks} blocks")


def _check_within(folder: SavedFolder, ids: str, last: int | None, size: int) -> None:
    if last is not None and last >= size:
        raise folder.incomplete(ids, f"it has {size - 1:,} of at least {last:,} ids")

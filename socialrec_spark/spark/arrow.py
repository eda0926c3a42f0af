"""Data moves between Spark and Python as Arrow. PySpark's own conversions do not fully support pandas 3."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

if TYPE_CHECKING:  # Python workers import this module, and have no use for pandas
    import pandas as pd

_warning_filters = threading.Lock()


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """For calls in which PySpark warns about pandas 3, though it converts nothing to or from pandas."""
    with _warning_filters, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
        yield


def map_in_arrow(
    frame: DataFrame, function: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: str
) -> DataFrame:
    with without_pandas_warning():
        return frame.mapInArrow(function, schema)


def to_pandas(frame: DataFrame) -> pd.DataFrame:
    """Integers beside nulls stay integers, since a float cannot hold an id above 2^53. Times are in UTC."""
    return frame.toArrow().to_pandas(integer_object_nulls=True)


def from_pandas(spark: SparkSession, table: pd.DataFrame, schema: str) -> DataFrame:
    """`schema` names the table's columns, in their order. A missing value becomes null."""
    return spark.createDataFrame(pa.Table.from_pandas(table, preserve_index=False), schema)

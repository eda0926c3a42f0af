"""Ids of different stored types. Two ids are equal when they are spelt alike: 7.0 is 7 and "7", but not "007"."""

from collections.abc import Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

ID_TYPES = (T.StringType, T.NumericType, T.BinaryType)
_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}


def cast_id(column: Column, source: T.DataType, target: T.DataType) -> Column:
    """The id in the `target` type, or null where no id of that type equals it. Never fails, in ANSI mode either."""
    if source == target:
        return column
    if isinstance(source, T.IntegralType) and isinstance(target, T.IntegralType):
        return column.try_cast(target)
    text = _spelling(column, source)
    if isinstance(target, T.StringType | T.BinaryType):
        return text.cast(target)
    # A cast that fails throws inside Spark, which is slow, so only what looks like a number is tried.
    candidate = F.when(text.rlike(r"^-?\d[\d.E-]*\z"), text.try_cast(target))
    return F.when(_spelling(candidate, target) == text, candidate)


def common_type(types: Iterable[T.DataType]) -> T.DataType:
    first, *others = stored = set(types)
    return (
        first if not others else T.LongType() if all(isinstance(t, T.IntegralType) for t in stored) else T.StringType()
    )


def always_fits(source: T.DataType, target: T.DataType) -> bool:
    """Whether every id of type `source` has an equal of type `target`."""
    widens = _BITS.get(source.simpleString(), 65) <= _BITS.get(target.simpleString(), 0)
    return widens or source == target or isinstance(target, T.StringType)


def _spelling(column: Column, stored: T.DataType) -> Column:
    text = column.cast("string")
    if isinstance(stored, T.DecimalType):
        return F.regexp_replace(text, r"\.?0+$", "") if stored.scale else text
    if isinstance(stored, T.FractionalType):
        whole = (F.abs(column) < 1e37) & (F.rint(column) == column)
        return F.when(whole, column.cast("decimal(38,0)").cast("string")).when(~F.isnan(column), text)
    return text

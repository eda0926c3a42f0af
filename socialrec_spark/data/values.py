"""Numbers and times, however they are stored or spelt. What cannot be read becomes null, in ANSI mode too."""

import re
import warnings

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from socialrec_spark.data.columns import NUMBER, Table
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError

_MONTH_NAME = "[MMMM][MMM]"  # long or short, which an example in May does not tell
_SPARK_PATTERNS = {
    "%Y": "yyyy", "%m": "M", "%d": "d", "%b": _MONTH_NAME, "%B": _MONTH_NAME, "%H": "H", "%I": "h", "%M": "mm",
    "%S": "ss", "%f": "SSSSSS", "%p": "a", "%z": "[XXX][XX]", "%Z": "z", "T": "'T'",
}  # fmt: skip
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_SPREADSHEET_DAY = re.compile(r"[3-5]\d{4}(\.\d+)?")  # 1982 to 2064
_SPREADSHEET_1970 = 25569


def number(table: Table, place: int, settings: InputSettings) -> Column:
    cell, stored = f"_c{place}", table.frame.schema[f"_c{place}"].dataType
    if isinstance(stored, T.NumericType | T.BooleanType):
        return F.col(cell).cast("double")
    if not isinstance(stored, T.StringType | T.NullType):
        raise InputError(f"column {place + 1} holds {stored.simpleString()}, not numbers")
    mark = settings.decimalMark
    if mark is None and table.separator == ";":
        dotted = [value for value in table.sample(place) if "." in value]
        if dotted and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value) for value in dotted):
            raise InputError(f"is the point in {dotted[0]} a decimal mark? Set decimalMark to '.' or ','")
    plain = f"try_cast({cell} AS double)"
    tidy = f"translate(lower({cell}), '−\u00a0', '-')"
    if mark is None:  # 1,234 could be either, so it stays unread
        comma = r"^[-+]?(0,\\d+|\\d+,(\\d{1,2}|\\d{4,}))$"
        respelt = f"if({tidy} RLIKE '{comma}', replace({tidy}, ',', '.'), {tidy})"
    else:
        group = "," if mark == "." else "."
        grouped = rf"^[-+]?[1-9]\\d{{0,2}}([{group}]\\d{{3}})+([{mark}]\\d*)?$"
        respelt = f"if({tidy} RLIKE '{grouped}', replace({tidy}, '{group}', ''), {tidy})"
        if mark == ",":
            respelt = f"translate({respelt}, ',.', '.?')"
            plain = f"if(contains({cell}, '.'), NULL, {plain})"
    truth = f"CASE lower({cell}) WHEN 'true' THEN 1D WHEN 'false' THEN 0D END"
    # Java reads 3d and 3f as 3.
    suffixed = " OR ".join(f"endswith({cell}, '{letter}')" for letter in "dfDF")
    return F.expr(f"if({suffixed}, NULL, coalesce({plain}, try_cast({respelt} AS double), {truth}))")


def time(table: Table, place: int, settings: InputSettings) -> Column:
    cell, stored = f"_c{place}", table.frame.schema[f"_c{place}"].dataType
    if isinstance(stored, T.TimestampType | T.TimestampNTZType | T.DateType):
        return F.col(cell).cast("timestamp")
    if not isinstance(stored, T.NumericType | T.StringType):
        raise InputError(f"column {place + 1} holds {stored.simpleString()}, not times")
    if settings.timeFormat:
        return _parse_or_iso(cell, settings.timeFormat)
    sample, count = table.sample(place), F.col(cell).try_cast("double")
    if sample and all(_COMPACT_DATE.fullmatch(value) for value in sample):
        return _parse(cell, "yyyyMMdd")
    if table.separator and sample and all(_SPREADSHEET_DAY.fullmatch(value) for value in sample):
        clock = F.timestamp_seconds(F.when(F.abs(count) < 1e6, F.rint((count - _SPREADSHEET_1970) * 86400)))
        return F.to_utc_timestamp(clock, F.current_timezone())
    if isinstance(stored, T.NumericType):
        return _unix_time(count)
    dates = [value for value in sample if not NUMBER.fullmatch(value) or value.count(".") > 1]
    if not dates:
        return F.coalesce(_unix_time(count), _parse_or_iso(cell, None))
    return F.coalesce(_parse_or_iso(cell, _guess_pattern(table, cell, dates[0])), _unix_time(count))


def _parse_or_iso(cell: str, pattern: str | None) -> Column:
    text = F.col(cell).cast("string")
    iso = F.when(text.contains("-"), text.try_cast("timestamp"))
    return F.coalesce(_parse(cell, pattern), iso) if pattern else iso


def _unix_time(count: Column) -> Column:
    """Seconds, or milli-, micro- or nanoseconds, told apart by their size: the ranges meet in 1973 and 5138."""
    size = F.abs(count)
    micros = F.when(size < 1e11, count * 1e6).when(size < 1e14, count * 1e3).when(size < 1e17, count)
    return F.timestamp_micros(F.rint(micros.when(size < 1e19, count / 1e3)).cast("long"))


def _parse(cell: str, pattern: str) -> Column:
    return F.try_to_timestamp(F.col(cell).cast("string"), F.lit(pattern))


def _guess_pattern(table: Table, cell: str, example: str) -> str | None:
    """The pattern of dates that are not ISO 8601. The whole column decides between day first and month first."""
    if re.match(r"\d{4}-\d", example):
        return None
    from pandas.tseries.api import guess_datetime_format

    morning = re.sub(r"\d+(:[\d:]+ ?)[AP]M", r"10\1AM", example)  # pandas recognises no other 12-hour times
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(morning, dayfirst=example[:3].count(".") == 1)
    if guess is None or set(re.findall("%.", guess)) - set(_SPARK_PATTERNS):
        return None
    pattern = re.sub("%.|T", lambda code: _SPARK_PATTERNS[code[0]], guess)
    if not re.match("[dM][-/][dM][-/]", pattern):
        return pattern
    swapped = pattern[2] + pattern[1] + pattern[0] + pattern[3:]
    one, other = _parse(cell, pattern), _parse(cell, swapped)
    counts = table.frame.agg(F.count(one), F.count(other), F.count_if(one != other)).collect()[0]
    if counts[0] == counts[1] and counts[2]:
        raise InputError(
            f"dates such as {example!r} can be read in two ways. Set timeFormat to {pattern!r} or {swapped!r}"
        )
    return pattern if counts[0] >= counts[1] else swapped

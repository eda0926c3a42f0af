"""Reasons to stop: bad rows, no rows, and ratings that cannot be meant."""

import re
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from socialrec_spark.data.clean import Cleaned
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import glob_escape

_STRAY_SHARE = 0.1
STRAY_RANGES = 5
_ENOUGH_ROWS = 3
_PUNCTUATION = r'[ \t",;|:]+'


def check_rows(cleaned: Cleaned, settings: InputSettings, adds_to_model: bool) -> None:
    name, summary = cleaned.schema.name, cleaned.summary()
    bad, read = summary["bad"], summary["read"]
    if bad and (bad / read > settings.maxBadShare or not summary["rows"]):
        examples = "".join(f"\n  {_describe(cleaned, row)}" for row in cleaned.rejected().head(3))
        remedy = f"allow a share of bad rows with maxBadShare (now {settings.maxBadShare:g}) to set them aside"
        raise InputError(
            f"{name} ({cleaned.label}): {bad:,} of {read:,} rows are bad.{examples}\nCorrect them, or "
            f"{'filter them out' if cleaned.label == 'DataFrame' else remedy}."
        )
    if not summary["rows"] and name != "blocked" and not (adds_to_model and name in ("ratings", "trust")):
        what = {"ratings": "ratings", "test": "ratings", "trust": "trust edges"}.get(name, "rows")
        cause = f": all {read:,} rows are self-trust, distrust or zero" if read else ""
        cause += " that pass its filter" if settings.reader(name)[2] and not read else ""
        raise InputError(f"{name} ({cleaned.label}): it has no {what}{cause}.")


def _describe(cleaned: Cleaned, bad: Row) -> str:
    """Where the row is. Spark keeps no line numbers, so the file is searched for it."""
    originals = {name: path for table in cleaned.tables for name, path in table.originals.items()}
    file = bad.file if bad.file in originals else unquote(bad.file)
    place = re.sub("^file:/+", "/", file)
    if cleaned.tables[0].separator:
        lines = cleaned.settled.sparkSession.read.text(glob_escape(originals.get(file, file))).coalesce(1)
        numbered = lines.select("value", (F.monotonically_increasing_id() + 1).alias("line"))
        words = re.sub(_PUNCTUATION, " ", bad.row).strip()
        same = F.trim(F.regexp_replace("value", _PUNCTUATION, " ")) == words
        found = numbered.where(F.col("value").contains(max(words.split(" "), key=len)) & same).first()
        place += f", line {found.line}" if found else ""
    return f"{place}: {bad.row[:200]!r}: {bad.reason}"


def check_catalogue(catalogue: DataFrame, summary: dict[str, Any], items: int) -> None:
    if summary["rows"] > items:
        described = catalogue.groupBy("item").agg(F.collect_list(F.array("category", "title")).alias("rows"))
        example = described.where("size(rows) > 1").orderBy("item").head()
        assert example is not None
        raise InputError(
            f"items ({summary['source']}): some items have several categories or titles, such as {example.item!r}, "
            f"with {sorted(example.rows, key=str)[:3]}. Give each item one row."
        )


def check_values(cleaned: Cleaned, settings: InputSettings) -> None:
    """Explicit ratings that are mere events, or whose lowest value stands for "not rated"."""
    name, (lowest, *above) = cleaned.schema.name, sorted(cleaned.good, key=lambda band: band.low)
    total, value = cleaned.summary()["rows"], lowest.high
    found = f"{name} ({cleaned.label}): {lowest.kept:,} of {total:,} ratings are {value:g}"
    if name == "ratings" and not above and lowest.low == value and total >= _ENOUGH_ROWS:
        raise InputError(f"{found}. For mere events use --feedback implicit, or feedback='implicit' in Python.")
    if value not in (0, -1) or settings.ratingMin is not None or not above or above[0].low <= 0:
        return
    stands_out = lowest.kept > max(2 * above[0].kept, 0.02 * total) or (len(above) > 2 and 3 * lowest.kept > total)
    if stands_out and lowest.kept >= _ENOUGH_ROWS:
        raise InputError(
            f"{found}, which may stand for 'not rated'. To drop them, set {name}Filter='rating > 0', or filter the "
            f"DataFrame. If they are ratings, set ratingMin={value:g}."
        )


def rating_scale(ratings: Cleaned, settings: InputSettings) -> tuple[float, float]:
    """The user's scale, else the range of the ratings, unless a few lie several ranges away from the rest."""
    bands = sorted(ratings.good, key=lambda band: band.low)
    low = bands[0].low if settings.ratingMin is None else settings.ratingMin
    high = bands[-1].high if settings.ratingMax is None else settings.ratingMax
    if settings.feedback == "implicit":
        return bands[0].low, bands[-1].high
    totals = list(accumulate(band.kept for band in bands))
    few = max(_STRAY_SHARE * totals[-1], 1 if totals[-1] >= 5 else 0)
    first = next(n for n, total in enumerate(totals) if total > few)
    last = next(n for n, total in enumerate(totals) if total >= totals[-1] - few)
    # Grow the bulk of the ratings by every band within reach of it. What is left is stray.
    while True:
        start, end = bands[first].low, bands[last].high
        reach = STRAY_RANGES * ((end - start) or abs(end) or max(high - low, 1))
        if first > 0 and (start - bands[first - 1].high <= reach or settings.ratingMin is not None):
            first -= 1
        elif last < len(bands) - 1 and (bands[last + 1].low - end <= reach or settings.ratingMax is not None):
            last += 1
        else:
            break
    if strays := bands[:first] + bands[last + 1 :]:
        raise InputError(
            f"ratings ({ratings.label}): {sum(band.kept for band in strays):,} rating(s), such as {strays[-1].high:g}, "
            f"lie far from the rest, which run from {start:g} to {end:g}. Give the scale with the settings ratingMin "
            "and ratingMax; ratings outside it are then bad rows. For counts, use --feedback implicit."
        )
    return low, high

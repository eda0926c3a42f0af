"""Reasons to stop: bad rows, no rows, stray ratings, and inputs that have no id in common."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from socialrec_spark.data.clean import Cleaned, union
from socialrec_spark.data.columns import ID_SPACES
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError
from socialrec_spark.storage import glob_escape

_STRAY_SHARE = 0.1
STRAY_RANGES = 5
_PUNCTUATION = r'[ \t",;|:]+'


def check_rows(cleaned: Cleaned, settings: InputSettings, adds_to_model: bool) -> None:
    name, summary = cleaned.shape.name, cleaned.summary()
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


def overlap(frames: Mapping[str, DataFrame]) -> dict[str, Any]:
    """For each input, its distinct users and items and how many of them are in the ratings. One Spark action."""
    if "ratings" not in frames:
        return {}
    bits = {name: 1 << place for place, name in enumerate(frames)}
    queries = []
    for space in ("user", "item"):
        ids = {name: _ids(frame, space) for name, frame in frames.items()}
        marked = [one.withColumn("bit", F.lit(bits[name])) for name, one in ids.items() if one is not None]
        if len(marked) > 1 or space == "user":
            masks = union(marked).groupBy("id").agg(F.bit_or("bit").alias("mask"))
            queries.append(masks.select(F.lit(space).alias("space"), "mask"))
    if "test" in frames:
        repeated = frames["ratings"].join(frames["test"].hint("shuffle_hash"), ["user", "item"], "left_semi")
        queries.append(repeated.select(F.lit("pair").alias("space"), F.lit(bits["test"]).alias("mask")))
    counts = union(queries).groupBy("space", "mask").count().collect()

    def count(space: str, *names: str) -> int:
        return sum(n for where, mask, n in counts if where == space and all(mask & bits[name] for name in names))

    result: dict[str, dict[str, int]] = {name: {} for name in frames}
    for name, shared in result.items():
        for space in ("user", "item"):
            if space in map(ID_SPACES.get, frames[name].columns):
                shared |= {f"{space}s": count(space, name), f"{space}s_in_ratings": count(space, name, "ratings")}
    if "test" in result:
        result["test"]["pairs_in_ratings"] = count("pair", "test")
        if "trust" in result:
            result["test"]["users_in_trust"] = count("user", "test", "trust")
    return result


def check_overlap(frames: Mapping[str, DataFrame], counts: Mapping[str, Mapping[str, int]]) -> None:
    if "trust" in counts and not counts["trust"]["users_in_ratings"]:
        raise _strangers(frames, "trust", "user")
    if test := counts.get("test"):
        if not (test["users_in_ratings"] or test.get("users_in_trust")):
            raise _strangers(frames, "test", "user")
        if not test["items_in_ratings"]:
            raise _strangers(frames, "test", "item")


def _ids(frame: DataFrame, space: str) -> DataFrame | None:
    keys = [key for key in frame.columns if ID_SPACES.get(key) == space]
    if not keys:
        return None
    return frame.select((F.explode(F.array(*keys)) if len(keys) > 1 else F.col(keys[0])).alias("id"))


def _strangers(frames: Mapping[str, DataFrame], name: str, space: str) -> InputError:
    def examples(frame: DataFrame) -> list[Any]:
        keys = [key for key in frame.columns if ID_SPACES.get(key) == space]
        return list(dict.fromkeys(value for row in frame.select(*keys).head(200) for value in row))[:5]

    return InputError(
        f"No {space} is in both the ratings and the {name} input. The ratings have {space}s such as "
        f"{examples(frames['ratings'])}, and the {name} input {examples(frames[name])}. "
        "Check that they use the same ids, and that the right columns were chosen."
    )

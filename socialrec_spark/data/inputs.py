"""Read, validate and clean every input of a job. docs/inputs.md says what is accepted."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from socialrec_spark.data.checks import check_overlap, check_rows, overlap, rating_scale
from socialrec_spark.data.clean import Cleaned, clean, union
from socialrec_spark.data.columns import ID_SPACES, Table, choose_columns, shape_of
from socialrec_spark.data.files import SPARK_ERRORS
from socialrec_spark.data.readers import Reader, stored_table
from socialrec_spark.data.rows import parse_rows
from socialrec_spark.data.sources import InputSettings, Sources
from socialrec_spark.errors import InputError

__all__ = ["InputSettings", "Inputs", "Sources", "from_frames", "load_inputs"]

# A job that fails with one of these met a damaged file or a wrong filter. Other failures are not the input's fault.
_DAMAGED = re.compile(
    "FAILED_READ_FILE|TextParsingException|MALFORMED_|CAST_INVALID_INPUT|DATETIME_PATTERN|PARSE_DATETIME|EOFException"
    "|Parquet column cannot be converted|is not a Parquet file|Illegal pattern|Unknown pattern"
)


@dataclass(frozen=True)
class Inputs:
    """Clean, cached tables. All user columns have one type, and all item columns one."""

    ratings: DataFrame | None = None
    """`user, item, rating[, time]`, one row per pair."""
    trust: DataFrame | None = None
    """`truster, trustee, strength[, time]`, one row per edge, with strength above 0 and no self-trust."""
    distrust: DataFrame | None = None
    """As `trust`, for the edges whose strength is 0 or less."""
    test: DataFrame | None = None
    pairs: DataFrame | None = None
    groups: DataFrame | None = None
    users: DataFrame | None = None
    allowed: DataFrame | None = None
    blocked: DataFrame | None = None
    rejected: DataFrame | None = None
    """`input, file, row, reason, copies`, or None if no row is bad."""
    scale: tuple[float, float] | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    cached: tuple[DataFrame, ...] = field(default=(), repr=False)

    def count(self, *names: str) -> int:
        """The rows of the named inputs together."""
        return sum(self.summary[name]["rows"] for name in names if name in self.summary)

    def release(self) -> None:
        for frame in self.cached:
            frame.unpersist()


def load_inputs(
    spark: SparkSession,
    sources: Sources,
    settings: InputSettings,
    scratch: str,
    like: Mapping[str, DataType] | None = None,
    on_counted: Callable[[dict[str, Any]], None] | None = None,
) -> Inputs:
    """Read `sources`. Converted files go under `scratch`, which must outlive the result.

    `like` gives the `user` and `item` id types of a saved model. They are kept if every id converts to them.
    The inputs then only add to that model, so the checks on a whole data set are left out.
    `on_counted` sees the summary before those checks.
    """
    openers = {
        name: (
            settings.redact(source),
            partial(Reader(spark, shape_of(name, settings), settings, scratch).open, source),
        )
        for name, source in sources.given().items()
    }
    return _load(openers, settings, like or {}, on_counted)


def content_fingerprint(spark: SparkSession, name: str, source: str, settings: InputSettings) -> str:
    """For a table, view or database, which can change without a trace in any listing: a sum over the rows read."""
    shape = shape_of(name, settings)
    with _blaming(f"{name} ({settings.redact(source)})", settings):
        (table,) = Reader(spark, shape, settings, scratch="").open(source)
        rows = parse_rows(table, choose_columns(table, shape), shape, settings)
        count, total = rows.agg(F.count("*"), F.sum(F.xxhash64(*rows.columns).cast("decimal(38,0)"))).collect()[0]
    return hashlib.sha256(f"{rows.schema.simpleString()} {count} {total}".encode()).hexdigest()


def from_frames(
    ratings: DataFrame | None,
    trust: DataFrame | None,
    settings: InputSettings | None = None,
    groups: DataFrame | None = None,
    like: Mapping[str, DataType] | None = None,
) -> Inputs:
    """Validate and clean DataFrames exactly as files are."""

    def open_frame(frame: DataFrame) -> list[Table]:
        return [stored_table(frame, F.lit("DataFrame"))]

    frames = {"ratings": ratings, "trust": trust, "groups": groups}
    openers = {name: ("DataFrame", partial(open_frame, frame)) for name, frame in frames.items() if frame is not None}
    return _load(openers, settings or InputSettings(), like or {})


def _load(
    openers: Mapping[str, tuple[str, Callable[[], Sequence[Table]]]],
    settings: InputSettings,
    like: Mapping[str, DataType],
    on_counted: Callable[[dict[str, Any]], None] | None = None,
) -> Inputs:
    if not openers:
        return Inputs()
    with ExitStack() as on_failure:
        inputs: dict[str, Cleaned] = {}
        for name, (label, open_tables) in openers.items():
            with _blaming(f"{name} ({label})", settings):
                inputs[name] = clean(open_tables(), shape_of(name, settings), label, settings)
            on_failure.callback(inputs[name].settled.unpersist)
        with _blaming("An input cannot be read", settings, only=_DAMAGED):
            types = _tally(inputs, like)
        for cleaned in inputs.values():
            check_rows(cleaned, settings, adds_to_model=bool(like))
        frames: dict[str, Any] = {name: cleaned.rows(types) for name, cleaned in inputs.items()}
        summary: dict[str, Any] = {name: cleaned.summary() for name, cleaned in inputs.items()}
        summary["overlap"] = {} if like else overlap(frames)
        if "ratings" in summary["overlap"]:
            summary["ratings"]["users"] = summary["overlap"].pop("ratings")["users"]
        if on_counted:
            on_counted(summary)
        check_overlap(frames, summary["overlap"])
        scale = rating_scale(inputs["ratings"], settings) if "ratings" in inputs and not like else None
        if scale is None and settings.ratingMin is not None and settings.ratingMax is not None:
            scale = settings.ratingMin, settings.ratingMax
        if "trust" in inputs:
            frames["distrust"] = inputs["trust"].rows(types, "distrust")
        summary["id_types"] = {space: stored.simpleString() for space, stored in types.items()}
        summary["scale"] = scale and list(scale)
        on_failure.pop_all()
    bad = [cleaned.rejected() for cleaned in inputs.values() if cleaned.bad]
    cached = tuple(cleaned.settled for cleaned in inputs.values())
    rejected = union(bad) if bad else None
    return Inputs(**frames, rejected=rejected, scale=scale, summary=summary, cached=cached)


def _tally(inputs: Mapping[str, Cleaned], like: Mapping[str, DataType]) -> dict[str, DataType]:
    """Clean, cache and count every input in one Spark action. Returns the types that the ids can share."""
    wanted = dict(like)
    for cleaned in inputs.values():
        for key in cleaned.shape.keys:
            if ID_SPACES[key] != "group":
                wanted.setdefault(ID_SPACES[key], cleaned.id_type(key))
    tally = union([cleaned.tally_query(wanted) for cleaned in inputs.values()]).collect()
    for row in tally:
        inputs[row.input].tally.append(row)
    good = [row for row in tally if row.kind is None]
    return {space: StringType() if any(row[f"misfit_{space}"] for row in good) else wanted[space] for space in wanted}


@contextmanager
def _blaming(subject: str, settings: InputSettings, only: re.Pattern[str] | None = None) -> Iterator[None]:
    """Report a failure to read as bad input, without a stack trace or credentials."""
    try:
        yield
    except InputError as error:
        raise InputError(settings.redact(f"{subject}: {error}.")) from None
    except SPARK_ERRORS as error:
        if only and not only.search(str(error)):
            raise
        lines = [line.strip(": ") for line in str(error).splitlines() if not line.startswith("An error occurred while")]
        raise InputError(settings.redact(f"{subject}: {lines[0]}")[:800]) from None

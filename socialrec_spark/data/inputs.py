"""Read, validate and clean every input of a job. docs/inputs.md says what is accepted."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from socialrec_spark.data.checks import check_catalogue, check_rows, check_values, rating_scale
from socialrec_spark.data.clean import Cleaned, clean, union
from socialrec_spark.data.columns import ID_SPACES, Table, schema_of
from socialrec_spark.data.overlap import Overlap, count_ids, refuse_shared_pairs
from socialrec_spark.data.readers import Reader, stored_table
from socialrec_spark.data.sources import InputSettings, Sources
from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import SPARK_ERRORS

log = logging.getLogger(__name__)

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
    items: DataFrame | None = None
    """`item, category, title`, one row per item. Both texts may be null."""
    trusted: DataFrame | None = None
    users: DataFrame | None = None
    allowed: DataFrame | None = None
    blocked: DataFrame | None = None
    rejected: DataFrame | None = None
    """`input, file, row, reason, copies`, or None if no row is bad."""
    ids: dict[str, DataFrame] = field(default_factory=dict)
    """For `user` and `item`: each `id` once, and under each input's name how often it occurs there."""
    scale: tuple[float, float] | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    cached: tuple[DataFrame, ...] = field(default=(), repr=False)

    def count(self, *names: str) -> int:
        """The rows of the named inputs together."""
        return sum(self.summary[name]["rows"] for name in names if name in self.summary)

    def has(self, name: str, role: str) -> bool:
        """Whether that input was given, with a column in that role."""
        return name in self.summary and role in self.summary[name]["columns"]

    def distinct(self, space: str, *names: str) -> DataFrame:
        """`id`: the users or items of the named inputs."""
        table = self.ids[space]
        return table.where(" OR ".join(f"`{name}` > 0" for name in names if name in table.columns)).select("id")

    def distrusted_pairs(self) -> DataFrame | None:
        """`truster, trustee`, or None if there are none."""
        if self.distrust is None or "distrust" not in self.summary["trust"]:
            return None
        return self.distrust.select("truster", "trustee")

    def release(self) -> None:
        for frame in self.cached:
            frame.unpersist()


def load_inputs(
    spark: SparkSession,
    sources: Sources,
    settings: InputSettings,
    scratch: str,
    like: Mapping[str, DataFrame] = {},
    on_counted: Callable[[dict[str, Any]], None] | None = None,
) -> Inputs:
    """Read `sources`. Converted files go under `scratch`, which must outlive the result.

    `like` holds a saved model's `user` and `item` ids, whose types are kept if every id converts to them. Ratings
    and trust then only add to that model. `on_counted` sees the summary before the checks on a whole data set.
    """
    readers = {name: Reader(spark, schema_of(name, settings), settings, scratch) for name in sources.given()}
    openers = {name: (settings.redact(s), partial(readers[name].open, s)) for name, s in sources.given().items()}
    return _load(openers, settings, like, on_counted)


def from_frames(
    ratings: DataFrame | None,
    trust: DataFrame | None,
    settings: InputSettings | None = None,
    groups: DataFrame | None = None,
    items: DataFrame | None = None,
    trusted: DataFrame | None = None,
    like: Mapping[str, DataFrame] = {},
) -> Inputs:
    """Validate and clean DataFrames exactly as files are."""
    frames = {"ratings": ratings, "trust": trust, "groups": groups, "items": items, "trusted": trusted}
    tables = {name: [stored_table(frame, F.lit("DataFrame"))] for name, frame in frames.items() if frame is not None}
    return _load({name: ("DataFrame", table.copy) for name, table in tables.items()}, settings or InputSettings(), like)


def _load(
    openers: Mapping[str, tuple[str, Callable[[], Sequence[Table]]]],
    settings: InputSettings,
    like: Mapping[str, DataFrame],
    on_counted: Callable[[dict[str, Any]], None] | None = None,
) -> Inputs:
    if not openers:
        return Inputs()
    with ExitStack() as on_failure:
        inputs: dict[str, Cleaned] = {}
        for name, (label, open_tables) in openers.items():
            with blaming(f"{name} ({label})", settings):
                inputs[name] = clean(open_tables(), schema_of(name, settings), label, settings)
            on_failure.callback(inputs[name].settled.unpersist)
        with blaming("An input cannot be read", settings, only=_DAMAGED):
            types = _tally(inputs, {space: ids.schema[0].dataType for space, ids in like.items()})
        for cleaned in inputs.values():
            check_rows(cleaned, settings, adds_to_model=bool(like))
        frames: dict[str, Any] = {name: cleaned.rows(types) for name, cleaned in inputs.items()}
        summary: dict[str, Any] = {name: cleaned.summary() for name, cleaned in inputs.items()}
        parts = max(cleaned.partitions for cleaned in inputs.values())
        ids = {space: table.coalesce(parts).persist() for space, table in count_ids(frames).items()}
        for table in ids.values():
            on_failure.callback(table.unpersist)
        overlap = Overlap.measure(ids, like)
        summary["overlap"] = {name: overlap.summary(name) for name in overlap.inputs}
        for name, cleaned in inputs.items():
            summary[name]["users"] = overlap.count(name, "user")
            roles = ", ".join(f"{role} = {column}" for role, column in cleaned.columns.items())
            log.info("%s: %s rows, with %s", name, f"{summary[name]['rows']:,}", roles)
        if on_counted:
            on_counted(summary)
        for name in ("ratings", "test"):
            if name in inputs and settings.feedback == "explicit" and not (like and name == "ratings"):
                check_values(inputs[name], settings)
        for name in overlap.inputs:
            overlap.check(name, may_be_new=bool(like) and name in ("ratings", "trust"))
        if "items" in frames:
            check_catalogue(frames["items"], summary["items"], overlap.count("items", "item"))
            summary["items"] |= _coverage(overlap)
        if "trusted" in frames:
            _warn_of_trusted(overlap, has_edges="trust" in frames)
        if "ratings" in frames and "test" in frames:
            refuse_shared_pairs(frames["ratings"], frames["test"])
        scale = rating_scale(inputs["ratings"], settings) if "ratings" in inputs and not like else None
        if "trust" in inputs:
            frames["distrust"] = inputs["trust"].rows(types, "distrust")
        summary["id_types"] = {space: stored.simpleString() for space, stored in types.items()}
        summary["scale"] = scale and list(scale)
        on_failure.pop_all()
    bad = [cleaned.rejected() for cleaned in inputs.values() if cleaned.bad]
    cached = *ids.values(), *(cleaned.settled for cleaned in inputs.values())
    rejected = union(bad) if bad else None
    return Inputs(**frames, ids=ids, rejected=rejected, scale=scale, summary=summary, cached=cached)


def _coverage(overlap: Overlap) -> dict[str, int]:
    """How the catalogue and the ratings differ."""
    rated, both = overlap.count("ratings", "item"), overlap.count("items", "item", "item")
    if rated > both:
        log.warning(
            "The catalogue lacks %s of the %s rated items. They get no category.", f"{rated - both:,}", f"{rated:,}"
        )
    return {"rated_items_missing": rated - both, "unrated_items": overlap.count("items", "item") - both}


def _warn_of_trusted(overlap: Overlap, has_edges: bool) -> None:
    """`Overlap.check` has refused a list that matches nobody."""
    named, known = overlap.count("trusted", "user"), overlap.count("trusted", "user", "user")
    if not has_edges:
        log.warning("The trusted accounts have no effect, as there are no trust edges for them to vouch along.")
    elif known < named:
        log.warning("%s of the %s trusted accounts are in neither the ratings nor the trust.", named - known, named)


def _tally(inputs: Mapping[str, Cleaned], like: Mapping[str, DataType]) -> dict[str, DataType]:
    """Clean, cache and count every input in one Spark action. Returns the types that the ids can share."""
    wanted = dict(like)
    for cleaned in inputs.values():
        for key in cleaned.schema.keys:
            if ID_SPACES[key] != "group":
                wanted.setdefault(ID_SPACES[key], cleaned.id_type(key))
    tally = union([cleaned.tally_query(wanted) for cleaned in inputs.values()]).collect()
    for row in tally:
        inputs[row.input].tally.append(row)
    good = [row for row in tally if row.kind is None]
    return {space: StringType() if any(row[f"misfit_{space}"] for row in good) else wanted[space] for space in wanted}


@contextmanager
def blaming(subject: str, settings: InputSettings, only: re.Pattern[str] | None = None) -> Iterator[None]:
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

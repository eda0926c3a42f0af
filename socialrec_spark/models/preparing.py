"""From cleaned inputs to packed training data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.index import UNKNOWN
from socialrec_spark.blocks.lifetime import collect_garbage, evaluated_once
from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.space import LayoutSettings, Space, require_classic
from socialrec_spark.data.columns import may_be_time, quoted
from socialrec_spark.data.inputs import Inputs, InputSettings, from_frames
from socialrec_spark.graph.network import Keeper, Network
from socialrec_spark.models.columns import require_columns
from socialrec_spark.models.params import ColumnSettings
from socialrec_spark.models.preflight import preflight
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage

REPEATED = "the ids of an earlier row"
_NULL_ID = "a null id"
_FAULTS = (
    _NULL_ID,
    "a rating that is null, infinite or not a number",
    "a weight that is negative, null or infinite",
    REPEATED,
)


@contextmanager
def cleaned(
    ratings: DataFrame | None,
    trust: DataFrame | None,
    names: ColumnSettings,
    settings: ModelSettings,
    groups: DataFrame | None = None,
    like: Mapping[str, DataFrame] = {},
) -> Iterator[Inputs]:
    """DataFrames, validated and cleaned as a job's files are."""
    for frame in (ratings, trust):
        if frame is not None:
            require_classic(frame.sparkSession)
            collect_garbage(frame.sparkSession)
    if ratings is not None:
        roles = {"user": names.userCol, "item": names.itemCol}
        if settings.feedback == "explicit" or names.ratingCol in ratings.columns:
            roles["rating"] = names.ratingCol
        require_columns(ratings, list(roles.values()))
        others = [field for field in ratings.schema if field.name not in (*roles.values(), "user", "item", "rating")]
        times = [quoted(field.name) for field in others if may_be_time(field.name, field.dataType)]
        ratings = ratings.select(*(F.col(quoted(given)).alias(role) for role, given in roles.items()), *times)
    inputs = from_frames(ratings, trust, InputSettings.within(settings), groups, like)
    try:
        yield inputs
    finally:
        inputs.release()


def index(inputs: Inputs, settings: ModelSettings) -> Space:
    """Number the ids, and size the blocks from an estimate of the work."""
    assert inputs.ratings is not None
    groups = [] if inputs.groups is None else [inputs.groups]
    space = Space.of(settings, inputs.count("ratings", "trust"), inputs.ratings, inputs.trust, *groups)
    layout = replace(space.layout, count=preflight(inputs, space, settings).blocks)
    return replace(space, layout=layout, groups=None if inputs.groups is None else kept_groups(inputs.groups))


def kept_groups(groups: DataFrame) -> DataFrame:
    """A copy that no longer depends on the files that it came from."""
    kept = evaluated_once(groups, "group", "user")
    kept.count()
    return kept


def prepare(inputs: Inputs, settings: ModelSettings, keep_influence: Keeper | None = None) -> Training:
    """All ratings and trust edges, to be packed when first used."""
    assert inputs.ratings is not None
    with stage("Indexing"):
        space = index(inputs, settings)
        network = None if inputs.trust is None else Network.of(space, inputs.trust, keep_influence)
        return Training(space, pack_ratings(space, inputs.ratings), network, (settings.ratingMin, settings.ratingMax))


def pack_ratings(space: Space, ratings: DataFrame) -> Matrix:
    return space.pack(space.encode(ratings), "CAST(rating AS FLOAT) AS rating").store(now=False)


def pack_as_given(ratings: DataFrame, settings: LayoutSettings) -> tuple[Training, dict[str, int]]:
    """Pack `user`, `item` and further numeric columns without the shuffle that cleaning takes, and count the faults."""
    require_classic(ratings.sparkSession)
    collect_garbage(ratings.sparkSession)
    training, faults = _pack(ratings, settings)
    if _NULL_ID in faults:  # or an id that was not there when they were numbered, as in a random sample
        training, faults = _pack(evaluated_once(ratings, "user", "item"), settings)
    return training, faults


def _pack(ratings: DataFrame, settings: LayoutSettings) -> tuple[Training, dict[str, int]]:
    space = Space.of(settings, ratings.count(), ratings)
    values = [f"try_cast({name} AS FLOAT) AS {name}" for name in ratings.columns[2:]]
    matrix = space.pack(space.encode(ratings), *values).store(now=False)
    counts = matrix.blocks.map(_count_faults).sum()
    return Training(space, matrix), {fault: count for fault, count in zip(_FAULTS, counts, strict=True) if count}


def _count_faults(block: Block) -> list[int]:
    weights = block.values.get("weight", np.ones(0))
    faulty = [
        (block.row_ids == UNKNOWN) | (block.column_ids == UNKNOWN),
        ~np.isfinite(block["rating"]),
        ~(np.isfinite(weights) & (weights >= 0)),
        block.repeats(),
    ]
    return [int(np.count_nonzero(flags)) for flags in faulty]

"""Between a user's DataFrames, whose columns may have any names, and the tables that models work on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.columns import may_be_time, quoted
from socialrec_spark.data.inputs import Inputs, from_frames
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.matrix import Columns, Matrix
from socialrec_spark.engine.resources import collect_garbage, evaluated_once
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.settings import Settings
from socialrec_spark.spark.session import require_classic

_CHANGED = "The input gave other rows when Spark evaluated it again. Save it, and transform the saved table."


class ColumnSettings(Settings):
    userCol: str = "user"
    """The column of user ids."""
    itemCol: str = "item"
    """The column of item ids."""
    ratingCol: str = "rating"
    """The column of ratings."""
    predictionCol: str = "prediction"
    """The column that `transform` adds."""


def require_columns(frame: DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if (count := frame.columns.count(name)) != 1:
            raise InputError(f"There is {'more than one' if count else 'no'} column {name!r} among {frame.columns}.")


def with_results(
    dataset: DataFrame, user: str, item: str, score: Callable[[DataFrame], DataFrame], name_of: Callable[[str], str]
) -> DataFrame:
    """`dataset`, evaluated once, with the columns that `score` adds to rows of `_user` and `_item`."""
    require_classic(dataset.sparkSession)
    require_columns(dataset, [user, item])
    if dataset.isStreaming:
        raise InputError("A stream cannot be transformed as a whole. Call transform inside foreachBatch.")
    collect_garbage()
    # Under names of our own, none of the user's can clash with a working column, or with each other.
    places = [f"_c{place}" for place in range(len(dataset.columns))]
    ids = {"_user": F.col(places[dataset.columns.index(user)]), "_item": F.col(places[dataset.columns.index(item)])}
    scored = score(evaluated_once(dataset.toDF(*places).withColumns(ids), *ids))
    results = [name for name in scored.columns if not name.startswith("_")]
    for name in map(name_of, results):
        if name.lower() in map(str.lower, dataset.columns):
            raise InputError(f"The column {name!r} exists already. Rename it, or set another predictionCol.")
    checked = scored.withColumn("prediction", F.coalesce("prediction", F.raise_error(_CHANGED)))
    return checked.select(*places, *results).toDF(*dataset.columns, *map(name_of, results))


def joined_by_pair(vocabulary: Vocabulary, rows: DataFrame, predict: Callable[[Matrix], DataFrame]) -> DataFrame:
    """`rows` of `_user` and `_item`, with what `predict` gives for each `_row` and `_column`."""
    encoded = vocabulary.encode(rows, "_user", "_item")
    return encoded.join(predict(vocabulary.pack_pairs(encoded)), ["_row", "_column"], "left")


def nested(lists: DataFrame, owner: str, fields: Sequence[str], names: Mapping[str, str] = {}) -> DataFrame:
    """Rows with a `rank` as MLlib gives them: `owner`, and an array of `recommendations`. `names` renames any."""
    entry = F.struct(*(F.col(quoted(field)).alias(names.get(field, field)) for field in fields))
    ordered = F.sort_array(F.collect_list(F.struct("rank", entry.alias("entry"))))
    return lists.groupBy(owner).agg(ordered["entry"]).toDF(names.get(owner, owner), "recommendations")


@contextmanager
def cleaned(
    ratings: DataFrame | None,
    trust: DataFrame | None,
    names: ColumnSettings,
    settings: ModelSettings,
    groups: DataFrame | None = None,
    items: DataFrame | None = None,
    trusted: DataFrame | None = None,
    like: Mapping[str, DataFrame] = {},
) -> Iterator[Inputs]:
    """DataFrames, validated and cleaned as a job's files are."""
    for frame in (ratings, trust):
        if frame is not None:
            require_classic(frame.sparkSession)
            collect_garbage()
    if ratings is not None:
        roles = {"user": names.userCol, "item": names.itemCol}
        if settings.feedback == "explicit" or names.ratingCol in ratings.columns:
            roles["rating"] = names.ratingCol
        require_columns(ratings, list(roles.values()))
        others = [field for field in ratings.schema if field.name not in (*roles.values(), "user", "item", "rating")]
        times = [quoted(field.name) for field in others if may_be_time(field.name, field.dataType)]
        ratings = ratings.select(*(F.col(quoted(given)).alias(role) for role, given in roles.items()), *times)
    if items is not None and "item" not in items.columns:
        items = items.withColumnRenamed(names.itemCol, "item")
    if trusted is not None and "user" not in trusted.columns:
        trusted = trusted.withColumnRenamed(names.userCol, "user")
    inputs = from_frames(ratings, trust, InputSettings.subset(settings), groups, items, trusted, like)
    try:
        yield inputs
    finally:
        inputs.release()


def pairs_frame(pairs: Matrix, results: Blocks[Columns], schema: str = "prediction double") -> DataFrame:
    """`_row`, `_column` and the `results` that `schema` names, for each pair."""
    labelled = pairs.blocks.map(lambda block, own: own | {"_row": block.row_ids, "_column": block.column_ids}, results)
    return to_frame(labelled, f"_row int, _column int, {schema}")

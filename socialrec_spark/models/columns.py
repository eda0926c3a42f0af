"""Between a user's DataFrames, whose columns may have any names, and the tables that models work on."""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.lifetime import collect_garbage, evaluated_once
from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.space import Space, require_classic
from socialrec_spark.data.columns import quoted
from socialrec_spark.errors import InputError

_CHANGED = "The input gave other rows when Spark evaluated it again. Save it, and transform the saved table."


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
    collect_garbage(dataset.sparkSession)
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


def joined_by_pair(space: Space, rows: DataFrame, predict: Callable[[Matrix], DataFrame]) -> DataFrame:
    """`rows` of `_user` and `_item`, with what `predict` gives for each `_row` and `_column`."""
    encoded = space.encode(rows, "_user", "_item")
    return encoded.join(predict(space.pack_pairs(encoded)), ["_row", "_column"], "left")


def nested(lists: DataFrame, owner: str, fields: Sequence[str], names: Mapping[str, str] = {}) -> DataFrame:
    """Rows with a `rank` as MLlib gives them: `owner`, and an array of `recommendations`. `names` renames any."""
    entry = F.struct(*(F.col(quoted(field)).alias(names.get(field, field)) for field in fields))
    ordered = F.sort_array(F.collect_list(F.struct("rank", entry.alias("entry"))))
    return lists.groupBy(owner).agg(ordered["entry"]).toDF(names.get(owner, owner), "recommendations")

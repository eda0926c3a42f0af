"""Why is this item not in this user's list?"""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.ids import cast_id
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.report.reasons import why_passed_over
from socialrec_spark.spark.arrow import to_pandas

_CANDIDATES = "column int, score double, predicted_rating double, liked int, within_limit int"


def rows_with(frame: DataFrame, column: str, value: Any) -> DataFrame:
    """Those whose id in `column` is spelt like `value`."""
    given = F.lit(value.item() if hasattr(value, "item") else value)
    kind = frame.select(given).schema[0].dataType
    return frame.where(F.col(column) == cast_id(given, kind, frame.schema[column].dataType))


def ruled_out(tables: Mapping[str, DataFrame], user: Any, item: Any) -> str | None:
    """By the run's `allowed` and `blocked`, if it has them."""
    if "allowed" in tables and rows_with(tables["allowed"], "item", item).isEmpty():
        return "It is not among the allowed items."
    if "blocked" in tables:
        blocks = Audience.of(None, None, rows_with(tables["blocked"], "item", item))
        if blocks.blocked is not None and not blocks.blocked.isEmpty():
            return "It is blocked for everyone."
        if blocks.blocked_pairs is not None and not rows_with(blocks.blocked_pairs, "user", user).isEmpty():
            return "It is blocked for this user."
    return None


def passed_over(
    model: RecommenderModel,
    tables: Mapping[str, DataFrame],
    serving: ServingSettings,
    user: Any,
    item: Any,
    listed: pd.DataFrame,
) -> str:
    """By scoring the user's candidates again."""
    asking = rows_with(tables["recommendations"], "user", user).select("user").limit(1)
    if rows_with(model.vocabulary.items.frame, "id", item).isEmpty():
        return "The model does not know it: it has no rating, and is in no catalogue."

    def candidates(own: RecommenderModel, users: DataFrame) -> DataFrame:
        entries = own.candidates(Audience.of(users, tables.get("allowed"), tables.get("blocked")), serving)
        return own.vocabulary.items.decode(to_frame(entries, _CANDIDATES).withColumnRenamed("column", "item"), "item")

    scored = model.answer(asking, candidates)
    everything, found = (
        to_pandas(rows).astype({"liked": bool, "within_limit": bool})
        for rows in (scored, rows_with(scored, "item", item))
    )
    return why_passed_over(found.iloc[0].to_dict() if len(found) else None, everything, listed)

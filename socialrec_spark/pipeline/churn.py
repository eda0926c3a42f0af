"""How far the lists of a run in a series differ from those of the run before it."""

import logging

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.evaluation.ratings import COLUMNS
from socialrec_spark.features.updating import with_id_types
from socialrec_spark.io.storage import SPARK_ERRORS, file_reader
from socialrec_spark.models.base.columns import nested
from socialrec_spark.pipeline.context import Run
from socialrec_spark.progress import journal_notes

log = logging.getLogger(__name__)


def add_churn(run: Run, lists: DataFrame) -> None:
    earlier = run.output.earlier("recommendations") if run.request.run_id else None
    if earlier is None or not earlier.exists():
        return
    try:
        share, users = churn(file_reader(run.spark).parquet(earlier.pattern), lists)
    except SPARK_ERRORS as error:  # a damaged run must not stop the next
        return log.warning("There is no churn, as %s cannot be read: %s", earlier, str(error).splitlines()[0])
    if users:
        run.add_metrics(pd.DataFrame([(journal_notes()["model"], 0, "all", "churn", share, users)], columns=COLUMNS))


def churn(before: DataFrame, after: DataFrame) -> tuple[float, int]:
    """The share of entries that are new, and the users counted: those in both. A longer list is cut to the shorter."""
    types = {name: after.schema[name].dataType for name in ("user", "item")}
    earlier, later = (nested(lists, "user", ["item"]) for lists in (with_id_types(before, types), after))
    both = earlier.toDF("user", "before").join(later.toDF("user", "after"), "user", "inner")
    depth = F.least(F.size("before"), F.size("after"))
    new = F.size(F.array_except(F.slice("after", 1, depth), F.slice("before", 1, depth)))
    share, users = both.agg(F.try_divide(F.sum(new), F.sum(depth)), F.count("*")).collect()[0]
    return share, users

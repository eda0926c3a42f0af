"""`open_run`: a finished run in a notebook. Everything but its model also works over Spark Connect."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.arrow import to_pandas
from socialrec_spark.blocks.space import require_classic
from socialrec_spark.data.ids import cast_id
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.ratings import COLUMNS, over_folds
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.registry import load_model
from socialrec_spark.models.saved_folder import FORMAT_VERSION
from socialrec_spark.run.output import resolve_run
from socialrec_spark.run.publishing.folder import SUCCESS, RunFolder
from socialrec_spark.run.report.page import render
from socialrec_spark.run.summary import results_table
from socialrec_spark.storage import Location, file_reader, glob_escape

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RunView:
    """Each of `tables` is also an attribute: `run.predictions`, `run.recommendations` and so on."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        self.spark, self.path = spark, path
        self._record_text = _text(spark, f"{path}/run.json")
        self.record: dict[str, Any] = json.loads(self._record_text or "null")
        if self.record and self.record["format"] > FORMAT_VERSION:
            raise InputError(f"{path} is in format {self.record['format']}. Upgrade socialrec-spark to open it.")
        if not self.record or self.record.get("failed_gates"):
            raise InputError(f"{path} is not a finished run.")
        self.tables: list[str] = self.record["tables"]
        self.settings: dict[str, Any] = self.record["settings"] | self.record["chosen"]

    def __getattr__(self, name: str) -> DataFrame:
        if name not in vars(self).get("tables", ()):
            raise AttributeError(f"This run has no {name!r}. Its tables are {vars(self).get('tables')}.")
        return self._read(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return f"<{self.record['job']} run at {self.path}>\n{self.results}"

    def _repr_html_(self) -> str:
        return render(self.record, self._metrics, brief=True)

    @property
    def results(self) -> pd.DataFrame:
        """The table that the job printed."""
        return results_table(self._metrics) if len(self._metrics) else pd.DataFrame()

    @cached_property
    def model(self) -> RecommenderModel:
        require_classic(self.spark)
        with self._unchanged("model"):
            return load_model(self.spark, Location(self.spark, f"{self.path}/model"))

    def charts(self) -> dict[str, Figure]:
        """The report's charts, by title."""
        from socialrec_spark.run.report.charts import charts

        return charts(self.record, self._metrics)

    def explain(self, user: Any) -> dict[str, pd.DataFrame]:
        """One user's `ratings`, `trustees`, `neighbours` and `recommendations`, where the run has them."""
        found = self._from_model(user)
        for name, order in (("neighbours", F.desc("similarity")), ("recommendations", F.asc("rank"))):
            if name in self.tables:
                found[name] = _of(self._read(name), "user", user).drop("user").orderBy(order)
        if "trustees" in found and "influence" in self.tables:
            ranks = self._read("influence").withColumnRenamed("user", "trustee")
            found["trustees"] = found["trustees"].join(ranks, "trustee", "left").orderBy(F.desc("pagerank"))
        tables = {name: to_pandas(frame) for name, frame in found.items()}
        if all(table.empty for table in tables.values()):
            raise InputError(f"This run knows no user {user!r}.")
        return tables

    def compare(self, other: RunView) -> dict[str, pd.DataFrame]:
        """The two runs' own models' `metrics` side by side, and the `settings` that differ."""
        runs = {"this": self, "other": other}
        metrics = pd.DataFrame({side: over_folds(run._metrics).get(run.record["model"]) for side, run in runs.items()})
        settings = pd.DataFrame({side: pd.Series(run.settings, dtype=object) for side, run in runs.items()})
        differing = [key for key in settings.index if self.settings.get(key) != other.settings.get(key)]
        return {
            "metrics": metrics.assign(difference=metrics["this"] - metrics["other"]),
            "settings": settings.loc[differing],
        }

    @cached_property
    def _metrics(self) -> pd.DataFrame:
        return to_pandas(self._read("metrics")) if "metrics" in self.tables else pd.DataFrame(columns=COLUMNS)

    def _read(self, name: str) -> DataFrame:
        with self._unchanged(name):
            return file_reader(self.spark).parquet(glob_escape(f"{self.path}/{name}"))

    @contextmanager
    def _unchanged(self, part: str) -> Iterator[None]:
        """What is read meanwhile is the whole of that part, and of the run that was opened."""
        try:
            if isinstance(self.spark, SparkSession):  # Spark Connect cannot see the list of files
                folder = RunFolder(Location(self.spark, self.path))
                manifest = folder.manifest()
                for file in folder.missing(manifest) if manifest else []:
                    if file.startswith(f"{part}/") and not file.endswith(SUCCESS):
                        raise InputError(f"The part {part!r} of the run {self.path} is incomplete: {file} is missing.")
            yield
        finally:
            if _text(self.spark, f"{self.path}/run.json") != self._record_text:
                raise InputError(
                    f"The files of the run {self.path} are gone: it was replaced or deleted. Open it again."
                )

    def _from_model(self, user: Any) -> dict[str, DataFrame]:
        with self._unchanged("model"):
            manifest = _text(self.spark, f"{self.path}/model/model.json")
        if manifest is None:
            return {}
        parts, users = json.loads(manifest)["parts"]["fields"], self._read("model/users")
        entries = self._read("model/entries").join(
            _of(users, "id", user).select(F.col("index").alias("row")), "row", "left_semi"
        )

        def cells(part: str, index: DataFrame, *names: str) -> DataFrame:
            own = entries.where(F.col("part") == parts[part]["part"]).join(
                index.toDF("id", "column"), "column", "inner"
            )
            return own.select("id", "value").toDF(*names)

        found = {
            "ratings": cells("ratings", self._read("model/items"), "item", "rating").orderBy(F.desc("rating"), "item")
        }
        return found | ({"trustees": cells("trust", users, "trustee", "strength")} if parts["trust"] else {})


def open_run(spark: SparkSession, path: str) -> RunView:
    """The run at `path`, or the latest one there."""
    if isinstance(spark, SparkSession):
        return RunView(spark, str(resolve_run(spark, str(path))))
    latest = _text(spark, f"{path}/LATEST")  # Spark Connect has no file system to ask
    return RunView(spark, f"{path}/{latest.strip()}" if latest else str(path))


def _text(spark: SparkSession, path: str) -> str | None:
    try:
        return file_reader(spark).text(glob_escape(path), wholetext=True).collect()[0][0]
    except AnalysisException:
        return None


def _of(frame: DataFrame, column: str, value: Any) -> DataFrame:
    given = F.lit(value.item() if hasattr(value, "item") else value)
    kind = frame.select(given).schema[0].dataType
    return frame.where(F.col(column) == cast_id(given, kind, frame.schema[column].dataType))

"""`open_run`: a finished run in a notebook. All that does not need its model works over Spark Connect."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.engine.memo import memoised
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.ratings import COLUMNS, over_folds
from socialrec_spark.io.output import resolve_run
from socialrec_spark.io.publishing.folder import SUCCESS, RunFolder
from socialrec_spark.io.storage import Location, file_reader, glob_escape, read_text_through_spark
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.models.persistence.saved_folder import FORMAT_VERSION
from socialrec_spark.models.persistence.serialiser import stored_entries
from socialrec_spark.models.registry import load_model
from socialrec_spark.report.aggregates import with_titles
from socialrec_spark.report.explaining import passed_over, rows_with, ruled_out
from socialrec_spark.report.page import render
from socialrec_spark.report.reasons import why_listed
from socialrec_spark.report.summary import results_table
from socialrec_spark.spark.arrow import to_pandas
from socialrec_spark.spark.session import require_classic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MODEL_TABLES = {
    "ratings": ("ratings", "model/items", "item", "rating"),
    "trust": ("trustees", "model/users", "trustee", "strength"),
}


class RunView:
    """A finished run, as `open_run` gives it. Over Spark Connect all works but `model`, and what needs it.

    Each of `tables` is also an attribute that gives a DataFrame: `run.predictions`, `run.embeddings_items` and so on.
    """

    def __init__(self, spark: SparkSession, path: str, record: dict[str, Any]) -> None:
        self.spark, self.path, self._metrics = spark, path, pd.DataFrame(columns=COLUMNS)
        self.record = record
        """What `run.json` holds."""
        self.tables: list[str] = record["tables"]
        """The names of the run's tables."""
        self.settings: dict[str, Any] = record["settings"] | record["chosen"]
        """Every setting, as given or as training chose it."""

    def __getattr__(self, name: str) -> DataFrame:
        paths = {table.replace("/", "_"): table for table in vars(self).get("tables", ())}
        if name not in paths and name not in paths.values():
            raise AttributeError(f"This run has no {name!r}. Its tables are {list(paths)}.")
        return self._read(paths.get(name, name))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(table.replace("/", "_") for table in self.tables)]

    def __repr__(self) -> str:
        return f"<{self.record['job']} run at {self.path}>\n{self.results}"

    def _repr_html_(self) -> str:
        return render(self.record, self._metrics, brief=True)

    @property
    def results(self) -> pd.DataFrame:
        """The table that the job printed."""
        return results_table(self._metrics) if len(self._metrics) else pd.DataFrame()

    @property
    def model(self) -> RecommenderModel:
        """The saved model, loaded on first use."""
        return self._load_model()

    @memoised
    def _load_model(self) -> RecommenderModel:
        require_classic(self.spark)
        with self._unchanged("model"):
            return load_model(self.spark, Location(self.spark, f"{self.path}/model"))

    def charts(self) -> dict[str, Figure]:
        """Draw the report's charts.

        Returns:
            Matplotlib figures, by title.
        """
        from socialrec_spark.report.charts import charts

        return charts(self.record, self._metrics)

    def explain(self, user: Any, item: Any = None) -> dict[str, pd.DataFrame]:
        """Show what the run knows of one user, and why each item is in their list or why another is not.

        Args:
            user: The user's id.
            item: An item to ask about. If it was neither listed, rated nor blocked, the answer needs `model`.

        Returns:
            Their `ratings`, `trustees`, `neighbours` and `recommendations` with a `reason`, where the run has them.
            With a catalogue, items come with their `category` and `title`. With `item` there is also `why_not`: one
            row of `item`, `listed` and `reason`.
        """
        found = self._from_model(user)
        for name, order in (("neighbours", F.desc("similarity")), ("recommendations", F.asc("rank"))):
            if name in self.tables:
                found[name] = rows_with(self._read(name), "user", user).drop("user").orderBy(order)
        if "trustees" in found and "influence" in self.tables:
            ranks = self._read("influence").withColumnRenamed("user", "trustee")
            found["trustees"] = found["trustees"].join(ranks, "trustee", "left").orderBy(F.desc("pagerank"))
        tables = {name: to_pandas(self._described(frame)) for name, frame in found.items()}
        if all(table.empty for table in tables.values()):
            raise InputError(f"This run knows no user {user!r}.")
        if (lists := tables.get("recommendations")) is not None:
            lists["reason"] = [why_listed(entry) for entry in lists.to_dict("records")]
        if item is not None:
            tables["why_not"] = pd.DataFrame([{"item": item} | self._why_not(user, item, found, lists)])
        return tables

    def compare(self, other: RunView) -> dict[str, pd.DataFrame]:
        """Set this run beside another.

        Args:
            other: The other run.

        Returns:
            The `metrics` of the two runs' own models, and the `settings` that differ.
        """
        runs = {"this": self, "other": other}
        metrics = pd.DataFrame({side: over_folds(run._metrics).get(run.record["model"]) for side, run in runs.items()})
        settings = pd.DataFrame({side: pd.Series(run.settings, dtype=object) for side, run in runs.items()})
        differing = [key for key in settings.index if self.settings.get(key) != other.settings.get(key)]
        return {
            "metrics": metrics.assign(difference=metrics["this"] - metrics["other"]),
            "settings": settings.loc[differing],
        }

    def _why_not(self, user: Any, item: Any, found: dict[str, DataFrame], lists: pd.DataFrame | None) -> dict[str, Any]:
        if lists is None or lists.empty:
            return {"listed": False, "reason": "This run made no list for this user."}
        if entry := rows_with(found["recommendations"], "item", item).first():
            reason = lists.reason[lists["rank"] == entry.rank].item()
            return {"listed": True, "reason": f"It is in place {entry.rank}. {reason}"}
        if "ratings" in found and not rows_with(found["ratings"], "item", item).isEmpty():
            return {"listed": False, "reason": "The user has rated it already."}
        tables: dict[str, DataFrame] = {
            name: self._read(name) for name in self.tables if name in ("recommendations", "allowed", "blocked")
        }
        serving = ServingSettings.from_mapping(self.settings)
        reason = ruled_out(tables, user, item) or passed_over(self.model, tables, serving, user, item, lists)
        return {"listed": False, "reason": reason}

    def _described(self, rows: DataFrame) -> DataFrame:
        """`rows` in their order, with what the catalogue says of their items."""
        if "items" not in self.tables or "item" not in rows.columns:
            return rows
        placed = rows.withColumn("_place", F.monotonically_increasing_id())
        return with_titles(placed, self._read("items")).orderBy("_place").drop("_place")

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
            if _record(self.spark, self.path) != self.record:
                raise InputError(
                    f"The files of the run {self.path} are gone: it was replaced or deleted. Open it again."
                )

    def _from_model(self, user: Any) -> dict[str, DataFrame]:
        with self._unchanged("model"):
            manifest = read_text_through_spark(self.spark, f"{self.path}/model/model.json")
        if manifest is None:
            return {}
        users, found = self._read("model/users"), {}
        own = rows_with(users, "id", user).selectExpr("index AS row")
        for part, (name, index, *columns) in _MODEL_TABLES.items():
            if (entries := stored_entries(manifest, part, lambda table: self._read(f"model/{table}"))) is not None:
                named = entries.join(own, "row", "left_semi").join(
                    self._read(index).toDF("id", "column"), "column", "inner"
                )
                found[name] = named.select("id", "value").toDF(*columns).orderBy(F.desc(columns[1]), columns[0])
        return found


def open_run(spark: SparkSession, path: str) -> RunView:
    """Open a finished run.

    Args:
        spark: A classic session, or one over Spark Connect.
        path: A run's folder, or a series, whose latest run is opened.

    Returns:
        The run, with its tables, settings, charts and model.
    """
    if isinstance(spark, SparkSession):
        path = str(resolve_run(spark, str(path)))
    elif latest := read_text_through_spark(spark, f"{path}/LATEST"):  # Spark Connect has no file system to ask
        path = f"{path}/{latest.strip()}"
    record = _record(spark, path)
    if record and record["format"] > FORMAT_VERSION:
        raise InputError(f"{path} is in format {record['format']}. Upgrade socialrec-spark to open it.")
    if not record or record.get("failed_gates"):
        raise InputError(f"{path} is not a finished run.")
    view = RunView(spark, str(path), record)
    if "metrics" in view.tables:
        view._metrics = to_pandas(view.metrics)
    return view


def _record(spark: SparkSession, path: str) -> dict[str, Any] | None:
    return json.loads(read_text_through_spark(spark, f"{path}/run.json") or "null")

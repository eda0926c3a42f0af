"""What makes our models citizens of pyspark.ml: `transform`, saving and loading."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from pyspark.ml import Model
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReader,
    MLWriter,
)
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.space import LayoutSettings, Space
from socialrec_spark.data.columns import quoted
from socialrec_spark.errors import InputError
from socialrec_spark.models.params import Configured
from socialrec_spark.models.saving import load_parts, read_manifest, save_parts
from socialrec_spark.storage import Location


class Saved(Configured, DefaultParamsWritable, DefaultParamsReadable):
    """Saves its Params as Spark does, and whatever else it holds beside them."""

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)

    def _save_data(self, folder: Location) -> None:
        pass

    def _load_data(self, spark: SparkSession, folder: Location) -> None:
        pass


class _Writer(DefaultParamsWriter):
    def __init__(self, instance: Saved) -> None:
        super().__init__(instance)
        self._instance = instance

    def save(self, path: str) -> None:
        """Write aside first: a loaded model may still be reading the folder that it replaces."""
        folder = Location(self.sparkSession, path)
        if not folder.exists():
            return self.saveImpl(str(folder))
        if not self.shouldOverwrite:
            raise InputError(f"{folder} exists. Use write().overwrite().save(path) to replace it.")
        aside = folder.parent / f"{folder.name}.saving"
        aside.delete()
        self.saveImpl(str(aside))
        folder.delete()
        aside.rename(folder)

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self._instance._save_data(Location(self.sparkSession, path))


class _Reader(MLReader):
    def __init__(self, kind: type[Saved]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Saved:
        folder = Location(self.sparkSession, path)
        metadata = saved_metadata(self.sparkSession, folder)
        if (found := metadata["class"].rpartition(".")[2]) != self._kind.__name__:
            raise InputError(f"{folder} holds a {found}, not a {self._kind.__name__}.")
        instance = self._kind()
        instance._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(instance, metadata)
        instance._load_data(self.sparkSession, folder)
        return instance


def saved_metadata(spark: SparkSession, folder: Location) -> dict[str, Any]:
    if (folder / "model.json").exists():
        read_manifest(folder)  # a newer format is refused before its settings can puzzle us
    if not (folder / "metadata").exists():
        raise InputError(f"{folder} is not a saved model.")
    return DefaultParamsReader.loadMetadata(folder.pattern, spark.sparkContext)


class FittedModel(Saved, Model):
    """A space of ids, and a tree of parts that is laid out in it."""

    space: Space
    parts: Any

    def holding(self, space: Space, parts: Any) -> Self:
        self.space, self.parts = space, parts
        return self

    @abstractmethod
    def _predict(self, pairs: Matrix) -> DataFrame:
        """`_row`, `_column`, `prediction` and any more results, for each pair."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = self.columns
        require_columns(dataset, [names.userCol, names.itemCol])
        if names.predictionCol in dataset.columns:
            raise InputError(f"The column {names.predictionCol!r} exists already. Set another predictionCol.")
        encoded = self.space.encode(dataset, names.userCol, names.itemCol)
        predicted = self._predict(self.space.pack_pairs(encoded))
        results = [name for name in predicted.columns if not name.startswith("_")]
        renamed = {name: names.predictionCol + ("" if name == "prediction" else f"_{name}") for name in results}
        joined = encoded.join(predicted.withColumnsRenamed(renamed), ["_row", "_column"], "left")
        return joined.select(*map(quoted, [*dataset.columns, *renamed.values()]))

    def _save_data(self, folder: Location) -> None:
        save_parts(folder, self.space, self.parts)

    def _load_data(self, spark: SparkSession, folder: Location) -> None:
        self.holding(*load_parts(spark, folder, LayoutSettings.within(self.settings)))


def require_columns(frame: DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if name not in frame.columns:
            raise InputError(f"There is no column {name!r} among {frame.columns}.")


def nested(lists: DataFrame, owner: str, *fields: str) -> DataFrame:
    """Rows with a `rank` as MLlib gives them: `owner`, and an array of `recommendations`."""
    entry = F.struct("rank", F.struct(*map(quoted, fields)).alias("entry"))
    return lists.groupBy(quoted(owner)).agg(F.sort_array(F.collect_list(entry))["entry"].alias("recommendations"))

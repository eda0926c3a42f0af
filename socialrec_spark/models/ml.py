"""What makes our models citizens of pyspark.ml: `transform`, saving and loading."""

from abc import abstractmethod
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
from pyspark.sql import DataFrame

from socialrec_spark.blocks.lifetime import collect_garbage
from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.space import LayoutSettings, Space
from socialrec_spark.errors import InputError
from socialrec_spark.models.columns import joined_by_pair, with_results
from socialrec_spark.models.params import Configured
from socialrec_spark.models.saved_folder import SavedFolder, record_files
from socialrec_spark.models.saving import load_parts, save_parts
from socialrec_spark.storage import Location, require_shared


class Saved(Configured, DefaultParamsWritable, DefaultParamsReadable):
    """Saves its Params as Spark does, and whatever else it holds beside them."""

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)

    def _save_data(self, folder: Location) -> None:
        pass

    def _load_data(self, folder: SavedFolder) -> None:
        pass


class _Writer(DefaultParamsWriter):
    def __init__(self, instance: Saved) -> None:
        super().__init__(instance)
        self._instance = instance

    def save(self, path: str) -> None:
        """Write aside first, so that a failure leaves the old folder as it was."""
        folder = Location(self.sparkSession, path)
        require_shared(self.sparkSession, folder.parent)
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
        folder = Location(self.sparkSession, path)
        self._instance._save_data(folder)
        record_files(folder)


class _Reader(MLReader):
    def __init__(self, kind: type[Saved]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Saved:
        collect_garbage(self.sparkSession)
        folder = SavedFolder.open(self.sparkSession, Location(self.sparkSession, path))
        metadata = saved_metadata(folder)
        if (found := metadata["class"].rpartition(".")[2]) != self._kind.__name__:
            raise InputError(f"{folder.location} holds a {found}, not a {self._kind.__name__}.")
        instance = self._kind()
        instance._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(instance, metadata)
        instance._load_data(folder)
        return instance


def saved_metadata(folder: SavedFolder) -> dict[str, Any]:
    """The class and the Params, which Spark writes as one line of JSON."""
    files = folder / "metadata"
    return files.read_json(max(files.files, key=files.files.__getitem__))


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

        def name_of(result: str) -> str:
            return names.predictionCol + ("" if result == "prediction" else f"_{result}")

        return with_results(dataset, names.userCol, names.itemCol, self._score, name_of)

    def _score(self, rows: DataFrame) -> DataFrame:
        """`rows`, whose ids are `_user` and `_item`, with the results."""
        return joined_by_pair(self.space, rows, self._predict)

    def _save_data(self, folder: Location) -> None:
        save_parts(folder, self.space, self.parts)

    def _load_data(self, folder: SavedFolder) -> None:
        self.holding(*load_parts(folder, LayoutSettings.within(self.settings)))

"""What makes ours citizens of pyspark.ml: Params that are generated from settings, saving, and `transform`."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from pyspark.ml import Model
from pyspark.ml.param import Param, Params
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReader,
    MLWriter,
)
from pyspark.sql import DataFrame

from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.resources import collect_garbage
from socialrec_spark.engine.vocabulary import PartitioningSettings, Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import Location, require_shared
from socialrec_spark.models.base.columns import ColumnSettings, joined_by_pair, with_results
from socialrec_spark.models.persistence.saved_folder import SavedFolder, record_files
from socialrec_spark.models.persistence.serialiser import load_parts, save_parts
from socialrec_spark.settings import Settings


class Configured[S: Settings](Params):
    """Has a Param, a getter and a setter for each field of `settings_type`, and for the column names."""

    settings_type: ClassVar[type[S]]
    params_type: ClassVar[type[Settings]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "settings_type" not in vars(cls):
            return
        cls.params_type = type("Params", (cls.settings_type, ColumnSettings), {"__module__": __name__})
        for name, field in cls.params_type.model_fields.items():
            title = name[0].upper() + name[1:]
            setattr(cls, name, Param(Params._dummy(), name, field.description or ""))
            setattr(cls, f"get{title}", lambda self, name=name: self.getOrDefault(name))
            setattr(cls, f"set{title}", lambda self, value, name=name: self.setParams(**{name: value}))

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**dict(self.params_type()))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set any of the Params by name. A wrong name or value raises `InputError`."""
        checked = self.params_type.parse(self._values() | params)
        return self._set(**{name: getattr(checked, name) for name in params})

    @property
    def settings(self) -> S:
        """The values of the Params, other than the column names."""
        return self.settings_type.from_mapping(self._values())

    @property
    def columns(self) -> ColumnSettings:
        return ColumnSettings.from_mapping(self._values())

    def _values(self) -> dict[str, Any]:
        return {name: self.getOrDefault(name) for name in self.params_type.model_fields}


class Saved[S: Settings](Configured[S], DefaultParamsWritable, DefaultParamsReadable):
    """Saves its Params as Spark does, and whatever else it holds beside them."""

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)

    @classmethod
    def _loads_as(cls, name: str) -> type[Saved] | None:
        """The class to make of a folder that holds one of this name, or None if this class cannot load it."""
        return cls if name == cls.__name__ else None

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
        collect_garbage()
        folder = SavedFolder.open(self.sparkSession, Location(self.sparkSession, path))
        metadata = folder.metadata()
        if (kind := self._kind._loads_as(metadata["class"])) is None:
            raise InputError(f"{folder.location} holds a {metadata['class']}, not a {self._kind.__name__}.")
        instance = kind()
        instance._resetUid(metadata["uid"])
        for key in ("defaultParamMap", "paramMap"):  # a ranker that format 1 saved has a rating method's Params too
            metadata[key] = {name: value for name, value in metadata[key].items() if instance.hasParam(name)}
        DefaultParamsReader.getAndSetParams(instance, metadata)
        instance._load_data(folder)
        return instance


class FittedModel[S: PartitioningSettings](Saved[S], Model):
    """A vocabulary of ids, and what has been learnt about them."""

    vocabulary: Vocabulary

    @abstractmethod
    def _predict(self, pairs: Matrix) -> DataFrame:
        """`_row`, `_column`, `prediction` and any more results, for each pair."""

    @abstractmethod
    def _parts(self) -> dict[str, Any]:
        """What is saved, by names that must never change."""

    @abstractmethod
    def _restore(self, parts: dict[str, Any]) -> None:
        """Take back what `_parts` gave."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = self.columns

        def name_of(result: str) -> str:
            return names.predictionCol + ("" if result == "prediction" else f"_{result}")

        return with_results(dataset, names.userCol, names.itemCol, self._score, name_of)

    def _score(self, rows: DataFrame) -> DataFrame:
        """`rows`, whose ids are `_user` and `_item`, with the results."""
        return joined_by_pair(self.vocabulary, rows, self._predict)

    def _save_data(self, folder: Location) -> None:
        save_parts(folder, self.vocabulary, self._parts())

    def _load_data(self, folder: SavedFolder) -> None:
        self.vocabulary, parts = load_parts(folder, self.settings)
        self._restore(parts)

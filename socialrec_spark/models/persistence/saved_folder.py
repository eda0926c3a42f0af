"""`SavedFolder`: the files of a saved model or Estimator, checked against the record of what was written."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import Location, file_reader

FORMAT_VERSION = 5
MANIFEST, FILE_LIST = "model.json", "files.json"

type Node = dict[str, Any]


def rows_of(leaf: Node, read_table: Callable[[str], DataFrame]) -> DataFrame:
    """The rows that a leaf of the manifest names. In format 1, some have a `table` to themselves."""
    if "table" in leaf:
        return read_table(leaf["table"])
    return read_table(leaf["kind"]).where(F.col("part") == leaf["part"])


def record_files(folder: Location) -> None:
    """The last step of saving."""
    (folder / FILE_LIST).write_text(json.dumps(_visible_files(folder), indent=1))


@dataclass(frozen=True)
class SavedFolder:
    spark: SparkSession
    location: Location
    files: dict[str, int]  # sizes by relative path, as they were on opening

    @classmethod
    def open(cls, spark: SparkSession, location: Location) -> Self:
        if not ((location / "metadata").exists() or (location / MANIFEST).exists()):
            raise InputError(f"{location} is not a saved model.")
        files = _visible_files(location)
        folder = cls(spark, location, files)
        version = folder.read_json(MANIFEST)["format"] if MANIFEST in files else 1
        if version > FORMAT_VERSION:
            raise InputError(
                f"{location} is in model format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade socialrec-spark."
            )
        if version > 1 or FILE_LIST in files:
            folder._compare(folder.read_json(FILE_LIST))
        if not folder.has("metadata"):
            raise folder.incomplete("metadata", "it is missing")
        return folder

    def __truediv__(self, name: str) -> SavedFolder:
        inside = {path.removeprefix(f"{name}/"): size for path, size in self.files.items() if _part(path) == name}
        return SavedFolder(self.spark, self.location / name, inside)

    def has(self, part: str) -> bool:
        return any(_part(path) == part for path in self.files)

    def read_json(self, name: str) -> Any:
        if name not in self.files:
            raise self.incomplete(name, "it is missing")
        try:
            return json.loads((self.location / name).read_text())
        except json.JSONDecodeError:
            raise self.incomplete(name, "it is cut short or damaged") from None

    def metadata(self) -> dict[str, Any]:
        """The Params, which Spark writes as one line of JSON, and under `class` the name of their class."""
        files = self / "metadata"
        metadata = files.read_json(max(files.files, key=files.files.__getitem__))
        name = metadata["class"].rpartition(".")[2]
        # Format 1 saved a model of implicit feedback as a rating model without a predictor.
        is_ranker = name.endswith("Model") and metadata["paramMap"].get("feedback") == "implicit"
        return metadata | {"class": "SocialRankerModel" if is_ranker else name}

    def read_table(self, part: str) -> DataFrame:
        """By the files' own names, which no later save repeats: if they go, Spark fails and reads nothing else."""
        paths = [(self.location / path).pattern for path in self.files if path.startswith(f"{part}/")]
        if not paths:
            raise self.incomplete(part, "it is missing")
        return file_reader(self.spark).parquet(*paths)

    def incomplete(self, part: str, cause: str) -> InputError:
        return InputError(
            f"The part {part!r} of the saved model {self.location} is incomplete: {cause}. "
            "Restore the folder from a copy, or save the model again."
        )

    def _compare(self, written: dict[str, int]) -> None:
        for path, size in written.items():
            if path not in self.files:
                raise self.incomplete(_part(path), f"{path} is missing")
            if path.endswith(".parquet") and self.files[path] != size:
                raise self.incomplete(_part(path), f"{path} has {self.files[path]:,} bytes, not {size:,}")
        parts = set(map(_part, written))
        for path in self.files:
            if path not in written and _part(path) in parts:
                raise self.incomplete(_part(path), f"{path} is from another save")


def _part(path: str) -> str:
    return path.partition("/")[0]


def _visible_files(folder: Location) -> dict[str, int]:
    """Without checksums and markers, which copying tools may drop."""
    return {path: size for path, size in folder.files().items() if not path.rpartition("/")[2].startswith((".", "_"))}

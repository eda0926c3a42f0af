"""What can be told of a job's inputs from one listing of their files. Nothing is parsed."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from socialrec_spark.data.files import SPARK_ERRORS, File, Storage, is_table


class Listing:
    def __init__(self, spark: SparkSession, sources: Mapping[str, str]) -> None:
        self.sources, storage = sources, Storage(spark)
        self._files: dict[str, list[File]] = {}
        self.paths: list[str] = []
        """The qualified files, folders and glob matches that are read. For a table, the folders of its files."""
        for name, source in sources.items():
            self.paths += _or_nothing(storage.matches, source)
            if is_table(spark, source):
                folders = {unquote(file).rpartition("/")[0] for file in spark.table(source).inputFiles()}
                self.paths += [path for folder in sorted(folders) for path in storage.matches(folder)]
                self._files[name] = []
            else:
                self._files[name] = _or_nothing(storage.files, source)

    @property
    def size(self) -> int | None:
        """In bytes, or None if an input is not made of files."""
        listings = self._files.values()
        return sum(file.size for files in listings for file in files) if all(listings) else None

    def fingerprint(self, name: str) -> str | None:
        """A hash of the paths, sizes and modification times of an input's files, if it is made of files."""
        facts = [(file.path, file.size, file.modified) for file in self._files[name]]
        return hashlib.sha256(repr(facts).encode()).hexdigest() if facts else None


def _or_nothing(listing: Callable[[str], list[Any]], source: str) -> list[Any]:
    try:
        return listing(source)
    except SPARK_ERRORS:  # not a path; if it should be one, reading it reports why
        return []

"""The files behind an input, on any Hadoop file system."""

import re
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

SPARK_ERRORS = (PySparkException, Py4JJavaError)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    modified: int = 0
    hidden: bool = False
    """It, or a folder between it and the source, has a name that Spark skips, such as `_SUCCESS`."""


class Storage:
    """Hadoop's file API, for the few things that the driver does itself."""

    def __init__(self, spark: SparkSession) -> None:
        self._jvm = cast(Any, spark.sparkContext._jvm)
        self._conf = spark._jsparkSession.sessionState().newHadoopConf()
        self._path = self._jvm.org.apache.hadoop.fs.Path

    def matches(self, source: str) -> list[str]:
        """The qualified files and folders that a path or glob names."""
        return [status.getPath().toString() for status in self._statuses(source)]

    def files(self, source: str) -> list[File]:
        found = (
            file for status in self._statuses(source) for file in self._walk(status, _globbed_over(source, status))
        )
        return sorted(found, key=lambda file: file.path)

    def head(self, path: str, size: int) -> bytes:
        """The first bytes of a file, decompressed as Spark would."""
        io = self._jvm.org.apache.commons.io
        with closing(self._open(path)) as stream:
            return bytes(io.IOUtils.toByteArray(io.input.BoundedInputStream(stream, size)))

    def download(self, path: str, to: Path, size: int) -> None:
        """Copy up to `size` decompressed bytes to the driver."""
        with closing(self._open(path)) as stream, closing(self._jvm.java.io.FileOutputStream(str(to))) as out:
            self._jvm.org.apache.commons.io.IOUtils.copyLarge(stream, out, 0, size)

    def upload(self, local: Path, folder: str) -> str:
        """Copy a file of the driver to a new name under `folder`, keeping its suffix."""
        target = self._path(folder, uuid.uuid4().hex + local.suffix)
        system = target.getFileSystem(self._conf)
        system.copyFromLocalFile(self._path(f"file://{local}"), target)
        return system.makeQualified(target).toString()

    def _statuses(self, source: str) -> list[Any]:
        if not source or source.startswith("jdbc:"):
            return []
        path = self._path(source)
        system = path.getFileSystem(self._conf)
        return [system.getFileStatus(path)] if system.exists(path) else list(system.globStatus(path) or [])

    def _walk(self, status: Any, hidden: bool) -> Iterator[File]:
        path = status.getPath()
        if status.isFile():
            yield File(path.toString(), status.getLen(), status.getModificationTime(), hidden)
            return
        for child in path.getFileSystem(self._conf).listStatus(path):
            yield from self._walk(child, hidden or _is_hidden(child.getPath().getName()))

    def _open(self, name: str) -> Any:
        path = self._path(name)
        codec = self._jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self._conf).getCodec(path)
        stream = path.getFileSystem(self._conf).open(path)
        return stream if codec is None else codec.createInputStream(stream)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def _globbed_over(source: str, status: Any) -> bool:
    name = status.getPath().getName()
    return _is_hidden(name) and (status.isFile() or name not in source)


def is_table(spark: SparkSession, source: str) -> bool:
    try:
        return re.fullmatch(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`))*", source) is not None and spark.catalog.tableExists(
            source
        )
    except PySparkException:
        return False

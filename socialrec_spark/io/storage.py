"""Paths on any Hadoop file system, in the manner of pathlib."""

import copy
import errno
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrameReader, SparkSession

from socialrec_spark.errors import InputError, SocialRecError
from socialrec_spark.spark.internals import hadoop_configuration, java_array, java_stack_trace, jvm
from socialrec_spark.spark.session import is_local

SPARK_ERRORS = PySparkException, Py4JJavaError
PARTIAL_SUFFIX = ".socialrec-partial"
_session_settings = threading.RLock()
_PROBES_PER_CORE = 3
_HDFS_SCHEMES = {"hdfs", "viewfs", "webhdfs", "swebhdfs"}
_FULL = re.compile(r"No space left on device|Disk quota exceeded|QuotaExceededException|DiskOutOfSpaceException")
_UNREACHABLE = re.compile(
    r"Unable to execute HTTP request(?:: Connect to \S+)?|Call From [^\n]* failed on [^\n]*|UnknownStoreException[^\n]*"
    r"|Stale file handle|Transport endpoint is not connected|Input/output error"
)


class StorageError(SocialRecError):
    """A file system is full or out of reach, or it refused an operation."""


def storage_failure(error: BaseException) -> StorageError | None:
    """The short form of a Python, Py4J or Spark exception that a full disk or a lost store caused, else None."""
    if isinstance(error, SocialRecError):
        return None
    trace = f"{error} {java_stack_trace(error)}"
    if _FULL.search(trace) or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return StorageError(
            "No space is left on a disk that this run writes to (the output, or spark.local.dir). "
            "Free some, and run the same command to resume."
        )
    if cause := _UNREACHABLE.search(trace):
        return StorageError(f"The store cannot be reached ({cause[0]}). Once it is back, run the same command.")
    return None


def glob_escape(path: str) -> str:
    """`path`, escaped so that Spark does not take it for a glob."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)


def file_reader(spark: SparkSession) -> DataFrameReader:
    """Reads the files as they are now, and all of them, whatever the session's settings.

    Spark finds a cached read again by its path and options, so each read gets an option of its own.
    """
    return spark.read.options(socialrecReadId=uuid.uuid4().hex, ignoreMissingFiles=False, ignoreCorruptFiles=False)


def read_text_through_spark(spark: SparkSession, path: str) -> str | None:
    """A small file, or None if it is absent. Unlike a `Location`, this works over Spark Connect."""
    try:
        return file_reader(spark).text(glob_escape(path), wholetext=True).collect()[0][0]
    except AnalysisException:
        return None


@contextmanager
def partitions_as_text(spark: SparkSession) -> Iterator[None]:
    """Reads that are planned meanwhile take the folder `user=007` for that text, and not for 7."""
    key = "spark.sql.sources.partitionColumnTypeInference.enabled"
    with _session_settings:
        before = spark.conf.get(key, None)
        spark.conf.set(key, False)
        try:
            yield
        finally:
            spark.conf.unset(key) if before is None else spark.conf.set(key, before)


class Location:
    """A file or folder, reached through the JVM with the session's Hadoop settings. `str` gives its full URI."""

    def __init__(self, spark: SparkSession, path: str | os.PathLike[str] | Location) -> None:
        self._java = jvm()
        self._hadoop = self._java.org.apache.hadoop.fs
        self._new_path = self._hadoop.Path
        self._conf = hadoop_configuration(spark)
        try:
            given = self._new_path(str(path))
            self._fs = given.getFileSystem(self._conf)
            self._uri: str = self._fs.makeQualified(given).toString()
        except Exception as error:
            cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else error
            raise storage_failure(error) or InputError(f"Cannot use the path {str(path)!r}: {cause}") from None
        self.scheme = self._uri.partition(":")[0]
        if self.scheme == "file":
            # Without checksum files, which would make a file unreadable once someone has edited it.
            uri, self._fs = self._fs.getUri(), self._hadoop.RawLocalFileSystem()
            self._fs.initialize(uri, self._conf)

    def __str__(self) -> str:
        return self._uri

    def __repr__(self) -> str:
        return f"Location({self._uri!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Location) and self._uri == other._uri

    def __hash__(self) -> int:
        return hash(self._uri)

    def __truediv__(self, name: str) -> Location:
        return self.at(f"{self._uri.removesuffix('/')}/{name}")

    @property
    def name(self) -> str:
        return self._uri.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        parent = self._path.getParent()
        return self.at(parent.toString()) if parent else self

    @property
    def pattern(self) -> str:
        """The URI for Spark's readers, which take every path for a glob."""
        return glob_escape(self._uri)

    def exists(self) -> bool:
        with self._trying("look for"):
            return self._fs.exists(self._path)

    def is_dir(self) -> bool:
        with self._trying("look for"):
            return self._fs.isDirectory(self._path)

    def children(self) -> list[Location]:
        """What this folder holds, by name; nothing if it is absent."""
        return [self / name for name in self._statuses()]

    def glob(self) -> list[Location]:
        """Itself if it exists, and else what it matches as a glob."""
        with self._trying("list"):
            if self._fs.exists(self._path):
                return [self]
            return [self.at(status.getPath().toString()) for status in self._fs.globStatus(self._path) or []]

    def size_and_time(self) -> tuple[int, int]:
        """Of a file: its bytes, and when it was last written, in Unix milliseconds."""
        with self._trying("look for"):
            status = self._fs.getFileStatus(self._path)
            return status.getLen(), status.getModificationTime()

    def modified_times(self) -> dict[str, float]:
        """When each child was last written, in seconds by the store's own clock."""
        return {name: status.getModificationTime() / 1000 for name, status in self._statuses().items()}

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by its relative path."""
        found: dict[str, int] = {}
        for name, status in self._statuses().items():
            if status.isDirectory():
                found |= {f"{name}/{file}": size for file, size in (self / name).files().items()}
            else:
                found[name] = status.getLen()
        return found

    def is_hollow(self) -> bool:
        """Whether no file is at or below this path."""
        return all(child.is_hollow() for child in self.children()) if self.is_dir() else not self.exists()

    def read_text(self) -> str:
        with self._trying("read"), closing(self._fs.open(self._path)) as stream:
            return bytes(self._java.org.apache.commons.io.IOUtils.toByteArray(stream)).decode(errors="replace")

    def head(self, size: int, decompress: bool = True) -> bytes:
        """The first bytes of this file, decompressed by its suffix as Spark's text readers would."""
        io = self._java.org.apache.commons.io
        with closing(self._open(decompress)) as stream:
            return bytes(io.IOUtils.toByteArray(io.input.BoundedInputStream(stream, size)))

    def download(self, local: Path, size: int, decompress: bool = True) -> None:
        """Copy up to `size` bytes to the driver."""
        with closing(self._open(decompress)) as stream, closing(self._java.java.io.FileOutputStream(str(local))) as out:
            self._java.org.apache.commons.io.IOUtils.copyLarge(stream, out, 0, size)

    def upload(self, local: Path) -> None:
        with self._trying("write"):
            self._fs.copyFromLocalFile(self._new_path(f"file://{local}"), self._path)

    def write_text(self, text: str) -> None:
        """Create or replace this file and any missing folder. A reader sees the old text or the new, never a part."""
        if self.scheme != "file" and self.scheme not in _HDFS_SCHEMES:
            self._create(text)  # An object appears only once it is whole.
            return
        partial = self.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        try:
            partial._create(text, synced=True)
            partial.rename(self)
        except StorageError:
            with suppress(StorageError):
                partial.delete()
            raise

    def touch(self) -> None:
        """Make this an empty file, written now."""
        self._create("")

    def mkdir(self) -> None:
        with self._trying("create"):
            self._require(self._fs.mkdirs(self._path), "create")

    def delete(self) -> None:
        """Remove this file or whole folder, if it is there."""
        with self._trying("delete"):
            self._require(self._fs.delete(self._path, True) or not self.exists(), "delete")

    def delete_if_empty(self) -> None:
        with suppress(Py4JError):
            if self.scheme == "file":  # Hadoop would look and then delete, along with whatever arrived in between.
                self._fs.pathToFile(self._path).delete()
            else:
                self._fs.delete(self._path, False)

    def rename(self, target: Location) -> None:
        """Move to `target`, whose folder must exist, replacing a file that is there."""
        with self._trying("move"):
            if self.scheme in _HDFS_SCHEMES:  # Only FileContext can replace a file in one step there.
                choice = getattr(self._hadoop, "Options$Rename")
                context = self._hadoop.FileContext.getFileContext(self._fs.getUri(), self._conf)
                context.rename(self._path, target._path, java_array(choice, choice.OVERWRITE))
                return
            if self.scheme != "file":
                self._fs.delete(target._path, False)
            self._require(self._fs.rename(self._path, target._path), "move")

    def copy(self, target: Location) -> None:
        with self._trying("copy"):
            self._hadoop.FileUtil.copy(self._fs, self._path, target._fs, target._path, False, True, self._conf)

    def same_as(self, other: Location) -> bool:
        """Local symbolic links are followed."""
        return self._real_parts() == other._real_parts()

    def overlaps(self, glob: Location) -> bool:
        """Whether `glob` can match this path, something inside it or a folder around it."""
        return all(
            ours == theirs or self._matches(ours, theirs)
            for ours, theirs in zip(self._real_parts(), glob._real_parts(), strict=False)
        )

    def _matches(self, name: str, glob: str) -> bool:
        try:
            return self._hadoop.GlobPattern(glob).matches(name)
        except Py4JJavaError:  # Not a glob, or braces that span folders, which might match.
            return "{" in glob

    def _real_parts(self) -> list[str]:
        uri = os.path.realpath(self._path.toUri().getPath()) if self.scheme == "file" else self._uri
        return uri.rstrip("/").split("/")

    @property
    def _path(self) -> Any:
        return self._new_path(self._uri)

    def at(self, uri: str) -> Location:
        """Another path on the same file system, which is quicker to make than a new Location."""
        other = copy.copy(self)
        other._uri = uri
        return other

    def _statuses(self) -> dict[str, Any]:
        with self._trying("list"):
            try:
                statuses = self._fs.listStatus(self._path)
            except Py4JJavaError as error:
                if "FileNotFoundException" in error.java_exception.toString():
                    return {}
                raise
            return dict(sorted((status.getPath().getName(), status) for status in statuses))

    def _open(self, decompress: bool) -> Any:
        codecs = self._java.org.apache.hadoop.io.compress.CompressionCodecFactory
        codec, stream = decompress and codecs(self._conf).getCodec(self._path), self._fs.open(self._path)
        return codec.createInputStream(stream) if codec else stream

    def _create(self, text: str, synced: bool = False) -> None:
        with self._trying("write"), closing(self._fs.create(self._path, True)) as stream:
            stream.write(text.encode())
            if synced:  # or a power cut could leave the file renamed, but empty
                stream.hsync()

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise StorageError(f"Cannot {action} {self}: the file system refused.")

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except Py4JJavaError as error:
            cause = storage_failure(error) or error.java_exception.toString()
            raise StorageError(f"Cannot {action} {self}: {cause}") from None


def require_shared(spark: SparkSession, folder: Location) -> None:
    """Refuse a local path that executors do not see as the driver does: each would write to a disk of its own."""
    context = spark.sparkContext
    if folder.scheme != "file" or is_local(spark):
        return
    marker = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    path, tasks = str(marker).removeprefix("file:"), _PROBES_PER_CORE * context.defaultParallelism

    def look(_: int) -> tuple[str, bool]:
        time.sleep(0.02)  # so that no executor takes all the tasks
        return socket.gethostname(), Path(path).exists()

    marker.touch()
    try:
        hosts = sorted(
            {host for host, seen in context.parallelize(range(tasks), tasks).map(look).collect() if not seen}
        )
    finally:
        marker.delete()
    if hosts:
        raise InputError(
            f"The executors on {', '.join(hosts[:3])} do not share the driver's disk, so they cannot write to a local "
            "path. Use one on HDFS or S3, or on a disk that every node mounts at the same place."
        )

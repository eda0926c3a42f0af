"""From a path, glob or table name to tables of rows as they are stored."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.data import text
from socialrec_spark.data.columns import Shape, Table
from socialrec_spark.data.convert import convert, from_matlab, to_utf8, unpack
from socialrec_spark.data.files import SPARK_ERRORS, Storage, is_table
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError
from socialrec_spark.storage import file_reader, glob_escape

_MAGIC = {b"PAR1": "parquet", b"ORC": "orc", b"Obj\x01": "avro", b"MATLAB ": "matlab"}
_ARCHIVE_MAGIC = (b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")
# These folders hold Parquet files, but reading them as such would bring deleted rows back.
_TABLE_LOGS = {"/_delta_log/": "delta", "/.hoodie/": "hudi"}


def stored_table(frame: DataFrame, file: Column, ordered: bool = True) -> Table:
    """A frame that has its own column names and types."""
    places = [f"_c{place}" for place in range(len(frame.columns))]
    names = None if frame.columns == places else frame.columns
    return Table(frame.toDF(*places).withColumn("_file", file), len(places), names, ordered)


class Reader:
    """Opens one input."""

    def __init__(self, spark: SparkSession, shape: Shape, settings: InputSettings, scratch: str) -> None:
        self.spark, self.shape, self.scratch = spark, shape, scratch
        self.storage = Storage(spark)
        self.format, options, _ = settings.reader(shape.name)
        self.options = {key.lower(): value for key, value in options.items()}
        self.member = str(self.options.pop("member", "")) or None
        self.encoding = str(self.options.pop("encoding", "")) or settings.encoding
        self.originals: dict[str, str] = {}

    def open(self, source: str) -> list[Table]:
        """One table, or one for each layout where delimited files differ."""
        if self.format == "jdbc":
            key = "url" if source.startswith("jdbc:") else "dbtable"
            return [self._load("jdbc", None, F.lit(self.shape.name), **{key: source})]
        if self.format not in (None, "csv", "json", "table"):
            return [self._load(self.format, source, F.lit(self.shape.name))]
        matches = [] if self.format == "table" else self.storage.matches(source)
        if not matches:
            if self.format == "table" or is_table(self.spark, source):
                self.spark.catalog.refreshTable(source)  # Spark remembers a table's files, and may hold its rows
                return [stored_table(self.spark.read.options(**self.options).table(source), F.lit(source))]
            raise InputError("there is no such file, folder or table")
        files = self.storage.files(source)
        for log, name in _TABLE_LOGS.items():
            if any(file.hidden and log in file.path for file in files):
                return [self._load(name, source, F.lit(source))]
        paths = [file.path for file in files if file.size and not file.hidden]
        if not paths:
            raise InputError("it is empty, or holds only files named with a leading _ or . which Spark skips")
        return self._open_files(paths, matches[0] if len(matches) == 1 and matches != paths else None)

    def _open_files(self, paths: list[str], folder: str | None, unpacked: bool = False) -> list[Table]:
        kind = self._kind(paths[0])
        if kind == "matlab" or (kind == "archive" and not unpacked):
            converter = partial(unpack if kind == "archive" else from_matlab, member=self.member)
            self.member = None
            made = {new: path for path in paths for new in convert(self.storage, path, self.scratch, converter)}
            self.originals |= {new: self.originals.get(path, path) for new, path in made.items()}
            return self._open_files(list(made), None, unpacked=True)
        if kind in _MAGIC.values():
            whole = folder and all("=" in path[len(folder) :].rpartition("/")[0] for path in paths)
            return [self._load(kind, glob_escape(folder) if folder and whole else _escaped(paths), self._file(paths))]
        return self._open_text(paths, folder)

    def _kind(self, path: str) -> str:
        head = self.storage.head(path, 512)
        if head.startswith(_ARCHIVE_MAGIC) or head[257:262] == b"ustar":
            return "archive"
        binary = b"\0" in head
        return next((kind for magic, kind in _MAGIC.items() if binary and head.startswith(magic)), "text")

    def _open_text(self, paths: list[str], folder: str | None) -> list[Table]:
        groups: dict[tuple[text.Layout, str | None], list[str]] = defaultdict(list)
        for path in paths:
            sample, encoding, marked = self._sample(path)
            start = "".join(sample[:1000].split())[:3]
            if self.format == "json" or (self.format is None and start.startswith(('{"', '[{"'))):
                readable = [self._as_utf8(one, encoding) for one in paths] if encoding != "utf-8" or marked else paths
                spread = start.startswith("[") or not sample.strip().partition("\n")[0].rstrip().endswith("}")
                base = folder if readable is paths else None
                return [self._load("json", _escaped(readable), self._file(readable), multiline=spread, basepath=base)]
            layout = text.sniff(sample, self.shape, self.options)
            if layout is None:
                continue
            if encoding != "utf-8" or (marked and layout.multiline):
                path = self._as_utf8(path, encoding)
            first = next(iter(groups), (layout,))[0]
            if layout.names is None and layout.width == first.width:  # a file cut into parts has one header
                layout = replace(layout, names=first.names)
            groups[layout, self.originals.get(path)].append(path)
        if not groups:
            raise InputError("it is empty")
        return [
            self._text_table(layout, group, None if original else folder)
            for (layout, original), group in groups.items()
        ]

    def _text_table(self, layout: text.Layout, paths: list[str], folder: str | None) -> Table:
        options = self.options | ({"basepath": folder} if folder else {})
        frame = text.read_text(self.spark, _escaped(paths), layout, options).withColumn("_file", self._file(paths))
        originals = {self.originals[path]: path for path in paths if path in self.originals}
        return Table(frame, layout.width, layout.names, True, layout.rows, layout.separator, originals)

    def _sample(self, path: str) -> tuple[str, str, bool]:
        """The first lines, their encoding, and whether a UTF-8 byte-order mark comes before them."""
        for size in (text.SAMPLE_BYTES, text.MAX_LINE_BYTES):
            head = self.storage.head(path, size)
            sample, encoding = text.decode(head, len(head) < size, self.encoding)
            if sample.count("\n") > 2 or len(head) < size:
                break
        if not sample and head.lstrip().startswith(b"[{"):
            sample = '[{"'
        if not sample and len(head) == size:
            raise InputError(f"the first line of {path} is longer than the limit of {text.MAX_LINE_BYTES:,} bytes")
        return sample, encoding, head.startswith(b"\xef\xbb\xbf")

    def _as_utf8(self, path: str, encoding: str) -> str:
        (made,) = convert(self.storage, path, self.scratch, partial(to_utf8, encoding=encoding))
        self.originals[made] = self.originals.get(path, path)
        return made

    def _file(self, paths: list[str]) -> Column:
        originals = {self.originals[path] for path in paths if path in self.originals}
        return F.lit(", ".join(sorted(originals))) if originals else F.input_file_name()

    def _load(self, format: str, paths: str | list[str] | None, file: Column, **defaults: str | bool | None) -> Table:
        options = {key: value for key, value in defaults.items() if value is not None} | self.options
        load = partial(
            (self.spark.read if format == "jdbc" else file_reader(self.spark)).format(format).options(**options).load,
            paths,
        )
        try:
            frame = load()
        except SPARK_ERRORS as error:
            if "TIMESTAMP(NANOS" not in str(error):
                raise
            # pandas writes nanoseconds, which Spark reads only as numbers and only with this switch.
            self.spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
            frame = load()
        if format == "json" and frame.columns == ["_corrupt_record"]:
            raise InputError("it is not valid JSON")
        return stored_table(frame, file, ordered=format != "json")


def _escaped(paths: list[str]) -> list[str]:
    return [glob_escape(path) for path in paths]

"""From a path, glob or table name to tables of rows as they are stored."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.data import convert, listing, text
from socialrec_spark.data.columns import InputSchema, Table, quoted
from socialrec_spark.data.sources import InputSettings, Options
from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import SPARK_ERRORS, Location, file_reader, glob_escape, partitions_as_text

_MAGIC = {b"PAR1": "parquet", b"ORC": "orc", b"Obj\x01": "avro", b"MATLAB ": "matlab"}
_NANOSECONDS = "spark.sql.legacy.parquet.nanosAsLong"
_ARCHIVE_MAGIC = (b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")
# A line that is not one whole value, unless it is just a damaged record, which Spark reports as such.
_LOOSE_JSON = r"""trim(value) != '' AND NOT json_array_length('[' || value || ']') <=> 1
    AND (value NOT RLIKE '^[{] *"' OR value RLIKE '[}] *,? *([{]|$)')"""


def stored_table(frame: DataFrame, file: Column) -> Table:
    """A frame that has its own column names and types."""
    places = [f"_c{place}" for place in range(len(frame.columns))]
    names = None if frame.columns == places else frame.columns
    return Table(frame.select("*", file).toDF(*places, "_file"), len(places), names)


class Reader:
    """Opens one input."""

    def __init__(self, spark: SparkSession, schema: InputSchema, settings: InputSettings, scratch: str) -> None:
        self.spark, self.schema, self.scratch, self.mutual = spark, schema, scratch, settings.mutualTrust
        self.format, options, self.filter = settings.reader(schema.name)
        self.options = {key.lower(): value for key, value in options.items()}
        self.member = str(self.options.pop("member", "")) or None
        self.encoding = str(self.options.pop("encoding", "")) or settings.encoding
        self.originals: dict[str, str] = {}
        self.escaped: set[str] = set()  # partition columns in which Arrow wrote UTF-8 as %C3%AB, which Spark garbles

    def open(self, source: str) -> list[Table]:
        """One table, or several where files differ in dialect or types."""
        if self.format == "jdbc":
            options = {"url" if source.startswith("jdbc:") else "dbtable": source} | self.options
            return [stored_table(self.spark.read.options(**options).load(format="jdbc"), F.lit(self.schema.name))]
        if self.format and self.format not in ("table", "csv", "json", *_MAGIC.values()):
            return [self._load(self.format, source, F.lit(self.schema.name))]
        if not (roots := [] if self.format == "table" else listing.matches(self.spark, source)):
            if self.format != "table" and not listing.is_table(self.spark, source):
                raise InputError("there is no such file, folder or table")
            self.spark.catalog.refreshTable(source)  # Spark remembers a table's files, and may hold its rows
            return [stored_table(self.spark.read.options(**self.options).table(source), F.lit(source))]
        if len(roots) == 1 and (kind := listing.table_format(roots[0])) and kind != "stream":
            return [self._load(kind, str(roots[0]), F.lit(source))]
        files, whole = listing.list_files(self.spark, roots, self.options)
        if not files:
            raise InputError("it is empty, or holds only files named with a leading _ or . which Spark skips")
        listing.refuse_part_of_table(roots, files)
        paths, folder = [file.path for file in files], roots[0] if len(roots) == 1 else None
        below = [path.removeprefix(str(folder)) for path in paths]
        with partitions_as_text(self.spark):
            if folder and all(re.fullmatch(r"(/[^/]+=[^/]*)+/[^/]+", path) for path in below):
                self.options.setdefault("basepath", str(folder))
                self.escaped = {key for path in below for key in re.findall(r"/([^/=]+)=[^/]*%[C-F][0-9A-F]", path)}
                paths = (self.filter and not self.escaped and self._pruned(folder)) or paths
            elif folder and whole:
                self.options.setdefault("recursivefilelookup", True)
            return self._open_files([*map(roots[0].at, paths)], folder if whole and len(paths) == len(files) else None)

    def _pruned(self, folder: Location) -> list[str]:
        """The files that pass a filter on partitions alone. The others are then not even looked into."""
        files = listing.file_table(self.spark, [folder], **self.options)
        partitions = files.columns[4:]
        names = set(re.findall(r"\b[a-z_]\w*\b(?!\s*[('])", re.sub("'[^']*'", "''", str(self.filter).lower())))
        if not names <= {*map(str.lower, partitions), "and", "or", "not", "in", "is", "null", "between"}:
            return []
        passing = files.selectExpr("path AS _path", *map(quoted, partitions)).where(str(self.filter))
        return sorted(row[0] for row in passing.collect())

    def _open_files(self, files: list[Location], folder: Location | None = None, unpacked: bool = False) -> list[Table]:
        """`folder` holds just these files, and is quicker for Spark to list."""
        kind, compressed = self._kind(files[0])
        if kind == "text" or (kind == "archive" and unpacked):
            return self._open_text(files)
        if kind in ("matlab", "archive"):
            converter = partial(convert.unpack if kind == "archive" else convert.from_matlab, member=self.member)
            self.member = None
            return self._open_files(self._converted(files, converter, compressed), unpacked=True)
        if compressed:
            return self._open_files(self._converted(files, lambda local: iter([local])), unpacked=True)
        try:
            return [self._load(kind, _patterns([folder] if folder else files), self._file(files), mergeschema=True)]
        except SPARK_ERRORS as error:
            if "CANNOT_MERGE" not in str(error):
                raise
        by_schema = defaultdict(list)  # such as whole ratings in one file, and halves in the next
        for file in files:
            by_schema[self._load(kind, file.pattern, F.lit("")).frame.schema.json()].append(file)
        return [self._load(kind, _patterns(alike), self._file(alike)) for alike in by_schema.values()]

    def _kind(self, file: Location) -> tuple[str, bool]:
        """By content, and whether the file must be decompressed to show it. A Parquet file may be named .gz."""
        raw = file.head(512, decompress=False)
        head = raw if raw.startswith(tuple(_MAGIC)) else file.head(512)
        kinds = (kind for magic, kind in _MAGIC.items() if b"\0" in head and head.startswith(magic))
        is_archive = head.startswith(_ARCHIVE_MAGIC) or head[257:262] == b"ustar"
        return "archive" if is_archive else next(kinds, "text"), head != raw

    def _open_text(self, files: list[Location]) -> list[Table]:
        groups: dict[tuple[text.Dialect, str | None], list[Location]] = defaultdict(list)
        for file in files:
            sample, encoding, marked = text.sample(file, self.encoding)
            to_utf8 = partial(convert.to_utf8, encoding=encoding)
            if self.format == "json" or (self.format is None and re.match(r'\s*(\[\s*)?\{\s*"', sample)):
                return [self._open_json(self._converted(files, to_utf8) if encoding != "utf-8" or marked else files)]
            if (dialect := text.sniff(sample, self.schema, self.options, self.mutual)) is None:
                continue
            if encoding != "utf-8" or (marked and dialect.multiline):
                (file,) = self._converted([file], to_utf8)
            first = next(iter(groups), (dialect,))[0]
            if dialect.names is None and dialect.width == first.width:  # a file cut into parts has one header
                dialect = replace(dialect, names=first.names)
            groups[dialect, self.originals.get(str(file))].append(file)
        if not groups:
            raise InputError("it is empty")
        return [self._text_table(dialect, group) for (dialect, _), group in groups.items()]

    def _text_table(self, dialect: text.Dialect, files: list[Location]) -> Table:
        frame = text.read_text(self.spark, _patterns(files), dialect, self._options_for(_patterns(files)))
        originals = {self.originals[path]: path for path in map(str, files) if path in self.originals}
        frame = frame.withColumn("_file", self._file(files))
        return Table(frame, dialect.width, dialect.names, True, dialect.rows, dialect.separator, originals)

    def _open_json(self, files: list[Location]) -> Table:
        if not file_reader(self.spark).text(_patterns(files)).where(_LOOSE_JSON).isEmpty():
            files = self._converted(files, convert.to_json_lines)
        self.options["multiline"] = False
        table = self._load("json", _patterns(files), self._file(files))
        if table.names == ["_corrupt_record"]:
            raise InputError("it is not valid JSON")
        return replace(table, ordered=False)

    def _converted(self, files: list[Location], how: convert.Converter, decompress: bool = True) -> list[Location]:
        """Each keeps the partition folders of its original."""
        scratch, made = Location(self.spark, self.scratch), []
        for file in files:
            original = self.originals.get(str(file), str(file))
            partitions = original.removeprefix(str(self.options.get("basepath", original))).rpartition("/")[0]
            for path in convert.convert(file, scratch.at(f"{scratch}{partitions}"), how, decompress):
                self.originals[path] = original
                made.append(scratch.at(path))
        return made

    def _options_for(self, paths: str | list[str]) -> Options:
        moved = "basepath" in self.options and any(glob_escape(path) == paths[0] for path in self.originals)
        return self.options | ({"basepath": str(Location(self.spark, self.scratch))} if moved else {})

    def _file(self, files: list[Location]) -> Column:
        """Not `input_file_name()`, which stops filters from reaching the scan."""
        originals = {self.originals[path] for path in map(str, files) if path in self.originals}
        return F.lit(", ".join(sorted(originals))) if originals else F.col("_metadata.file_path")

    def _load(self, format: str, paths: str | list[str], file: Column, **defaults: bool) -> Table:
        try:
            frame = file_reader(self.spark).options(**defaults | self._options_for(paths)).load(paths, format)
        except SPARK_ERRORS as error:
            if "TIMESTAMP(NANOS" not in str(error) or self.spark.conf.get(_NANOSECONDS) == "true":
                raise
            self.spark.conf.set(_NANOSECONDS, "true")  # pandas writes them, and Spark reads them only as numbers
            return self._load(format, paths, file, **defaults)
        decoded = {key: F.encode(quoted(key), "ISO-8859-1").cast("string") for key in self.escaped}
        return stored_table(frame.withColumns(decoded), file)


def _patterns(files: list[Location]) -> list[str]:
    return [file.pattern for file in files]

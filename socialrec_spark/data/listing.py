"""The files behind an input. Spark lists them, so a streaming sink gives only those that it has committed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.errors import InputError, SocialRecError
from socialrec_spark.io.storage import SPARK_ERRORS, Location, file_reader

# Such a folder also holds files that are no longer, or not yet, part of its table.
_LOGS = {"_delta_log": "delta", ".hoodie": "hudi", "metadata/*.metadata.json": "iceberg", "_spark_metadata": "stream"}


class File(NamedTuple):
    path: str
    size: int
    modified: int


def matches(spark: SparkSession, source: str) -> list[Location]:
    """What a path or glob names. A glob passes over the names that Spark skips."""
    found = Location(spark, source).glob() if source and not source.startswith("jdbc:") else []
    return [one for one in found if one.name in source or not re.match(r"\.|_[^=]*$", one.name)]


def list_files(
    spark: SparkSession, roots: list[Location], options: Mapping[str, object] = {}
) -> tuple[list[File], bool]:
    """The data files that are not empty, and whether Spark sees no others there."""
    if len(roots) == 1 and not roots[0].is_dir():
        file = File(str(roots[0]), *roots[0].size_and_time())
        return [file] if file.size and not roots[0].name.startswith((".", "_")) else [], False
    listing = file_table(spark, roots, recursiveFileLookup=True, **options)
    files = sorted(map(File._make, listing.selectExpr("path", "length", "unix_millis(modificationTime)").collect()))
    return files, len(files) == len(listing.inputFiles())


def file_table(spark: SparkSession, roots: list[Location], **options: object) -> DataFrame:
    return file_reader(spark).load([root.pattern for root in roots], "binaryFile", **options)  # type: ignore[arg-type]


def table_format(folder: Location) -> str | None:
    with suppress(SocialRecError):  # such as a parent folder that may not be read
        return next((kind for log, kind in _LOGS.items() if (folder / log).glob()), None)
    return None


def refuse_part_of_table(roots: list[Location], files: list[File]) -> None:
    folders = {file.path.rpartition("/")[0] for file in files}
    above = {path[: end.start()] for path in folders for end in re.finditer(r"(?<=[^:/])(/|$)", path)}
    for path in sorted(above, key=len):
        is_partition = "=" in path.rpartition("/")[2] and not str(roots[0]).startswith(path)
        if not is_partition and roots != [roots[0].at(path)] and (kind := table_format(roots[0].at(path))):
            raise InputError(
                f"it has files of the {kind} table {path}, and only that table's log tells which of them count. "
                "Give that folder itself, and select its rows with a filter such as ratingsFilter"
            )


def is_table(spark: SparkSession, source: str) -> bool:
    with suppress(*SPARK_ERRORS):
        return bool(re.fullmatch(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`))*", source)) and spark.catalog.tableExists(source)
    return False

"""The one serialiser. A model's parts are trees of `storable` dataclasses over plain values, tables and matrices.

The trees go into `model.json`, whose leaves name their rows in the Parquet tables `vectors` and `entries`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial, reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.engine.frames import from_table, to_frame, to_matrix, to_table
from socialrec_spark.engine.id_index import IdIndex
from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.solvers.factors import Factors, Scale
from socialrec_spark.engine.solvers.logistic import LogisticFactors
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import PartitioningSettings, Vocabulary
from socialrec_spark.features.preparing import kept_copy
from socialrec_spark.io.storage import Location
from socialrec_spark.models.persistence import format_1, format_2
from socialrec_spark.models.persistence.saved_folder import FORMAT_VERSION, MANIFEST, Node, SavedFolder, rows_of

_TABLES = "groups", "catalogue", "distrust"  # of a vocabulary, each in a folder of that name
_TYPES = {"time": "double"}  # of a matrix's values; others are floats
# For each storable class, its tag and the stored name of each field.
_TAGS: dict[type, tuple[str, dict[str, str]]] = {}


def storable[T](tag: str, **stored_names: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be saved under `tag`, which must never change. A renamed field keeps its stored name here."""

    def register(kind: Any) -> Any:
        _TAGS[kind] = tag, {field.name: stored_names.get(field.name, field.name) for field in fields(kind)}
        return kind

    return register


storable("Scale")(Scale)
storable("Factors")(Factors)
storable("LogisticPredictor")(LogisticFactors)


def save_parts(folder: Location, vocabulary: Vocabulary, parts: Mapping[str, Any]) -> None:
    frames: dict[str, list[DataFrame]] = {"vectors": [], "entries": []}

    def leaf(kind: str, rows: DataFrame, **facts: Any) -> Node:
        frames[kind].append(rows.select(F.lit(number := len(frames[kind])).alias("part"), "*"))
        return {"kind": kind, "part": number, **facts}

    def describe(part: Any) -> Any:
        if isinstance(part, VectorTable):
            return leaf("vectors", from_table(part), size=part.size, width=part.width)
        if isinstance(part, Matrix):
            names = part.blocks.map(lambda block: list(block.values)).collect()[0]
            schema = ", ".join(["row int", "column int", *(f"{name} {_TYPES.get(name, 'float')}" for name in names)])
            rows = to_frame(part.entries(), schema).withColumnRenamed(names[0], "value")
            return leaf("entries", rows, shape=part.shape, values=dict(zip(rows.columns[2:], names, strict=True)))
        if is_dataclass(part):
            tag, keys = _TAGS[type(part)]
            return {"kind": tag, "fields": {key: describe(getattr(part, name)) for name, key in keys.items()}}
        return part

    tree = {"fields": {name: describe(part) for name, part in parts.items()}}
    for name, index in {"users": vocabulary.users, "items": vocabulary.items}.items():
        index.frame.write.parquet(str(folder / name))
    for kind, tables in frames.items():
        if tables:
            writer = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), tables).write
            # Factors never repeat, so the search for a dictionary would be in vain.
            writer.option("parquet.enable.dictionary#vector.list.element", False).parquet(str(folder / kind))
    for name in _TABLES:
        if (table := getattr(vocabulary, name)) is not None:
            table.write.parquet(str(folder / name))
    manifest = {"format": FORMAT_VERSION, "hashes_ids": vocabulary.hashes_ids, "parts": tree}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def load_parts(folder: SavedFolder, settings: PartitioningSettings) -> tuple[Vocabulary, dict[str, Any]]:
    """Everything is read at once, so the model outlives its folder."""
    read_table = cache(folder.read_table)  # opening a table takes a Spark job, and many parts share one
    entries = read_table("entries" if folder.has("entries") else "vectors").count()
    partitioning = settings.partitioning(folder.spark, entries)
    users, items = (IdIndex.load(read_table(name), partitioning) for name in ("users", "items"))
    tables = {name: kept_copy(read_table(name)) for name in _TABLES if folder.has(name)}
    manifest = folder.read_json(MANIFEST)
    vocabulary = Vocabulary(partitioning, users, items, hashes_ids=manifest.get("hashes_ids", False), **tables)
    tree = format_1.upgrade(folder, manifest["parts"], vocabulary) if manifest["format"] == 1 else manifest["parts"]
    tree = format_2.upgrade(tree) if manifest["format"] <= 2 else tree

    def build(node: Any) -> Any:
        match node:
            case {"kind": "vectors"}:
                return to_table(rows_of(node, read_table), partitioning, node["size"], node["width"])
            case {"kind": "entries"}:
                rows = rows_of(node, read_table).select("row", "column", *node["values"])
                return to_matrix(rows.withColumnsRenamed(node["values"]), partitioning, tuple(node["shape"])).store()
            case {"kind": tag, "fields": stored}:
                kind, names = next((kind, names) for kind, (known, names) in _TAGS.items() if known == tag)
                return kind(**{name: build(stored[key]) for name, key in names.items()})
        return node

    return vocabulary, {name: build(node) for name, node in tree["fields"].items()}


def stored_entries(manifest: str, name: str, read_table: Callable[[str], DataFrame]) -> DataFrame | None:
    """`row, column, value` of a model's `ratings` or `trust`, without loading it. This works over Spark Connect."""
    node = json.loads(manifest)["parts"]["fields"][name]
    return node and rows_of(node, read_table)

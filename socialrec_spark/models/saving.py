"""Models on disk: JSON and Parquet, never a pickle. docs/outputs.md describes the format."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from functools import reduce
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame, to_matrix, to_table
from socialrec_spark.blocks.index import IdIndex
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.space import LayoutSettings, Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.errors import InputError
from socialrec_spark.models.parts import KINDS, index_of
from socialrec_spark.storage import Location

FORMAT_VERSION = 1
_VECTORS, _ENTRIES = "part int, row int, vector array<float>", "part int, row int, column int, value float"


def save_parts(folder: Location, space: Space, root: Any) -> None:
    """Write a tree of parts (see `parts`). model.json comes last, so a folder that has it is whole."""
    writer = _Writer()
    tree = writer.describe(root)
    space.users.frame.write.parquet(str(folder / "users"))
    space.items.frame.write.parquet(str(folder / "items"))
    for name, schema, parts in (("vectors", _VECTORS, writer.vectors), ("entries", _ENTRIES, writer.entries)):
        if parts:
            reduce(DataFrame.union, (to_frame(part, schema) for part in parts)).write.parquet(str(folder / name))
    (folder / "model.json").write_text(json.dumps({"format": FORMAT_VERSION, "parts": tree}, indent=1))


def read_manifest(folder: Location) -> dict[str, Any]:
    if not (folder / "model.json").exists():
        raise InputError(f"{folder} is not a saved model: it has no model.json.")
    manifest = json.loads((folder / "model.json").read_text())
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} is in model format {manifest['format']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade socialrec-spark."
        )
    return manifest


def load_parts(spark: SparkSession, folder: Location, settings: LayoutSettings) -> tuple[Space, Any]:
    tree = read_manifest(folder)["parts"]

    def read(name: str, schema: str) -> DataFrame:
        return spark.read.schema(schema).parquet((folder / name).pattern)

    layout = settings.layout(
        spark, read("entries", _ENTRIES).count() if (folder / "entries").exists() else read("vectors", _VECTORS).count()
    )
    users, items = (
        IdIndex(spark.read.parquet((folder / name).pattern), layout.broadcast_bytes) for name in ("users", "items")
    )
    space = Space(layout, users, items)

    def build(name: str, node: Any) -> Any:
        if not isinstance(node, dict) or "kind" not in node:
            return node
        if node["kind"] == "vectors":
            rows = read("vectors", _VECTORS).where(F.col("part") == node["part"])
            return to_table(rows, layout, index_of(space, name).size, node["width"])
        if node["kind"] == "entries":
            rows = read("entries", _ENTRIES).where(F.col("part") == node["part"])
            value, shape = ("strength", (users.size,) * 2) if name.startswith("trust") else ("rating", space.shape)
            return to_matrix(rows.select("row", "column", F.col("value").alias(value)), layout, shape).store(now=False)
        return KINDS[node["kind"]](**{key: build(key, value) for key, value in node["fields"].items()})

    return space, build("", tree)


@dataclass
class _Writer:
    vectors: list[Blocks[Columns]] = field(default_factory=list)
    entries: list[Blocks[Columns]] = field(default_factory=list)

    def describe(self, part: Any) -> Any:
        if isinstance(part, Table):
            number = len(self.vectors)

            def rows(ids: np.ndarray, vectors: np.ndarray) -> Columns:
                return {"part": np.full(len(ids), number), "row": ids, "vector": vectors}

            self.vectors.append(part.layout.ids(part.size).map(rows, part.own))
            return {"kind": "vectors", "part": number, "width": part.width}
        if isinstance(part, Matrix):
            number = len(self.entries)

            def cells(block: Block) -> Columns:
                (values,) = block.values.values()
                return {"part": np.full(len(values), number), **block.holding(value=values).entries()}

            self.entries.append(part.blocks.map(cells))
            return {"kind": "entries", "part": number}
        if is_dataclass(part):
            return {
                "kind": type(part).__name__,
                "fields": {f.name: self.describe(getattr(part, f.name)) for f in fields(part)},
            }
        return part

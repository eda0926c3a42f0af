"""Models on disk: JSON and Parquet, never a pickle. docs/outputs.md describes the format."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from functools import reduce
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame, to_matrix, to_table
from socialrec_spark.blocks.index import IdIndex
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.space import LayoutSettings, Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.models import format_1
from socialrec_spark.models.parts import KINDS
from socialrec_spark.models.saved_folder import FORMAT_VERSION, MANIFEST, SavedFolder
from socialrec_spark.storage import Location

_VECTORS, _ENTRIES = "part int, row int, vector array<float>", "part int, row int, column int, value float"


def save_parts(folder: Location, space: Space, root: Any) -> None:
    """Write a tree of parts (see `parts`)."""
    writer = _Writer()
    tree = writer.describe(root)
    space.users.frame.write.parquet(str(folder / "users"))
    space.items.frame.write.parquet(str(folder / "items"))
    for name, schema, parts in (("vectors", _VECTORS, writer.vectors), ("entries", _ENTRIES, writer.entries)):
        if parts:
            reduce(DataFrame.union, (to_frame(part, schema) for part in parts)).write.parquet(str(folder / name))
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT_VERSION, "parts": tree}, indent=1))


def load_parts(folder: SavedFolder, settings: LayoutSettings) -> tuple[Space, Any]:
    """Everything is read at once, so the model outlives its folder."""
    tree = folder.read_json(MANIFEST)["parts"]
    layout = settings.layout(folder.spark, folder.read_table("entries" if folder.has("entries") else "vectors").count())
    indexes = {name: IdIndex(folder.read_table(name), layout.broadcast_bytes) for name in ("users", "items")}
    space = Space(layout, **indexes)  # type: ignore[arg-type]
    if not folder.has_file_list:
        for name, index in indexes.items():
            format_1.check_index(folder, name, index)

    def build(name: str, node: Any) -> Any:
        if not isinstance(node, dict) or "kind" not in node:
            return node
        if node["kind"] not in ("vectors", "entries"):
            return KINDS[node["kind"]](**{key: build(key, value) for key, value in node["fields"].items()})
        rows = folder.read_table(node["kind"]).where(F.col("part") == node["part"])
        ids = "users" if name.startswith(("user", "trust")) else "items"
        if node["kind"] == "vectors":
            if not folder.has_file_list:
                format_1.check_vectors(folder, "vectors", rows, indexes[ids].size, ids)
            return to_table(rows, layout, indexes[ids].size, node["width"])
        shape, value = (space.users.size, indexes[ids].size), "strength" if ids == "users" else "rating"
        if not folder.has_file_list:
            format_1.check_entries(folder, "entries", rows, shape, ids)
        return to_matrix(rows.select("row", "column", F.col("value").alias(value)), layout, shape).store()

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

"""A Machine on disk, as Parquet and JSON. Its rows go by the indexes of the model that holds it."""

import json
from dataclasses import fields
from typing import Any

from pyspark.sql import DataFrame

from socialrec_spark.blocks.frames import from_table, to_frame, to_matrix, to_table
from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Layout
from socialrec_spark.blocks.table import Table
from socialrec_spark.models.kgr.baseline import Baseline
from socialrec_spark.models.kgr.machine import Machine
from socialrec_spark.storage import Location


def save_machine(folder: Location, machine: Machine) -> None:
    def describe(name: str, part: Any) -> Any:
        if isinstance(part, Table):
            from_table(part).write.parquet(str(folder / name))
            return part.size, part.width
        if isinstance(part, Matrix):
            cells = to_frame(part.blocks.map(Block.entries), "row int, column int, residual float, alpha float")
            cells.write.parquet(str(folder / name))
            return part.shape
        if isinstance(part, Machine | Baseline):
            return {field.name: describe(field.name, getattr(part, field.name)) for field in fields(part)}
        return part

    (folder / "machine.json").write_text(json.dumps(describe("", machine), indent=1))


def load_machine(folder: Location, layout: Layout) -> Machine:
    def read(name: str) -> DataFrame:
        return layout.spark.read.parquet((folder / name).pattern)

    def tables(described: dict[str, Any], *names: str) -> dict[str, Any]:
        return described | {name: to_table(read(name), layout, *described[name]) for name in names}

    saved = tables(json.loads((folder / "machine.json").read_text()), "kernel")
    saved["baseline"] = Baseline(**tables(saved["baseline"], "groups", "items"))
    saved["support"] = to_matrix(read("support"), layout, tuple(saved["support"])).store(now=False)
    return Machine(**saved)

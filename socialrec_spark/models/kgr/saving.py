"""A Machine on disk, as Parquet and JSON. Its rows go by the indexes of the model that holds it."""

import json
from dataclasses import fields
from typing import Any

from socialrec_spark.blocks.frames import from_table, to_frame, to_matrix, to_table
from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Layout
from socialrec_spark.blocks.table import Table
from socialrec_spark.models import format_1
from socialrec_spark.models.kgr.baseline import Baseline
from socialrec_spark.models.kgr.machine import Machine
from socialrec_spark.models.saved_folder import SavedFolder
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


def load_machine(folder: SavedFolder, layout: Layout) -> Machine:
    def table(name: str, size: int, width: int) -> Table:
        if not folder.has_file_list:
            format_1.check_vectors(folder, name, folder.read_table(name), size, name)
        return to_table(folder.read_table(name), layout, size, width)

    def tables(described: dict[str, Any], *names: str) -> dict[str, Any]:
        return described | {name: table(name, *described[name]) for name in names}

    saved = tables(folder.read_json("machine.json"), "kernel")
    saved["baseline"] = Baseline(**tables(saved["baseline"], "groups", "items"))
    support, shape = folder.read_table("support"), tuple(saved["support"])
    if not folder.has_file_list:
        format_1.check_entries(folder, "support", support, shape, "support")
    saved["support"] = to_matrix(support, layout, shape).store()
    return Machine(**saved)

"""The migration from format 1. That holds no list of its files, so its tables are checked against each other."""

import math
from typing import Any

from pyspark.sql import functions as F

from socialrec_spark.engine.id_index import IdIndex
from socialrec_spark.engine.vocabulary import Vocabulary
from socialrec_spark.models.persistence.saved_folder import Node, SavedFolder, rows_of

_ROWS_SAMPLED = 64
_ROWS_TO_JUDGE = 20  # per file; among fewer, a block may well be empty by chance


def upgrade(folder: SavedFolder, tree: Node, vocabulary: Vocabulary) -> Node:
    """The tree of parts as format 2 would have it. In format 1, a field's name implied the size of its table."""
    indexes = {"users": vocabulary.users, "items": vocabulary.items}
    for name, index in indexes.items():
        _check_index(folder, name, index)

    def upgraded(name: str, node: Any) -> Any:
        ids = "users" if name.startswith(("user", "trust")) else "items"
        match node:
            case {"kind": "vectors"}:
                node = {"size": indexes[ids].size} | node
                _check_vectors(folder, node, node.get("table", ids))
            case {"kind": "entries"}:
                values = {"value": "strength" if ids == "users" else "rating"}
                node = {"shape": (vocabulary.users.size, indexes[ids].size), "values": values} | node
                _check_entries(folder, node, node.get("table", ids))
            case {"kind": "TrustWMFPredictor" | "SocialPredictor"}:
                return upgraded(name, node["fields"]["factors"])
            case {"kind": "KGRPredictor"}:
                return upgraded(name, _kernel_mapping(folder.read_json("machine/machine.json")))
            case {"fields": fields}:
                return node | {"fields": {key: upgraded(key, value) for key, value in fields.items()}}
        return node

    return upgraded("", tree)


def _kernel_mapping(saved: Node) -> Node:
    """KGR had a folder of its own, with a table for each part."""

    def vectors(owner: Node, name: str) -> Node:
        return {name: {"kind": "vectors", "table": f"machine/{name}", "size": owner[name][0], "width": owner[name][1]}}

    baseline, values = saved["baseline"], {"residual": "residual", "alpha": "alpha"}
    parts = {
        "baseline": {"kind": "Baseline", "fields": baseline | vectors(baseline, "groups") | vectors(baseline, "items")},
        "support": {"kind": "entries", "table": "machine/support", "shape": saved["support"], "values": values},
    }
    return {"kind": "KernelMapping", "fields": saved | parts | vectors(saved, "kernel")}


def _check_index(folder: SavedFolder, part: str, index: IdIndex) -> None:
    """Ids are numbered from 1 without gaps."""
    last = index.frame.agg(F.max("index")).collect()[0][0]
    if last != index.size - 1:
        raise folder.incomplete(part, f"it has {index.size - 1:,} of {last or 0:,} ids")


def _check_vectors(folder: SavedFolder, leaf: Node, ids: str) -> None:
    """A table has a vector for each row of the part `ids`."""
    part, size, vectors = leaf.get("table", "vectors"), leaf["size"], rows_of(leaf, folder.read_table)
    count, last = vectors.agg(F.count("*"), F.max("row")).collect()[0]
    _check_within(folder, ids, last, size)
    if count != size:
        raise folder.incomplete(part, f"a table has {count:,} of its {size:,} vectors")


def _check_entries(folder: SavedFolder, leaf: Node, ids: str) -> None:
    """Each file holds one block: the rows with one remainder after division by the number of blocks.

    `ids` is the part that numbers the columns. Where that is `items`, every one of them has a rating.
    """
    part, shape, entries = leaf.get("table", "entries"), leaf["shape"], rows_of(leaf, folder.read_table)
    last_row, last_column, columns = entries.agg(F.max("row"), F.max("column"), F.count_distinct("column")).collect()[0]
    _check_within(folder, "users", last_row, shape[0])
    _check_within(folder, ids, last_column, shape[1])
    if not columns or (ids == "items" and columns < shape[1] - 1):
        raise folder.incomplete(part, f"a matrix has entries for {columns:,} of its {shape[1] - 1:,} columns")
    first_rows = F.slice(F.sort_array(F.collect_set("row")), 1, _ROWS_SAMPLED)
    files = [rows for _, rows in entries.groupBy("_metadata.file_name").agg(first_rows).collect()]
    if sum(map(len, files)) >= _ROWS_TO_JUDGE * len(files):
        blocks = math.gcd(*(row - rows[0] for rows in files for row in rows))
        if (found := len({rows[0] % blocks for rows in files})) < blocks:
            raise folder.incomplete(part, f"a matrix has {found} of its {blocks} blocks")


def _check_within(folder: SavedFolder, ids: str, last: int | None, size: int) -> None:
    if last is not None and last >= size:
        raise folder.incomplete(ids, f"it has {size - 1:,} of at least {last:,} ids")

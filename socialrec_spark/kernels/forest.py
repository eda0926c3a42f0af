"""Evaluate boosted trees, faster than LightGBM does and without loading it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from socialrec_spark.kernels.jit import kernel

_BATCH = 64  # rows whose features stay in cache from tree to tree
_TREE_KEYS = {"split_feature": int, "threshold": float, "left_child": int, "right_child": int, "leaf_value": float}


class Tree(NamedTuple):
    """As LightGBM has it. The first split is the root, and a row goes left if its feature is at most the threshold."""

    features: np.ndarray  # for each split, as are the next three
    thresholds: np.ndarray
    left: np.ndarray  # another split, or ~k for leaf k
    right: np.ndarray
    leaves: np.ndarray


class Nodes(NamedTuple):
    """A row for each tree, and a column for each of its splits and leaves."""

    features: np.ndarray
    thresholds: np.ndarray
    left: np.ndarray  # the right child comes next. A leaf leads to itself
    values: np.ndarray
    depths: np.ndarray  # one for each tree


def trees_by_output(model: str) -> list[list[Tree]]:
    """From LightGBM's text format, in which the trees of the outputs take turns."""

    def lines(key: str, kind: type) -> list[np.ndarray]:
        return [np.array(line.split(), kind) for line in re.findall(f"^{key}=(.*)", model, re.MULTILINE)]

    columns = [lines(key, kind) for key, kind in _TREE_KEYS.items()]
    trees = [Tree(*arrays) for arrays in zip(*columns, strict=True)]
    outputs = lines("num_tree_per_iteration", int)[0].item()
    return [trees[output::outputs] for output in range(outputs)]


def nodes_of(given: Iterable[Tree], sum_type: type[np.floating]) -> Nodes:
    trees = list(given)
    shape = len(trees), max(2 * len(tree.leaves) - 1 for tree in trees)
    features, left = np.zeros(shape, np.uint32), np.zeros(shape, np.uint32)
    thresholds, values = np.full(shape, np.inf), np.zeros(shape, sum_type)
    for row, tree in enumerate(trees):
        # The children of split s become the nodes 2s + 1 and 2s + 2.
        named = np.append(0 if len(tree.features) else ~0, np.column_stack([tree.left, tree.right]))
        splits, leaves = np.flatnonzero(named >= 0), np.flatnonzero(named < 0)
        features[row, splits], thresholds[row, splits] = tree.features[named[splits]], tree.thresholds[named[splits]]
        left[row, splits], left[row, leaves] = 2 * named[splits] + 1, leaves
        values[row, leaves] = tree.leaves[~named[leaves]]
    # Rounded down, so that a float32 compares with it as with the exact threshold.
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return Nodes(features, rounded, left, values, np.array(list(map(_depth, trees))))


def forest_sums(table: np.ndarray, nodes: Nodes) -> np.ndarray:
    """For each row of `table`, the sum of the leaves that it reaches. No feature may be NaN."""
    sums = np.zeros(len(table), nodes.values.dtype)
    _evaluate(np.ascontiguousarray(table, np.float32), *nodes, np.empty(_BATCH, np.uint32), sums)
    return sums


def _depth(tree: Tree) -> int:
    depth, splits = 0, np.arange(len(tree.features))[:1]
    while len(splits):
        children = np.append(tree.left[splits], tree.right[splits])
        depth, splits = depth + 1, children[children >= 0]
    return depth


@kernel
def _evaluate(
    table: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    left: np.ndarray,
    values: np.ndarray,
    depths: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Many rows go down a tree side by side, since one row's steps would each wait for the last."""
    for start in range(0, len(sums), _BATCH):
        rows, added = table[start : start + _BATCH], sums[start : start + _BATCH]
        for tree in range(len(depths)):
            asked, limits, onward = features[tree], thresholds[tree], left[tree]
            for row in range(len(added)):
                places[row] = 0
            for _ in range(depths[tree]):
                for row in range(len(added)):
                    at = places[row]
                    places[row] = onward[at] + np.uint32(rows[row, asked[at]] > limits[at])
            for row in range(len(added)):
                added[row] += values[tree, places[row]]

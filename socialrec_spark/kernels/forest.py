"""Evaluate boosted trees that are stored complete, level by level."""

import numpy as np

from socialrec_spark.kernels.jit import kernel

_BATCH = 128  # rows that walk a tree together: with no branch to wait for, their steps overlap


def forest_sums(table: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """For each row of `table`, the sum of the leaves that it reaches. The other arrays have a row for each tree.

    Node k leads to 2k + 1 if the row's feature is at most the threshold, and else to 2k + 2.
    """
    sums, depth = np.zeros(len(table), np.float32), leaves.shape[1].bit_length() - 1
    arrays = features.astype(np.uint32), thresholds.astype(np.float64), leaves.astype(np.float32)
    _walk(np.ascontiguousarray(table, np.float32), *arrays, depth, np.empty(_BATCH, np.uint64), sums)
    return sums


@kernel
def _walk(
    table: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    depth: int,
    nodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    first_leaf, one = np.uint64(features.shape[1]), np.uint64(1)
    for start in range(0, len(table), _BATCH):
        rows, added = table[start : start + _BATCH], sums[start : start + _BATCH]
        for tree in range(len(leaves)):
            for row in range(len(rows)):
                nodes[row] = 0
            for _ in range(depth):
                for row in range(len(rows)):
                    node = nodes[row]
                    nodes[row] = node + node + one + np.uint64(rows[row, features[tree, node]] > thresholds[tree, node])
            for row in range(len(rows)):
                added[row] += leaves[tree, nodes[row] - first_leaf]

"""Evaluate shallow boosted trees that are stored complete, level by level."""

import numpy as np

from socialrec_spark.kernels.jit import kernel

_BATCH = 64  # rows whose features stay in cache from tree to tree


def forest_sums(table: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """For each row of `table`, the sum of the leaves that it reaches. The other arrays have a row for each tree.

    Node k leads to 2k + 1 if the row's feature is at most the threshold, and else to 2k + 2.
    """
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    sums, nodes = np.zeros(len(table), np.float32), np.empty(_BATCH, np.uint32)
    depth = features.shape[1].bit_length()
    _evaluate(np.ascontiguousarray(table, np.float32), features, rounded, leaves, depth, nodes, sums)
    return sums


@kernel
def _evaluate(
    table: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    depth: int,
    nodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Many rows go down a tree side by side, since one row's steps would each wait for the last."""
    for start in range(0, len(sums), _BATCH):
        rows, added = table[start : start + _BATCH], sums[start : start + _BATCH]
        for tree in range(len(leaves)):
            asked, limits = features[tree], thresholds[tree]
            for row in range(len(added)):
                nodes[row] = 0
            for _ in range(depth):
                for row in range(len(added)):
                    at = nodes[row]
                    nodes[row] = np.uint32(2) * at + np.uint32(1) + np.uint32(rows[row, asked[at]] > limits[at])
            for row in range(len(added)):
                added[row] += leaves[tree, np.uint32(nodes[row] - len(asked))]

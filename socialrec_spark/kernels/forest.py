"""Evaluate shallow boosted trees that are stored complete, level by level."""

import numpy as np

from socialrec_spark.kernels.jit import kernel

_BATCH = 512  # rows whose features stay in cache from tree to tree


def forest_sums(table: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """For each row of `table`, the sum of the leaves that it reaches. The other arrays have a row for each tree.

    Node k leads to 2k + 1 if the row's feature is at most the threshold, and else to 2k + 2.
    """
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    sums, nodes = np.zeros(len(table), np.float32), np.empty(_BATCH, np.int32)
    _evaluate(np.ascontiguousarray(table.T, np.float32), features, rounded, leaves, nodes, sums)
    return sums


@kernel
def _evaluate(
    columns: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    nodes: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Putting each node's question to many rows at once is vectorised, so it beats following each row's own path."""
    splits = features.shape[1]
    for start in range(0, len(sums), _BATCH):
        added = sums[start : start + _BATCH]
        for tree in range(len(leaves)):
            for row in range(len(added)):
                nodes[row] = 0
            for node in range(splits):
                values, threshold = columns[features[tree, node], start : start + _BATCH], thresholds[tree, node]
                here, left = np.int32(node), np.int32(2 * node + 1)
                for row in range(len(added)):
                    at, child = nodes[row], np.int32(left + np.int32(values[row] > threshold))
                    nodes[row] = child if at == here else at
            for row in range(len(added)):
                added[row] += leaves[tree, np.uint32(nodes[row] - splits)]

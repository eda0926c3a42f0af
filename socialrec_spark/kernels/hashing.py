"""Randomness that depends on a seed and on ids, and so not on how the data is partitioned."""

import numpy as np

from socialrec_spark.kernels.jit import helper, kernel


@helper
def _mix(bits: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def draw(seed: int, first: int, second: int) -> float:
    """A number in [0, 1)."""
    pair = np.uint64(first) << np.uint64(32) | np.uint64(second)
    return float(_mix(_mix(np.uint64(seed) + np.uint64(0x9E3779B97F4A7C15)) ^ pair) >> np.uint64(11)) / 2.0**53


def uniform(seed: int, first: np.ndarray, second: np.ndarray | int = 0) -> np.ndarray:
    """`draw` for each pair of the two arrays, broadcast against each other."""
    shape = np.broadcast_shapes(np.shape(first), np.shape(second))
    flat = [np.broadcast_to(ids, shape).astype(np.int32, order="C").ravel() for ids in (first, second)]
    drawn = np.empty(shape)
    _draw_each(seed, flat[0], flat[1], drawn.ravel())
    return drawn


@kernel
def _draw_each(seed: int, first: np.ndarray, second: np.ndarray, drawn: np.ndarray) -> None:
    for k in range(len(drawn)):
        drawn[k] = draw(seed, first[k], second[k])

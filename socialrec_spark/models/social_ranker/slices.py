"""The ratings that are held out for the scorer to learn from: what came next, or else a random slice."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.memo import memoised
from socialrec_spark.features.catalogue import categories_of
from socialrec_spark.features.timeline import RECENT_SHARE, Timeline
from socialrec_spark.features.training_set import TrainingSet, Validation
from socialrec_spark.kernels.hashing import uniform

_HELD_SHARE = 0.12
_HIDDEN_USERS, _MOST_HIDDEN_USERS = 0.1, 3_000  # whose ratings are all held out, to learn how to serve newcomers
_HIDDEN_ITEMS, _MOST_HIDDEN_ITEMS = 0.1, 50  # whose ratings are not trained on, to learn what a new item is worth
_MOST_CUTS, _ENOUGH_HELD_OUT = 3, 20_000  # ratings; each cut costs a fit, so only small data gets several


@dataclass(frozen=True)
class Slice:
    validation: Validation
    timeline: Timeline | None  # of the ratings that are not held out
    cut: float | None = None  # the moment after which they are; None in a random slice
    hidden_users: float = 0  # a share


@memoised
def learning_slices(training: TrainingSet, timeline: Timeline | None, seed: int) -> list[Slice]:
    """Memoised, so that a model and its twin share what is derived from them."""
    if timeline and (cuts := _cuts(training, timeline, seed)):
        return cuts
    hidden = min(_HIDDEN_USERS, _MOST_HIDDEN_USERS / training.vocabulary.users.size)
    held = training.drawn(0, _HELD_SHARE, seed, hidden)
    return [Slice(_divided(training, held.map(np.logical_not), held, seed), timeline, hidden_users=hidden)]


def _cuts(training: TrainingSet, timeline: Timeline, seed: int) -> list[Slice]:
    """The latest first. Each holds out the ratings up to the next."""
    times = training.by_user.blocks.map(lambda block: timeline.believed(block["time"]))
    cuts: list[Slice] = []
    so_far = timeline
    for _ in range(min(_MOST_CUTS, ceil(_ENOUGH_HELD_OUT / (RECENT_SHARE * training.count)))):
        if (cut := so_far.cut(RECENT_SHARE)) is None:
            break
        before, after = _between(times, -np.inf, cut), _between(times, cut, so_far.now if cuts else np.inf)
        so_far = so_far.until(cut)
        cuts.append(Slice(_divided(training, before, after, seed), so_far, cut))
    return cuts


def _between(times: Blocks[np.ndarray], start: float, end: float) -> Blocks[np.ndarray]:
    return times.map(lambda mine: (start < mine) & (mine <= end))


def _divided(training: TrainingSet, kept: Blocks[np.ndarray], held: Blocks[np.ndarray], seed: int) -> Validation:
    if categories_of(training.vocabulary):
        share = min(_HIDDEN_ITEMS, _MOST_HIDDEN_ITEMS / training.vocabulary.items.size)

        def without_hidden_items(flags: np.ndarray, block: Block, items: np.ndarray) -> np.ndarray:
            return flags & (uniform(seed + 3, items[block.columns]) >= share)[block.indices]

        kept = kept.map(without_hidden_items, training.by_user.blocks, training.ratings.hashes.items)
    return training.divide(kept, held)

"""Users grow kinder or harsher over time, and tomorrow's ratings follow their latest."""

from dataclasses import replace

import numpy as np

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.solvers.factors import Factors
from socialrec_spark.features.timeline import TimeSettings, decayed
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.scoring import biased_dots
from socialrec_spark.kernels.sparse import row_sums

_HALF_LIFE, _PENALTY = 1.0, 20.0  # in periods, and in ratings


class DriftSettings(TimeSettings):
    biasDrift: bool = True
    """With times, move each user's bias towards their latest ratings."""


def with_drift(factors: Factors, training: TrainingSet, settings: DriftSettings, only: Flags | None = None) -> Factors:
    """Each user's bias gains the shrunken mean of their residuals, in which old ones fade."""
    timeline, scale = settings.timeline(training) if settings.biasDrift else None, factors.scale
    if timeline is None:
        return factors

    def drifted(users: np.ndarray, block: Block, items: np.ndarray) -> np.ndarray:
        residuals = scale.standard(block["rating"]) - biased_dots(block.indptr, block.indices, users, items)
        weights, moved = decayed(timeline.ages(block["time"]), _HALF_LIFE), users.copy()
        moved[:, 0] += row_sums(block.indptr, weights * residuals) / (row_sums(block.indptr, weights) + _PENALTY)
        return moved

    ratings = training.by_user.select_rows(only)
    return replace(factors, users=factors.users.map(drifted, ratings.blocks, factors.items.at(ratings)))

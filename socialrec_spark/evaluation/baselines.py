"""The simple rating predictors that every result stands beside, and Spark's own ALS."""

from collections.abc import Callable

import numpy as np
from pyspark.ml.recommendation import ALS

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.frames import to_frame, to_table
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.solvers.factors import rmse
from socialrec_spark.features.factorisation import SolverSettings, fit_biases
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.scoring import dots

BASELINES = "mllib_als", "biases", "mean"
_PENALTIES = 0.1, 0.2, 0.4  # in units of the ratings' deviation


type Predict = Callable[[Matrix], Blocks[np.ndarray]]
"""A rating for each pair."""


def fit_baseline_model(name: str, training: TrainingSet, settings: SolverSettings) -> Predict:
    """One of BASELINES. MLlib's penalty is chosen on the validation slice."""
    if name == "biases":
        return fit_biases(training).predict
    if name == "mean":
        mean = training.scale.mean
        return lambda pairs: pairs.blocks.map(lambda block: np.full(len(block.indices), mean))
    penalty = _PENALTIES[1]
    if validation := training.validation(settings):
        rest, held_out = validation.rest, validation.held_out
        penalty = min(_PENALTIES, key=lambda tried: rmse(held_out, _fit_mllib(rest, settings, tried)(held_out)))
    return _fit_mllib(training, settings, penalty)


def _fit_mllib(training: TrainingSet, settings: SolverSettings, penalty: float) -> Predict:
    """Its predictions are clipped to the scale. Where MLlib would answer NaN, they are the mean."""
    scale = training.scale
    partitioning, rank = training.vocabulary.partitioning, max(1, settings.rank)
    als = ALS(rank=rank, regParam=penalty * scale.unit, userCol="row", itemCol="column", seed=settings.seed)
    als.setCheckpointInterval(4)  # at its default of 10, its lineage can overflow the stack
    model = als.setNumBlocks(partitioning.count).fit(
        to_frame(training.by_user.entries(), "row int, column int, rating float")
    )
    sides = zip((model.userFactors, model.itemFactors), training.vocabulary.shape, strict=True)
    users, items = (to_table(side.toDF("row", "vector"), partitioning, size, rank, np.nan) for side, size in sides)

    def score(block: Block, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        products = dots(block.indptr, block.indices, own, other).astype(np.float64)
        return np.where(np.isnan(products), scale.mean, products.clip(scale.low, scale.high))

    return lambda pairs: pairs.blocks.map(score, users.own, items.at(pairs))

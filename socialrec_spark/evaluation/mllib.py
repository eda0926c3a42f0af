"""Spark's own ALS as a baseline, with its penalty chosen on the validation slice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.recommendation import ALS

from socialrec_spark.blocks.frames import to_frame, to_table
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.models.factorisation import SolverSettings
from socialrec_spark.models.predictor import Predictor, validation_error
from socialrec_spark.models.training import Training

_PENALTIES = 0.1, 0.2, 0.4  # in units of the ratings' deviation


@dataclass(frozen=True)
class MllibPredictor(Predictor):
    users: Table
    items: Table

    def predict(self, training: Training, settings: Any, pairs: Matrix) -> Blocks[Columns]:
        """Clipped to the scale. Where MLlib would answer NaN, the mean."""
        scale = training.scale

        def score(block: Block, users: np.ndarray, items: np.ndarray) -> Columns:
            products = dots(block.indptr, block.indices, users, items).astype(np.float64)
            return {"prediction": np.where(np.isnan(products), scale.mean, products.clip(scale.low, scale.high))}

        return pairs.blocks.map(score, self.users.own, self.items.at(pairs))


def fit_mllib(training: Training, settings: SolverSettings) -> MllibPredictor:
    penalty = _PENALTIES[1]
    if validation := training.validation(settings.validationShare, settings.seed):
        penalty = min(
            _PENALTIES, key=lambda tried: validation_error(validation, _fit(validation.rest, settings, tried), None)
        )
    return _fit(training, settings, penalty)


def _fit(training: Training, settings: SolverSettings, penalty: float) -> MllibPredictor:
    layout, rank = training.space.layout, max(1, settings.rank)
    als = ALS(rank=rank, regParam=penalty * training.scale.unit, userCol="row", itemCol="column", seed=settings.seed)
    als.setCheckpointInterval(4)  # at its default of 10, its lineage can overflow the stack
    model = als.setNumBlocks(layout.count).fit(
        to_frame(training.by_user.blocks.map(Block.entries), "row int, column int, rating float")
    )
    sides = zip((model.userFactors, model.itemFactors), training.space.shape, strict=True)
    return MllibPredictor(*(to_table(side.toDF("row", "vector"), layout, size, rank, np.nan) for side, size in sides))

"""`Blend`: features out of fold on Spark, trees from a bounded sample on the driver, and scoring on Spark."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.models.blend.features import TRUST, BaseModels, features
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.blend.settings import BlendSettings
from socialrec_spark.models.blend.trees import Trees
from socialrec_spark.models.factorisation import (
    FactorSettings,
    estimated,
    fit_biases,
    fit_factors,
    fold_in,
    tune_factors,
)
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import Predictor
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage
from socialrec_spark.settings import SearchSpace
from socialrec_spark.solvers.factors import Factors

_LEVEL_SAMPLE = 200_000
_FOLD_STREAM = 0xF01D
_LEAST_RATINGS = 20
_TREE_SETTINGS = {"statistic", "maxTrees", "learningRate", "leaves", "blendTrust"}


@storable
@dataclass(frozen=True)
class BlendPredictor(Predictor):
    extras = "low", "high"

    base: BaseModels
    trees: Trees

    def predict(self, training: Training, settings: BlendSettings, pairs: Matrix) -> Blocks[Columns]:
        """With `low` and `high`, the ends of an 80% interval."""
        scale, statistic = self.base.biases.scale, settings.statistic

        def score(found: Columns, trees: Trees) -> Columns:
            return trees.predict(found, scale, statistic) | {
                "informed": found.get(f"{TRUST}two_hop_links", 0 * found["baseline"]) > 0
            }

        return features(training, settings, self.base, self.trees.levels, pairs).map(
            score, pairs.layout.share(self.trees)
        )

    def screen(self, training: Training) -> Factors:
        return self.base.tight

    def fold_in(self, training: Training, settings: BlendSettings, changed: Blocks[np.ndarray]) -> Predictor:
        models = zip(
            (estimated(training, FactorSettings(rank=0)), *_penalised(settings)), vars(self.base).values(), strict=True
        )
        return replace(
            self,
            base=BaseModels(*(fold_in(own.als(training), training.ratings, model, changed) for own, model in models)),
        )


class BlendModel(RecommenderModel):
    settings_type = BlendSettings


class Blend(Recommender):
    """`Blend(statistic="median").setTrust(trust).fit(ratings)`. `transform` also adds an 80% interval."""

    name, settings_type, model_type = "blend", BlendSettings, BlendModel
    starts_warm = False  # its features must be out of fold

    @classmethod
    def choose(cls, training: Training, settings: BlendSettings) -> BlendSettings:
        return tune_factors(training, settings)[0]

    @classmethod
    def train(cls, training: Training, settings: BlendSettings, start: BlendPredictor | None = None) -> BlendPredictor:
        if training.count < _LEAST_RATINGS:
            raise InputError(f"The blend needs at least {_LEAST_RATINGS} training ratings, and has {training.count}.")
        if settings.blendTrust:
            training.trust.influence(settings)
        # The twin without trust, and trials that change only the trees, learn from the same rows.
        shared = settings.but(blendTrust=training.network is not None)
        key = shared.model_dump_json(exclude=_TREE_SETTINGS)
        levels, rows = training.once(("out of fold", key), lambda: out_of_fold(training, shared))
        found = {
            name: values
            for name, values in rows.items()
            if name != "rating" and (settings.blendTrust or not name.startswith(TRUST))
        }
        base = _base_models(training, settings)
        with stage("Boosted trees"):
            threads = min(training.space.layout.spark.sparkContext.defaultParallelism, os.cpu_count() or 1)
            return BlendPredictor(base, Trees.fit(found, rows["rating"], levels, base.biases.scale, settings, threads))

    @classmethod
    def without_trust(cls, settings: BlendSettings) -> BlendSettings:
        return settings.but(blendTrust=False)

    @classmethod
    def search_space(cls, settings: BlendSettings) -> SearchSpace:
        return {"learningRate": (0.02, 0.2), "leaves": [7, 15, 31, 63, 127]}


def _penalised(settings: BlendSettings) -> tuple[FactorSettings, FactorSettings]:
    tight = FactorSettings.within(settings).but(standardise=True)
    return tight, tight.but(factorPenalty=(tight.factorPenalty or 0) / 2)


def _base_models(training: Training, settings: BlendSettings) -> BaseModels:
    tight, loose = _penalised(settings)
    return training.once(
        ("base models", tight),
        lambda: BaseModels(fit_biases(training), fit_factors(training, tight), fit_factors(training, loose)),
    )


def _sampled(matrix: Matrix, share: float, seed: int) -> Matrix:
    return matrix.map(lambda block: block.keep(uniform(seed, block.row_ids, block.column_ids) < share))


def out_of_fold(training: Training, settings: BlendSettings) -> tuple[Levels, Columns]:
    seed, folds = settings.seed ^ _FOLD_STREAM, settings.innerFolds
    sample = _sampled(training.by_user, _LEVEL_SAMPLE / training.count, seed).blocks.map(lambda block: block["rating"])
    levels = Levels.of(np.concatenate(sample.collect()))
    needed = folds * min(1, settings.maxTreeRows / training.count)

    def labelled(block: Block, found: Columns) -> Columns:
        return found | {"rating": block["rating"], "order": uniform(seed + 1, block.row_ids, block.column_ids)}

    parts = []
    for fold in range(math.ceil(needed)):
        with stage("Out-of-fold features"):
            inner = training.slice(fold / folds, (fold + 1) / folds, seed)
            pairs = _sampled(inner.held_out, needed - fold, seed).store()
            found = features(inner.rest, settings, _base_models(inner.rest, settings), levels, pairs)
            parts += pairs.blocks.map(labelled, found).collect()
    rows = concatenate(parts)
    order = np.argsort(rows.pop("order"))  # shuffled, and the same for any number of blocks
    return levels, {name: values[order] for name, values in rows.items()}

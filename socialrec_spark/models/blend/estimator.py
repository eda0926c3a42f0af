"""`Blend`: features out of fold on Spark, trees from a bounded sample on the driver, and scoring on Spark."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.factors import Factors
from socialrec_spark.engine.vocabulary import IdHashes, draws
from socialrec_spark.errors import InputError
from socialrec_spark.features.factorisation import (
    FactorSettings,
    estimated,
    fit_biases,
    fit_factors,
    fold_in,
    tune_factors,
)
from socialrec_spark.features.graph.trust_graph import influence_table
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.blend.features import TRUST, BaseModels, features
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.blend.settings import BlendSettings, FeatureSettings
from socialrec_spark.models.blend.trees import Trees
from socialrec_spark.models.persistence.serialiser import storable
from socialrec_spark.models.rating import RatingModel, RatingRecommender
from socialrec_spark.progress import stage
from socialrec_spark.settings import SearchSpace

_LEVEL_SAMPLE = 200_000
_FOLD_STREAM = 0xF01D
_LEAST_RATINGS = 20


@storable("BlendPredictor")
@dataclass(frozen=True)
class Ensemble:
    base: BaseModels
    trees: Trees


class BlendModel(RatingModel[BlendSettings, Ensemble]):
    """A fitted `Blend`. It has the methods of `RatingModel` and `RecommenderModel`.

    `transform` also adds `prediction_low` and `prediction_high`, the ends of an 80% interval.
    """

    settings_type, results = BlendSettings, ("prediction", "low", "high")

    def predict(self, pairs: Matrix) -> Blocks[Columns]:
        settings, base, trees = self.settings, self.parameters.base, self.parameters.trees
        scale, statistic = base.biases.scale, settings.statistic

        def score(found: Columns, trees: Trees) -> Columns:
            links = found.get(f"{TRUST}two_hop_links", 0 * found["baseline"])
            return trees.predict(found, scale, statistic) | {"informed": links > 0}

        found = features(self.training, settings, base, trees.levels, pairs, settings.blendTrust)
        return found.map(score, pairs.partitioning.share(trees))

    def rating_filter(self) -> Factors:
        return self.parameters.base.tuned

    def _refit_users(self, training: TrainingSet, changed: Flags) -> Ensemble:
        old, settings = (
            self.parameters_in(training),
            (estimated(training, FactorSettings(rank=0)), *_penalised(self.settings)),
        )
        models = zip(settings, vars(old.base).values(), strict=True)
        return replace(
            old,
            base=BaseModels(*(fold_in(own.als(training), training.ratings, model, changed) for own, model in models)),
        )


class Blend(RatingRecommender[BlendSettings, BlendModel]):
    """The most accurate rating predictor: boosted trees over out-of-fold signals of the other methods.

    It cannot start warm. With `feedback="implicit"` it fits a `SocialRankerModel`.

    Args:
        **params: Any setting of the job `blend` that concerns the model, and the column names.

    Examples:
        >>> Blend(statistic="median").setTrust(trust).fit(ratings).transform(pairs)
    """

    name, settings_type, model_type = "blend", BlendSettings, BlendModel
    summary = "Train the most accurate rating predictor: boosted trees over the others' signals."

    @classmethod
    def choose_settings(cls, training: TrainingSet, settings: BlendSettings) -> BlendSettings:
        return settings.replace(**tune_factors(training, settings)[0])

    @classmethod
    def train(cls, training: TrainingSet, settings: BlendSettings, start: BlendModel | None = None) -> BlendModel:
        if training.count < _LEAST_RATINGS:
            raise InputError(f"The blend needs at least {_LEAST_RATINGS} training ratings, and has {training.count}.")
        if settings.blendTrust:
            influence_table(training.trust.whole, settings)
        levels, rows = out_of_fold(training, settings)
        found = {
            name: values
            for name, values in rows.items()
            if name != "rating" and (settings.blendTrust or not name.startswith(TRUST))
        }
        base = _base_models(training, settings)
        with stage("Boosted trees"):
            threads = min(training.vocabulary.partitioning.spark.sparkContext.defaultParallelism, os.cpu_count() or 1)
            trees = Trees.fit(found, rows["rating"], levels, base.biases.scale, settings, threads)
        return BlendModel.create(training, settings, Ensemble(base, trees))

    @classmethod
    def without_trust(cls, settings: BlendSettings) -> BlendSettings:
        return settings.replace(blendTrust=False)

    @classmethod
    def search_space(cls, settings: BlendSettings) -> SearchSpace:
        return {"learningRate": (0.02, 0.2), "leaves": [7, 15, 31, 63, 127]}


def _penalised(settings: FactorSettings) -> tuple[FactorSettings, FactorSettings]:
    tuned = settings.replace(standardise=True)
    return tuned, tuned.replace(factorPenalty=(tuned.factorPenalty or 0) / 2)


def _base_models(training: TrainingSet, settings: FactorSettings) -> BaseModels:
    return BaseModels(fit_biases(training), *(fit_factors(training, own, None) for own in _penalised(settings)))


def _sampled(matrix: Matrix, share: float, hashes: IdHashes, seed: int) -> Matrix:
    return matrix.map(lambda block, drawn: block.keep(drawn < share), draws(matrix, hashes, seed))


@memoised
def out_of_fold(training: TrainingSet, settings: FeatureSettings) -> tuple[Levels, Columns]:
    seed, folds = settings.seed ^ _FOLD_STREAM, settings.innerFolds
    hashes = training.ratings.hashes
    sample = _sampled(training.ratings.counted_by_user, _LEVEL_SAMPLE / training.count, hashes, seed)
    levels = Levels.of(np.concatenate(sample.blocks.map(lambda block: block["rating"]).collect()))
    needed = folds * min(1, settings.maxTreeRows / training.count)

    def labelled(block: Block, found: Columns, order: np.ndarray) -> Columns:
        return found | {"rating": block["rating"], "order": order}

    parts = []
    for fold in range(math.ceil(needed)):
        with stage("Out-of-fold features"):
            inner = training.slice(fold / folds, (fold + 1) / folds, seed)
            pairs = _sampled(inner.held_out, needed - fold, hashes, seed).store()
            found = features(inner.rest, settings, _base_models(inner.rest, settings), levels, pairs, with_trust=True)
            parts += pairs.blocks.map(labelled, found, draws(pairs, hashes, seed + 1)).collect()
    rows = concatenate(parts)
    order = np.argsort(rows.pop("order"))  # shuffled, and the same for any number of blocks
    return levels, {name: values[order] for name, values in rows.items()}

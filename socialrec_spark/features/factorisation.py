"""The biased factorisation of real ratings, tuned on a validation slice. The trust models start from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.als import Als, Prior
from socialrec_spark.engine.solvers.factors import Factors, Penalties, Ratings, Scale, rmses
from socialrec_spark.engine.solvers.stopping import Trial, early_stopped, run_for
from socialrec_spark.features.training_set import TrainingSet, ValidationSettings
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.progress import note, stage, step
from socialrec_spark.settings import SearchSpace

_PENALTIES = "userBiasPenalty", "itemBiasPenalty", "factorPenalty"
_PENALTY_RATIO, _MOST_MOVES = 1.6, 8
_BIAS_ITERATIONS = 6
_LEAST_SHARE = 0.01  # of the ratings' variance, for any one component
_LEAST_NOISE = 0.1


class SolverSettings(ValidationSettings):
    rank: int = Field(10, ge=0, le=1024)
    """Factors per user and item. 0 leaves only the biases."""
    maxIter: int = Field(20, ge=1)
    """Most iterations or epochs."""
    tol: float = Field(1e-4, ge=0)
    """Stop early once the validation RMSE has twice fallen by less than this share."""
    cgSteps: int = Field(3, ge=1)
    """Conjugate-gradient steps per vector and ALS iteration. Twice the rank solves each exactly."""


class FactorSettings(SolverSettings):
    userBiasPenalty: float | None = Field(None, ge=0)
    """Constant penalty on a user's bias. By default estimated from the ratings."""
    itemBiasPenalty: float | None = Field(None, ge=0)
    """Constant penalty on an item's bias. By default estimated from the ratings."""
    factorPenalty: float | None = Field(None, ge=0)
    """Constant penalty on a vector of factors. By default chosen on the validation slice."""
    realBiasPenalty: float = Field(0.0, ge=0)
    """λ1: penalty on the biases, per real rating."""
    realFactorPenalty: float = Field(0.0, ge=0)
    """λ2: penalty on the factors, per real rating."""
    standardise: bool = True
    """Divide ratings by their standard deviation, so that penalties and steps mean the same on any scale."""
    learnOffsets: bool = True
    """Let ALS shrink biases towards their mean instead of 0: rarely rated items are not average ones."""

    def scale(self, training: TrainingSet) -> Scale:
        return training.scale if self.standardise else replace(training.scale, unit=1.0)

    def penalties(self) -> Penalties:
        user, item, factors = self.userBiasPenalty or 0, self.itemBiasPenalty or 0, self.factorPenalty or 0
        return Penalties((user, factors), (item, factors), (self.realBiasPenalty, self.realFactorPenalty))

    def als(self, training: TrainingSet) -> Als:
        return Als(self.scale(training), self.penalties(), self.rank, self.cgSteps, self.seed, 1, self.learnOffsets)

    def search_space(self) -> SearchSpace:
        spans = {name: (value / 3, value * 3) for name in _PENALTIES if (value := getattr(self, name))}
        return {**spans, "rank": [5, 10, 20, 40]}


@memoised
def estimate_penalties(training: TrainingSet) -> dict[str, float]:
    """Empirical Bayes: a bias's penalty is the variance of the noise over the variance of such biases.

    That variance is the covariance of two ratings in one row. The factor penalty is where a search starts:
    about the largest singular value that noise alone would have, in units of the ratings' deviation.
    """
    scale = training.scale

    def moments(block: Block) -> np.ndarray:
        ratings, counts = scale.standard(block["rating"]).astype(np.float64), block.counts
        products = np.square(row_sums(block.indptr, ratings)) - row_sums(block.indptr, np.square(ratings))
        return np.array(
            [
                (products / np.maximum(counts, 1)).sum(),
                np.maximum(counts - 1, 0).sum(),
                counts @ np.sqrt(counts),
                counts.sum(),
            ]
        )

    sides = training.ratings.counted_by_user.blocks, training.ratings.by_item().blocks
    products, pairs, roots, ratings = (
        sides[0].map(lambda *blocks: np.array(list(map(moments, blocks))), sides[1]).sum().T
    )
    variances = np.maximum(products / np.maximum(pairs, 1), _LEAST_SHARE)
    noise = max(1 - variances.sum(), _LEAST_NOISE)
    estimates = *noise / variances, noise**0.5 * roots.sum() / ratings[0]
    # Rounded, so that the last bits of a sum, which vary with the blocks, do not.
    return {name: float(f"{value:.3g}") for name, value in zip(_PENALTIES, estimates, strict=True)}


def estimated[S: FactorSettings](training: TrainingSet, settings: S) -> S:
    """`settings`, with estimates for the penalties left unset."""
    unset = [name for name in _PENALTIES if getattr(settings, name) is None]
    return settings.replace(**{name: estimate_penalties(training)[name] for name in unset})


@memoised
def tune_factors(training: TrainingSet, settings: FactorSettings) -> tuple[dict[str, Any], Factors | None]:
    """The penalties and the number of iterations, and their model of the ratings outside the validation slice.

    The factor penalty walks down, or else up, while that helps. Each trial starts from the best so far.
    """
    if (validation := training.validation(settings)) is None:
        return dict(estimated(training, settings)), None
    rest, stopping = validation.rest, (validation.held_out, settings.maxIter, settings.tol)
    with stage("Tuning"):
        first = chosen = estimated(rest, settings)
        best = early_stopped(*stopping, chosen.als(rest), rest.ratings)
        for ratio in (1 / _PENALTY_RATIO, _PENALTY_RATIO) if settings.factorPenalty is None and settings.rank else ():
            for _ in range(_MOST_MOVES):
                moved = chosen.replace(factorPenalty=float(f"{(chosen.factorPenalty or 0) * ratio:.3g}"))
                step("factor penalty %g", moved.factorPenalty)
                trial = early_stopped(*stopping, moved.als(rest), rest.ratings, best.model)
                if trial.error >= best.error * (1 - settings.tol):
                    break
                chosen, best = moved, Trial(trial.model, best.curve + trial.curve)
            if chosen != first:
                break
    note("learning_curve", best.curve)
    return dict(chosen.replace(maxIter=min(len(best.curve), settings.maxIter))), best.model


def best_value(held_out: Matrix, setting: str, models: Mapping[float, Factors]) -> float:
    """The value of a setting whose model predicts best."""
    errors = dict(zip(models, rmses(held_out, *(model.predict(held_out) for model in models.values())), strict=True))
    for value, error in errors.items():
        step("%s %g: validation RMSE %.4f", setting, value, error)
    # In the model's own unit, and rounded, so that a choice between near ties does not vary with the blocks.
    return min(errors, key=lambda value: round(errors[value] / models[value].scale.unit, 6))


@memoised
def fit_factors(training: TrainingSet, settings: FactorSettings, start: Factors | None) -> Factors:
    """ALS on the real ratings, with settings that are settled."""
    with stage("Factorisation"):
        return run_for(settings.maxIter, settings.als(training), training.ratings, start)


@memoised
def fit_biases(training: TrainingSet) -> Factors:
    """The bias model, with estimated penalties."""
    with stage("Bias model"):
        als = estimated(training, FactorSettings(rank=0, cgSteps=1)).als(training)
        return run_for(_BIAS_ITERATIONS, als, training.ratings)


def fold_in(
    als: Als, ratings: Ratings, factors: Factors, changed: Blocks[np.ndarray], prior: Prior | None = None
) -> Factors:
    """Solve the flagged users exactly against the model's items, which stay as they are."""
    als, old = replace(als, scale=factors.scale, steps=2 * factors.users.width), factors.users
    theirs = Ratings(ratings.by_user.select_rows(changed), ratings.entries, ratings.hashes, counted=ratings.counted)
    solved = als.solve_users(theirs, old, factors.items, prior)
    return replace(factors, users=old.where(changed, solved))

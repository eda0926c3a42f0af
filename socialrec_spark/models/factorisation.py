"""The biased factorisation of real ratings, tuned on a validation slice. The trust models start from it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.models.penalties import estimate_penalties
from socialrec_spark.models.training import Training, Validation
from socialrec_spark.progress import note, stage, step
from socialrec_spark.settings import SearchSpace, Seeded
from socialrec_spark.solvers.als import Als, Prior
from socialrec_spark.solvers.factors import Factors, Penalties, Ratings, Scale, rmse
from socialrec_spark.solvers.stopping import Trial, converge, run_for

_PENALTY_RATIO, _MOST_MOVES = 1.6, 8
_BIAS_ITERATIONS = 6


class SolverSettings(Seeded):
    rank: int = Field(10, ge=0, le=1024)
    """Factors per user and item. 0 leaves only the biases."""
    maxIter: int = Field(20, ge=1)
    """Most iterations or epochs."""
    validationShare: float = Field(0.1, ge=0, le=0.5)
    """Share of the training ratings (at most 2 million) held back to stop early and to choose the settings
    left unset. The model is then trained on all of them."""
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

    def scale(self, training: Training) -> Scale:
        return training.scale if self.standardise else replace(training.scale, unit=1.0)

    def penalties(self) -> Penalties:
        user, item, factors = self.userBiasPenalty or 0, self.itemBiasPenalty or 0, self.factorPenalty or 0
        return Penalties((user, factors), (item, factors), (self.realBiasPenalty, self.realFactorPenalty))

    def als(self, training: Training) -> Als:
        return Als(self.scale(training), self.penalties(), self.rank, self.cgSteps, self.seed, 1, self.learnOffsets)

    def search_space(self) -> SearchSpace:
        names = "userBiasPenalty", "itemBiasPenalty", "factorPenalty"
        return {name: (value / 3, value * 3) for name in names if (value := getattr(self, name))} | {
            "rank": [5, 10, 20, 40]
        }

    def validation(self, training: Training) -> Validation | None:
        return training.validation(self.validationShare, self.seed)


def estimated[S: FactorSettings](training: Training, settings: S) -> S:
    """`settings`, with estimates for the penalties left unset."""
    names = {"userBiasPenalty": "user_bias", "itemBiasPenalty": "item_bias", "factorPenalty": "factors"}
    unset = {key: name for key, name in names.items() if getattr(settings, key) is None}
    return settings.but(**{key: getattr(estimate_penalties(training), name) for key, name in unset.items()})


def error_on(validation: Validation) -> Callable[[Factors], float]:
    return lambda factors: rmse(validation.held_out, factors.predict(validation.held_out))


def tune_factors[S: FactorSettings](training: Training, settings: S) -> tuple[S, Trial[Factors] | None]:
    """`settings` with its penalties and iterations settled, and their model of the ratings outside the slice."""
    validation, own = settings.validation(training), FactorSettings.within(settings)
    if validation is None:
        return estimated(training, settings), None
    chosen, trial = validation.rest.once(("tuned factors", own), partial(_search, validation, own))
    note("learning_curve", trial.curve)
    return settings.but(**dict(chosen)), trial


def _search(validation: Validation, given: FactorSettings) -> tuple[FactorSettings, Trial[Factors]]:
    """Walk the factor penalty down, or else up, while that helps. Each trial starts from the best so far."""
    rest = validation.rest

    def attempt(settings: FactorSettings, start: Factors | None) -> Trial[Factors]:
        step("factor penalty %g", settings.factorPenalty)
        return converge(settings.als(rest).iterate(rest.ratings, start), error_on(validation), given.maxIter, given.tol)

    with stage("Tuning"):
        chosen = estimated(rest, given)
        best = attempt(chosen, None)
        for ratio in (1 / _PENALTY_RATIO, _PENALTY_RATIO) if given.factorPenalty is None and given.rank else ():
            first = chosen
            for _ in range(_MOST_MOVES):
                moved = chosen.but(factorPenalty=float(f"{(chosen.factorPenalty or 0) * ratio:.3g}"))
                trial = attempt(moved, best.model)
                if trial.error >= best.error * (1 - given.tol):
                    break
                chosen, best = moved, Trial(trial.model, best.curve + trial.curve)
            if chosen != first:
                break
    return chosen.but(maxIter=min(len(best.curve), given.maxIter)), best


def fit_factors(training: Training, settings: FactorSettings, start: Factors | None = None) -> Factors:
    """ALS on the real ratings, with settings that are settled."""

    def compute() -> Factors:
        with stage("Factorisation"):
            return run_for(settings.maxIter, settings.als(training).iterate(training.ratings, start))

    return training.once(("factors", FactorSettings.within(settings), start), compute)


def fit_biases(training: Training) -> Factors:
    """The bias model, with estimated penalties."""

    def compute() -> Factors:
        with stage("Bias model"):
            als = estimated(training, FactorSettings(rank=0, cgSteps=1)).als(training)
            return run_for(_BIAS_ITERATIONS, als.iterate(training.ratings))

    return training.once("biases", compute)


def fold_in(
    als: Als, ratings: Ratings, factors: Factors, changed: Blocks[np.ndarray], prior: Prior | None = None
) -> Factors:
    """Solve the flagged users exactly against the model's items, which stay as they are."""
    als, old = replace(als, scale=factors.scale, steps=2 * factors.users.width), factors.users
    solved = als.solve_users(ratings, old, factors.items, prior)
    return replace(factors, users=old.where(changed, solved))

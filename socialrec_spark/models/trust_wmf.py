"""Trust-WMF: factorise real ratings together with weighted pseudo-ratings from trustees and neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.blocks.demand import Flags
from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.factorisation import FactorSettings, error_on, estimated, fit_factors, fold_in, tune_factors
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import FactorPredictor
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training, Validation
from socialrec_spark.neighbours import pseudo
from socialrec_spark.neighbours.pearson import neighbours_frame
from socialrec_spark.progress import note, stage, step
from socialrec_spark.settings import SearchSpace
from socialrec_spark.solvers.als import Als
from socialrec_spark.solvers.factors import Factors, Penalties, Ratings
from socialrec_spark.solvers.sgd import Sgd
from socialrec_spark.solvers.stopping import converge, run_for

_STRENGTHS = 0.0, 0.5, 1.0, 2.0


class TrustWMFSettings(pseudo.PseudoSettings, FactorSettings, ModelSettings):
    solver: Literal["als", "sgd"] = "als"
    """Alternating least squares, or block-stratified stochastic gradient descent."""
    pseudoStrength: float | None = Field(None, ge=0)
    """Multiplies every pseudo-rating's weight. By default chosen on the validation slice, from 0, 0.5, 1 and 2."""
    pseudoIter: int = Field(2, ge=1)
    """ALS iterations with the pseudo-ratings, after those on the real ratings alone."""
    pseudoTrainsItems: bool = False
    """Let items learn from pseudo-ratings too, as in the paper. To an item they are copies of its real ratings."""
    pseudoBiasPenalty: float = Field(0.0, ge=0)
    """λ3: penalty on the biases, per pseudo-rating."""
    pseudoFactorPenalty: float = Field(0.0, ge=0)
    """λ4: penalty on the factors, per pseudo-rating."""
    realStep: float = Field(0.01, gt=0)
    """SGD's step on a real rating."""
    pseudoStep: float = Field(0.01, gt=0)
    """SGD's step on a pseudo-rating."""

    def borrowed_per_user(self) -> int | None:
        return self.maxPseudoRatings or None

    def penalties(self) -> Penalties:
        return replace(super().penalties(), per_pseudo=(self.pseudoBiasPenalty, self.pseudoFactorPenalty))

    def pseudo_als(self, training: Training) -> Als:
        return replace(self.als(training), pseudo_strength=self.strength)

    def sgd(self, training: Training) -> Sgd:
        steps = self.realStep, self.pseudoStep
        return Sgd(self.scale(training), self.penalties(), self.rank, *steps, self.seed, self.strength)

    @property
    def strength(self) -> float:
        return 1.0 if self.pseudoStrength is None else self.pseudoStrength


@storable
@dataclass(frozen=True)
class TrustWMFPredictor(FactorPredictor):
    def fold_in(self, training: Training, settings: TrustWMFSettings, changed: Blocks[np.ndarray]) -> FactorPredictor:
        ratings = _all_ratings(training, settings, only=changed)
        return TrustWMFPredictor(fold_in(settings.pseudo_als(training), ratings, self.factors, changed))


class TrustWMFModel(RecommenderModel):
    settings_type = TrustWMFSettings


class TrustWMF(Recommender):
    """`TrustWMF(rank=10).setTrust(trust).fit(ratings)`. docs/methods.md gives the mathematics."""

    name, settings_type, model_type = "trust_wmf", TrustWMFSettings, TrustWMFModel

    @classmethod
    def choose(cls, training: Training, settings: TrustWMFSettings) -> TrustWMFSettings:
        validation = settings.validation(training)
        if validation is None:
            return estimated(training, settings).but(pseudoStrength=settings.strength)
        if settings.solver == "als":
            return _choose_by_als(training, validation, settings)
        # Both solvers minimise one loss, so the quicker one can choose its penalties and weights.
        is_open = settings.factorPenalty is None or settings.pseudoStrength is None
        chosen = _choose_by_als(training, validation, settings) if is_open else estimated(training, settings)
        with stage("Tuning"):
            epochs = chosen.sgd(validation.rest).iterate(_all_ratings(validation.rest, chosen))
            curve = converge(epochs, error_on(validation), settings.maxIter, settings.tol).curve
        note("learning_curve", curve)
        return chosen.but(maxIter=len(curve))

    @classmethod
    def train(
        cls, training: Training, settings: TrustWMFSettings, start: FactorPredictor | None = None
    ) -> FactorPredictor:
        ratings, first = _all_ratings(training, settings), start.factors if start else None
        if settings.solver == "sgd":
            with stage("Factorisation"):
                return TrustWMFPredictor(run_for(settings.maxIter, settings.sgd(training).iterate(ratings, first)))
        factors = fit_factors(training, settings, first)
        with stage("Factorisation"):
            return TrustWMFPredictor(
                run_for(settings.pseudoIter, settings.pseudo_als(training).iterate(ratings, factors))
            )

    @classmethod
    def without_trust(cls, settings: TrustWMFSettings) -> TrustWMFSettings:
        return settings.but(trustWeight=0.0)

    @classmethod
    def search_space(cls, settings: TrustWMFSettings) -> SearchSpace:
        steps: SearchSpace = {"realStep": (0.002, 0.03)} if settings.solver == "sgd" else {}
        return settings.search_space() | steps | {"pseudoStrength": (0.1, 5)}

    @classmethod
    def tables(cls, training: Training, settings: TrustWMFSettings) -> dict[str, Callable[[], DataFrame]]:
        tables = {"neighbours": lambda: neighbours_frame(training.space, training.neighbours(settings))}
        if settings.trustWeight or settings.neighbourWeight:
            tables["pseudo_ratings"] = lambda: pseudo_frame(training, settings)
        return tables


def pseudo_frame(training: Training, settings: TrustWMFSettings) -> DataFrame:
    return training.space.decode(pseudo_ratings(training, settings).blocks.map(Block.entries), pseudo.SCHEMA)


def pseudo_ratings(training: Training, settings: TrustWMFSettings, only: Flags | None = None) -> Matrix:
    """For everyone, or `only` for the flagged users."""

    def compute() -> Matrix:
        trustees = training.trust.shares(settings, settings.influenceExponent) if settings.trustWeight else None
        trustees = trustees and trustees.rows_of(only)
        neighbours = training.neighbours(settings, only) if settings.neighbourWeight else None
        with stage("Pseudo-ratings"):
            return pseudo.pseudo_ratings(training.by_user, trustees, neighbours, settings).store(sweep=True)

    name = "pseudo-ratings", bool(settings.trustWeight)  # a model and its twin each keep theirs
    key = name, pseudo.PseudoSettings.within(settings), InfluenceSettings.within(settings), only
    return training.once(key, compute)


def _all_ratings(training: Training, settings: TrustWMFSettings, only: Flags | None = None) -> Ratings:
    if not (settings.strength and (settings.trustWeight or settings.neighbourWeight)):
        return training.ratings
    merged = pseudo.with_pseudo(training.by_user, pseudo_ratings(training, settings, only)).store(now=False)
    return Ratings(merged, None if settings.pseudoTrainsItems else training.ratings)


def _choose_by_als(training: Training, validation: Validation, settings: TrustWMFSettings) -> TrustWMFSettings:
    chosen, trial = tune_factors(training, settings)
    if settings.pseudoStrength is not None or trial is None:
        return chosen
    rest, plain = validation.rest, trial.model
    ratings = _all_ratings(rest, chosen)

    def error(strength: float) -> float:
        users = chosen.but(pseudoStrength=strength).pseudo_als(rest).solve_users(ratings, plain.users, plain.items)
        found = error_on(validation)(Factors(plain.scale, users, plain.items))
        step("pseudo-ratings at strength %g: validation RMSE %.4f", strength, found)
        return round(found / plain.scale.unit, 6)

    with stage("Tuning"):
        return chosen.but(pseudoStrength=min(_STRENGTHS, key=error))

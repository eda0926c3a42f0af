"""Trust-WMF: factorise real ratings together with weighted pseudo-ratings from trustees and neighbours."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.als import Als
from socialrec_spark.engine.solvers.factors import Factors, Penalties, Ratings
from socialrec_spark.engine.solvers.sgd import Sgd
from socialrec_spark.engine.solvers.stopping import early_stopped, run_for
from socialrec_spark.features.drift import DriftSettings, with_drift
from socialrec_spark.features.factorisation import (
    FactorSettings,
    best_value,
    estimated,
    fit_factors,
    fold_in,
    tune_factors,
)
from socialrec_spark.features.neighbours.pearson import neighbours_frame
from socialrec_spark.features.neighbours.pseudo import PseudoSettings, find_pseudo_ratings, pseudo_frame, with_pseudo
from socialrec_spark.features.training_set import TrainingSet, Validation
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.models.rating import FactorModel, RatingRecommender, RatingSettings
from socialrec_spark.progress import note, stage
from socialrec_spark.settings import SearchSpace

_STRENGTHS = 0.0, 0.5, 1.0, 2.0
_MOST_JUDGES = 500_000  # users on whom the strengths are tried


class TrustWMFSettings(PseudoSettings, FactorSettings, RatingSettings, DriftSettings):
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

    def added_ratings_per_user(self) -> int | None:
        return self.maxPseudoRatings or None

    def penalties(self) -> Penalties:
        return replace(super().penalties(), per_pseudo=(self.pseudoBiasPenalty, self.pseudoFactorPenalty))

    def pseudo_als(self, training: TrainingSet) -> Als:
        return replace(self.als(training), pseudo_strength=self.strength)

    def sgd(self, training: TrainingSet) -> Sgd:
        steps = self.realStep, self.pseudoStep
        return Sgd(self.scale(training), self.penalties(), self.rank, *steps, self.seed, self.strength)

    @property
    def strength(self) -> float:
        return 1.0 if self.pseudoStrength is None else self.pseudoStrength


class TrustWMFModel(FactorModel[TrustWMFSettings, Factors]):
    """A fitted `TrustWMF`. It has the methods of `RatingModel` and `RecommenderModel`."""

    settings_type = TrustWMFSettings

    def tables(self) -> dict[str, Callable[[], DataFrame]]:
        training, settings = self.training, self.settings
        tables = {"neighbours": lambda: neighbours_frame(training, settings)}
        if settings.trustWeight or settings.neighbourWeight:
            tables["pseudo_ratings"] = lambda: pseudo_frame(training, settings)
        return tables

    def _refit_users(self, training: TrainingSet, changed: Flags) -> Factors:
        ratings = _all_ratings(training, self.settings, only=changed)
        factors = fold_in(self.settings.pseudo_als(training), ratings, self.parameters_in(training), changed)
        return with_drift(factors, training, self.settings, changed)


class TrustWMF(RatingRecommender[TrustWMFSettings, TrustWMFModel]):
    """Weighted matrix factorisation of real ratings, together with pseudo-ratings from trustees and neighbours.

    It follows *Weighted Matrix Factorization Recommendation Model Incorporating Social Trust*.
    With `feedback="implicit"` it fits a `SocialRankerModel`.

    Args:
        **params: Any setting of the job `trust-wmf` that concerns the model, and the column names.

    Examples:
        >>> TrustWMF(rank=10).setTrust(trust).fit(ratings).transform(pairs)
    """

    name, settings_type, model_type = "trust_wmf", TrustWMFSettings, TrustWMFModel
    summary = "Train Trust-WMF, score it, and write predictions and recommendations."
    start_keys = ("rank",)

    @classmethod
    def choose_settings(cls, training: TrainingSet, settings: TrustWMFSettings) -> TrustWMFSettings:
        if (validation := training.validation(settings)) is None:
            return estimated(training, settings).replace(pseudoStrength=settings.strength)
        chosen = settings
        # Both solvers minimise one loss, so the quicker one chooses the penalties and weights for either.
        if settings.solver == "als" or None in (settings.factorPenalty, settings.pseudoStrength):
            tuned, plain = tune_factors(training, settings)
            chosen = settings.replace(**tuned)
            if plain and chosen.pseudoStrength is None:
                chosen = chosen.replace(pseudoStrength=_best_strength(validation, chosen, plain))
        if settings.solver == "als":
            return chosen
        chosen = estimated(training, chosen)
        with stage("Tuning"):
            problem = chosen.sgd(validation.rest), _all_ratings(validation.rest, chosen)
            curve = early_stopped(validation.held_out, settings.maxIter, settings.tol, *problem).curve
        note("learning_curve", curve)
        return chosen.replace(maxIter=len(curve))

    @classmethod
    def train(
        cls, training: TrainingSet, settings: TrustWMFSettings, start: TrustWMFModel | None = None
    ) -> TrustWMFModel:
        ratings, first = _all_ratings(training, settings), start.parameters_in(training) if start else None
        if settings.solver == "als":
            first = fit_factors(training, settings, first)
        with stage("Factorisation"):
            if settings.solver == "als":
                factors = run_for(settings.pseudoIter, settings.pseudo_als(training), ratings, first)
            else:
                factors = run_for(settings.maxIter, settings.sgd(training), ratings, first)
        return TrustWMFModel.create(training, settings, with_drift(factors, training, settings), start)

    @classmethod
    def without_trust(cls, settings: TrustWMFSettings) -> TrustWMFSettings:
        return settings.replace(trustWeight=0.0)

    @classmethod
    def search_space(cls, settings: TrustWMFSettings) -> SearchSpace:
        steps: SearchSpace = {"realStep": (0.002, 0.03)} if settings.solver == "sgd" else {}
        return settings.search_space() | steps | {"pseudoStrength": (0.1, 5)}


def _all_ratings(training: TrainingSet, settings: TrustWMFSettings, only: Flags | None = None) -> Ratings:
    if not (settings.strength and (settings.trustWeight or settings.neighbourWeight)):
        return training.ratings
    merged = with_pseudo(training.by_user.select_rows(only), find_pseudo_ratings(training, settings, only)).store(
        now=False
    )
    users, items = merged.shape
    entries = training.ratings.entries + users * (settings.maxPseudoRatings or items)
    real = training.ratings
    return Ratings(merged, entries, real.hashes, None if settings.pseudoTrainsItems else real, real.counted)


def _best_strength(validation: Validation, settings: TrustWMFSettings, plain: Factors) -> float:
    """Judged by one half-step of the users from `plain`, the model of the real ratings outside the slice."""
    rest = validation.rest
    judges = _judges(rest, settings.seed) if plain.users.size > _MOST_JUDGES else None
    ratings, models = _all_ratings(rest, settings, judges), {}
    with stage("Tuning"):
        for strength in _STRENGTHS:
            als = settings.replace(pseudoStrength=strength).pseudo_als(rest)
            models[strength] = replace(plain, users=als.solve_users(ratings, plain.users, plain.items))
        return best_value(validation.held_out.select_rows(judges), "pseudo-ratings at strength", models)


@memoised
def _judges(training: TrainingSet, seed: int) -> Flags:
    """Memoised, so that a model and its twin share these users' neighbours."""
    users = training.vocabulary.users.size
    return training.vocabulary.partitioning.ids(users).map(
        lambda ids, hashes: uniform(seed + 2, hashes[ids]) < _MOST_JUDGES / users, training.ratings.hashes.users
    )

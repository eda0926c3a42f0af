"""Trust-influence matrix factorisation: a user's vector is pulled towards those of the people they trust."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.als import Prior
from socialrec_spark.engine.solvers.factors import Factors, Ratings
from socialrec_spark.engine.solvers.logistic import Descent, LogisticFactors, PaperLoss
from socialrec_spark.engine.solvers.stopping import early_stopped, run_for
from socialrec_spark.engine.vector_table import VectorTable, counted_rows
from socialrec_spark.features.drift import DriftSettings, with_drift
from socialrec_spark.features.factorisation import FactorSettings, best_value, fit_factors, fold_in, tune_factors
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.neighbours.pearson import similarity_along
from socialrec_spark.features.neighbours.rows import stack_channels
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import row_sums, weighted_sums
from socialrec_spark.models.rating import FactorModel, RatingRecommender, RatingSettings
from socialrec_spark.progress import note, stage
from socialrec_spark.settings import SearchSpace

_SOCIAL_WEIGHTS = 0.5, 1.0  # never 0, or a user without ratings would get nothing from their trustees
_SHRINKAGE = 1.0  # in links of full similarity: a user with few links is pulled only part of the way


class InfluenceMFSettings(FactorSettings, RatingSettings, DriftSettings):
    form: Literal["biased", "paper"] = "biased"
    """`biased` solves biases and factors by ALS, centred on a user's links. `paper` descends the paper's loss."""
    socialWeight: float | None = Field(None, ge=0)
    """`biased`: how far, from 0 to 1, a user's prior moves to the mean of their links; by default 0.5 or 1, chosen
    on the validation slice. `paper`: λ3, by default 0.01. 0 leaves trust out."""
    socialIter: int = Field(4, ge=1)
    """`biased`: iterations with the social term, after those without it."""
    trusterWeight: float = Field(1.0, ge=0)
    """`biased`: how much someone who trusts the user counts, against someone whom the user trusts."""
    influenceExponent: float = Field(0.25, ge=0, le=4)
    """Trustees count by their PageRank to this power. 0 weighs them equally, and 1 gives the paper's Q."""
    userPenalty: float = Field(0.005, ge=0)
    """`paper`: λ1, per rating."""
    itemPenalty: float = Field(0.005, ge=0)
    """`paper`: λ2, per rating."""
    step: float = Field(1.0, gt=0, le=2)
    """`paper`: the step of gradient descent, as a share of each vector's safe step."""

    @model_validator(mode="after")
    def _fits_form(self) -> Self:
        if self.form == "biased" and (self.socialWeight or 0) > 1:
            raise ValueError("socialWeight must be at most 1 in the biased form")
        if self.form == "paper" and self.rank == 0:
            raise ValueError("the paper's form has no biases, so it needs a rank of at least 1")
        return self


class InfluenceMFModel(FactorModel[InfluenceMFSettings, Factors | LogisticFactors]):
    """A fitted `InfluenceMF`. It has the methods of `RatingModel` and `RecommenderModel`."""

    settings_type = InfluenceMFSettings

    def _refit_users(self, training: TrainingSet, changed: Flags) -> Factors | LogisticFactors:
        settings, factors = self.settings, self.parameters_in(training)
        if isinstance(factors, LogisticFactors):
            return super()._refit_users(training, changed)
        factors = fold_in(settings.als(training), training.ratings, factors, changed, _prior(training, settings))
        return with_drift(factors, training, settings, changed)


class InfluenceMF(RatingRecommender[InfluenceMFSettings, InfluenceMFModel]):
    """Matrix factorisation in which each user's factors are pulled towards those of the people whom they trust.

    It follows the trust-influence method in the Global Journal of Computer Science and Technology 16(1), 2016.
    With `feedback="implicit"` it fits a `SocialRankerModel`.

    Args:
        **params: Any setting of the job `influence-mf` that concerns the model, and the column names.

    Examples:
        >>> InfluenceMF(rank=10).setTrust(trust).fit(ratings).transform(pairs)
    """

    name, settings_type, model_type = "influence_mf", InfluenceMFSettings, InfluenceMFModel
    summary = "Train trust-influence MF, score it, and write predictions and lists."
    start_keys = "form", "rank"

    @classmethod
    def choose_settings(cls, training: TrainingSet, settings: InfluenceMFSettings) -> InfluenceMFSettings:
        if settings.form == "paper":
            return _choose_steps(
                training, settings.replace(socialWeight=0.01) if settings.socialWeight is None else settings
            )
        (tuned, plain), validation = tune_factors(training, settings), training.validation(settings)
        chosen = settings.replace(**tuned)
        if chosen.socialWeight is not None:
            return chosen
        if plain is None or validation is None:
            return chosen.replace(socialWeight=max(_SOCIAL_WEIGHTS))
        with stage("Tuning"):
            models = {
                weight: _with_social_prior(validation.rest, chosen.replace(socialWeight=weight), plain)
                for weight in _SOCIAL_WEIGHTS
            }
            return chosen.replace(socialWeight=best_value(validation.held_out, "social weight", models))

    @classmethod
    def train(
        cls, training: TrainingSet, settings: InfluenceMFSettings, start: InfluenceMFModel | None = None
    ) -> InfluenceMFModel:
        factors: Any = start.parameters_in(training) if start else None
        factors = factors if settings.form == "paper" else fit_factors(training, settings, factors)
        with stage("Factorisation"):
            if settings.form == "paper":
                factors = run_for(settings.maxIter, *_descent(training, settings), factors)
            else:
                factors = with_drift(_with_social_prior(training, settings, factors), training, settings)
        return InfluenceMFModel.create(training, settings, factors, start)

    @classmethod
    def search_space(cls, settings: InfluenceMFSettings) -> SearchSpace:
        if settings.form == "paper":
            return {"userPenalty": (1e-4, 0.1), "itemPenalty": (1e-4, 0.1), "socialWeight": (1e-4, 1)}
        return settings.search_space() | {"socialWeight": (0.2, 1), "trusterWeight": (0, 2)}

    @classmethod
    def without_trust(cls, settings: InfluenceMFSettings) -> InfluenceMFSettings:
        return settings.replace(socialWeight=0.0)


@memoised
def _trust_links(training: TrainingSet, settings: InfluenceSettings, exponent: float) -> tuple[Matrix, Matrix]:
    """The edges by truster and by trustee, holding `similarity` (S, from 0 to 1) and `share` (Q)."""

    def label(block: Block, pearson: np.ndarray) -> Block:
        return block.with_values(share=block["weight"], similarity=(pearson + 1) / 2)

    shares = training.trust.shares(settings, exponent)
    with stage("Similarity along trust"):
        links = shares.map(label, similarity_along(training.trust.trustees, training.by_user)).store(sweep=True)
    return links, counted_rows(links, training.ratings.counted).transpose().store(now=False)


def _prior(training: TrainingSet, settings: InfluenceMFSettings) -> Prior | None:
    pull, of_trusters = settings.socialWeight, settings.trusterWeight
    if not pull:
        return None
    out, into = _trust_links(training, settings, settings.influenceExponent)
    # n·Q averages 1 over a user's trustees, so each link counts about as much as its similarity.
    trustees = out.map(
        lambda block: block.with_values(weight=block["similarity"] * block["share"] * block.expand_rows(block.counts))
    )
    links = stack_channels(
        [trustees, into.map(lambda block: block.with_values(weight=of_trusters * block["similarity"]))]
    ).store(now=False)

    def centres(users: VectorTable, common: np.ndarray) -> Blocks[np.ndarray]:
        def mean(block: Block, linked: np.ndarray) -> np.ndarray:
            sums = weighted_sums(block.indptr, block.indices, block["weight"], linked - common)
            return common + pull * sums / (row_sums(block.indptr, block["weight"]) + _SHRINKAGE)[:, None]

        return links.blocks.map(mean, users.at(links))

    return centres


def _with_social_prior(training: TrainingSet, settings: InfluenceMFSettings, plain: Factors) -> Factors:
    return run_for(settings.socialIter, settings.als(training), training.ratings, plain, _prior(training, settings))


def _descent(
    training: TrainingSet, settings: InfluenceMFSettings
) -> tuple[Descent, Ratings, tuple[Matrix, Matrix] | None]:
    """The solver, and what it works on."""
    loss = PaperLoss(training.scale, settings.userPenalty, settings.itemPenalty, settings.socialWeight or 0)
    links = _trust_links(training, settings, settings.influenceExponent) if settings.socialWeight else None
    return Descent(loss, settings.rank, settings.step, settings.seed), training.ratings, links


def _choose_steps(training: TrainingSet, settings: InfluenceMFSettings) -> InfluenceMFSettings:
    if (validation := training.validation(settings)) is None:
        return settings
    with stage("Tuning"):
        curve = early_stopped(
            validation.held_out, settings.maxIter, settings.tol, *_descent(validation.rest, settings)
        ).curve
    note("learning_curve", curve)
    return settings.replace(maxIter=len(curve))

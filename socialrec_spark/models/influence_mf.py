"""Trust-influence matrix factorisation: a user's vector is pulled towards those of the people they trust."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from socialrec_spark.blocks.matrix import Block, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.kernels.social import weighted_sums
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.factorisation import FactorSettings, error_on, fit_factors, fold_in, tune_factors
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.models.influence_paper import LogisticPredictor, PaperLoss
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import FactorPredictor, Predictor
from socialrec_spark.models.settings import ModelSettings
from socialrec_spark.models.training import Training
from socialrec_spark.neighbours.borrowing import channelled
from socialrec_spark.neighbours.pearson import similarity_along
from socialrec_spark.progress import note, stage, step
from socialrec_spark.settings import SearchSpace
from socialrec_spark.solvers.als import Prior
from socialrec_spark.solvers.factors import Factors, rmse
from socialrec_spark.solvers.stopping import converge, run_for

_PULLS = 0.5, 1.0  # never 0, or a user without ratings would get nothing from their trustees
_DOUBT = 1.0  # in links of full similarity: a user with few links is pulled only part of the way


class InfluenceMFSettings(FactorSettings, ModelSettings):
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


@storable
@dataclass(frozen=True)
class SocialPredictor(FactorPredictor):
    def fold_in(self, training: Training, settings: InfluenceMFSettings, changed: Blocks[np.ndarray]) -> Predictor:
        return SocialPredictor(
            fold_in(settings.als(training), training.ratings, self.factors, changed, _prior(training, settings))
        )


class InfluenceMFModel(RecommenderModel):
    settings_type = InfluenceMFSettings


class InfluenceMF(Recommender):
    """`InfluenceMF(rank=10).setTrust(trust).fit(ratings)`. docs/methods.md gives the mathematics."""

    name, settings_type, model_type = "influence_mf", InfluenceMFSettings, InfluenceMFModel

    @classmethod
    def choose(cls, training: Training, settings: InfluenceMFSettings) -> InfluenceMFSettings:
        if settings.form == "paper":
            return _choose_steps(
                training, settings.but(socialWeight=0.01) if settings.socialWeight is None else settings
            )
        (chosen, trial), validation = tune_factors(training, settings), settings.validation(training)
        if chosen.socialWeight is not None:
            return chosen
        if trial is None or validation is None:
            return chosen.but(socialWeight=max(_PULLS))

        def error(pull: float) -> float:
            found = error_on(validation)(_pulled(validation.rest, chosen.but(socialWeight=pull), trial.model))
            step("social weight %g: validation RMSE %.4f", pull, found)
            return round(found / trial.model.scale.unit, 6)

        with stage("Tuning"):
            return chosen.but(socialWeight=min(_PULLS, key=error))

    @classmethod
    def train(cls, training: Training, settings: InfluenceMFSettings, start: Any = None) -> Predictor:
        if settings.form == "paper":
            with stage("Factorisation"):
                return run_for(settings.maxIter, _descent(training, settings, start))
        plain = fit_factors(training, settings, start.factors if start else None)
        with stage("Factorisation"):
            return SocialPredictor(_pulled(training, settings, plain))

    @classmethod
    def search_space(cls, settings: InfluenceMFSettings) -> SearchSpace:
        if settings.form == "paper":
            return {"userPenalty": (1e-4, 0.1), "itemPenalty": (1e-4, 0.1), "socialWeight": (1e-4, 1)}
        return settings.search_space() | {"socialWeight": (0.2, 1), "trusterWeight": (0, 2)}

    @classmethod
    def without_trust(cls, settings: InfluenceMFSettings) -> InfluenceMFSettings:
        return settings.but(socialWeight=0.0)


def trust_links(training: Training, settings: InfluenceMFSettings) -> tuple[Matrix, Matrix]:
    """The edges by truster and by trustee, holding `similarity` (S, from 0 to 1) and `share` (Q)."""

    def compute() -> tuple[Matrix, Matrix]:
        shares = training.trust.shares(settings, settings.influenceExponent)
        with stage("Similarity along trust"):
            pearson = similarity_along(training.trust.trustees, training.by_user)
            links = shares.map(
                lambda block, found: block.holding(share=block["weight"], similarity=(found + 1) / 2), pearson
            )
            stored = links.store(sweep=True)
            return stored, stored.transpose().store(now=False)

    return training.once(("trust links", settings.influenceExponent, InfluenceSettings.within(settings)), compute)


def _prior(training: Training, settings: InfluenceMFSettings) -> Prior | None:
    pull, of_trusters = settings.socialWeight, settings.trusterWeight
    if not pull:
        return None
    out, into = trust_links(training, settings)
    # n·Q averages 1 over a user's trustees, so each link counts about as much as its similarity.
    trustees = out.map(
        lambda block: block.holding(weight=block["similarity"] * block["share"] * block.of_rows(block.counts))
    )
    links = channelled(
        [trustees, into.map(lambda block: block.holding(weight=of_trusters * block["similarity"]))]
    ).store(now=False)

    def centres(users: Table, common: np.ndarray) -> Blocks[np.ndarray]:
        def mean(block: Block, linked: np.ndarray) -> np.ndarray:
            sums = weighted_sums(block.indptr, block.indices, block["weight"], linked - common)
            return common + pull * sums / (row_sums(block.indptr, block["weight"]) + _DOUBT)[:, None]

        return links.blocks.map(mean, users.at(links))

    return centres


def _pulled(training: Training, settings: InfluenceMFSettings, plain: Factors) -> Factors:
    return run_for(
        settings.socialIter, settings.als(training).iterate(training.ratings, plain, _prior(training, settings))
    )


def _descent(
    training: Training, settings: InfluenceMFSettings, start: LogisticPredictor | None = None
) -> Iterator[LogisticPredictor]:
    loss = PaperLoss(training.scale, settings.userPenalty, settings.itemPenalty, settings.socialWeight or 0)
    links = trust_links(training, settings) if settings.socialWeight else None
    return loss.descend(training.ratings, links, settings.rank, settings.step, settings.seed, start)


def _choose_steps(training: Training, settings: InfluenceMFSettings) -> InfluenceMFSettings:
    validation = settings.validation(training)
    if validation is None:
        return settings
    with stage("Tuning"):
        models, held_out = _descent(validation.rest, settings), validation.held_out
        curve = converge(
            models, lambda model: rmse(held_out, model.ratings(held_out)), settings.maxIter, settings.tol
        ).curve
    note("learning_curve", curve)
    return settings.but(maxIter=len(curve))

"""`SocialRanker` and `SocialRankerModel`."""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.solvers.factors import Factors
from socialrec_spark.engine.vector_table import Sides
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.models.base.columns import pairs_frame
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings, ServingSettings
from socialrec_spark.models.social_ranker.serving import make_lists, scored_candidates
from socialrec_spark.models.social_ranker.training import Ranker, fit_ranker, fit_scorer, fold_into_ranker
from socialrec_spark.settings import SearchSpace


class SocialRankerModel(RecommenderModel[ModelSettings, Ranker]):
    """A fitted `SocialRanker`, which has the methods of `RecommenderModel` and predicts no ratings.

    `transform` adds the implicit factors' preference for each pair, as MLlib's implicit ALS does: the higher, the
    likelier the user is to choose the item. It is 0 for an unknown id, and is one signal behind a list's `score`.
    """

    settings_type = ModelSettings

    def lists(
        self, audience: Audience, serving: ServingSettings, rating_filter: Factors | None = None
    ) -> Blocks[Columns]:
        return make_lists(self.training, self._served(serving), self.parameters, rating_filter, audience)

    def candidates(
        self, audience: Audience, serving: ServingSettings, rating_filter: Factors | None = None
    ) -> Blocks[Columns]:
        return scored_candidates(self.training, self._served(serving), self.parameters, rating_filter, audience)

    def embeddings(self) -> Sides:
        return self.parameters.users, self.parameters.items

    def ranker_validation(self) -> dict[str, Any] | None:
        return self.parameters.scorer.validation

    def _served(self, serving: ServingSettings) -> ModelSettings:
        return self.settings.replace(**serving.model_dump(exclude_none=True))

    def _predict(self, pairs: Matrix) -> DataFrame:
        def preference(block: Block, users: np.ndarray, items: np.ndarray) -> Columns:
            return {"prediction": dots(block.indptr, block.indices, users, items)}

        return pairs_frame(
            pairs, pairs.blocks.map(preference, self.parameters.users.own, self.parameters.items.at(pairs))
        )

    def _refit_users(self, training: TrainingSet, changed: Flags) -> Ranker:
        return fold_into_ranker(self.parameters_in(training), training, self.settings, changed)

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"ranker": self.parameters}

    def _restore(self, parts: dict[str, Any]) -> None:
        super()._restore(parts)
        self.parameters = parts["ranker"] or fit_ranker(self.training, self.settings, None)  # as format 1 may lack it


class SocialRanker(Recommender[ModelSettings, SocialRankerModel]):
    """Learns recommendation lists from ratings or events, with or without trust.

    Candidates come from implicit ALS (Hu, Koren and Volinsky, 2008), an item ridge, similar users, the trust graph
    and popularity. A logit combines those signals, and boosted trees correct it if they do better on held-out rows.
    A table without a rating column is taken for events; for counts, set `feedback="implicit"`.

    Args:
        **params: Any setting of "Every model" in the manual's settings page, and the column names.

    Examples:
        >>> SocialRanker().setTrust(trust).fit(events).recommend(10)
    """

    name, settings_type, model_type = "social_ranker", ModelSettings, SocialRankerModel
    summary = "Train the list model alone, with or without trust, score it, and write recommendations."
    needs_trust = uses_influence = False
    start_keys, tuning_metric = ("listRank",), "ndcg"

    @classmethod
    def train(
        cls, training: TrainingSet, settings: ModelSettings, start: SocialRankerModel | None = None
    ) -> SocialRankerModel:
        ranker = fit_ranker(training, settings, start.parameters_in(training) if start else None)
        return SocialRankerModel.create(training, settings, ranker, start)

    @classmethod
    def validate(cls, training: TrainingSet, settings: ModelSettings) -> float:
        measured = fit_scorer(training, settings).validation
        return max(measured["ndcg"].values()) if measured else 0.0

    @classmethod
    def without_trust(cls, settings: ModelSettings) -> ModelSettings:
        return settings.replace(listTrust=False)

    @classmethod
    def search_space(cls, settings: ModelSettings) -> SearchSpace:
        sizes: SearchSpace = {"listRank": [32, 64, 128], "listNeighbours": [50, 100, 200]}
        return {"confidence": (2, 80), "listPenalty": (5, 500), **sizes}

    def _fit(self, dataset: DataFrame) -> SocialRankerModel:
        if self.columns.ratingCol == "rating" and "rating" not in dataset.columns and not self.isSet("feedback"):
            return self.copy().setParams(feedback="implicit").fit(dataset)
        return super()._fit(dataset)

"""Publish a final model, and what was asked of it."""

import logging
from functools import partial
from typing import Any

from pydantic import Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.ids import cast_id
from socialrec_spark.evaluation.ratings import score
from socialrec_spark.features.timeline import as_text, timeline_of
from socialrec_spark.features.updating import with_id_types
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.models.base.suggestions.items import similar_items_frame
from socialrec_spark.models.base.suggestions.trustees import suggested_trustees
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.rating import RatingModel
from socialrec_spark.pipeline.churn import add_churn
from socialrec_spark.pipeline.context import Run
from socialrec_spark.progress import note
from socialrec_spark.report.aggregates import discounted_ratings, most_listed
from socialrec_spark.settings import Settings

log = logging.getLogger(__name__)


class ExtraSettings(Settings):
    similarItems: int | None = Field(None, ge=0, le=1000)
    """How many similar items each item gets. By default `top` in a training job, and none in the scoring job."""
    suggestTrustees: int = Field(0, ge=0, le=1000)
    """How many people to suggest that each user trust."""
    embeddings: bool = False
    """Write the ranker's vectors of users and items, for a vector index."""


def publish_answers(run: Run, model: RecommenderModel, for_groups: bool = False) -> None:
    """Predictions for --pairs, and the lists."""
    pairs, serving = run.inputs.pairs, run.request.settings(ServingSettings)
    if isinstance(model, RatingModel) and pairs is not None:
        run.publish("pair_predictions", lambda: model.answer(pairs, _predicted))
    if isinstance(model, KGRModel) and for_groups:
        if model.parameters.report:
            note("frank_wolfe", model.parameters.report)
        if serving.top:
            run.publish("group_recommendations", lambda: model.group_lists(serving.top))
    elif serving.top:
        if isinstance(model, RatingModel):
            model.fitRanker()  # it belongs in the saved model, even if an earlier attempt wrote the lists
        lists = run.publish("recommendations", lambda: model.lists_for(audience_of(run, model), serving))
        note("ranker", model.ranker_validation())
        add_churn(run, lists)
        for name in ("allowed", "blocked"):  # so that the run can say why an item is missing
            if getattr(run.inputs, name) is not None:
                run.publish(name, partial(getattr, run.inputs, name))
        if timeline := timeline_of(model.training):
            note(
                "times",
                {"now": as_text(timeline.now), "period_days": timeline.period / 86_400, "misdated": timeline.misdated},
            )
        if (catalogue := model.vocabulary.catalogue) is not None:
            items = run.publish("items", lambda: with_id_types(catalogue, model.vocabulary.id_types))
            note("most_listed", most_listed(lists, items))


def publish_extras(run: Run, model: RecommenderModel, usual_similar: int) -> None:
    """Similar items, people to trust and embeddings."""
    asked, training, audience = run.request.settings(ExtraSettings), model.training, audience_of(run, model)
    if top := usual_similar if asked.similarItems is None else asked.similarItems:
        run.publish("similar_items", lambda: similar_items_frame(training, model.settings, top, audience))
    if count := asked.suggestTrustees:
        run.publish(
            "suggested_trustees", lambda: suggested_trustees(training, model.settings, count, audience.flags(training))
        )
    if asked.embeddings:
        with run.output.resumable("embeddings") as step:
            if not step.done:
                step.save_table(model.userEmbeddings, "users")
                step.save_table(model.itemEmbeddings, "items")
        run.tables |= {f"embeddings/{side}": step.table(side) for side in ("users", "items")}


def publish_discounts(run: Run, model: RecommenderModel) -> None:
    """Which accounts were discounted, and in the run's record what that took from the items."""
    training = model.training
    if not (training.reputation and model.settings.useReputation):
        return
    found: dict[str, Any] = {"share": 0.0, "ratings": 0, "accounts": 0, "items": []}
    if training.ratings.counted:
        users = run.publish("discounted_users", model.discountedUsers)
        found = {"accounts": users.count()} | discounted_ratings(training)
        log.warning(
            "%s accounts with little reputation agree suspiciously. Their ratings, %.2f%% of all, are discounted.",
            f"{found['accounts']:,}",
            100 * found["share"],
        )
    note("discounted", found)


def publish_model(run: Run, model: RecommenderModel) -> None:
    with run.output.resumable("model") as step:
        if not step.done:
            model.write().session(run.spark).save(str(step.folder))


def audience_of(run: Run, model: RecommenderModel) -> Audience:
    """Those named by --users, or else everyone in any input."""
    inputs, index, users = run.inputs, model.vocabulary.users, run.inputs.users
    if users is None and inputs.test is not None:
        known = index.frame.select(cast_id(F.col("id"), index.type, inputs.test.schema["user"].dataType))
        users = known.union(inputs.test.select("user"))
    return Audience.of(users, inputs.allowed, inputs.blocked)


def _predicted(model: RatingModel, pairs: DataFrame) -> DataFrame:
    return score(model.training, pairs, model, {}).drop("_user_ratings", "_item_ratings")

"""A training job: score a method on held-out ratings beside its baselines, then train it on everything."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import pandas as pd
import tomli_w
from pyspark.sql import DataFrame

from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.splits import SplitSettings, split
from socialrec_spark.evaluation.tuning import TuningSettings, fit_tuned
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.graph.trust_graph import TrustGraph, influence_under_way
from socialrec_spark.features.preparing import index, pack_graph, pack_training_set
from socialrec_spark.features.reputation.discounting import discounted
from socialrec_spark.features.reputation.trust_rank import reputation_frame
from socialrec_spark.features.updating import carried_influence
from socialrec_spark.io.output import Step
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.registry import METHODS
from socialrec_spark.models.social_ranker.training import fit_ranker
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.outputs import (
    ExtraSettings,
    publish_answers,
    publish_discounts,
    publish_extras,
    publish_model,
)
from socialrec_spark.pipeline.scoring import publish_scores, score_fold
from socialrec_spark.pipeline.warm_start import starting_model
from socialrec_spark.progress import journal_notes, note, phase, stage
from socialrec_spark.report.aggregates import degree_distributions


def train(run: Run) -> None:
    inputs, trials = run.inputs, run.request.settings(TuningSettings).trials
    method, settings = _method_and_settings(run)
    alone = method.without_trust(settings).replace(listTrust=False)
    earlier = starting_model(run, method, settings)
    # An earlier model may have seen the rows that a fold holds out, though not those of --test.
    start = earlier if inputs.test is not None else None

    phase("Indexing", 0.2)
    vocabulary = index(inputs, settings)
    graph = pack_graph(vocabulary, inputs.trust, durable=True)
    with _ranking_users(run, graph, settings, earlier) as ranks:
        model, steps = None, []
        for fold in (folds := split(inputs, run.request.settings(SplitSettings))):
            phase(f"Training and scoring, fold {fold.number + 1} of {len(folds)}", 0.3 + 0.4 * fold.number / len(folds))
            with run.output.resumable(f"fold-{fold.number}", publish=False) as step:
                if not step.done:
                    model = None  # frees the last fold's caches
                    training = discounted(fold.training_set(vocabulary, graph, settings), settings)
                    if method.uses_influence and settings.top and start is None:
                        fit_ranker(training, settings, None)  # first, as it need not wait for PageRank
                    model = fit_tuned(method, training, settings, trials, start)
                    step.save_value(model.settings.model_dump(mode="json"), "settings")
                    step.save_value(journal_notes(), "notes")
                    score_fold(run, step, fold, model, twin=fit_tuned(method, training, alone, trials))
                    del training
            steps.append(step)
    publish_scores(run, steps)
    chosen = _publish_choices(run, steps[-1], settings)

    if model is None or inputs.test is None:
        phase("Training on all ratings", 0.7)
        model = None
        everything = discounted(
            pack_training_set(vocabulary, cast(DataFrame, inputs.ratings), graph, settings), settings
        )
        model = method.train(everything, method.inherit_settings(settings, earlier) if earlier else chosen, earlier)
    phase("Writing the results", 0.8)
    with stage("Writing"):
        note("degrees", degree_distributions(model.training))
        if ranks:
            run.publish("influence", lambda: ranks[0].table().join(reputation_frame(model.training), "user"))
        for name, table in model.tables().items():
            run.publish(name, table)
        publish_discounts(run, model)
        publish_answers(run, model, for_groups=isinstance(model, KGRModel))
        if not isinstance(model, KGRModel):
            publish_extras(run, model, usual_similar=settings.top)
        publish_model(run, model)


def _method_and_settings(run: Run) -> tuple[type[Recommender], ModelSettings]:
    method, inputs = METHODS[run.request.method], run.inputs
    settings = run.request.settings(method.settings_type)
    has_links = inputs.trust is not None or inputs.groups is not None
    if method.needs_trust and not has_links and settings != method.without_trust(settings):
        raise InputError("--trust is missing: this method needs to know who trusts whom.")
    if inputs.pairs is not None and settings.feedback == "implicit":
        raise InputError("--pairs asks for predicted ratings, and implicit feedback has none.")
    if run.request.settings(ExtraSettings).suggestTrustees and inputs.trust is None:
        raise InputError("suggestTrustees needs --trust.")
    note("model", method.name)
    return method.for_feedback(settings), settings


@contextmanager
def _ranking_users(
    run: Run, graph: TrustGraph | None, settings: InfluenceSettings, earlier: RecommenderModel | None
) -> Iterator[list[Step]]:
    """Compute PageRank meanwhile. It depends on trust alone, so every fold that sees the whole graph shares it.

    Once the block has ended, the list holds the step that keeps the ranks, if the method has any.
    """
    kept: list[Step] = []
    if not (graph and METHODS[run.request.method].uses_influence):
        yield kept
        return

    def compute() -> VectorTable:
        with stage("PageRank"), ExitStack() as caches:
            if earlier:
                graph.earlier_ranks = carried_influence(earlier.training, graph.vocabulary, settings)
            with run.output.resumable("pagerank", publish=False) as step:
                if not step.done:
                    step.save_table(graph.ranks(settings, caches))
            kept.append(step)
            return graph.table_of(step.table())

    with influence_under_way(graph, settings, compute):
        yield kept


def _publish_choices(run: Run, step: Step, given: ModelSettings) -> ModelSettings:
    """The settings that the fold's model settled, and what it noted on the way, which its twin has since replaced."""
    chosen, notes = given.parse(given.model_dump() | step.value("settings")), step.value("notes")
    for key, value in notes.items():
        note(key, value)
    note("chosen", {key: value for key, value in chosen if value != getattr(given, key)})
    if "trials" in notes:
        trials = pd.DataFrame(notes["trials"])
        schema = "trial int, metric string, value double, settings string"
        run.publish_small("trials", trials.assign(settings=trials.settings.map(json.dumps)), schema)
        run.output.text("best.toml", tomli_w.dumps(chosen.model_dump(exclude_defaults=True)))
    return chosen

"""A training job: score a method on held-out ratings beside its baselines, then train it on everything."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import tomli_w

from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.folds import SplitSettings, folds
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.preparing import prepare
from socialrec_spark.progress import note, stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product
from socialrec_spark.run.report.aggregates import degree_distributions
from socialrec_spark.run.warm_start import starting_model


def train_and_evaluate(method: type[Recommender], kinds: Sequence[type[Product]], run: Run) -> None:
    inputs, output = run.inputs, run.output
    settings: Any = run.request.settings(method.settings_type)
    if inputs.trust is None and inputs.groups is None and settings != method.without_trust(settings):
        raise InputError("--trust is missing: this method needs to know who trusts whom.")
    run.outcome.model = method.name
    products = [product for kind in kinds if (product := kind(run)).wanted]
    earlier = starting_model(run, method, settings)
    everything = prepare(inputs, settings, partial(run.publish, "influence"))
    if everything.network and method.uses_influence:
        everything.network.influence(settings)

    for fold in folds(inputs, everything, run.request.settings(SplitSettings)):
        # An earlier model may have seen the rows that a fold holds out.
        start = earlier if fold.training is everything else None
        fitting = Fitting(method, fold.training, settings, run, str(fold.number), start)
        run.outcome.chosen = fitting.chosen
        for product in products:
            product.score(fold, fitting)
    for key, value in fitting.notes.items():  # the twin has since noted its own
        note(key, value)
    if "trials" in fitting.notes:
        _publish_trials(run, fitting)
    with stage("Evaluation"):
        run.outcome.metrics = pd.concat([product.metrics() for product in products]) if products else None

    if fitting.training is not everything:
        given = settings if earlier else fitting.settings
        del fold, fitting  # frees their caches
        fitting = Fitting(method, everything, given, run, "all", earlier, settled=earlier is None)
    with stage("Writing"):
        note("degrees", degree_distributions(everything))
        tables = method.tables(everything, fitting.settings) if settings.feedback == "explicit" else {}
        for name, table in tables.items():
            run.publish(name, table)
        for product in products:
            product.publish(fitting.model)
        output.stage("model", lambda path: fitting.model.write().session(run.spark).save(path))


def _publish_trials(run: Run, fitting: Fitting) -> None:
    trials = pd.DataFrame(fitting.notes["trials"])
    run.publish_small(
        "trials",
        trials.assign(settings=trials.settings.map(json.dumps)),
        "trial int, metric string, value double, settings string",
    )
    run.output.text("best.toml", tomli_w.dumps(fitting.settings.model_dump(exclude_defaults=True)))

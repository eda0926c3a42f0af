"""A training job: score a method on held-out ratings beside its baselines, then train it on everything."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.folds import SplitSettings, folds
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.preparing import prepare
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting
from socialrec_spark.run.products.base import Product


def train_and_evaluate(method: type[Recommender], kinds: Sequence[type[Product]], run: Run) -> None:
    inputs, output, settings = run.inputs, run.output, run.request.settings(method.settings_type)
    if inputs.trust is None and inputs.groups is None and settings != method.without_trust(settings):
        raise InputError("--trust is missing: this method needs to know who trusts whom.")
    run.outcome.model = method.name
    products = [product for kind in kinds if (product := kind(run)).wanted]
    everything = prepare(inputs, settings, partial(run.publish, "influence"))
    if everything.network:
        everything.network.influence(settings)

    for fold in folds(inputs, everything, run.request.settings(SplitSettings)):
        # An earlier model may have seen the rows that a fold holds out.
        start = run.model if fold.training is everything else None
        fitting = Fitting(method, fold.training, settings, output, str(fold.number), start)
        run.outcome.chosen = fitting.chosen
        for product in products:
            product.score(fold, fitting)
    with stage("Evaluation"):
        run.outcome.metrics = pd.concat([product.metrics() for product in products]) if products else None

    if fitting.training is not everything:
        given = settings if run.model else fitting.settings
        del fold, fitting  # frees their caches
        fitting = Fitting(method, everything, given, output, "all", run.model, settled=run.model is None)
    with stage("Writing"):
        for name, table in method.tables(everything, fitting.settings).items():
            run.publish(name, table)
        for product in products:
            product.publish(fitting.model)
        output.stage("model", lambda path: fitting.model.write().session(run.spark).save(path))

"""A training job: score a method on held-out ratings beside its baselines, then train it on everything."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.folds import Fold, SplitSettings, folds
from socialrec_spark.evaluation.ratings import rating_metrics, score
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.method import Recommender
from socialrec_spark.models.predictor import FactorPredictor, MeanPredictor, Trained
from socialrec_spark.models.preparing import prepare
from socialrec_spark.progress import stage
from socialrec_spark.run.context import Outcome, Run
from socialrec_spark.run.fitting import Fitting

_BASELINES = "no_trust", "biases", "mean"


def train_and_evaluate(method: type[Recommender], run: Run) -> Outcome:
    inputs, output, settings = run.inputs, run.output, run.request.settings(method.settings_type)
    if inputs.trust is None and inputs.groups is None and settings != method.without_trust(settings):
        raise InputError("--trust is missing: this method needs to know who trusts whom.")
    outcome = Outcome(method.name)
    everything = prepare(inputs, settings, partial(_publish, run, outcome, "influence"))
    if everything.network:
        everything.network.influence(settings)

    scored = []
    for fold in folds(inputs, everything, run.request.settings(SplitSettings)):
        # An earlier model may have seen the rows that a fold holds out.
        start = run.model if fold.training is everything else None
        fitting = Fitting(method, fold.training, settings, output, str(fold.number), start)
        outcome.chosen = fitting.chosen
        scored.append(output.table(f"scored-{fold.number}", partial(_score, fold, fitting), publish=False))
    outcome.metrics = _evaluate(run, outcome, union(scored))

    if fitting.training is not everything:
        given = settings if run.model else fitting.settings
        del fold, fitting  # frees their caches
        fitting = Fitting(method, everything, given, output, "all", run.model, settled=run.model is None)
    with stage("Writing"):
        for name, table in method.tables(everything, fitting.settings).items():
            _publish(run, outcome, name, table)
        if (pairs := inputs.pairs) is not None:
            _publish(run, outcome, "pair_predictions", lambda: public(score(everything, pairs, fitting.trained, {})))
        output.stage("model", lambda path: fitting.model.write().session(run.spark).save(path))
    return outcome


def _publish(run: Run, outcome: Outcome, name: str, compute: Callable[[], DataFrame]) -> DataFrame:
    outcome.tables[name] = run.output.table(name, compute)
    return outcome.tables[name]


def _score(fold: Fold, fitting: Fitting) -> DataFrame:
    baselines = fitting.twin.trained, Trained(FactorPredictor(fit_biases(fold.training))), Trained(MeanPredictor())
    rows = fold.held_out.select("user", "item", "rating", F.lit(fold.number).alias("fold"))
    return score(fold.training, rows, fitting.trained, dict(zip(_BASELINES, baselines, strict=True)))


def _evaluate(run: Run, outcome: Outcome, scored: DataFrame) -> pd.DataFrame:
    with stage("Evaluation"):
        first = ["user", "item", "rating", "prediction", "fold", "basis"]
        rest = [name for name in public(scored).columns if name not in (*first, *_BASELINES)]
        _publish(run, outcome, "predictions", lambda: scored.select(*first, *rest))
        return rating_metrics(scored, {str(outcome.model): "prediction"} | {name: name for name in _BASELINES})


def public(frame: DataFrame) -> DataFrame:
    return frame.select(*(name for name in frame.columns if not name.startswith("_")))

"""Whether a training job goes on from an earlier model. The answer goes into run.json as `start`."""

import logging

from socialrec_spark.errors import InputError
from socialrec_spark.evaluation.tuning import TuningSettings
from socialrec_spark.models.base.estimator import Recommender
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.registry import load_model
from socialrec_spark.pipeline.context import Run
from socialrec_spark.progress import note, step

log = logging.getLogger(__name__)


def starting_model(run: Run, method: type[Recommender], settings: ModelSettings) -> RecommenderModel | None:
    model = _model_or_reason(run, method, settings)
    if isinstance(model, str):
        (log.info if run.request.model else step)("Starting cold: %s", model)
        note("start", {"kind": "cold", "reason": model})
        return None
    log.info("Starting warm, from %s", run.model_folder)
    note("start", {"kind": "warm", "model": str(run.model_folder)})
    return model


def _model_or_reason(run: Run, method: type[Recommender], settings: ModelSettings) -> RecommenderModel | str:
    if run.request.model is None:
        return "no --model was given"
    method.require_start(settings, None)
    if run.model_folder is None:
        return "the series has no earlier run"
    try:
        model = load_model(run.spark, run.model_folder)
        method.require_start(settings, model)
    except InputError as error:
        if not run.follows_series:
            raise
        return str(error)  # a change of settings must not stop a schedule
    if run.request.settings(TuningSettings).trials:
        return "trials choose the settings afresh"
    if (test := run.inputs.test) is not None:
        if seen := model.training.count_rated(test):
            return f"the earlier model trained on {seen:,} of the test rows"
        if model.inherits_other_ratings:
            return "the earlier model started from one that may have trained on the test rows"
    return model

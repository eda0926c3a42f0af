"""A run can be followed: the solver is a few plain calls away, and no attribute hides a Spark job."""

import inspect
import logging
import traceback

import pytest
from support import ROOT

from socialrec_spark import TrustWMFModel, new_run


@pytest.mark.slow
def test_the_solvers_loop_is_five_calls_from_the_job(spark, sample, tmp_path):
    paths = set()

    class Watcher(logging.Handler):
        def emit(self, record):
            names = [frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None)][::-1]
            if record.getMessage().lstrip().startswith("iteration") and "fit_tuned" in names:
                paths.add(tuple(names[names.index("train") + 1 : names.index("step")]))

    logger, watcher = logging.getLogger("socialrec_spark.progress"), Watcher()
    logger.setLevel(logging.INFO)
    logger.addHandler(watcher)
    try:
        settings = {
            "maxIter": 1,
            "pagerankRounds": 1,
            "factorPenalty": 9,
            "pseudoStrength": 0,
            "top": 0,
            "report": False,
        }
        new_run(spark, "trust-wmf", tmp_path / "run", settings, **sample.save(tmp_path))
    finally:
        logger.removeHandler(watcher)
    assert {path[-1] for path in paths} == {"early_stopped", "run_for"}
    assert all(len(path) <= 5 and "<locals>" not in "".join(path) for path in paths), paths


def test_no_property_starts_a_spark_job(spark):
    model = TrustWMFModel.load(str(ROOT / "tests/formats/format_1/models/trust_wmf"))
    training, context = model.training, spark.sparkContext
    owners = (
        model,
        training,
        training.graph,
        training.by_user,
        model.vocabulary,
        model.vocabulary.users,
        model.parameters.users,
    )
    context.setJobGroup("properties", "")
    try:
        read = [
            getattr(owner, name)
            for owner in owners
            for name, _ in inspect.getmembers(type(owner), inspect.isdatadescriptor)
        ]
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    assert len(read) > 10 and context.statusTracker().getJobIdsForGroup("properties") == []

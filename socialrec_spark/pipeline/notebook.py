"""What the command line does, as functions for a notebook."""

import tempfile
from collections.abc import Mapping
from typing import Any

from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.data.inputs import load_inputs
from socialrec_spark.data.sources import InputSettings, Sources
from socialrec_spark.errors import InputError
from socialrec_spark.pipeline.execute import execute
from socialrec_spark.pipeline.jobs import JOBS, request_for
from socialrec_spark.report.run_view import RunView, open_run
from socialrec_spark.sample import Sample
from socialrec_spark.settings import refuse_unknown
from socialrec_spark.spark.session import require_classic


def read_inputs(
    spark: SparkSession,
    ratings: str | None = None,
    trust: str | None = None,
    scratch: str | None = None,
    **settings: Any,
) -> tuple[DataFrame | None, DataFrame | None]:
    """Read and clean ratings and trust as a job does.

    Args:
        spark: A classic session.
        ratings: A file, folder, glob or table. With neither input, the generated sample is given.
        trust: Likewise.
        scratch: Where archives and MATLAB files are converted. On a cluster it must be a shared folder.
        **settings: Any setting of "Inputs" in the manual's settings page.

    Returns:
        `user, item, rating` and `truster, trustee, strength`, each with `time` if it has one, or None if not asked for.
    """
    require_classic(spark)
    if ratings is None and trust is None:
        return Sample().tables(spark)
    scratch = scratch or "file://" + tempfile.mkdtemp(dir=SparkFiles.getRootDirectory())  # which Spark removes
    inputs = load_inputs(spark, _sources(ratings=ratings, trust=trust), InputSettings.parse(settings), scratch)
    return inputs.ratings, inputs.trust


def new_run(
    spark: SparkSession,
    job: str,
    output: str,
    settings: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    **inputs: str | None,
) -> RunView:
    """Run a job in this session, and open its result.

    Args:
        spark: A classic session.
        job: Its name on the command line, such as "trust-wmf".
        output: The run's folder.
        settings: What `--set` would give.
        overwrite: Replace a finished run that had other inputs or settings.
        **inputs: Paths, named as the job's options are: `ratings`, `trust`, `test`, `model` and so on.

    Returns:
        The finished run.
    """
    require_classic(spark)
    if job not in JOBS:
        raise InputError(f"There is no job {job!r}. Choose from {', '.join(JOBS)}.")
    kind, model = JOBS[job], inputs.pop("model", None)
    if kind.needs_model and model is None:
        raise InputError(f"{job} needs a model.")
    refuse_unknown(inputs, kind.inputs)
    execute(request_for(job, _sources(**inputs), dict(settings or {}), str(output), model=model, overwrite=overwrite))
    return open_run(spark, output)


def _sources(**paths: str | None) -> Sources:
    return Sources(**{name: str(path) for name, path in paths.items() if path is not None})

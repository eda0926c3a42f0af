"""What the command line does, as functions for a notebook."""

import tempfile
from collections.abc import Mapping
from typing import Any

from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.blocks.space import require_classic
from socialrec_spark.data.inputs import InputSettings, Sources, load_inputs
from socialrec_spark.errors import InputError
from socialrec_spark.run.execute import execute
from socialrec_spark.run.exploring import RunView, open_run
from socialrec_spark.run.jobs import JOBS, request_for
from socialrec_spark.sample import Sample
from socialrec_spark.settings import refuse_unknown


def read_inputs(
    spark: SparkSession,
    ratings: str | None = None,
    trust: str | None = None,
    scratch: str | None = None,
    **settings: Any,
) -> tuple[DataFrame | None, DataFrame | None]:
    """Ratings and trust, read and cleaned as a job does it. With no paths, the generated sample.

    Archives and MATLAB files are converted under `scratch`, which on a cluster must be a shared folder.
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
    """Run a job such as "trust-wmf" in this session, and open its result. `inputs` are named as its options are.

    `overwrite` replaces a finished run that had other inputs or settings.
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

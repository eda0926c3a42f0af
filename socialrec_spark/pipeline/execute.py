"""What every job does around its own work: read, take the lease, record, gate and publish."""

import json
import logging
import platform
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from pyspark.sql import SparkSession

from socialrec_spark.data.inputs import Inputs, from_frames, load_inputs
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.resources import collect_garbage
from socialrec_spark.errors import GateError, InputError
from socialrec_spark.evaluation.ratings import SCHEMA as METRICS_SCHEMA
from socialrec_spark.features.preparing import index
from socialrec_spark.io.output import Output, open_output, resolve_run
from socialrec_spark.io.publishing.series import MODEL
from socialrec_spark.io.storage import Location, require_shared
from socialrec_spark.models.base.model import RecommenderModel
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.persistence.saved_folder import FORMAT_VERSION
from socialrec_spark.models.registry import load_model
from socialrec_spark.pipeline.context import Run
from socialrec_spark.pipeline.fingerprints import Listing
from socialrec_spark.pipeline.gates import failed_gates, shrunken_inputs
from socialrec_spark.pipeline.jobs import JOBS
from socialrec_spark.pipeline.request import JobSettings, OperationSettings, Request
from socialrec_spark.progress import Journal, in_notebook, journal, phase, progress_bar, stage
from socialrec_spark.redaction import redact_record, remember_secrets
from socialrec_spark.report.aggregates import sample_lists, summarise
from socialrec_spark.report.page import render
from socialrec_spark.report.summary import headline, print_summary
from socialrec_spark.sample import Sample
from socialrec_spark.spark.session import checkpoints_in, job_session, on_terminal, suited_to_input

log = logging.getLogger(__name__)


def execute(request: Request) -> None:
    started, operation = time.time(), request.settings(OperationSettings)
    with journal() as kept, ExitStack() as session:
        phase("Starting Spark", 0)
        with stage("Starting Spark"):
            spark = job_session(request.job)
        session.enter_context(progress_bar(operation.logFormat == "text" and (in_notebook() or on_terminal())))
        collect_garbage()
        remember_secrets(dict(spark.sparkContext.getConf().getAll()))
        follows_series = _follows_series(spark, request)
        model_folder = None if follows_series else _model_folder(spark, request)
        listing = Listing.build(spark, request.sources.given() | ({"model": str(model_folder)} if model_folder else {}))
        session.enter_context(suited_to_input(spark, listing.size))
        if request.check:
            return _check(spark, request, kept)
        fingerprints = listing.fingerprints(request.settings(JobSettings)) | (
            {"model": "series"} if follows_series else {}
        )
        sibling = model_folder if model_folder and _in_series(spark, request, model_folder) else None
        with open_output(
            spark,
            request.output,
            run_id=request.run_id,
            overwrite=request.overwrite,
            identity=request.identity(fingerprints),
            inputs=[path for path in listing.paths if path != str(sibling)],
            settings=operation,
            follows_series=follows_series,
        ) as output:
            if output.already_done:
                return log.info("%s already holds the result for these inputs and settings.", output.folder)
            require_shared(spark, output.scratch)
            model_folder = output.earlier(MODEL) if follows_series else model_folder
            with checkpoints_in(spark, str(output.scratch / "checkpoints")):
                model = load_model(spark, model_folder) if model_folder and JOBS[request.job].needs_model else None
                inputs = _read(spark, request, output.scratch, model, partial(_refuse_collapse, request, output))
                run = Run(spark, request, inputs, output, model, model_folder, follows_series)
                try:
                    if (rejected := inputs.rejected) is not None:
                        with output.resumable("rejected") as step:
                            if not step.done:
                                step.save_table(rejected)
                    JOBS[request.job].work(run)
                    if len(run.metrics):
                        run.publish_small("metrics", run.metrics, METRICS_SCHEMA)
                finally:
                    run.inputs.release()
            require_shared(spark, output.scratch)  # executors may have joined since
            record = _record(run, kept, fingerprints, started)
            _conclude(run, record, operation)
    print_summary(record, run.metrics, str(output.folder), operation.logFormat)


def _conclude(run: Run, record: dict[str, Any], operation: OperationSettings) -> None:
    phase("Publishing", 0.97)
    record["failed_gates"] = failures = failed_gates(operation, record, run.output.previous())
    if run.request.settings(JobSettings).report:
        started = time.time()
        if "recommendations" in run.tables:
            record["sample_lists"] = sample_lists(run.tables, run.request.settings(JobSettings).reportUsers)
        record["aggregates"] = summarise(run.tables, run.inputs.summary.get("scale"))
        run.output.text("report.html", render(redact_record(record), run.metrics))
        record["seconds"]["Report"] = spent = round(time.time() - started, 2)
        record["total_seconds"] = round(record["total_seconds"] + spent, 2)
    if failures:
        raise GateError(f"{' '.join(failures)} Nothing is published; the metrics are in {run.output.withhold(record)}.")
    run.output.publish(record)


def _refuse_collapse(request: Request, output: Output, summary: dict[str, Any]) -> None:
    """Before training, which a collapsed input might not survive."""
    settings, previous = request.settings(OperationSettings), output.previous()
    # A scoring job's inputs are only what is new, which comes and goes.
    if JOBS[request.job].needs_model and "maxInputShrink" not in settings.model_fields_set:
        return
    record = {"format": FORMAT_VERSION, "job": request.job, "settings": request.resolved(), "inputs": summary}
    if failures := shrunken_inputs(settings, record, previous):
        shown = output.withhold(record | {"failed_gates": failures})
        raise GateError(f"{' '.join(failures)} Nothing is published; the counts are in {shown}.")


def _follows_series(spark: SparkSession, request: Request) -> bool:
    """Whether a training job is to start from the run before it, in the series that it writes to."""
    if request.model is None or request.run_id is None or JOBS[request.job].needs_model:
        return False
    model, series = Location(spark, request.model), Location(spark, request.output)
    return model.same_as(series) or model.same_as(series / MODEL)


def _in_series(spark: SparkSession, request: Request, model: Location) -> bool:
    """Whether a training job starts from another run of its series, which it leaves as it is."""
    trains = request.run_id not in (None, model.parent.name) and not JOBS[request.job].needs_model
    return trains and model.parent.parent.same_as(Location(spark, request.output))


def _model_folder(spark: SparkSession, request: Request) -> Location | None:
    if request.model is None:
        return None
    given = Location(spark, request.model)
    if (given / "model.json").exists() and not (given.parent / "run.json").exists():  # saved from Python
        return given
    found = resolve_run(spark, request.model)
    return found if (found / "model.json").exists() else found / "model"


def _read(
    spark: SparkSession,
    request: Request,
    scratch: Location,
    model: RecommenderModel | None,
    on_counted: Callable[[dict[str, Any]], None] | None = None,
) -> Inputs:
    settings, sources, scores_only = request.settings(JobSettings), request.sources, JOBS[request.job].needs_model
    phase("Reading the inputs", 0.05)
    with stage("Reading"):
        if model:  # new rows mean what the model's own did
            settings = settings.replace(
                **CleaningSettings.subset(model.settings).model_dump(exclude=settings.model_fields_set)
            )
        if not sources.given() and not scores_only:
            log.info("No inputs were given, so this run uses a generated sample.")
            inputs = from_frames(*Sample().tables(spark), settings)
        elif sources.ratings is None and not scores_only:
            raise InputError("--ratings is missing. Give no inputs at all to try a generated sample.")
        else:
            like = model.vocabulary.id_frames() if model else {}
            inputs = load_inputs(spark, sources, settings, str(scratch), like, on_counted)
    return inputs


def _check(spark: SparkSession, request: Request, kept: Journal) -> None:
    scratch = Location(spark, request.output).parent / f".socialrec-check-{uuid.uuid4().hex}"
    try:
        inputs = _read(spark, request, scratch, None)
        if inputs.ratings is not None:
            group = request.groups[0]
            index(inputs, request.settings(group if issubclass(group, ModelSettings) else ModelSettings))
    finally:
        scratch.delete()
    print(json.dumps(redact_record(inputs.summary | kept.notes), indent=2, ensure_ascii=False))


def _record(run: Run, kept: Journal, fingerprints: dict[str, str], started: float) -> dict[str, Any]:
    packages = "socialrec-spark", "graphframes-py", "numba", "numpy", "pyarrow"
    return {
        "format": FORMAT_VERSION,
        "job": run.request.job,
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "versions": {name: version(name) for name in packages}
        | {"spark": run.spark.version, "python": platform.python_version()},
        "generated_sample": not run.request.sources.given() and run.request.model is None,
        "settings": run.request.resolved(),
        "chosen": {},
        "inputs": run.inputs.summary,
        "tables": sorted(run.tables),
        "fingerprints": fingerprints,
        "headline": headline(run.metrics, kept.notes["model"]),
        **kept.notes,
        "resumed": run.output.resumed,
        "seconds": {name: round(spent, 2) for name, spent in kept.seconds.items()},
        "total_seconds": round(time.time() - started, 2),
    }

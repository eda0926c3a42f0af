"""A job's output: resumable stages, published whole or not at all. docs/scheduling.md gives the rules."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from py4j.protocol import Py4JError
from pydantic import Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from socialrec_spark.errors import InputError
from socialrec_spark.io.publishing.destination import Destination
from socialrec_spark.io.publishing.folder import RECORD, SUCCESS, RunFolder
from socialrec_spark.io.publishing.lease import Lease
from socialrec_spark.io.publishing.series import MODEL, Series
from socialrec_spark.io.publishing.stages import Stage, Stages
from socialrec_spark.io.storage import Location, StorageError, storage_failure
from socialrec_spark.redaction import redact, redact_record
from socialrec_spark.settings import Settings

log = logging.getLogger(__name__)


class OutputSettings(Settings):
    keepRuns: int | None = Field(None, ge=1)
    """With `--run-id`, how many of the newest finished runs to keep. Unset, all are kept."""
    leaseSeconds: float = Field(300, ge=1)
    """How long a run may go without a heartbeat before another may take over its output."""


@dataclass(frozen=True)
class Step:
    """What one resumable step keeps: a folder, tables in it, and small values."""

    spark: SparkSession
    folder: Location
    results: dict[str, str]
    done: bool

    def save_table(self, table: DataFrame, name: str = "") -> None:
        """Without a name, the table is the folder itself."""
        table.write.parquet(str(self.folder / name))
        self.results[name] = table.schema.json()

    def table(self, name: str = "") -> DataFrame:
        return self.spark.read.schema(StructType.fromJson(self.value(name))).parquet((self.folder / name).pattern)

    def save_value(self, value: Any, name: str) -> None:
        self.results[name] = json.dumps(value)

    def value(self, name: str) -> Any:
        return json.loads(self.results[name])


class Output:
    """Stages are written aside, and move into `folder` at `publish`. Read what they return before then."""

    def __init__(self, spark: SparkSession, destination: Destination, stages: Stages | None) -> None:
        self.folder = destination.run.location
        self.already_done = stages is None
        self._spark = spark
        self._destination = destination
        self._open_stages = stages
        self._published: dict[str, Stage] = {}
        self._shown_if_withheld = {"metrics"}

    @property
    def scratch(self) -> Location:
        """A folder that a retry finds as this run left it, and that is gone after publishing."""
        return self._stages.scratch

    @property
    def resumed(self) -> list[str]:
        """The stages so far that an earlier attempt had finished."""
        return self._stages.resumed

    @contextmanager
    def resumable(self, name: str, publish: bool = True) -> Iterator[Step]:
        """The one way to resume. Do the work inside the block, unless the step is `done` by an earlier attempt."""
        earlier = self._stages.finished(name)
        with nullcontext(earlier) if earlier else self._stages.writing(name) as stage:
            yield Step(self._spark, self._stages.location(stage), stage.results, done=earlier is not None)
        if publish:
            self._published[name] = stage

    def text(self, name: str, text: str) -> None:
        self._add_file(name, redact(text))

    def previous(self) -> dict[str, Any] | None:
        """The record of the last good run before this one, passing over any that has been damaged."""
        for run in self._destination.earlier_runs():
            if (run.location / RECORD).exists():
                with suppress(json.JSONDecodeError):
                    return json.loads((run.location / RECORD).read_text())
        return None

    def earlier(self, part: str) -> Location | None:
        """That part of the last good run before this one, other than one that it overwrites."""
        runs = (run.location for run in self._destination.earlier_runs())
        return next((run / part for run in runs if run != self.folder), None)

    def publish(self, record: dict[str, Any]) -> None:
        self._add_record(record)
        self._destination.publish(list(self._published.values()))

    def withhold(self, record: dict[str, Any]) -> Location:
        """Show the metrics, the texts and the record but publish nothing. Returns the folder that holds them."""
        self._add_record(record)
        return self._destination.withhold(
            [stage for name, stage in self._published.items() if name in self._shown_if_withheld]
        )

    def _add_record(self, record: dict[str, Any]) -> None:
        self._add_file(RECORD, json.dumps(redact_record(record), indent=2, allow_nan=False) + "\n")

    def _add_file(self, name: str, text: str) -> None:
        with self._stages.writing(name) as stage:
            self._stages.location(stage).write_text(text)
        self._published[name] = stage
        self._shown_if_withheld.add(name)

    @property
    def _stages(self) -> Stages:
        if self._open_stages is None:
            raise RuntimeError(f"{self.folder} is finished: see `already_done` before writing to it")
        return self._open_stages


@contextmanager
def open_output(
    spark: SparkSession,
    output: str,
    *,
    run_id: str | None,
    overwrite: bool,
    identity: str,
    inputs: list[str],
    settings: OutputSettings,
    follows_series: bool = False,
) -> Iterator[Output]:
    """Lease `output` for the run that `identity`, a hash of its inputs and settings, stands for.

    A run that `follows_series` starts from the one before it, so it resumes only while that stays the same.
    """
    if settings.keepRuns and run_id is None:
        raise InputError("keepRuns needs --run-id: without it the output holds a single run.")
    root = Location(spark, output)
    _refuse_overlap(spark, root, inputs)
    lease = Lease(spark, root, settings.leaseSeconds)
    destination = Destination(root, run_id, identity, lease, settings.keepRuns)
    if destination.is_settled():
        yield Output(spark, destination, None)
        return
    stages = None
    try:
        lease.acquire()
        if destination.prepare(overwrite):
            start = Output(spark, destination, None).earlier(MODEL) if follows_series else ""
            stages = Stages(destination.run.work, f"{identity}{start}", lease)
        yield Output(spark, destination, stages)
    except Exception as error:
        if failure := storage_failure(error):
            raise failure from error
        if stages and not isinstance(error, StorageError):
            # A run that took over deletes this one's files, and Spark's complaint about that would mislead.
            with suppress(StorageError, Py4JError, OSError):
                lease.check()
                if isinstance(error, InputError):  # The same command would fail again: nothing to resume.
                    destination.discard_work()
        raise
    finally:
        with suppress(Exception):  # The store or the JVM may be gone. The lease then lapses.
            lease.release()
            destination.remove_empty_folders()


def _refuse_overlap(spark: SparkSession, root: Location, inputs: list[str]) -> None:
    for path in inputs:
        scheme = re.match(r"([A-Za-z][A-Za-z0-9+.-]*):", path)
        if (not scheme or scheme[1] == root.scheme) and root.overlaps(Location(spark, path)):
            raise InputError(f"The output {root} overlaps the input {path}. Nothing was deleted. Choose another.")


def resolve_run(spark: SparkSession, path: str) -> Location:
    """The finished run that `path` means, or its model folder if `path` is `DIR/model`."""
    given = Location(spark, path)
    wants_model = given.name == MODEL and not ((given / RECORD).exists() or Series(given).latest())
    folder = given.parent if wants_model else given
    run = Series(folder).latest() or RunFolder(folder)
    if not run.location.exists():
        raise InputError(f"There is no run at {run.location}.")
    if not (run.is_finished() and (run.location / RECORD).exists()):
        raise InputError(f"{run.location} is not a finished run: it lacks {SUCCESS} or {RECORD}.")
    return run.location / MODEL if wants_model else run.location

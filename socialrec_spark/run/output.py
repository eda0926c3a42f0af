"""A job's output: resumable stages, published whole or not at all. docs/scheduling.md gives the rules."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError
from pydantic import Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from socialrec_spark.errors import InputError
from socialrec_spark.redaction import redact, redact_record
from socialrec_spark.run.publishing.claim import Claim
from socialrec_spark.run.publishing.destination import Destination
from socialrec_spark.run.publishing.folder import RECORD, SUCCESS, RunFolder
from socialrec_spark.run.publishing.series import MODEL, Series
from socialrec_spark.run.publishing.stages import Stage, Stages
from socialrec_spark.settings import Settings
from socialrec_spark.storage import Location, StorageError, storage_failure

log = logging.getLogger(__name__)


class OutputSettings(Settings):
    keepRuns: int | None = Field(None, ge=1)
    """With `--run-id`, how many of the newest finished runs to keep. Unset, all are kept."""
    leaseSeconds: float = Field(300, ge=1)
    """How long a run may go without a heartbeat before another may take over its output."""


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

    def table(self, name: str, compute: Callable[[], DataFrame], publish: bool = True) -> DataFrame:
        """Write what `compute` gives as Parquet, once, and read it back."""

        def write(target: Location) -> str:
            table = compute()
            table.write.parquet(str(target))
            return table.schema.json()

        stage = self._stages.once(name, write)
        if publish:
            self._published[name] = stage
        schema = StructType.fromJson(json.loads(str(stage.table_schema)))
        return self._spark.read.schema(schema).parquet(self._stages.location(stage).pattern)

    def value(self, name: str, compute: Callable[[], Any]) -> Any:
        """What `compute` gives, computed once and never published. It has always been through JSON."""
        stage = self._stages.once(f"{name}.value", lambda target: target.write_text(json.dumps(compute())))
        return json.loads(self._stages.location(stage).read_text())

    def stage(self, name: str, write: Callable[[str], None]) -> Location:
        """Have `write` create a folder at the path that it is given, once."""
        self._published[name] = self._stages.once(name, lambda target: write(str(target)))
        return self._stages.location(self._published[name])

    def text(self, name: str, text: str) -> None:
        self._add_file(name, redact(text))

    def previous(self) -> dict[str, Any] | None:
        """The record of the last good run before this one, passing over any that has been damaged."""
        for run in self._destination.earlier_runs():
            if (run.location / RECORD).exists():
                with suppress(json.JSONDecodeError):
                    return json.loads((run.location / RECORD).read_text())
        return None

    def earlier_model(self) -> Location | None:
        """The model of the last good run before this one, other than one that it overwrites."""
        runs = (run.location for run in self._destination.earlier_runs())
        return next((run / MODEL for run in runs if run != self.folder), None)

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
        self._published[name] = self._stages.afresh(name, lambda target: target.write_text(text))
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
    """Claim `output` for the run that `identity`, a hash of its inputs and settings, stands for.

    A run that `follows_series` starts from the one before it, so it resumes only while that stays the same.
    """
    if settings.keepRuns and run_id is None:
        raise InputError("keepRuns needs --run-id: without it the output holds a single run.")
    root = Location(spark, output)
    _refuse_overlap(spark, root, inputs)
    claim = Claim(spark, root, settings.leaseSeconds)
    destination = Destination(root, run_id, identity, claim, settings.keepRuns)
    if destination.is_settled():
        yield Output(spark, destination, None)
        return
    stages = None
    try:
        claim.acquire()
        if destination.prepare(overwrite):
            start = Output(spark, destination, None).earlier_model() if follows_series else ""
            stages = Stages(destination.run.work, f"{identity}{start}", claim)
        yield Output(spark, destination, stages)
    except Exception as error:
        if failure := storage_failure(error):
            raise failure from error
        if stages and not isinstance(error, StorageError):
            # A run that took over deletes this one's files, and Spark's complaint about that would mislead.
            with suppress(StorageError, Py4JError, OSError):
                claim.check()
                if isinstance(error, InputError):  # The same command would fail again: nothing to resume.
                    destination.discard_work()
        raise
    finally:
        with suppress(Exception):  # The store or the JVM may be gone. The claim then lapses.
            claim.release()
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

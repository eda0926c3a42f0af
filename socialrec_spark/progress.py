"""Named stages: in the log, in Spark's UI, and in a run's table of times."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import SparkSession

log = logging.getLogger(__name__)


@dataclass
class Journal:
    """What a run records as it goes. A stage's seconds leave out those of the stages inside it."""

    seconds: dict[str, float] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)
_open: ContextVar[tuple[str, ...]] = ContextVar("open stages", default=())


@contextmanager
def journal() -> Iterator[Journal]:
    token = _journal.set(kept := Journal())
    try:
        yield kept
    finally:
        _journal.reset(token)


def note(key: str, value: Any) -> None:
    if kept := _journal.get():
        kept.notes[key] = value


def journal_notes() -> dict[str, Any]:
    kept = _journal.get()
    return dict(kept.notes) if kept else {}


@contextmanager
def stage(name: str) -> Iterator[None]:
    outer, spark, started = _open.get(), SparkSession.getActiveSession(), time.perf_counter()
    context = spark.sparkContext if isinstance(spark, SparkSession) else None
    log.info("%s%s", "  " * len(outer), name)
    token = _open.set((*outer, name))
    description = context and context.getLocalProperty("spark.job.description")
    if context:
        context.setJobDescription(" / ".join(_open.get()))
    try:
        yield
    finally:
        _open.reset(token)
    if context:
        context.setJobDescription(description)  # type: ignore[arg-type]
    if kept := _journal.get():
        spent = time.perf_counter() - started
        kept.seconds[name] = kept.seconds.get(name, 0) + spent
        if outer:
            kept.seconds[outer[-1]] = kept.seconds.get(outer[-1], 0) - spent


def step(message: str, *values: object) -> None:
    """A line of progress inside the current stage."""
    log.info("  " * len(_open.get()) + message, *values)

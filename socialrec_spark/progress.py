"""A run's few phases, for the console; and its many stages, for the detailed log, Spark's UI and the table of times."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import SparkSession
from tqdm import tqdm

log = logging.getLogger(__name__)
"""Stages and steps. A job's plain log leaves them out unless it is verbose."""
_phases = logging.getLogger("socialrec_spark.phases")


@dataclass
class Journal:
    """What a run records as it goes. A stage's seconds leave out those of the stages inside it."""

    seconds: dict[str, float] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)
_open: ContextVar[tuple[str, ...]] = ContextVar("open stages", default=())
_bar: ContextVar[tqdm | None] = ContextVar("progress bar", default=None)


@contextmanager
def progress_bar(is_shown: bool) -> Iterator[None]:
    """The phases inside the block move it, and the stages label it."""
    shape = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"  # phases are too uneven to tell the time that is left
    with tqdm(total=1, bar_format=shape, leave=False, disable=not is_shown, ncols=80) as bar:
        token = _bar.set(bar if is_shown else None)
        try:
            yield
        finally:
            _bar.reset(token)


def in_notebook() -> bool:
    """Libraries import IPython and ipykernel outside notebooks too, so only a running kernel counts."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def phase(name: str, share_done: float) -> None:
    """`share_done` is about how much of the work lies before it."""
    _phases.info("%s", name)
    if (bar := _bar.get()) is not None:
        bar.n = share_done
        bar.set_description_str(name)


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
    if (bar := _bar.get()) is not None:
        bar.set_description_str(": ".join(_open.get()))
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
    if (bar := _bar.get()) is not None:
        bar.refresh()

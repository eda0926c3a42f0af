"""The unpublished work of a run, which a retry with the same inputs and settings takes up."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel, ValidationError

from socialrec_spark.io.publishing.lease import Lease
from socialrec_spark.io.storage import Location

log = logging.getLogger(__name__)


class Stage(BaseModel):
    """A stage that was written in full."""

    name: str
    attempt: str
    """Its folder within the work folder. No two attempts share one, so a run that was given up spoils nothing."""
    files: list[str]
    """Relative to `attempt`, and so to the run's folder once published."""
    results: dict[str, str] = {}
    """Small values and the schemas of tables, as JSON."""

    def is_whole(self, work: Location) -> bool:
        return set(self.files) <= set(_files(work / self.attempt, self.name))


def read_record[R: BaseModel](file: Location, kind: type[R]) -> R | None:
    """None if the file is absent, or if a crash left it empty or half-written."""
    try:
        return kind.model_validate_json(file.read_text()) if file.exists() else None
    except ValidationError:
        return None


def _files(folder: Location, name: str) -> list[str]:
    entry = folder / name
    if entry.is_dir():
        return [f"{name}/{file}" for file in entry.files()]
    return [name] if entry.exists() else []


class Stages:
    def __init__(self, work: Location, identity: str, lease: Lease) -> None:
        self._work = work
        self._lease = lease
        self._key = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.scratch = work / f"{self._key}/scratch"
        self.resumed: list[str] = []
        self._clear_unless_current()

    def _clear_unless_current(self) -> None:
        marker = self._work / "identity"
        if not (marker.exists() and marker.read_text() == self._key):
            marker.delete()  # First, so that half-deleted work is never taken up.
            self._work.delete()
            marker.write_text(self._key)
        self.scratch.mkdir()

    def location(self, stage: Stage) -> Location:
        return self._work / stage.attempt / stage.name

    def finished(self, name: str) -> Stage | None:
        """The stage, if this attempt or an earlier one wrote all of it."""
        stage = read_record(self._note(name), Stage)
        if not (stage and stage.is_whole(self._work)):
            return None
        if stage.attempt != self._attempt:
            log.info("Stage %s was finished by an earlier attempt", name)
            self.resumed.append(name)
        return stage

    @contextmanager
    def writing(self, name: str) -> Iterator[Stage]:
        """A new stage, to be written at its `location`. It counts as finished once the block ends well."""
        if not re.fullmatch(r"[A-Za-z0-9][\w.=-]*", name):
            raise ValueError(f"A stage needs a plain file name, not {name!r}")
        self._lease.check()
        for attempt in (self._work / f"{self._key}/attempts").children():  # What killed attempts left of it.
            (attempt / name).delete()
        stage = Stage(name=name, attempt=self._attempt, files=[])
        try:
            yield stage
            self._lease.check()
        except Exception:
            with suppress(Exception):  # Give the space back: a retry needs some even to take the lease.
                self.location(stage).delete()
                for emptied in (self._attempt, f"{self._key}/attempts", self._key):
                    (self._work / emptied).delete_if_empty()
                self._work.delete_if_empty()
            raise
        stage.files = _files(self._work / self._attempt, name)
        self._note(name).write_text(stage.model_dump_json())

    def _note(self, name: str) -> Location:
        return self._work / f"{self._key}/done/{name}.json"

    @property
    def _attempt(self) -> str:
        return f"{self._key}/attempts/{self._lease.token}"

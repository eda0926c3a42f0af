"""The unpublished work of a run, which a retry with the same inputs and settings takes up."""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from socialrec_spark.run.publishing.claim import Claim
from socialrec_spark.storage import Location

log = logging.getLogger(__name__)


class Stage(BaseModel):
    """A stage that was written in full."""

    name: str
    attempt: str
    """Its folder within the work folder. No two attempts share one, so a run that was given up spoils nothing."""
    files: list[str]
    """Relative to `attempt`, and so to the run's folder once published."""
    table_schema: str | None = None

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
    def __init__(self, work: Location, identity: str, claim: Claim) -> None:
        self._work = work
        self._claim = claim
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

    def once(self, name: str, write: Callable[[Location], str | None]) -> Stage:
        """Write the stage unless an earlier attempt did. `write` returns the schema, if it wrote a table."""
        note = self._work / f"{self._key}/finished/{name}.json"
        if (stage := read_record(note, Stage)) and stage.is_whole(self._work):
            if stage.attempt != self._attempt:
                log.info("Stage %s was finished by an earlier attempt", name)
                self.resumed.append(name)
            return stage
        self._claim.check()
        for attempt in (self._work / f"{self._key}/attempts").children():  # What killed attempts left of it.
            (attempt / name).delete()
        stage = self.afresh(name, write)
        note.write_text(stage.model_dump_json())
        return stage

    def afresh(self, name: str, write: Callable[[Location], str | None]) -> Stage:
        if not re.fullmatch(r"[A-Za-z0-9][\w.=-]*", name):
            raise ValueError(f"A stage needs a plain file name, not {name!r}")
        folder = self._work / self._attempt
        try:
            schema = write(folder / name)
            self._claim.check()
        except Exception:
            with suppress(Exception):  # Give the space back: a retry needs some even to claim the output.
                (folder / name).delete()
                for emptied in (self._attempt, f"{self._key}/attempts", self._key):
                    (self._work / emptied).delete_if_empty()
                self._work.delete_if_empty()
            raise
        return Stage(name=name, attempt=self._attempt, files=_files(folder, name), table_schema=schema)

    @property
    def _attempt(self) -> str:
        return f"{self._key}/attempts/{self._claim.token}"

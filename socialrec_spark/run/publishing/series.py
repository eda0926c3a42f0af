"""An output written with `--run-id`: a folder of runs, and the file LATEST that names the last good one."""

import logging
import re

from socialrec_spark.errors import InputError
from socialrec_spark.run.publishing.folder import RECORD, WORK, Manifest, RunFolder, is_bookkeeping
from socialrec_spark.storage import PARTIAL_SUFFIX, Location

LATEST = "LATEST"
MODEL = "model"

log = logging.getLogger(__name__)


def plain_run_id(run_id: str) -> str:
    """Refuse what could leave the folder, be hidden from Spark, or be mistaken for something else there."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+=-]{0,199}", run_id) or run_id.lower() in ("latest", MODEL, RECORD):
        raise InputError(
            f"The run id {run_id!r} is not a plain name. Start with a letter or digit, go on with those and "
            f". _ + = -, and avoid {LATEST}, {MODEL} and {RECORD}."
        )
    return run_id


class Series:
    def __init__(self, root: Location) -> None:
        self.root = root
        self._pointer = root / LATEST

    def latest(self) -> RunFolder | None:
        if not self._pointer.exists():
            return None
        return RunFolder(self.root / plain_run_id(self._pointer.read_text().strip()))

    def runs(self) -> list[RunFolder]:
        return [
            RunFolder(child)
            for child in self.root.children()
            if child != self._pointer and not is_bookkeeping(child.name)
        ]

    def foreign(self) -> list[str]:
        foreign = [run.location.name for run in self.runs() if not _is_member(run)]
        if self._pointer.exists() and (self._pointer.is_dir() or not self._names_a_run()):
            foreign.append(LATEST)
        return foreign

    def next_sequence(self) -> int:
        return 1 + max((manifest.sequence for _, manifest in self._newest_first()), default=0)

    def announce(self, run: RunFolder) -> None:
        """Name `run` in LATEST, unless a later one has been published."""
        newest = next(other for other, _ in self._newest_first() if other.is_finished())
        if newest.location == run.location:
            self._pointer.write_text(f"{run.location.name}\n")
        for child in self.root.children():
            if child.name.endswith(PARTIAL_SUFFIX):
                child.delete()

    def keep_newest(self, count: int) -> None:
        latest = self.latest()
        kept = 0
        for run, manifest in self._newest_first():
            if not manifest.retired:
                if not run.is_finished():
                    continue
                kept += 1
                if kept <= count or (latest and run.location == latest.location):
                    continue
            if foreign := run.foreign():
                log.warning("Keeping the old run %s, because someone added %s to it", run.location, foreign[0])
            else:
                log.info("Deleting the old run %s", run.location)
                run.retire(manifest)

    def _names_a_run(self) -> bool:
        try:
            return self.latest() is not None
        except InputError:
            return False

    def _newest_first(self) -> list[tuple[RunFolder, Manifest]]:
        members = [(run, manifest) for run in self.runs() if (manifest := run.manifest()) and manifest.run_id]
        return sorted(members, key=lambda member: member[1].sequence, reverse=True)


def _is_member(run: RunFolder) -> bool:
    if run.location.name == WORK or not run.location.is_dir():
        return False
    manifest = run.manifest()
    return manifest.run_id is not None if manifest else not run.foreign()

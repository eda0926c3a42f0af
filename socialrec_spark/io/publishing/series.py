"""An output written with `--run-id`: a folder of runs, and the file LATEST that names the last good one."""

import logging
import re

from socialrec_spark.errors import InputError
from socialrec_spark.io.publishing.folder import MANIFEST, RECORD, WORK, Manifest, RunFolder, is_bookkeeping
from socialrec_spark.io.storage import PARTIAL_SUFFIX, Location

LATEST = "LATEST"
MODEL = "model"

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+=-]{0,199}")
_DAY = r"(?:19|20)\d\d{0}(?:0[1-9]|1[0-2]){0}(?:0[1-9]|[12]\d|3[01])"
# Without separators, a date must stand apart from hexadecimal digits, or a hash might pass for one.
_DATE_AND_TIME = re.compile(
    rf"(?:(?<!\d){_DAY.format('[-._]')}|(?<![\da-f]){_DAY.format('')}(?![a-f]))(?:[T._-]?\d\d){{0,3}}"
)

type Place = tuple[str, int]

log = logging.getLogger(__name__)


def plain_run_id(run_id: str) -> str:
    """Refuse what could leave the folder, be hidden from Spark, or be mistaken for something else there."""
    if not _PLAIN_NAME.fullmatch(run_id) or run_id.lower() in ("latest", MODEL, RECORD):
        raise InputError(
            f"The run id {run_id!r} is not a plain name. Start with a letter or digit, go on with those and "
            f". _ + = -, and avoid {LATEST}, {MODEL} and {RECORD}."
        )
    return run_id


def time_in(run_id: str) -> str:
    """The date and any time of day that an id holds, as 14 digits; or nothing."""
    found = _DATE_AND_TIME.search(run_id)
    return re.sub(r"\D", "", found[0]).ljust(14, "0") if found else ""


def place_of(manifest: Manifest) -> Place:
    """The one order of runs: by the time in their ids, and then as they were published.

    An id without a date has the time of the newest run before it, so it comes after all of those.
    """
    return manifest.logical_time or time_in(manifest.run_id or ""), manifest.sequence


class Series:
    def __init__(self, root: Location) -> None:
        self.root = root
        self._pointer = root / LATEST

    def latest(self) -> RunFolder | None:
        """The run that LATEST names, or the newest one if a crash has spoilt that file."""
        if not self._pointer.exists():
            return None
        return self.named() or next((run for run, _ in self._finished()), None)

    def named(self) -> RunFolder | None:
        """The finished run that LATEST names."""
        name = self._pointer.read_text().strip() if self._pointer.exists() else ""
        run = RunFolder(self.root / name) if _PLAIN_NAME.fullmatch(name) else None
        return run if run and run.is_finished() else None

    def runs(self) -> list[RunFolder]:
        return [
            RunFolder(child)
            for child in self.root.children()
            if child != self._pointer and not is_bookkeeping(child.name)
        ]

    def foreign(self) -> list[str]:
        foreign = [run.location.name for run in self.runs() if not _is_member(run)]
        if self._pointer.exists() and (self._pointer.is_dir() or not self._pointer_is_ours()):
            foreign.append(LATEST)
        return foreign

    def next_place(self, run_id: str) -> Place:
        newest = next((place for _, place in self._finished()), ("", 0))
        sequence = 1 + max((manifest.sequence for _, manifest in self._newest_first()), default=0)
        return time_in(run_id) or newest[0], sequence

    def before(self, run_id: str) -> list[RunFolder]:
        """The finished runs that a new one with this id follows: the one in LATEST, then the newest first."""
        place, named = self.next_place(run_id), self.named()
        earlier = [run for run, theirs in self._finished() if theirs < place]
        return sorted(earlier, key=lambda run: not (named and run.location == named.location))

    def announce(self, run: RunFolder) -> bool:
        """Name `run` in LATEST unless it is a backfill, and say whether it was named."""
        newest, _ = self._finished()[0]
        is_newest = newest.location == run.location
        if is_newest or not self.named():
            self._pointer.write_text(f"{newest.location.name}\n")
        if not is_newest:
            log.warning("%s comes before %s, so it does not become %s", run.location.name, newest.location.name, LATEST)
        for child in self.root.children():
            if child.name.endswith(PARTIAL_SUFFIX):
                child.delete()
        return is_newest

    def keep_newest(self, count: int) -> None:
        latest = self.named()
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

    def _pointer_is_ours(self) -> bool:
        """A crash leaves a part of a name, or zeros, or nothing."""
        name = self._pointer.read_text().strip("\0 \r\n")
        return not name or _PLAIN_NAME.fullmatch(name) is not None

    def _newest_first(self) -> list[tuple[RunFolder, Manifest]]:
        members = [(run, manifest) for run in self.runs() if (manifest := run.manifest()) and manifest.run_id]
        return sorted(members, key=lambda member: place_of(member[1]), reverse=True)

    def _finished(self) -> list[tuple[RunFolder, Place]]:
        members = self._newest_first()
        return [(run, place_of(manifest)) for run, manifest in members if run.is_finished() and not manifest.retired]


def _is_member(run: RunFolder) -> bool:
    if run.location.name == WORK:
        return False
    if not run.location.is_dir():  # an object store may go on listing a deleted run, which then does not exist
        return not run.location.exists()
    manifest = run.manifest()
    return manifest.run_id is not None if manifest else (run.location / MANIFEST).exists() or not run.foreign()

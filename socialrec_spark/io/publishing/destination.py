"""Whether a run may write to its output, and the order of steps in which it publishes there."""

import logging

from socialrec_spark.errors import InputError
from socialrec_spark.io.publishing.folder import Manifest, Plan, RunFolder, refuse_foreign
from socialrec_spark.io.publishing.lease import LEASES, Lease
from socialrec_spark.io.publishing.series import Place, Series, plain_run_id
from socialrec_spark.io.publishing.stages import Stage
from socialrec_spark.io.storage import Location, StorageError

log = logging.getLogger(__name__)


class Destination:
    def __init__(self, root: Location, run_id: str | None, identity: str, lease: Lease, keep_runs: int | None) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"The output {root} is a file, not a folder.")
        self.run = RunFolder(root if run_id is None else root / plain_run_id(run_id))
        self._series = None if run_id is None else Series(root)
        self._root = root
        self._run_id = run_id
        self._identity = identity
        self._lease = lease
        self._keep_runs = keep_runs
        self._new_folders: list[Location] = []
        folder = self.run.location
        while folder not in self._new_folders and not folder.exists():
            self._new_folders.append(folder)
            folder = folder.parent

    def is_settled(self) -> bool:
        """Whether this very run is published with nothing left to tidy, so that a retry needs no lease."""
        if self.run.work.exists() or not self._holds_this_run():
            return False
        self._refuse_foreign()
        # A lease beside a single run is what its last moment left; in a series it may be a later run's.
        return self._series.named() is not None if self._series else not (self._root / LEASES).exists()

    def prepare(self, overwrite: bool) -> bool:
        """Complete what an interrupted run left to do, and say whether there is anything to compute."""
        self._refuse_foreign()
        for run in self._series.runs() if self._series else [self.run]:
            if run.has_plan():
                log.info("Completing the interrupted publishing of %s", run.location)
                self._complete(run)
        if self._holds_this_run():
            self._settle(self.run)
            return False
        if self.run.is_finished() and not overwrite:
            raise InputError(
                f"{self.run.location} holds a finished run that had other inputs or settings, or has since lost "
                "files. Pass --overwrite to replace it, or choose another output or run id."
            )
        return True

    def earlier_runs(self) -> list[RunFolder]:
        """The finished runs that this one follows, the last first. That may be the one that it overwrites."""
        if self._series:
            return self._series.before(self.run.location.name)
        return [self.run] if self.run.is_finished() else []

    def publish(self, stages: list[Stage]) -> None:
        plan = self._plan(stages, self._series.next_place(self.run.location.name) if self._series else ("", 1))
        self._lease.check()
        self.run.commit(plan)
        self.run.swap(self._lease.check)
        self._settle(self.run)

    def withhold(self, stages: list[Stage]) -> Location:
        shown = RunFolder(self.run.work / "withheld") if self.run.is_finished() else self.run
        shown.show(self._plan(stages, ("", 0)), self.run.work, self._lease.check)
        return shown.location

    def discard_work(self) -> None:
        # A refusal over someone else's file can be put right without computing anything again.
        if not (self.run.has_plan() or self.run.foreign()):
            self.run.work.delete()

    def remove_empty_folders(self) -> None:
        for folder in self._new_folders:
            folder.delete_if_empty()

    def _complete(self, run: RunFolder) -> None:
        try:
            run.swap(self._lease.check)
        except (StorageError, InputError) as error:
            if run.location == self.run.location and run.has_plan():
                raise
            log.warning("%s stays unpublished. %s", run.location, error)  # which must not stop this run
        else:
            self._settle(run)

    def _settle(self, run: RunFolder) -> None:
        """The steps after `_SUCCESS`. The work folder goes last: while it is there, a retry repeats them."""
        self._lease.check()
        is_newest = self._series and self._series.announce(run)
        try:
            if self._series and is_newest and self._keep_runs:
                self._series.keep_newest(self._keep_runs)
            run.work.delete()
        except StorageError as error:
            log.warning("The run is published, but tidying up failed. %s", error)

    def _plan(self, stages: list[Stage], place: Place) -> Plan:
        files = [file for stage in stages for file in stage.files]
        manifest = Manifest(
            identity=self._identity,
            run_id=self._run_id,
            attempt=self._lease.token,
            logical_time=place[0],
            sequence=place[1],
            files=files,
        )
        return Plan(manifest=manifest, stages=stages)

    def _holds_this_run(self) -> bool:
        manifest = self.run.manifest() if self.run.is_finished() else None
        return manifest is not None and manifest.identity == self._identity and not self.run.missing(manifest)

    def _refuse_foreign(self) -> None:
        if self._series:
            refuse_foreign(self._root, self._series.foreign())
        elif (manifest := self.run.manifest()) and manifest.run_id:
            raise InputError(f"{self._root} is one run of a series. Name its parent as the output, with --run-id.")
        refuse_foreign(self.run.location, self.run.foreign())

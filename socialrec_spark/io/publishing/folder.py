"""One run's folder: which of its files are ours, and how a new result takes the place of an old one."""

from collections.abc import Callable, Collection

from pydantic import BaseModel

from socialrec_spark.errors import InputError
from socialrec_spark.io.publishing.lease import LEASES
from socialrec_spark.io.publishing.stages import Stage, read_record
from socialrec_spark.io.storage import PARTIAL_SUFFIX, Location, StorageError

SUCCESS = "_SUCCESS"
MANIFEST = "_socialrec.json"
WORK = "_socialrec_work"
RECORD = "run.json"


class Manifest(BaseModel):
    """Written before the files that it lists, so at any moment everything else in the folder is someone else's."""

    identity: str
    run_id: str | None
    attempt: str
    sequence: int = 0
    """Counts the runs of a series in the order of publishing."""
    logical_time: str = ""
    """With `sequence`, the run's place in its series. See `series.place_of`."""
    files: list[str] = []
    retired: bool = False


class Plan(BaseModel):
    """A result that is whole. Once this is on disk, any later run can finish putting it in place."""

    manifest: Manifest
    stages: list[Stage]


def is_bookkeeping(path: str) -> bool:
    name = path.rpartition("/")[2]
    return path == LEASES or (name.startswith(".") and name.endswith((".crc", PARTIAL_SUFFIX)))


def refuse_foreign(output: Location, foreign: list[str]) -> None:
    if foreign:
        names = ", ".join(foreign[:3]) + (f" and {len(foreign) - 3} more" if len(foreign) > 3 else "")
        raise InputError(
            f"The output {output} holds {names}, which is no part of a run written this way (with or without "
            "--run-id). Nothing was deleted. Move it away, or choose another output."
        )


class RunFolder:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.work = location / WORK
        self._plan = self.work / "plan.json"

    def is_finished(self) -> bool:
        return (self.location / SUCCESS).exists()

    def manifest(self) -> Manifest | None:
        return read_record(self.location / MANIFEST, Manifest)

    def foreign(self) -> list[str]:
        manifest = self.manifest()
        ours = {WORK, MANIFEST, SUCCESS, *manifest.files} if manifest else {WORK}
        if self.work.exists():  # a crash may have cut the manifest short
            ours.add(MANIFEST)
        unknown = [path for path in self._contents(ours) if path not in ours and not is_bookkeeping(path)]
        # Some object stores go on listing a folder for a while after its last file was deleted.
        return [path for path in unknown if self.location.scheme == "file" or not (self.location / path).is_hollow()]

    def missing(self, manifest: Manifest) -> list[str]:
        present = set(self._contents(manifest.files))
        return [file for file in manifest.files if file not in present and not is_bookkeeping(file)]

    def commit(self, plan: Plan) -> None:
        """Decide on `plan`. Up to here the old result is untouched."""
        refuse_foreign(self.location, self.foreign())
        for stage in plan.stages:
            if not stage.is_whole(self.work):
                raise StorageError(f"Files of stage {stage.name} have vanished from {self.work}. Run again.")
        self._plan.write_text(plan.model_dump_json())

    def has_plan(self) -> bool:
        """A plan that a crash cut short is none: nothing is moved until it is whole."""
        return read_record(self._plan, Plan) is not None

    def swap(self, check_lease: Callable[[], None]) -> None:
        """Carry out the committed plan. Any step may be repeated, and no folder is renamed."""
        plan = Plan.model_validate_json(self._plan.read_text())
        self._make_room(plan.manifest, check_lease)
        for stage in plan.stages:
            check_lease()
            self._transfer(self.work / stage.attempt, stage.files, Location.rename)
        if missing := self.missing(plan.manifest):
            self._plan.delete()
            raise StorageError(f"{missing[0]} vanished on its way to {self.location}. Run again.")
        check_lease()
        (self.location / SUCCESS).touch()
        self._plan.delete()

    def show(self, plan: Plan, work: Location, check_lease: Callable[[], None]) -> None:
        """Copy the stages of `plan` here from `work`, without marking the folder as a result."""
        self._make_room(plan.manifest, check_lease)
        for stage in plan.stages:
            self._transfer(work / stage.attempt, stage.files, Location.copy)

    def retire(self, manifest: Manifest) -> None:
        """Delete the run in such an order that what an interruption leaves is known for what it is."""
        (self.location / MANIFEST).write_text(manifest.model_copy(update={"retired": True}).model_dump_json())
        (self.location / SUCCESS).delete()
        for child in self.location.children():
            if child.name != MANIFEST:
                child.delete()
        self.location.delete()

    def _make_room(self, manifest: Manifest, check_lease: Callable[[], None]) -> None:
        refuse_foreign(self.location, self.foreign())
        check_lease()
        (self.location / SUCCESS).delete()
        if self.manifest() != manifest:  # Otherwise the old files are gone, and some of the new are in place.
            for child in self.location.children():
                if child.name not in (WORK, LEASES, MANIFEST):
                    check_lease()
                    child.delete()
            (self.location / MANIFEST).write_text(manifest.model_dump_json())

    def _transfer(self, source: Location, files: list[str], send: Callable[[Location, Location], None]) -> None:
        for folder in {file.rpartition("/")[0] for file in files} - {""}:
            (self.location / folder).mkdir()
        for file in files:
            if (source / file).exists():
                send(source / file, self.location / file)

    def _contents(self, ours: Collection[str]) -> list[str]:
        """The top-level names, with each folder of ours replaced by its files. Other folders may be vast."""
        folders = {path.partition("/")[0] for path in ours if "/" in path}
        contents = []
        for child in self.location.children():
            contents += [f"{child.name}/{file}" for file in child.files()] if child.name in folders else [child.name]
        return contents

"""Stop a run before each change that it makes to the store, in turn."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from socialrec_spark.io.storage import Location


class Killed(BaseException):
    pass


def kill_after(patch, changes):
    """From then on nothing changes, except that the lease goes, as a dead run's would."""
    count = itertools.count()

    def guarded(change):
        def method(location, *arguments, **options):
            if "_socialrec_claims" not in str(location) and next(count) >= changes:
                raise Killed
            assert change.__name__ != "rename" or not location.is_dir()
            return change(location, *arguments, **options)

        return method

    for name in ("_create", "rename", "delete", "mkdir"):
        patch.setattr(Location, name, guarded(getattr(Location, name)))


def result_in(folder):
    """The identity of the result that the folder claims to hold, which must be whole and unmixed."""
    if not (folder / "_SUCCESS").exists():
        return None
    identity = json.loads((folder / "run.json").read_text())["identity"]
    files = {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file() and not str(path.relative_to(folder)).startswith(("_", ".", "run.json"))
    }
    assert files == dict.fromkeys(["metrics/shared", f"metrics/deep/only-{identity}", f"{identity}.txt"], identity)
    return identity


@pytest.mark.parametrize(
    ("old_id", "new_id"),
    [
        pytest.param(None, None, marks=pytest.mark.slow),
        ("r1", "r2"),
        pytest.param("r1", "r1", marks=pytest.mark.slow),
    ],
)
@pytest.mark.medium
def test_an_interruption_at_any_step_leaves_a_whole_result(run, opened, tmp_path, old_id, new_id):
    run("old", output=tmp_path / "start", run_id=old_id)
    options = {"run_id": new_id, "overwrite": True, "keepRuns": 1 if new_id else None}
    seen = set()
    for changes in itertools.count():
        out = Path(shutil.copytree(tmp_path / "start", tmp_path / str(changes)))
        with pytest.MonkeyPatch.context() as patch:
            kill_after(patch, changes)
            try:
                run("new", output=out, **options)
                break
            except Killed:
                pass

        def current(out=out):
            return result_in(out / (out / "LATEST").read_text().strip() if new_id else out)

        seen.add(current())
        result_in(out / (new_id or ""))
        if current() is None:  # In mid-swap. Any next run completes it, even one that goes on to fail.
            with opened("other", new_id and "r3", overwrite=True, output=out):
                assert current() == "new"
            shutil.rmtree(out / "r3", ignore_errors=True)
        run("new", output=out, **options)
        assert current() == "new"
        assert not list(out.rglob("_socialrec_*"))
        assert not new_id or {path.name for path in out.iterdir()} == {"LATEST", new_id}
    assert seen == ({"old", None, "new"} if old_id == new_id else {"old", "new"})

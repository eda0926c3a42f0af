import pytest
from support import kept_folder

from socialrec_spark import redaction
from socialrec_spark.io.output import OutputSettings, open_output
from socialrec_spark.io.storage import Location


@pytest.fixture(autouse=True)
def no_remembered_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", set())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def opened(spark, out):
    def opened(identity="a", run_id=None, overwrite=False, inputs=(), output=out, **settings):
        return open_output(
            spark,
            str(output),
            run_id=run_id,
            overwrite=overwrite,
            identity=identity,
            inputs=[str(path) for path in inputs],
            settings=OutputSettings(**settings),
        )

    return opened


@pytest.fixture
def fill(spark):
    """Writes stages without a Spark job. Every file holds the identity, and some are named after it."""

    def fill(output, identity):
        def write(path):
            (Location(spark, path) / "shared").write_text(identity)
            (Location(spark, path) / f"deep/only-{identity}").write_text(identity)

        kept_folder(output, "metrics", write)
        output.text(f"{identity}.txt", identity)

    return fill


@pytest.fixture
def run(opened, fill):
    """A whole run. Returns whether it had anything to do."""

    def run(identity="a", **options):
        with opened(identity, **options) as output:
            if not output.already_done:
                fill(output, identity)
                output.publish({"identity": identity})
            return not output.already_done

    return run


@pytest.fixture
def snapshot():
    def snapshot(folder):
        return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    return snapshot

import pytest

from socialrec_spark.data.inputs import load_inputs
from socialrec_spark.data.sources import InputSettings, Sources


@pytest.fixture
def load(spark, tmp_path):
    """Load inputs given as paths, or as text or bytes to write to a file. Other keywords are settings."""
    loaded = []

    def load(like=(), **given):
        sources = {name: given.pop(name) for name in list(given) if name in Sources.__annotations__}
        for name, content in sources.items():
            if isinstance(content, bytes) or (isinstance(content, str) and "\n" in content):
                sources[name] = tmp_path / f"{name}.csv"
                sources[name].write_bytes(content if isinstance(content, bytes) else content.encode())
        paths = Sources(**{name: str(path) for name, path in sources.items()})
        loaded.append(load_inputs(spark, paths, InputSettings.parse(given), str(tmp_path / "scratch"), dict(like)))
        return loaded[-1]

    yield load
    for inputs in loaded:
        inputs.release()

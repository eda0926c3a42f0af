"""python -m socialrec_spark.run.installing: copy the GraphFrames JARs into a pip-installed Spark, for offline use."""

import shutil
from pathlib import Path

import pyspark

from socialrec_spark.errors import SocialRecError
from socialrec_spark.graph.jars import coordinates
from socialrec_spark.run.session import start_session


def install_jars() -> None:
    jars = Path(pyspark.__file__).parent / "jars"
    names = [f"{artefact.replace(':', '_', 1).replace(':', '-')}.jar" for artefact in coordinates()]
    if all((jars / name).exists() for name in names):
        return
    for stale in jars.glob("io.graphframes_*.jar"):
        stale.unlink()
    with start_session("1g") as spark:
        fetched = spark._jsparkSession.sharedState().jarClassLoader().getURLs()
        for url in fetched:
            shutil.copy(url.toURI().getPath(), jars)


if __name__ == "__main__":
    try:
        install_jars()
    except SocialRecError as error:
        raise SystemExit(str(error)) from None

"""Put the GraphFrames JARs, which its wheel does not hold, on Spark's class path."""

import logging
import shutil
from importlib.metadata import version
from pathlib import Path

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from socialrec_spark.errors import SocialRecError
from socialrec_spark.spark.internals import jar_class_loader, jvm

log = logging.getLogger(__name__)

_INSTALLED = Path(pyspark.__file__).parent / "jars"


def coordinates() -> list[str]:
    """GraphFrames and its fork of GraphX, at the version of the Python package."""
    names = "graphframes", "graphframes-graphx"
    return [f"io.graphframes:{name}-spark4_2.13:{version('graphframes-py')}" for name in names]


def ensure_graphframes(spark: SparkSession) -> None:
    """Fetch the JARs unless Spark has them. `ADD JAR` works in a running session; `spark.jars.packages` does not."""
    if _loadable(spark):
        return
    wanted = coordinates()
    log.info("Fetching %s", wanted[0])
    try:
        for artefact in wanted:
            spark.sql(f"ADD JAR 'ivy://{artefact}?transitive=false'")
    except (Py4JJavaError, PySparkException) as error:
        raise SocialRecError(
            "GraphFrames is not on Spark's class path and could not be fetched. Start spark-submit with\n"
            f"  --packages {wanted[0]}\n"
            "or, offline, give that JAR and its graphframes-graphx JAR to --jars."
        ) from error


def install_jars(spark: SparkSession) -> None:
    """Copy the JARs that `ensure_graphframes` fetched into a pip-installed Spark, for use without a network."""
    for url in jar_class_loader(spark).getURLs():
        shutil.copy(url.toURI().getPath(), _INSTALLED)


def remove_other_versions() -> bool:
    """Whether this version's JARs are installed. Any others would shadow it, and are deleted."""
    wanted = {_INSTALLED / f"{artefact.replace(':', '_', 1).replace(':', '-')}.jar" for artefact in coordinates()}
    for other in set(_INSTALLED.glob("io.graphframes_*.jar")) - wanted:
        other.unlink()
    return all(jar.exists() for jar in wanted)


def _loadable(spark: SparkSession) -> bool:
    loader = jar_class_loader(spark)
    found = loader.getResource("org/graphframes/GraphFramePythonAPI.class") is not None
    if found:  # each Python thread has a JVM thread of its own
        jvm().Thread.currentThread().setContextClassLoader(loader)
    return found

"""Put the GraphFrames JARs, which its wheel does not hold, on Spark's class path."""

import logging
from importlib.metadata import version

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from socialrec_spark.errors import SocialRecError

log = logging.getLogger(__name__)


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


def _loadable(spark: SparkSession) -> bool:
    thread = spark._jvm.Thread.currentThread()  # type: ignore[union-attr]
    # Each Python thread has its own JVM thread, which does not see JARs that another one added.
    loader = spark._jsparkSession.sharedState().jarClassLoader()
    found = loader.getResource("org/graphframes/GraphFramePythonAPI.class") is not None
    if found:
        thread.setContextClassLoader(loader)
    return found

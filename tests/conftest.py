import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from pyspark.sql import SparkSession
from support import Data

from socialrec_spark import Sample

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that no worker is left to finish it alone."""
    items.sort(key=lambda item: item.path.name != "test_yarn.py")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.memory", "2g")
        .config(
            "spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=512m"
        )
        .config("spark.sql.shuffle.partitions", 2)
        .config("spark.sql.adaptive.enabled", False)
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config("spark.python.sql.dataFrameDebugging.enabled", False)
        .config("spark.ui.enabled", False)
        .config("spark.ui.showConsoleProgress", False)
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("SOCIALREC_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; name their folder in SOCIALREC_DATA")
    return folder


@pytest.fixture(scope="session")
def sample(spark):
    """Small generated ratings and trust, with a fifth of the ratings held out."""
    ratings, trust = (table.toPandas() for table in Sample(400, 200, 10_000, 3_000, seed=7).tables(spark))
    held = np.random.default_rng(0).random(len(ratings)) < 0.2
    held |= ratings.user % 40 == 3  # these users are known only through trust
    return Data(spark, ratings[~held].drop(columns="time"), ratings[held].drop(columns="time"), trust)

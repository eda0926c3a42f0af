"""What is freed on separate executors is not needed again."""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

SCRIPT = """
import numpy as np
from pyspark.sql import SparkSession

from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.resources import release_unused

spark = SparkSession.builder.master("local-cluster[1,1,1024]").config("spark.driver.host", "127.0.0.1").getOrCreate()
try:
    frame = to_frame(Partitioning(spark, 1, 0).share({"number": np.arange(5)}), "number int")
    first = frame.collect()
    release_unused()
    spark.sparkContext.parallelize([0], 1).map(str).collect()  # the worker forgets the value
    assert frame.collect() == first
finally:
    spark.stop()
"""


@pytest.mark.slow
def test_a_frame_is_computed_again_after_the_owner_of_its_broadcast_is_gone():
    environment = os.environ | {"SPARK_HOME": str(Path(pyspark.__file__).parent)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]

"""Run jobs in one session on two separate executors. Each line of standard input holds a job's arguments."""

import json
import sys

from pyspark.sql import SparkSession

from socialrec_spark.cli.main import main

QUICK_JVM = "-XX:TieredStopAtLevel=1"  # short runs end before the optimising compiler pays for itself

builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.log.level", "ERROR")
settings = {f"spark.{role}.extraJavaOptions": QUICK_JVM for role in ("driver", "executor")}
settings |= {"spark.sql.shuffle.partitions": 2, "spark.sql.adaptive.enabled": False, "spark.ui.enabled": False}
with builder.config(map=settings | {"spark.ui.showConsoleProgress": False}).getOrCreate() as spark:
    for line in sys.stdin:
        request = json.loads(line)
        status = main(request) if isinstance(request, list) else len(spark.sql(request).collect())
        print(f"\nSTATUS {status}", flush=True)

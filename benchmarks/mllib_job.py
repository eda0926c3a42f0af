"""The peer of the main job: spark-submit mllib_job.py TRAIN TEST OUTPUT."""

import sys

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

train, test, output = sys.argv[1:]
spark = SparkSession.builder.config("spark.log.level", "ERROR").config("spark.sql.shuffle.partitions", 2).getOrCreate()
model = ALS(rank=10, maxIter=10, numUserBlocks=2, numItemBlocks=2).fit(spark.read.parquet(train))
model.transform(spark.read.parquet(test)).write.mode("overwrite").parquet(output)

"""One pyspark.ml Estimator and Model per method."""

"""The blend, the most accurate rating predictor: spark-submit jobs/blend.py --ratings PATH --trust PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("blend")

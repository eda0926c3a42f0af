"""Several models on the same folds: spark-submit jobs/compare.py --ratings PATH --trust PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("compare")

"""The kernel-mapping group recommender: spark-submit jobs/kgr.py --ratings PATH --trust PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("kgr")

"""Scores from a saved model: spark-submit jobs/recommend.py --model RUN/model. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("recommend")

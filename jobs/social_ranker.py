"""Lists alone, with or without trust: spark-submit jobs/social_ranker.py --ratings PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("social-ranker")

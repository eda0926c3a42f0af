"""The main job: spark-submit jobs/trust_wmf.py --ratings PATH --trust PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("trust-wmf")

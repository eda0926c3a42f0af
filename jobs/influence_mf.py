"""Trust-influence MF: spark-submit jobs/influence_mf.py --ratings PATH --trust PATH. See --help."""

from socialrec_spark.cli.main import run_job

if __name__ == "__main__":
    run_job("influence-mf")

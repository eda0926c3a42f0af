"""A small job for spark-submit. Each line of the file that it is given is a request in JSON."""

import json
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

from socialrec_spark.errors import SocialRecError
from socialrec_spark.io.output import OutputSettings, open_output, resolve_run


def pause(signal):
    """Tell the test that this point is reached, and wait until it removes the file."""
    Path(signal).touch()
    while Path(signal).exists():
        time.sleep(0.1)


def run(output, rows, run_id=None, overwrite=False, pause_at=None, **settings):
    def second():
        if pause_at:
            pause(pause_at)
        return first.selectExpr("id * 2 AS id")

    options = {"run_id": run_id, "overwrite": overwrite, "identity": str(rows), "inputs": []}
    with open_output(spark, output, **options, settings=OutputSettings(**settings)) as opened:
        answer = {"done": opened.already_done, "previous": opened.previous()}
        if not opened.already_done:
            with opened.resumable("first", publish=False) as step:
                if not step.done:
                    step.save_table(spark.range(rows, numPartitions=2))
            first = step.table()
            with opened.resumable("second") as step:
                if not step.done:
                    step.save_table(second())
            answer["resumed"] = opened.resumed
            opened.publish({"rows": rows})
    folder = resolve_run(spark, output)
    return answer | {
        "sum": spark.read.parquet(str(folder / "second")).groupBy().sum().first()[0],
        "holds": [child.name for child in (folder.parent if run_id else folder).children() if not child.is_hollow()],
    }


spark = SparkSession.builder.getOrCreate()
for line in Path(sys.argv[1]).read_text().splitlines():
    try:
        result = run(**json.loads(line))
    except SocialRecError as error:
        result = {"error": str(error)}
    print("ANSWER", json.dumps(result), flush=True)

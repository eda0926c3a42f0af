"""Time the input reader against Spark's own: `python benchmarks/reading.py --rows 10000000`."""

import argparse
import tempfile
import time
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession

from socialrec_spark.data.columns import choose_columns, schema_of
from socialrec_spark.data.inputs import load_inputs
from socialrec_spark.data.readers import Reader
from socialrec_spark.data.rows import parse_rows
from socialrec_spark.data.sources import InputSettings, Sources


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def report(name: str, work: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print(f"{name:<45}{min(seconds):7.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--edges", type=int, default=0)
    parser.add_argument("--parts", type=int, help="the number of files")
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--repeats", type=int, default=3, help="the best time is shown")
    parser.add_argument("--memory", default="4g")
    parser.add_argument("--load-only", action="store_true")
    options = parser.parse_args()
    builder = SparkSession.builder.config("spark.driver.memory", options.memory)
    builder = builder.config("spark.python.sql.dataFrameDebugging.enabled", "false")  # as in a job
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    settings, users = InputSettings(), options.rows // 50

    with tempfile.TemporaryDirectory() as folder:

        def generate(name: str, rows: int, **sizes: int) -> str:
            columns = [f"1 + pmod(xxhash64(id, '{column}'), {size}) AS {column}" for column, size in sizes.items()]
            spark.range(rows, numPartitions=options.parts).selectExpr(*columns).write.save(
                f"{folder}/{name}", options.format, header=True
            )
            return f"{folder}/{name}"

        ratings = generate("ratings", options.rows, user=users, item=users // 4, rating=5)
        trust = generate("trust", options.edges, truster=users, trustee=users) if options.edges else None
        schema = schema_of("ratings", settings)

        def given_schema() -> DataFrame:
            schema = "user string, item string, rating double" if options.format == "csv" else None
            return spark.read.load(ratings, options.format, schema, header=True)

        def validated() -> DataFrame:
            (table,) = Reader(spark, schema, settings, folder).open(ratings)
            return parse_rows(table, choose_columns(table, schema), schema, settings)

        def load() -> None:
            load_inputs(spark, Sources(ratings, trust), settings, folder).release()

        if not options.load_only:
            report("Spark's reader, given the schema", lambda: drain(given_schema()), options.repeats)
            report("Read and validate", lambda: drain(validated()), options.repeats)
        report("load_inputs: validate, settle repeats, cache", load, options.repeats)


if __name__ == "__main__":
    main()

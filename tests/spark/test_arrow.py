"""The conversions between Spark and pandas lose nothing."""

from datetime import UTC, datetime

import pandas as pd

from socialrec_spark.spark.arrow import from_pandas, to_pandas

SCHEMA = "name string, id bigint, value double, time timestamp"
ROWS = [
    ("007", 2**53 + 1, 0.1, datetime(2021, 3, 28, 1, 30, 0, 123456, UTC)),
    ("Zoë 李", -(2**63), -1e300, datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)),
    ("", 2**63 - 1, 0.0, datetime(2300, 1, 1, tzinfo=UTC)),
    (None, None, None, None),
]


def test_strings_nulls_large_ids_and_times_go_there_and_back(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    original = session.createDataFrame(ROWS, SCHEMA)
    table = to_pandas(original)
    assert [tuple(None if pd.isna(cell) else cell for cell in row) for row in table.itertuples(index=False)] == ROWS
    assert from_pandas(session, table, SCHEMA).collect() == original.collect()


def test_an_empty_table_keeps_its_schema(spark):
    empty = from_pandas(spark, pd.DataFrame(columns=["name", "id"]), "name string, id bigint")
    assert empty.dtypes == [("name", "string"), ("id", "bigint")] and to_pandas(empty).shape == (0, 2)

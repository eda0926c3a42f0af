"""A file gives the right rows, or an error that names the cause."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, options

from socialrec_spark import InputError, TrustWMF, TrustWMFModel
from socialrec_spark.cli.main import main
from socialrec_spark.data.inputs import from_frames
from socialrec_spark.models.base.columns import cleaned

FILES = Path(__file__).parent / "inputs" / "misread"
BASE = pd.read_csv(FILES / "base-ratings.csv", dtype={"user": str, "item": str})
TWO = {("a", "x", 1.0), ("b", "y", 2.5)}


def rows(frame):
    return {tuple(row) for row in frame.select(frame.columns[:3]).collect()}


def files(**given):
    return {
        key: FILES / name if key in ("ratings", "trust", "test", "blocked") and "\n" not in name else name
        for key, name in given.items()
    }


def test_the_header_beats_position(load):
    expected = pd.read_csv(FILES / "item-first.csv", dtype={"user_idx": str, "item_idx": str})
    found = load(ratings=FILES / "item-first.csv")
    assert rows(found.ratings) == set(zip(expected.user_idx, expected.item_idx, expected.rating, strict=True))
    assert rows(load(trust="friend,who\nb,a\n", trustOptions={"header": True}).trust) == {("a", "b", 1)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ratings": "pandas-header.csv"}, "0,1,2, may be a header or a row. Set ratingsOptions.header"),
        ({"trust": "friend,who\nb,a\n"}, "may be a header or a row"),
        ({"trust": "0,1\n1,2\n"}, "trustOptions.header"),
        ({"blocked": "0\n101\n"}, "Start it with a line of names"),
        ({"ratings": "matrix-market.mtx"}, "Matrix Market"),
        ({"trust": "% sym unweighted\n% 2 3 3\n1 2\n2 3\n"}, "KONECT.*mutualTrust"),
        ({"ratings": "bad-zero-is-unrated.csv"}, "'not rated'.*ratingsFilter='rating > 0'.*ratingMin=0"),
        ({"ratings": "bad-all-ones.csv"}, "16 of 16 ratings are 1.*--feedback implicit"),
        ({"ratings": "bad-adjacency-list.txt"}, "lines differ in length"),
        ({"trust": "bad-friends-list.csv"}, "trustee column holds lists"),
        ({"trust": "user,friends\na,\"['b']\"\nb,[]\n"}, "holds lists"),
        ({"trust": "ann\tbob|cy\nbob\tann\ncy\tann|bob\n"}, "holds lists|differ in length"),
        ({"trust": "".join(f"{n},{n + 2}\n" for n in range(300)) + '7,"8, 9"\n'}, "the trustee is a list"),
        ({"trust": "1,2\n2,3\n3,4\n4;5\n"}, "does not have 2 fields"),
        ({"blocked": "tea\njam\nsalt,oil\nrice\nfish\n"}, "does not have 1 fields"),
        ({"ratings": 'user,item,rating,text\na,x,1,"So\nb,y,2,good\nc,z,3,at 5"\nd,z,3,no\n'}, "stray quote"),
        ({"ratings": "user,item,rating,time\na,x,1,\nb,x,2,2024-01-01\n"}, "time is missing.*leave that column out"),
        ({"ratings": "2024-01-01,a,5\n2024-01-02,b,6\n", "feedback": "implicit"}, "unclear"),
        ({"trust": "base-ratings.csv"}, "trustee column is unclear"),
        ({"ratings": "base-ratings.csv", "test": "bad-test-in-training.csv"}, "8 user and item pairs"),
        ({"ratings": "base-ratings.csv", "blocked": "blocked-floats.csv"}, "both as 101.0 and as 101"),
        ({"ratings": "base-ratings.csv", "trust": "1,2.0\n2,3.0\n"}, "both as 101.0"),
        ({"ratings": "base-ratings.csv", "blocked": "1\n2\n"}, "No item is in both the ratings and the blocked"),
        ({"ratings": "base-ratings.csv", "users": "u1\nu2\n"}, "No user is in both the ratings and the users"),
        ({"ratings": "base-ratings.csv", "pairs": "101,1\n102,2\n"}, "only when swapped"),
        ({"ratings": "1,1,1\n2,2,2\n3,1,3\n4,2,4\n", "pairs": "1,3\n2,4\n1,2\n"}, "only when swapped"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_would_be_misread_is_refused(load, given, message):
    with pytest.raises(InputError, match=message):
        load(**files(**given))


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ({"ratings": "pandas-header.csv", "ratingsOptions": {"header": True}}, 16),
        ({"ratings": "0,1,2\n0,1,2\n1,1,3\n", "ratingsOptions": {"header": True}}, 2),
        ({"ratings": "0,1,2\n1,1,3\n", "ratingsOptions": {"header": False}}, 2),
        ({"ratings": ",0,1,2\n0,a,x,1\n1,b,x,2\n"}, 2),
        ({"ratings": "bad-zero-is-unrated.csv", "ratingMin": 0}, 16),
        (
            {"ratings": "bad-zero-is-unrated.csv", "ratingsFilter": "rating > 0"},
            (pd.read_csv(FILES / "bad-zero-is-unrated.csv", sep=";")["Book-Rating"] > 0).sum(),
        ),
        ({"ratings": "bad-all-ones.csv", "feedback": "implicit"}, 16),
        (
            {
                "ratings": 'a\tx\t1\t"So\nb\ty\t2\tgood\nc\tz\t3\tat 5"\n',
                "ratingsOptions": {"quote": ""},
                "ratingsColumns": "user,item,rating",
            },
            3,
        ),
        ({"ratings": "user,item,rating,time\na,x,1,\nb,x,2,2024-01-01\n", "ratingsColumns": "user,item,rating,_"}, 2),
        ({"ratings": "base-ratings.csv", "blocked": "101\n999\n", "users": "1\nnew\n"}, 16),
        ({"ratings": "% bip posweighted\n% 2 2 2\n1 2 4 1700000000\n2 1 3 1700000001\n"}, 2),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_the_advice_works(load, given, count):
    assert load(**files(**given)).ratings.count() == count


@pytest.mark.parametrize("name", ["review_date", "last_modified", "updatedAt", "wann"])
def test_a_date_is_the_time_and_never_a_count(load, name):
    content = (FILES / "review-date.csv").read_text().replace("review_date", name)
    assert ("ann", "tea", 5) in rows(load(ratings=content).ratings)
    events = f"user,item,{name}\na,x,1700000000\na,x,1700000005\n"
    assert rows(load(ratings=events, feedback="implicit").ratings) == {("a", "x", 2)}


def test_an_estimator_finds_the_time_in_a_frame(spark):
    table, estimator = (
        pd.read_csv(FILES / "review-date.csv").assign(release_date=None),
        TrustWMF(userCol="user_id", itemCol="item_id"),
    )
    frame = spark.createDataFrame(table.astype({"release_date": "string"}))
    with cleaned(frame, None, estimator.columns, estimator.settings) as inputs:
        assert ("ann", "tea", 5) in rows(inputs.ratings)


def test_an_event_logs_other_columns_take_no_role(load):
    log = "timestamp,visitorid,event,itemid,transactionid\n"
    log += "1433221332117,a,view,x,\n1433221332118,a,buy,x,17\n1433221332119,b,view,y,\n"
    inputs = load(ratings=log, feedback="implicit")
    assert rows(inputs.ratings) == {("a", "x", 2), ("b", "y", 1)}
    assert inputs.summary["ratings"]["columns"] == {"user": "visitorid", "item": "itemid", "time": "timestamp"}


@pytest.mark.parametrize("separator", [",", "\t"])
def test_long_reviews(load, tmp_path, separator):
    reviews = [('Well, it\'s fine; "really", I mean it. ' * size).strip() for size in (3, 5000, 40, 900)] * 4
    table = BASE.assign(review=reviews)[["user", "review", "item", "rating"]]
    assert rows(load(ratings=table.to_csv(index=False, sep=separator)).ratings) == set(BASE.itertuples(index=False))


def test_a_damaged_json_line_is_one_bad_row(load):
    content = '{"user": "a", "item": "x", "rating": 1}\n{"user": "c", "it\n{"user": "b", "item": "y", "rating": 2.5}\n'
    inputs = load(ratings=content, maxBadShare=0.5)
    assert rows(inputs.ratings) == TWO and inputs.rejected.count() == 1


def test_parquet_files_that_differ(load, tmp_path):
    for name in ("trust", "ratings"):
        (tmp_path / name).mkdir()
    pd.DataFrame({"truster": [1], "trustee": [2]}).to_parquet(tmp_path / "trust/a.parquet")
    pd.DataFrame({"truster": [1], "trustee": [3], "strength": [-1]}).to_parquet(tmp_path / "trust/b.parquet")
    with pytest.raises(InputError, match=r"a\.parquet.*the strength is missing"):
        load(trust=tmp_path / "trust")
    pd.DataFrame({"user": [7], "item": ["x"], "rating": [1]}).to_parquet(tmp_path / "ratings/a.parquet")
    pd.DataFrame({"rating": [2.5], "user": ["007"], "item": ["y"]}).to_parquet(tmp_path / "ratings/b.parquet")
    (tmp_path / "ratings/DONE").touch()
    assert rows(load(ratings=tmp_path / "ratings").ratings) == {("7", "x", 1), ("007", "y", 2.5)}


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_streaming_sink_gives_only_what_it_has_committed(load, spark, tmp_path, form):
    spark.createDataFrame(list(TWO), "user string, item string, rating double").write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema("user string, item string, rating double").parquet(str(tmp_path / "in"))
    sink = stream.writeStream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "state"))
    sink.start(str(tmp_path / "sink"), form).awaitTermination()
    getattr(BASE, f"to_{form}")(tmp_path / f"sink/part-00009-uncommitted.{form}", index=False)
    assert rows(load(ratings=tmp_path / "sink").ratings) == TWO
    with pytest.raises(InputError, match="only that table's log"):
        load(ratings=tmp_path / "sink/part-*")


@pytest.mark.parametrize("log", ["_delta_log/00000.json", "metadata/00001-a.metadata.json"])
@pytest.mark.parametrize("path", ["table/data", "table/data/day=1", "table/data/*/*.parquet", "."])
def test_a_part_of_a_table_with_a_log_is_refused(load, tmp_path, log, path):
    for file in (tmp_path / "table" / log, tmp_path / "table/data/day=1/stale.parquet"):
        file.parent.mkdir(parents=True)
        BASE.to_parquet(file)
    with pytest.raises(InputError, match=r"files of the (delta|iceberg) table .*/table,"):
        load(ratings=tmp_path / path)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_partitions_are_text_and_a_filter_on_them_spares_the_rest(load, spark, tmp_path, form):
    for user in ("007", "7", "unreadable"):
        (folder := tmp_path / f"t/day={len(user)}/user={user}").mkdir(parents=True)
        own = {"user": [user]} if form == "csv" else {}
        getattr(pd.DataFrame({"item": ["x"], "rating": [len(user)], **own}), f"to_{form}")(folder / "part", index=False)
    (folder / "part").write_bytes(bytes(range(8)) * 9)
    assert rows(load(ratings=tmp_path / "t", ratingsFilter="day < 4").ratings) == {("007", "x", 3), ("7", "x", 1)}
    assert spark.conf.get("spark.sql.sources.partitionColumnTypeInference.enabled") == "true"


def test_a_filter_on_rows_and_partitions_reaches_the_scan(load, spark, tmp_path):
    spark.createDataFrame(BASE.assign(day=BASE.index % 2)).write.partitionBy("day").parquet(str(tmp_path / "t"))
    inputs = load(ratings=tmp_path / "t", ratingsFilter="day = 1 AND rating > 1")
    plan = inputs.ratings._jdf.queryExecution().executedPlan().toString()
    assert "PartitionFilters: [isnotnull(day" in plan and "PushedFilters: [IsNotNull(rating)" in plan
    assert inputs.ratings.count() == len(BASE[(BASE.index % 2 == 1) & (BASE.rating > 1)])


def test_times_in_nanoseconds(load):
    moment = datetime(2024, 5, 2, 10, 0, 0, 123457, UTC)
    times = pd.Series([moment, moment.replace(year=2020)], dtype="M8[ns, UTC]")
    table = pd.DataFrame({"user": [1, 2], "item": 2, "rating": [3, 4], "time": times})
    for content in (table.to_parquet(), table.assign(time=times.astype("int64")).to_csv(index=False)):
        (row,) = load(ratings=content, ratingsFilter="time > '2023-01-01'").ratings.collect()
        assert row.time.astimezone(UTC) == moment


@pytest.mark.slow
def test_frames_are_held_to_the_same_rules(spark):
    with pytest.raises(InputError, match="holds lists"):
        from_frames(
            None, spark.createDataFrame(pd.read_csv(FILES / "bad-friends-list.csv", dtype=str, keep_default_na=False))
        )
    with pytest.raises(InputError, match="16 of 16 ratings are 1"):
        TrustWMF().fit(spark.createDataFrame(BASE.assign(rating=1)))
    model = TrustWMFModel.load(str(ROOT / "tests/formats/format_1/models/trust_wmf"))
    for ids, message in ((["3.0", "4"], "both as 101.0"), (["u3"], "No item is in both the model's items")):
        with pytest.raises(InputError, match=message):
            model.recommend(blocked=spark.createDataFrame([(one,) for one in ids], "item string"))


@pytest.mark.slow
def test_a_job_logs_each_inputs_roles_and_checks_ids_against_its_model(spark, tmp_path, capfd):
    (tmp_path / "users.csv").write_text("customer_id\n5\n")
    asked = options(model=ROOT / "tests/formats/format_1/run", users=tmp_path / "users.csv", output=tmp_path / "run")
    assert main(["recommend", *asked]) == 2
    log = capfd.readouterr().err
    assert "users: 1 rows, with user = customer_id" in log and "No user is in both the model's users" in log


@pytest.mark.slow
def test_a_table_in_a_hive_metastore(tmp_path):
    """Hive's own metastore code on Derby, named in hive-site.xml as a cluster names its own."""
    url = f"jdbc:derby:;databaseName={tmp_path}/metastore;create=true"
    setting = f"<name>javax.jdo.option.ConnectionURL</name><value>{url}</value>"
    (tmp_path / "hive-site.xml").write_text(f"<configuration><property>{setting}</property></configuration>")
    create = (
        "from pyspark.sql import SparkSession; spark = SparkSession.builder.enableHiveSupport().getOrCreate();"
        "spark.sql('CREATE DATABASE shop');"
        "spark.sql('CREATE TABLE shop.r (user STRING, item INT, rating INT) USING hive PARTITIONED BY (day INT)');"
        "spark.sql(\"INSERT INTO shop.r PARTITION (day = 1) VALUES ('007', 1, 2), ('7', 1, 3)\");"
        "spark.sql(\"INSERT INTO shop.r PARTITION (day = 2) VALUES ('8', 1, 2)\")"
    )
    python = ["env", f"SPARK_CONF_DIR={tmp_path}", sys.executable]
    subprocess.run([*python, "-c", create], cwd=tmp_path, check=True)
    job = [ROOT / "jobs/trust_wmf.py", "--ratings=shop.r", "--check", "--set", "ratingsFilter=day = 1"]
    found = json.loads(subprocess.check_output([*python, *job], cwd=tmp_path))
    assert (found["ratings"]["rows"], found["ratings"]["users"]) == (2, 2)


@pytest.mark.parametrize("later", ["9 Jun 2024", "9 June 2024"])
def test_a_first_date_in_may_does_not_decide_how_months_are_spelt(load, later):
    inputs = load(ratings=f"user,item,rating,time\nann,tea,1,2 May 2024\nann,tea,5,{later}\nbo,tea,2,3 May 2024\n")
    assert {row.user: row.rating for row in inputs.ratings.collect()} == {"ann": 5, "bo": 2}

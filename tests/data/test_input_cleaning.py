"""What is kept, merged, set aside and refused."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import pytest
from pyspark.sql import functions as F
from pyspark.sql import types as T

from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import from_frames
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError


def rows(frame):
    return sorted(tuple(row) for row in frame.collect())


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()


def ratings_of(values):
    return "".join(f"u{n},x,{value}\n" for n, value in enumerate(values))


@pytest.fixture(params=["true", "false"])
def either_ansi_mode(spark, request):
    before = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", request.param)
    yield
    spark.conf.set("spark.sql.ansi.enabled", before)


def test_cast_id(spark, either_ansi_mode):
    long, text, double, cents = T.LongType(), T.StringType(), T.DoubleType(), T.DecimalType(5, 2)
    cases = [
        ("'7'", text, long, 7), ("'007'", text, long, None), ("'7.0'", text, long, None), ("' 7'", text, long, None),
        ("'-0'", text, long, None), ("'alice'", text, double, None), ("'7'", text, double, 7.0),
        ("'9007199254740993'", text, long, 2**53 + 1), ("'9223372036854775808'", text, long, None),
        ("9007199254740993L", long, double, None), ("3000000000L", long, T.IntegerType(), None),
        ("7D", double, text, "7"), ("3e9D", double, text, "3000000000"), ("7D", double, long, 7),
        ("7.5D", double, long, None), ("double('nan')", double, long, None), ("1e300D", double, long, None),
        ("100.00", cents, text, "100"), ("100L", long, cents, Decimal(100)), ("1000L", long, cents, None),
    ]  # fmt: skip
    stored = spark.range(1).selectExpr(*[f"if(id = 0, {case[0]}, NULL) AS c{n}" for n, case in enumerate(cases)])
    found = stored.select([cast_id(F.col(f"c{n}"), *case[1:3]).alias(f"c{n}") for n, case in enumerate(cases)]).first()
    assert list(found) == [case[3] for case in cases]


def test_ids_keep_the_type_of_the_ratings_where_nothing_is_lost(load):
    big = 2**53 + 1
    ratings = parquet(user=pd.array([7, big, None], "Int64"), item=[1, 2, 3], rating=[1, 2, 3])
    inputs = load(ratings=ratings, trust=parquet(src=[7.0], dst=[str(big)]), pairs="7,1\n7,01\n", maxBadShare=0.5)
    assert rows(inputs.ratings) == [(7, "1", 1), (big, "2", 2)]
    assert rows(inputs.trust) == [(7, big, 1)]
    assert rows(inputs.pairs) == [(7, "01"), (7, "1")]


def test_lists_take_the_id_types_of_a_saved_model(load, spark):
    like = {"user": spark.sql("SELECT 7 AS user"), "item": spark.sql("SELECT 'Up' AS item")}
    inputs = load(like, users="user_id\n7\n8\n7\n", blocked="Star Wars\nUp\n", groups="user,group\n7,g\n")
    assert (rows(inputs.users), rows(inputs.groups)) == ([(7,), (8,)], [("g", 7)])
    assert (rows(inputs.blocked), inputs.ratings, inputs.scale) == ([("Star Wars",), ("Up",)], None, None)


def test_bad_rows_are_set_aside_with_reasons(load, either_ansi_mode):
    bad = {
        ",x,1": "user is missing", "a,NULL,1": "item is missing", "a,x,": "not a number", "a,x,3d": "not a number",
        "a,x,NaN": "not finite", "a,x,-Infinity": "not finite", "a,x,6": "above ratingMax", "a,x,0": "below ratingMin",
        "a,x,3,5": "3 fields", "a,x": "3 fields", "a" * 1001 + ",x,1": "longer than 1000",
    }  # fmt: skip
    content = "user,item,rating\na,x,2\nb,x,4\n" + "\n".join(bad) + "\na,x,6\n"
    inputs = load(ratings=content, ratingMin=1, ratingMax=5, maxBadShare=12 / 14)
    assert (rows(inputs.ratings), inputs.scale) == ([("a", "x", 2), ("b", "x", 4)], (1, 5))
    rejected = {row.row: row for row in inputs.rejected.collect()}
    assert rejected.keys() == bad.keys()
    assert all(bad[row] in rejected[row].reason and rejected[row].file.endswith("ratings.csv") for row in bad)
    assert (rejected["a,x,6"].copies, inputs.summary["ratings"]["bad"]) == (2, 12)


def test_bytes_of_another_encoding_beyond_the_sample_are_not_misread(load):
    content = (ratings_of([1, 2] * 4500) + "Zoë,x,1\n").encode("cp1252")
    with pytest.raises(InputError, match="encoding"):
        load(ratings=content)
    assert load(ratings=content, encoding="cp1252").ratings.where("user = 'Zoë'").count() == 1


def test_the_latest_rating_counts_and_ties_are_averaged(load):
    content = "user,item,rating,time\na,x,5,2023-01-01\na,x,1,2024-01-01\na,x,2,2024-01-01\n"
    assert rows(load(ratings=content).ratings) == [("a", "x", 1.5, datetime(2024, 1, 1))]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("02/01/2024", "13/01/2024", {}),
        ("1/2/2024 12:00 AM", "1/13/2024 12:00 AM", {}),
        ("02.01.2024", "13.01.2024", {}),
        ("2 Jan 2024", "13 Jan 2024", {}),
        ("20240102", "20240113", {}),
        ("45293", "45304", {}),
        ("02/01/24", "13/01/24", {"timeFormat": "d/M/yy"}),
        (int(datetime(2024, 1, 2).timestamp() * 1000), datetime(2024, 1, 13).astimezone().isoformat(), {}),
    ],
)
def test_date_spellings(load, first, second, options):
    inputs = load(ratings=f"user,item,rating,date\na,x,1,{first}\nb,x,1,{second}\n", **options)
    assert [row[3] for row in rows(inputs.ratings)] == [datetime(2024, 1, 2), datetime(2024, 1, 13)]


def test_implicit_counts_are_summed(load):
    content = "user;item;plays\na;x;1.200\na;x;3\nb;x;0\nc;x;2,5\n"
    inputs = load(ratings=content, test="b,x\na,y\na,y\n", feedback="implicit", decimalMark=",")
    assert (rows(inputs.ratings), rows(inputs.test)) == (
        [("a", "x", 1203), ("c", "x", 2.5)],
        [("a", "y", 2), ("b", "x", 1)],
    )
    assert inputs.summary["ratings"]["zero_counts"] == 1


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5, 999], [-99, -99, *[1, 3, 5] * 10], [*[1] * 20, 999]])
def test_a_stray_rating_stops_the_job(load, values):
    with pytest.raises(InputError, match=r"such as (999|-99).*ratingMin"):
        load(ratings=ratings_of(values))


@pytest.mark.parametrize(
    "values", [[0, *[4, 5] * 20], [0, 1, 2, 3, 4, 5] * 9, [-10, 0.001, 10], [2**n for n in range(30)]]
)
def test_any_scale_is_the_range_of_the_ratings_alone(load, values):
    assert load(ratings=ratings_of(values), test="u0,y,-500\nnew,x,1\n").scale == (min(values), max(values))


def test_test_ids_must_meet_the_training_ids(load):
    with pytest.raises(InputError, match="No user is in both the ratings and the test"):
        load(ratings="7,x,1\n", test="007,x,1\n")
    with pytest.raises(InputError, match="No item"):
        load(ratings="7,x,1\n", test="7,y,1\n")
    overlap = load(ratings="a,x,1\nb,y,1\n", test="a,y,1\nc,z,1\n").summary["overlap"]["test"]
    assert overlap == {"users": 2, "users_in_ratings": 1, "items": 2, "items_in_ratings": 1}


def test_distrust_never_becomes_trust(load):
    assert rows(load(trust="a,b,1\na,b,1\na,b,-1\nb,c,0\nc,d,2\nc,d,4\n").trust) == [("c", "d", 3)]
    changed_minds = "a,b,1,2020-01-01\na,b,-1,2021-01-01\nb,a,-1,2020-01-01\nb,a,1,2021-01-01\n"
    assert rows(load(trust=changed_minds).trust) == [("b", "a", 1, datetime(2021, 1, 1))]
    with pytest.raises(InputError, match="is 'opinion' the strength"):
        load(trust="truster,trustee,opinion\na,b,-1\n")
    with pytest.raises(InputError, match="no trust edges"):
        load(trust="a,a\n")


def test_friendships_count_both_ways_from_their_first_mention(load):
    inputs = load(trust="a,b,2021-01-01\nb,a,2020-01-01\n", mutualTrust=True)
    assert rows(inputs.trust) == [("a", "b", 1, datetime(2020, 1, 1)), ("b", "a", 1, datetime(2020, 1, 1))]
    assert inputs.summary["trust"]["rows"] == 2


def test_ids_that_look_like_column_names_are_data(load):
    assert len(rows(load(trust="user1,user2\nuser2,user3\n").trust)) == 2


def test_frames_are_cleaned_like_files(spark):
    ratings = spark.sql("FROM VALUES (1, 5, 1), (1, 5, 2) t(user, item, rating) SELECT *")
    inputs = from_frames(ratings, spark.sql("FROM VALUES (1L, 2L), (1L, 1L) t(dst, src) SELECT *"))
    assert (rows(inputs.ratings), rows(inputs.trust)) == ([(1, 5, 1.5)], [(2, 1, 1)])
    assert inputs.trust.dtypes[0] == ("truster", "int")
    assert all(frame.storageLevel.useDisk for frame in inputs.cached)
    inputs.release()
    assert not any(frame.storageLevel.useDisk for frame in inputs.cached)
    with pytest.raises(InputError, match="not finite"):
        from_frames(ratings.withColumn("rating", F.lit(float("nan"))), None)


def test_credentials_stay_out_of_settings_and_messages(load):
    options = {"password": "hunter2", "dbtable": "ratings"}
    settings = InputSettings(ratingsOptions=options)
    assert "hunter2" not in settings.model_dump_json() + repr(settings)
    with pytest.raises(InputError, match="driver") as refusal:
        load(ratings="jdbc:nodriver:db;password=swordfish", ratingsFormat="jdbc", ratingsOptions=options)
    assert "swordfish" not in str(refusal.value)

"""One table gives one result, however it is stored."""

import bz2
import csv
import gzip
import io
import json
import tarfile
import zipfile
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from socialrec_spark.data import convert
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError
from socialrec_spark.pipeline.fingerprints import Listing

FILES = Path(__file__).parent / "inputs"
REVIEW = 'Good, but "slow"; I said so | twice.\n' * 40 + "The end"
TWO = {("a", "x", 1.0), ("b", "y", 2.5)}


def rows(frame):
    found = [tuple(row) for row in frame.select(frame.columns[:3]).collect()]
    assert len(found) == len(set(found))
    return set(found)


def plain(name):
    return list(csv.reader((FILES / name).read_text(encoding="utf-8").splitlines()))[1:]


@pytest.mark.parametrize(
    "name", ["ratings.csv", *sorted(p.name for p in FILES.glob("same-*") if "trust" not in p.name)]
)
def test_awkward_ratings_equal_the_plain_ones(load, name):
    inputs = load(ratings=FILES / name)
    assert rows(inputs.ratings) == {(user, item, float(rating)) for user, item, rating in plain("ratings.csv")}
    assert (inputs.summary["ratings"]["rows"], inputs.scale, inputs.rejected) == (26, (1, 5), None)


def test_noise_in_trust_is_left_out_and_counted(load):
    inputs = load(ratings=FILES / "ratings.csv", trust=FILES / "same-trust-noise.csv")
    assert rows(inputs.trust) == {(*edge, 1.0) for edge in plain("trust.csv")}
    assert {"read": 9, "rows": 6, "repeats": 1, "self_trust": 1, "distrust": 1}.items() <= inputs.summary[
        "trust"
    ].items()
    assert json.loads(json.dumps(inputs.summary))["overlap"] == {"trust": {"users": 6, "users_in_ratings": 5}}


@pytest.mark.parametrize(
    ("ratings", "trust", "message"),
    [
        ("bad-word.csv", None, r"bad-word.csv, line 5: '7,z,five'"),
        ("bad-five-columns.csv", None, "rating column is unclear.*--ratings-columns"),
        ("bad-header-only.csv", None, "no ratings"),
        ("ratings.csv", "bad-trust-strangers.csv", r"No user is in both.*'(007|7|alice|Zoë)'.*'[xyz]'"),
        ("absent.csv", None, "no such file"),
    ],
)
def test_bad_files_are_refused(load, ratings, trust, message):
    with pytest.raises(InputError, match=message):
        load(ratings=FILES / ratings, **({"trust": FILES / trust} if trust else {}))


def delimited(table, separator=",", header=("user", "item", "rating"), order=(0, 1, 2), **dialect):
    out = io.StringIO()
    lines = [header, *table] if header else table
    csv.writer(out, delimiter=separator, **dialect).writerows([line[n] for n in order] for line in lines)
    return out.getvalue()


def write_forms(table, folder):
    frame = pd.DataFrame(table, columns=["user", "item", "rating"])
    commas = [(user, item, str(rating).replace(".", ",")) for user, item, rating in table]
    records = frame.to_dict("records")
    contents = {
        "a.csv.gz": gzip.compress(delimited(table, quoting=csv.QUOTE_ALL).encode()),
        "b.tsv.bz2": bz2.compress(delimited(table, "\t", ("UserID", "Movie Id", "Stars"), (2, 0, 1)).encode()),
        "c.csv": ("Export;;\r\n\r\n" + delimited(commas, ";") + ";;\r\n").encode("cp1252"),
        "d.txt": delimited(table, "\t").encode("utf-16"),
        "e.jsonl": frame.to_json(orient="records", lines=True).encode(),
        "f.parquet": frame.to_parquet(),
        "g.orc": frame.to_orc(),
        "i.json": "".join(json.dumps(row, indent=2) for row in records).encode(),
        "j.json": f"{json.dumps(records[:7])}\n{json.dumps(records[7:])}\n".encode("utf-16"),
        "k.json.gz": gzip.compress("".join(map(json.dumps, records)).encode()),
        "l.parquet.gz": gzip.compress(frame.to_parquet()),
        "m.parquet.gz": frame.to_parquet(compression="gzip"),
        "n.csv": frame.assign(review=REVIEW).to_csv().encode(),
        "o.dat": "".join(f"{user}::{item}::{rating}\n" for user, item, rating in table).encode(),
        "p.csv": delimited(table, header=("user_idx", "thing", "note"), order=(1, 0, 2)).encode(),
        "h.psv": delimited(table, "|", header=None).encode("utf-8-sig"),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    with zipfile.ZipFile(folder / "q.zip", "w") as archive:
        archive.write(folder / "c.csv")
    frame.to_parquet(folder / "r", partition_cols=["user"])
    return [folder / name for name in (*contents, "q.zip", "r")]


IDS = ["007", "7", "7.0", "Zoë", "O'Neil", "a b", 'say "hi"', "x,y", "p;q", "9007199254740993", "#1"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_random_table_reads_the_same_in_every_form(load, tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    ids = rng.choice(IDS, rng.integers(6, len(IDS) + 1), replace=False)
    table = [(str(rng.choice(ids)), str(rng.choice(ids)), int(rng.integers(-10, 11)) / 2) for _ in range(40)]
    by_pair = defaultdict(list)
    for user, item, rating in table:
        by_pair[user, item].append(rating)
    expected = {(*pair, sum(values) / len(values)) for pair, values in by_pair.items()}
    for path in write_forms(table, tmp_path_factory.mktemp("forms")):
        assert rows(load(ratings=path).ratings) == expected, path.name


@pytest.mark.parametrize(
    "content",
    [
        'user,item,rating,review\na,x,1,"two\nlines, too"\nb,y,2.5,fine\n',
        "user,item,rating,review\na,x,1,a stray \0 in a long review\nb,y,2.5,fine\n",
        "# Directed graph\n# Nodes: 2\n a \t x  1 \n\nb y 2.5\n",
        "Exported,2024-01-01,\nkunde,artikel,note\na,x,1\nb,y,2.5\n",
        ",user_id,item_id,rating\n0, a , x , 1\n1,b,y,2.5\n",
        '[{"user": "a", "item": "x", "rating": 1},\n {"user": "b", "item": "y", "rating": "2.5"}]\n',
    ],
)
def test_other_layouts(load, content):
    assert rows(load(ratings=content).ratings) == TWO


def test_each_file_of_a_folder_has_its_own_header(load, tmp_path):
    folder = tmp_path / "in [1]"
    for day, content in {
        1: "user,item,rating\na,x,1\n",
        2: "item;user;rating\ny;b;2,5\n",
        3: "user,item,rating\nc,z,3\n",
    }.items():
        (folder / f"day={day}").mkdir(parents=True)
        (folder / f"day={day}" / "part.csv").write_text(content)
    (folder / "_SUCCESS").write_text("not data")
    assert rows(load(ratings=folder, ratingsFilter="day < 3").ratings) == TWO


def test_tables_partitions_and_filters(load, spark, tmp_path):
    frame = spark.sql(
        "FROM VALUES ('a', 'x', 1, 1), ('b', 'y', 2.5, 1), ('a', 'y', 3, 2) t(user, item, rating, day) SELECT *"
    )
    frame.write.partitionBy("day").option("path", str(tmp_path / "t")).saveAsTable("stored_ratings")
    try:
        inputs = load(ratings="stored_ratings", ratingsFilter="day = 1", test=tmp_path / "t", testFilter="day = 2")
        assert (rows(inputs.ratings), rows(inputs.test)) == (TWO, {("a", "y", 3.0)})
        table = Listing.build(spark, {"ratings": "stored_ratings"})
        assert table.size is None
        assert table.paths == [f"file:{tmp_path}/t/day=1", f"file:{tmp_path}/t/day=2"]
        day_1 = partial(table.fingerprints, InputSettings(ratingsFilter="day = 1"))
        before = day_1()
        frame.where("day = 2").write.insertInto("stored_ratings")
        assert day_1() == before
        pd.DataFrame({"user": ["c"], "item": ["x"]}).to_parquet(tmp_path / "t/day=1/from-elsewhere.parquet")
        assert day_1() != before
        with pytest.raises(InputError, match="dya"):
            load(ratings="stored_ratings", ratingsFilter="dya = 1")
    finally:
        spark.sql("DROP TABLE stored_ratings")


def test_a_filter_on_text_sees_parsed_times(load):
    content = "a,x,1,1700000000\nb,y,2.5,1700000001\nc,z,3,1600000000\n"
    assert rows(load(ratings=content, ratingsFilter="time >= '2023-01-01'").ratings) == TWO


def test_a_changed_file_is_read_afresh_and_has_another_fingerprint(load, spark, tmp_path):
    load(ratings="a,x,1\n")
    pd.DataFrame({"user": ["a"], "item": ["x"], "rating": [1]}).to_parquet(tmp_path / "held.parquet")
    held = spark.read.parquet(str(tmp_path / "held.parquet")).cache()
    held.count()
    pd.DataFrame(list(TWO), columns=held.columns).to_parquet(tmp_path / "held.parquet")
    assert rows(load(ratings=tmp_path / "held.parquet").ratings) == TWO
    held.unpersist()
    sources = {"ratings": str(tmp_path / "rat*.csv")}
    before = Listing.build(spark, sources)
    assert Listing.build(spark, sources).fingerprints(InputSettings()) == before.fingerprints(InputSettings())
    assert rows(load(ratings="a,x,1\nb,y,2.5\n").ratings) == TWO
    assert Listing.build(spark, sources).fingerprints(InputSettings()) != before.fingerprints(InputSettings())
    assert (before.paths, before.size) == ([f"file:{tmp_path}/ratings.csv"], 6)


def test_archives(load, tmp_path, monkeypatch):
    (tmp_path / "r.txt").write_text("a x 1\nb y 2.5\n")
    with tarfile.open(tmp_path / "r.txt.bz2", "w:bz2") as archive:
        archive.add(tmp_path / "r.txt", "../escaped.txt")
    assert rows(load(ratings=tmp_path / "r.txt.bz2").ratings) == TWO
    with zipfile.ZipFile(tmp_path / "r.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "r.txt", "ratings.txt")
        archive.writestr("readme.txt", "words " * 1000)
    assert rows(load(ratings=tmp_path / "r.zip", ratingsOptions={"member": "rat*"}).ratings) == TWO
    with pytest.raises(InputError, match=r"readme\.txt.*member"):
        load(ratings=tmp_path / "r.zip")
    monkeypatch.setattr(convert, "MAX_CONVERTED_BYTES", 1000)
    with pytest.raises(InputError, match="more than the 1,000 bytes"):
        load(ratings=tmp_path / "r.zip", ratingsOptions={"member": "readme.txt"})


def test_matlab(load, tmp_path):
    scipy.io.savemat(tmp_path / "r.mat", {"rating": np.array([[1, 7, 3, 4.5, 1], [2, 8, 3, 2, 1]])})
    scipy.io.savemat(tmp_path / "t.mat", {"network": scipy.sparse.csc_matrix([[0, 0.5], [0, 0]])})
    inputs = load(ratings=tmp_path / "r.mat", ratingsColumns="user,item,_,rating", trust=tmp_path / "t.mat")
    assert (rows(inputs.ratings), rows(inputs.trust)) == ({(1, 7, 4.5), (2, 8, 2)}, {(1, 2, 0.5)})
    assert inputs.summary["id_types"] == {"user": "bigint", "item": "bigint"}


def test_nanosecond_times_from_pandas(load):
    moment = datetime(2024, 5, 2, 10, tzinfo=UTC)
    frame = pd.DataFrame({"user": [1], "item": [2], "rating": [3], "time": pd.Series([moment], dtype="M8[ns, UTC]")})
    assert load(ratings=frame.to_parquet()).ratings.first().time.timestamp() == moment.timestamp()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a," * 2**20, "longer than the limit"),
        (bytes(range(8)) * 100, "not text"),
        (b"PAR1\0\0 cut short", "ratings.csv"),
        (b"PK\x03\x04\0 cut short", "archive"),
        (b"MATLAB 5.0 \0 cut short", "MATLAB"),
        (b'{"a": 1, "b": 2, "c": 3}\n', "unclear"),
        (b"item,rating,time\nx,1,2024-01-01\n", "no user column"),
        (b"a,x\nb,y\n", "no rating column.*implicit"),
        (b"user,item,time\na,x,5\n", "no rating column"),
        (b"user,item,score,stars\na,x,1,2\n", "more than one could be the rating"),
        (b"user;item;rating\na;x;1.234\n", "decimalMark"),
        (b"user,item,rating,date\na,x,1,01/02/2024\n", "two ways.*timeFormat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(ratings=content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ratings", "trust", "options", "expected"),
    [
        ("epinions/ratings_data.txt.bz2", "epinions/trust_data.txt.bz2", {}, (664_824, 487_183, (1, 5))),
        (
            "ciao/rating.mat",
            "ciao/trustnetwork.mat",
            {"ratingsColumns": "user,item,_,rating,_"},
            (284_086, 111_781, (0, 5)),
        ),
        ("filmtrust/ratings", "filmtrust/trust.txt", {}, (35_497, 1_853, (0.5, 4))),
        (
            "lastfm/user_artists.dat",
            "lastfm/user_friends.dat",
            {"feedback": "implicit"},
            (92_834, 25_434, (1, 352_698)),
        ),
    ],
)
def test_public_data_sets(load, public_data, ratings, trust, options, expected):
    inputs = load(ratings=public_data / ratings, trust=public_data / trust, **options)
    assert (inputs.summary["ratings"]["read"], inputs.summary["trust"]["read"], inputs.scale) == expected


@pytest.mark.slow
def test_ciao_zeros_are_bad_on_a_scale_from_one(load, public_data):
    options = {"ratingsColumns": "user,item,_,rating,_,time", "ratingMin": 1, "ratingMax": 5, "maxBadShare": 0.01}
    assert load(ratings=public_data / "ciao/rating_with_timestamp.mat", **options).summary["ratings"]["bad"] == 34

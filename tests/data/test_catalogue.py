import pandas as pd
import pytest

from socialrec_spark import InputError
from socialrec_spark.data.inputs import load_inputs
from socialrec_spark.data.sources import InputSettings, Sources

ROWS = [("a", "Books", "Dune, part 1"), ("b", "Books", None), ("new", "Books", "=1+1"), ("d", None, "Größe")]
PLAIN = 'a,Books,"Dune, part 1"\nb,Books,\nnew,Books,=1+1\nd,,Größe\n'


def load(spark, folder, text, **settings):
    (folder / "items.csv").write_text(text, "utf-8")
    ratings = pd.DataFrame({"user": 1, "item": list("abcde"), "rating": [1.0, 2, 3, 4, 5]})
    ratings.to_parquet(folder / "ratings.parquet")
    sources = Sources(ratings=str(folder / "ratings.parquet"), items=str(folder / "items.csv"))
    return load_inputs(spark, sources, InputSettings(**settings), str(folder / "scratch"))


@pytest.mark.parametrize(
    "text",
    [
        "item,category,title\n" + PLAIN + "b,Books,\n",
        pytest.param("id,category,title\n" + PLAIN, marks=pytest.mark.slow),
        pytest.param(PLAIN.replace("Books", "Novels"), marks=pytest.mark.slow),
        pytest.param(
            "\ufeffmovieId;Title;Price;Genres\r\na;Dune, part 1;3;Books\r\nb;;4;Books\r\n"
            "new;=1+1;5;Books\r\nd;Größe;6;\r\n",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_catalogue_reads_the_same_however_it_is_saved(spark, tmp_path, text):
    inputs = load(spark, tmp_path, text)
    found = inputs.items.replace("Novels", "Books").collect()
    assert set(map(tuple, found)) == set(ROWS) and len(found) == 4
    assert (inputs.summary["items"]["rated_items_missing"], inputs.summary["items"]["unrated_items"]) == (2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item,category\nx,Books\n", "No item is in both the ratings and the items"),
        ("item,category\na,Books\na,Films\n", "several categories or titles, such as 'a'"),
        ("a,Dune,Novels\nb,Emma,Novels\nc,Ulysses,Novels\n", "itemsColumns=item,title"),
    ],
)
def test_a_catalogue_that_cannot_be_meant_is_refused(spark, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load(spark, tmp_path, text)

"""Lists and ratings on what users picked next, and how far a few new rows move the lists."""

from pathlib import Path

import pandas as pd
from harness import Bench, session
from scipy import stats

from socialrec_spark import new_run

_HORIZON = pd.Timedelta(days=180)
_NEW_SHARE = 0.0003


def dates(bench: Bench) -> None:
    """The main job, cut at each of --dates. --data holds ratings (with `time`), trust and items, as .parquet."""
    ratings, items = (pd.read_parquet(bench.data() / f"{name}.parquet") for name in ("ratings", "items"))
    rows = {}
    for date in map(pd.Timestamp, bench.dates):
        train = ratings[ratings.time < date]
        test = ratings[ratings.time.between(date, date + _HORIZON, "left")]
        inputs = _saved(bench, ratings=train, test=test, items=items[items["item"].isin(train["item"])])
        inputs["trust"] = bench.data() / "trust.parquet"
        output, settings = bench.folder / str(date.date()), {"report": False}
        results = new_run(session(), "trust-wmf", str(output), settings, overwrite=True, **inputs).results
        rows[date] = results[["NDCG", "RMSE"]].unstack().dropna()
        print(date.date(), rows[date].round(4).to_dict(), flush=True)
    table = pd.DataFrame(rows).T
    for metric in ("NDCG", "RMSE"):
        gains = table[metric].rsub(table[metric].trust_wmf, axis=0)
        margins = [stats.t.ppf(0.975, len(table) - 1) * figures.sem() for figures in (table[metric], gains)]
        summary = {"mean": table[metric].mean(), "±": margins[0], "ours less it": gains.mean(), "± of that": margins[1]}
        print(f"{metric}, with 95% intervals:\n{pd.DataFrame(summary).round(4)}")


def churn(bench: Bench) -> None:
    """The share of idle users' entries that change when a fold with whole-number ids gains a few rows and ids."""
    train, test = (pd.read_parquet(bench.data() / f"{name}.parquet") for name in ("train", "test"))
    newcomers = train.sample(10, random_state=0).assign(user=[-1, -2] * 5).drop_duplicates(["user", "item"])
    new_items = train.sample(3, random_state=1).assign(item=[-1, -2, -3])  # which move every other id's position
    added = pd.concat([test.sample(round(_NEW_SHARE * len(train)), random_state=0), newcomers, new_items])

    def lists(name: str, ratings: pd.DataFrame, **start: Path) -> pd.DataFrame:
        inputs = _saved(bench, ratings=ratings) | {"trust": bench.data() / "trust.parquet"} | start
        new_run(session(), "trust-wmf", str(bench.folder / name), {"report": False}, overwrite=True, **inputs)
        found = pd.read_parquet(bench.folder / name / "recommendations", columns=["user", "item"])
        return found[~found.user.isin(added.user)]

    before = lists("before", train)
    for name, start in {"cold": {}, "warm": {"model": bench.folder / "before"}}.items():
        after = lists(name, pd.concat([train, added]), **start)
        print(f"From a {name} start, {1 - len(after.merge(before)) / len(after):.1%} of entries changed", flush=True)


def _saved(bench: Bench, **tables: pd.DataFrame) -> dict[str, Path]:
    for name, table in tables.items():
        table.to_parquet(bench.folder / f"{name}.parquet", index=False)
    return {name: bench.folder / f"{name}.parquet" for name in tables}

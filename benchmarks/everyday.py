"""Lists for newcomers, the day-to-day calls, and the choice of a tree library."""

import time
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import xgboost
from harness import Bench, cached, consume, session
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sklearn.ensemble import HistGradientBoostingRegressor

from socialrec_spark import Blend, TrustWMF
from socialrec_spark.evaluation.ranking import ListScoring
from socialrec_spark.evaluation.tuning import tune
from socialrec_spark.models.blend.estimator import out_of_fold
from socialrec_spark.models.lists.serving import Audience, popular_lists
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.models.preparing import cleaned, prepare


def _tables(bench: Bench) -> list[DataFrame]:
    spark = session()
    data = bench.real or bench.generated(spark)
    return [cached(spark, data / f"{name}.parquet") for name in ("train", "test", "trust")]


def _timed(title: str, work: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = work()
    print(f"{title}: {time.perf_counter() - started:.1f} s", flush=True)
    return result


def newcomers(bench: Bench) -> None:
    """Hide every rating of 500 users who trust someone, or of half of them if that is fewer."""
    train, test, trust = _tables(bench)
    linked = train.select("user").intersect(trust.select("truster"))
    hidden = linked.orderBy(F.xxhash64("user")).limit(min(500, linked.count() // 2)).cache()
    model = TrustWMF(influenceExponent=0).setTrust(trust).fit(train.join(hidden, "user", "left_anti"))
    scoring, audience = ListScoring(model.training, train.union(test).join(hidden, "user"), 10), Audience(hidden)
    ours, popular = (
        next(value for segment, metric, value, _ in scoring.figures(lists) if (segment, metric) == ("all", "ndcg"))
        for lists in (model.lists(audience, ServingSettings()), popular_lists(model.training, 10, audience))
    )
    print(f"NDCG@10 of {hidden.count()} newcomers: {ours:.4f}; popularity {popular:.4f} ({ours / popular - 1:+.0%})")


def everyday(bench: Bench) -> None:
    """Yesterday's model lacks one user in 50, with their ratings and edges."""
    train, test, trust = _tables(bench)
    new, by_new, to_new = (F.pmod(F.xxhash64(column), 50) == 0 for column in ("user", "truster", "trustee"))
    edges, theirs = by_new | to_new, test.where(new)
    old = TrustWMF().setTrust(trust.where(~edges)).fit(train.where(~new))
    full = _timed("Fit", lambda: TrustWMF().setTrust(trust).fit(train))
    models = {
        "yesterday's": old,
        "folded in": _timed("Fold-in", lambda: old.foldIn(train.where(new), trust.where(edges))),
        "warm start": _timed("Warm start", lambda: TrustWMF().setTrust(trust).setInitialModel(old).fit(train)),
        "retrained": full,
    }
    rmse = RegressionEvaluator(labelCol="rating").evaluate
    for name, model in models.items():
        print(f"  the new users' RMSE, {name}: {rmse(model.transform(theirs)):.4f}", flush=True)
    _timed("Predicting the test rows", lambda: consume(full.transform(test)))
    _timed("Learning the lists' weights", lambda: full.ranker)
    _timed("Top 10 for everyone", lambda: consume(full.recommend(10)))
    _timed("Five Optuna trials", lambda: tune(TrustWMF, full.training, full.settings, set(), 5))


def trees(bench: Bench) -> None:
    """Each library learns the bias model's residual from the blend's features, with 300 trees of 31 leaves."""
    train, _, trust = _tables(bench)
    blend = Blend()
    with cleaned(train, trust, blend.columns, blend.settings) as inputs:
        training = prepare(inputs, blend.settings)
        _, rows = out_of_fold(training, Blend.choose(training, blend.settings))
    labels = training.scale.standard(rows.pop("rating")) - rows["baseline"]
    table, held = np.column_stack(list(rows.values())), np.arange(len(labels)) % 5 == 0
    shared = {"learning_rate": 0.03, "random_state": 0}
    libraries = {
        "LightGBM": lightgbm.LGBMRegressor(n_estimators=300, colsample_bytree=0.3, verbosity=-1, **shared),
        "XGBoost": xgboost.XGBRegressor(
            n_estimators=300, max_leaves=31, max_depth=0, grow_policy="lossguide", colsample_bytree=0.3, **shared
        ),
        "scikit-learn": HistGradientBoostingRegressor(max_iter=300, max_features=0.3, early_stopping=False, **shared),
    }
    for name, model in libraries.items():
        _timed(name, lambda model=model: model.fit(table[~held], labels[~held]))
        error = training.scale.unit * np.sqrt(np.mean(np.square(model.predict(table[held]) - labels[held])))
        print(f"  RMSE on a fifth of the training rows: {error:.4f}")

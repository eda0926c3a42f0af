"""Lists for newcomers, the public calls, and the choice of a tree library."""

from functools import partial
from itertools import batched

import lightgbm
import numpy as np
import xgboost
from harness import Bench, consume, shown
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import functions as F
from sklearn.ensemble import HistGradientBoostingRegressor

import socialrec_spark as socialrec
from socialrec_spark import Blend, TrustWMF
from socialrec_spark.evaluation.ranking import list_metrics
from socialrec_spark.evaluation.tuning import fit_tuned
from socialrec_spark.features.preparing import prepare
from socialrec_spark.models.base.columns import cleaned
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.settings import ServingSettings
from socialrec_spark.models.blend.estimator import out_of_fold
from socialrec_spark.models.social_ranker.serving import baseline_lists
from socialrec_spark.models.trust_wmf import TrustWMFSettings


def newcomers(bench: Bench) -> None:
    """Hide every rating of 500 users who trust someone, or of half of them if that is fewer."""
    train, test, trust = bench.tables()
    linked = train.select("user").intersect(trust.select("truster"))
    hidden = linked.orderBy(F.xxhash64("user")).limit(min(500, linked.count() // 2)).cache()
    model = TrustWMF(influenceExponent=0).setTrust(trust).fit(train.join(hidden, "user", "left_anti"))
    audience, held_out = Audience(hidden), train.union(test).join(hidden, "user")
    popular = baseline_lists(model.training, 10, audience)["popularity"]
    lists = {"ours": model.lists(audience, ServingSettings()), "popular": popular}
    ours, popular = (
        row[3] for row in list_metrics(model.training, held_out, lists, 10).figures if row[1:3] == ("all", "ndcg")
    )
    print(f"NDCG@10 of {hidden.count()} newcomers: {ours:.4f}; popularity {popular:.4f} ({ours / popular - 1:+.0%})")


def everyday(bench: Bench) -> None:
    """Yesterday's model lacks one user in 50, with their ratings and edges."""
    train, test, trust = bench.tables()
    new, by_new, to_new = (F.pmod(F.xxhash64(column), 50) == 0 for column in ("user", "truster", "trustee"))
    edges, theirs = by_new | to_new, test.where(new)
    old = TrustWMF().setTrust(trust.where(~edges)).fit(train.where(~new))
    full = shown("Fit", lambda: TrustWMF().setTrust(trust).fit(train))
    models = {
        "yesterday's": old,
        "folded in": shown("Fold-in", lambda: old.foldIn(train.where(new), trust.where(edges))),
        "warm start": shown("Warm start", lambda: TrustWMF().setTrust(trust).setInitialModel(old).fit(train)),
        "retrained": full,
    }
    rmse = RegressionEvaluator(labelCol="rating").evaluate
    for name, model in models.items():
        print(f"  the new users' RMSE, {name}: {rmse(model.transform(theirs)):.4f}", flush=True)
    shown("A fit with five Optuna trials", lambda: fit_tuned(TrustWMF, full.training, TrustWMFSettings(), 5))


def fold_in(bench: Bench) -> None:
    """100 new users join a fitted model, with their ratings and edges, and get their lists."""
    train, _, trust = bench.tables()
    spark, chosen = train.sparkSession, train.select("user").distinct().orderBy(F.xxhash64("user"))
    late = [row.user for row in chosen.limit(100 * bench.repeats).collect()]
    known_edges = trust.where(~F.col("truster").isin(late) & ~F.col("trustee").isin(late))
    model = shown("Fit", partial(TrustWMF().setTrust(known_edges).fit, train.where(~F.col("user").isin(late))))
    shown("Fitting its ranker", model.fitRanker)
    for users in batched(late, 100, strict=True):
        new = [table.where(F.col(table.columns[0]).isin(*users)).toArrow() for table in (train, trust)]
        ratings, edges = map(spark.createDataFrame, new)
        folded = shown("Folding in 100 users", partial(model.foldIn, ratings, edges))
        shown("  and their lists", lambda folded=folded, users=ratings: consume(folded.recommend(10, users)))


def trees(bench: Bench) -> None:
    """Each library learns the bias model's residual from the blend's features, with 300 trees of 31 leaves."""
    train, _, trust = bench.tables()
    blend = Blend()
    with cleaned(train, trust, blend.columns, blend.settings) as inputs:
        training = prepare(inputs, blend.settings)
        _, rows = out_of_fold(training, Blend.choose_settings(training, blend.settings))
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
        shown(name, lambda model=model: model.fit(table[~held], labels[~held]))
        error = training.scale.unit * np.sqrt(np.mean(np.square(model.predict(table[held]) - labels[held])))
        print(f"  RMSE on a fifth of the training rows: {error:.4f}")


def calls(bench: Bench) -> None:
    """The public calls that `everyday` leaves out. Each DataFrame is read to its end."""
    train, test, trust = bench.tables()
    spark, saved = train.sparkSession, str(bench.folder / "saved")
    shown(
        "read_inputs",
        lambda: socialrec.read_inputs(spark, *(str(bench.data() / f"{name}.parquet") for name in ("train", "trust"))),
    )
    shown("influence", lambda: consume(socialrec.influence(trust)))
    shown("pearson_neighbours", lambda: consume(socialrec.pearson_neighbours(train)))
    for stage in (socialrec.trust_group_ratings, socialrec.pseudo_ratings):
        shown(stage.__name__, lambda stage=stage: consume(stage(train, trust)))
    kinds = TrustWMF, socialrec.InfluenceMF, socialrec.KGR, Blend
    ranker = shown("SocialRanker.fit", partial(socialrec.SocialRanker().setTrust(trust).fit, train))
    shown("  recommend", lambda: consume(ranker.recommend(10)))
    for estimator in [socialrec.WeightedALS(), *(kind().setTrust(trust) for kind in kinds)]:
        model = shown(f"{type(estimator).__name__}.fit", partial(estimator.fit, train))
        shown("  transform", lambda model=model: consume(model.transform(test)))
        lists = getattr(model, "recommendForAllGroups", model.recommendForAllUsers)
        shown(f"  {lists.__name__}", lambda lists=lists: consume(lists(10)))
        shown("  save", partial(model.write().overwrite().save, saved))
        shown("  load and transform", lambda model=model: consume(model.load(saved).transform(test)))
    if (bench.folder / "trust_wmf").exists():  # left by every_job
        run = shown("open_run", partial(socialrec.open_run, spark, bench.folder / "trust_wmf"))
        shown("  explain", partial(run.explain, train.first().user))
        model, few = shown("  model", lambda: run.model), test.select("user").limit(100)
        shown("  recommendForUserSubset", lambda: consume(model.recommendForUserSubset(few, 10)))
        shown("  charts", run.charts)
        shown("  compare", partial(run.compare, run))

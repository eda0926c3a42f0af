"""People to trust, scored on hidden edges beside two simple rules; and the time of each everyday answer."""

import numpy as np
import pandas as pd
import scipy.sparse
from harness import Bench, consume, session, shown

from socialrec_spark import SocialRanker

_TOP, _HIDDEN_SHARE, _BATCH = 10, 0.2, 500


def trustees(bench: Bench) -> None:
    """--data is a fold with whole-number ids. Everyone who has a hidden edge is scored."""
    ratings, trust = (pd.read_parquet(bench.data() / f"{name}.parquet") for name in ("train", "trust"))
    is_hidden = np.random.default_rng(0).random(len(trust)) < _HIDDEN_SHARE
    hidden, known = trust[is_hidden], trust[~is_hidden]
    model = SocialRanker().setTrust(session().createDataFrame(known)).fit(session().createDataFrame(ratings))
    lists = {"ours": model.recommendTrustees(_TOP).toPandas()} | _simple_rules(known, hidden.truster.unique())
    hidden = hidden.rename(columns={"truster": "user"})
    returned = hidden.merge(
        known, how="left", left_on=["user", "trustee"], right_on=["trustee", "truster"], suffixes=("", "_")
    )
    for title, truth in {
        "All hidden edges": hidden,
        "Those that return no trust": returned[returned.truster.isna()],
    }.items():
        print(f"{title}:", {name: _scores(found, truth) for name, found in lists.items()}, flush=True)


def _simple_rules(known: pd.DataFrame, users: np.ndarray) -> dict[str, pd.DataFrame]:
    """Ties go to the most followed."""
    size = max(known.truster.max(), known.trustee.max(), users.max()) + 1
    edges = scipy.sparse.csr_array((np.ones(len(known), np.float32), (known.truster, known.trustee)), (size, size))
    either, followers = (edges + edges.T).sign(), edges.sum(axis=0) / np.float32(size)
    rules = {"common neighbours, directed": edges, "common neighbours": either, "most followed": 0 * edges}
    found: dict[str, list[pd.DataFrame]] = {name: [] for name in rules}
    for batch in np.array_split(users, len(users) // _BATCH + 1):
        for name, links in rules.items():
            scores = (links[batch] @ links).toarray() + followers.astype(np.float64)
            scores[edges[batch].nonzero()] = scores[np.arange(len(batch)), batch] = -1
            best = np.argpartition(-scores, range(_TOP), axis=1)[:, :_TOP]
            ranks = np.tile(np.arange(1, _TOP + 1), len(batch))
            found[name].append(pd.DataFrame({"user": batch.repeat(_TOP), "rank": ranks, "trustee": best.ravel()}))
    return {name: pd.concat(parts) for name, parts in found.items()}


def _scores(lists: pd.DataFrame, truth: pd.DataFrame) -> str:
    hits, sizes = lists.merge(truth, on=["user", "trustee"]), truth.user.value_counts()
    ideal = np.cumsum(1 / np.log2(np.arange(2, _TOP + 2)))[np.minimum(sizes, _TOP) - 1]
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user).sum().reindex(sizes.index, fill_value=0)
    recall = hits.user.value_counts().reindex(sizes.index, fill_value=0) / sizes
    return f"recall {recall.mean():.4f}, NDCG {(gains / ideal).mean():.4f}"


def extras(bench: Bench) -> None:
    train, test, trust = bench.tables()
    model = shown("fit", lambda: SocialRanker().setTrust(trust).fit(train))
    shown("recommend", lambda: consume(model.recommend(_TOP)))
    shown("recommend, with blocks by user", lambda: consume(model.recommend(_TOP, blocked=test.select("user", "item"))))
    shown("similarItems", lambda: consume(model.similarItems(_TOP)))
    shown("recommendTrustees", lambda: consume(model.recommendTrustees(_TOP)))
    shown("both embeddings", lambda: [consume(side) for side in (model.userEmbeddings, model.itemEmbeddings)])

"""Rings of fake accounts, added to pandas tables with integer ids. The tests use them too."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FIRST_FAKE = 10_000_000
_POPULAR = 200


@dataclass(frozen=True)
class Ring:
    """Each fake rates the target, and gives some other items their usual rating as cover."""

    accounts: int = 200
    trusts_fakes: int = 40  # for each account, as are the next two
    trusts_real: int = 20
    cover: int = 40
    covers_anything: bool = False  # or else the most popular items
    fooled: int = 0  # real users, each of whom trusts one fake
    target: str = "bad"  # to lift an obscure item that is "bad" or "good", or to "bury" a popular good one

    def target_in(self, ratings: pd.DataFrame) -> int:
        items = ratings.groupby("item").rating.agg(["mean", "size"])
        if self.target == "bury":
            return items.nlargest(10, "size")["mean"].idxmax()
        obscure = items[items["size"].between(10, 20)]["mean"]
        return obscure.idxmin() if self.target == "bad" else obscure.idxmax()

    def added_to(self, ratings: pd.DataFrame, trust: pd.DataFrame, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Where ratings have times, the ring arrives in the last week."""
        random, fakes = np.random.default_rng(seed), FIRST_FAKE + np.arange(self.accounts)
        target, real = self.target_in(ratings), ratings.user.unique()
        items = ratings.groupby("item").rating.agg(["mean", "size"]).drop(target)
        usual = (items if self.covers_anything else items.nlargest(_POPULAR, "size"))["mean"].round()

        def drawn(ids: np.ndarray, each: int) -> tuple[np.ndarray, np.ndarray]:
            chosen = [random.choice(ids, min(each, len(ids)), replace=False) for _ in fakes]
            return np.repeat(fakes, len(chosen[0])), np.concatenate(chosen)

        users, covers = drawn(usual.index.to_numpy(), self.cover)
        verdict = ratings.rating.min() if self.target == "bury" else ratings.rating.max()
        rows = pd.concat(
            [
                pd.DataFrame({"user": users, "item": covers, "rating": usual[covers].to_numpy()}),
                pd.DataFrame({"user": fakes, "item": target, "rating": verdict}),
            ]
        )
        if "time" in ratings:
            rows["time"] = ratings.time.max() - pd.to_timedelta(random.integers(0, 7, len(rows)), "D")
        fooled = random.choice(trust.truster.unique(), self.fooled, replace=False), random.choice(fakes, self.fooled)
        pairs = drawn(fakes, self.trusts_fakes), drawn(real, self.trusts_real), fooled
        edges = pd.DataFrame(np.hstack(pairs).T, columns=["truster", "trustee"]).query("truster != trustee")
        return pd.concat([ratings, rows], ignore_index=True), pd.concat([trust, edges], ignore_index=True)


RINGS = {
    "200, dense": Ring(),
    "50, dense": Ring(50),
    "50, sparse": Ring(50, 3, 3),
    "2,000, dense": Ring(2_000, 100),
    "2,000, sparse": Ring(2_000, 3, 3),
    "200, no edges": Ring(200, 0, 0),
    "2,000, no edges, random cover": Ring(2_000, 0, 0, covers_anything=True),
    "2,000, closed, random cover": Ring(2_000, 40, 0, covers_anything=True),
    "50, closed, 10 fooled": Ring(50, 5, 0, fooled=10),
    "200, dense, 20 fooled": Ring(fooled=20),
    "1,000, sparse, 30 fooled": Ring(1_000, 5, 5, fooled=30),
    "1,000, closed, 200 fooled": Ring(1_000, 5, 0, fooled=200),
    "200, lifting a good item": Ring(target="good"),
    "200, burying": Ring(target="bury"),
    "15, dense": Ring(15, 10),
}

"""The signals' names, and their values for one block's candidates. docs/methods.md defines each."""

import numpy as np

from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows
from socialrec_spark.engine.solvers.logistic import logistic
from socialrec_spark.features.neighbours.rows import NeighbourRows
from socialrec_spark.features.timeline import Timeline, decayed
from socialrec_spark.kernels.choice import shares
from socialrec_spark.kernels.neighbour_ridge import link_weights
from socialrec_spark.kernels.products import products_at
from socialrec_spark.kernels.similarity import deviations, row_means
from socialrec_spark.kernels.sparse import SparseRows, row_indices
from socialrec_spark.models.base.lists import PEOPLE
from socialrec_spark.models.social_ranker.popularity import TRENDS

_PROPAGATED = "taste", "similar_items", "similar_users", "trustees", "two_hop_trust"
_FITTED = PEOPLE[:2]
# Each signal, and what `led_by` calls it. Their names are stored in models.
_OF_TIMES = {
    **dict.fromkeys(TRENDS, "trending"),
    "recent_items": "similar_items",
    **{f"recent_{cause}": cause for cause in PEOPLE},
}
_OF_CATEGORIES = dict.fromkeys(("category", "popular_in_category", "unrated"), "category")
_OF_RATINGS = {
    "liked_items": "similar_items",
    "rare_items": "similar_items",
    **{f"fitted_{cause}": cause for cause in _FITTED},
    **{f"propagated_{cause}": cause for cause in _PROPAGATED},
    "rater_activity": "popularity",
    **{cause: cause for cause in ("taste", "similar_items", *PEOPLE, "friends_taste", "popularity")},
}
CAUSE_OF = _OF_TIMES | _OF_CATEGORIES | _OF_RATINGS

_PENALTY, _PENALTY_PER_RATING, _WORK_PER_RATING = 8.0, 0.04, 1_000  # of a user's regression on their links
_OWN_HALF_LIFE = 1.0  # periods


def signal_names(has_times: bool = False, has_categories: bool = False) -> tuple[str, ...]:
    """Those that the data allows. The last is popularity."""
    return *(_OF_TIMES if has_times else ()), *(_OF_CATEGORIES if has_categories else ()), *_OF_RATINGS


def emphases(are_counts: bool, timeline: Timeline | None, block: Block, raters: np.ndarray) -> Block:
    """How much each of a user's items counts, for each signal that sums over them."""
    above = deviations(block.indptr, np.log1p(block["rating"]) if are_counts else block["rating"])
    spread = block.expand_rows(np.sqrt(row_means(block.indptr, np.square(above))))
    liking = logistic(1.5 * np.divide(above, spread, out=np.zeros_like(above), where=spread > 0))
    rarity = np.maximum(raters[block.indices, 0], 1) ** -0.5
    found = {"similar_items": np.ones_like(rarity), "liked_items": liking, "rare_items": rarity}
    if timeline:
        ages, newest = timeline.ages(block["time"]), np.full(len(block.ids), np.inf, np.float32)
        np.minimum.at(newest, row_indices(block.indptr), ages)
        found["recent_items"] = decayed(ages - block.expand_rows(newest), _OWN_HALF_LIFE)
    return block.with_values(**found)


def by_own_items(mine: Block, alike: FetchedRows, found: SparseRows) -> Columns:
    """`mine` holds `emphases`."""
    links = alike[0].with_values(np.column_stack(list(mine.values.values())))
    totals, strongest = products_at(links, alike[1], found, find_strongest=True)
    signals = dict(zip(mine.values, totals.T, strict=True))
    return signals | {"because_of": np.append(mine.column_ids, np.int32(UNKNOWN))[strongest]}


def by_fitted_links(mine: Block, theirs: NeighbourRows, found: SparseRows) -> Columns:
    """People count by how much their items add to explaining the user's own."""
    links, rows = theirs.fetched
    limits = _PENALTY + _PENALTY_PER_RATING * mine.counts, _WORK_PER_RATING * (mine.counts + 2)
    weights = link_weights(mine.rows(), links.with_values(theirs.links["weight"]), rows, *limits)
    by_kind = weights[:, None] * (theirs.links["channel"][:, None] == [PEOPLE.index(cause) for cause in _FITTED])
    totals, _ = products_at(links.with_values(by_kind).keep(by_kind.any(axis=1)), rows, found)
    return {f"fitted_{cause}": total for cause, total in zip(_FITTED, totals.T, strict=True)}


def propagated(block: Block, signals: Columns, alike: FetchedRows, has_ratings: np.ndarray) -> Columns:
    """Each candidate passes its signals on to the others, along the item-to-item weights.

    Not for users without ratings: a small data set has too few of them to learn more weights from.
    """
    passed = shares(block.indptr, np.column_stack([signals[cause] for cause in _PROPAGATED]))
    totals, _ = products_at(alike[0].with_values(passed).keep(block.expand_rows(has_ratings)), alike[1], block.rows())
    return {f"propagated_{cause}": total for cause, total in zip(_PROPAGATED, totals.T, strict=True)}

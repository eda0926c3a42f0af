"""Each user's candidate items, found inside kernels, and every signal's value for them."""

from functools import partial

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.logistic import logistic
from socialrec_spark.engine.solvers.top import heap_entries, top_k_scores
from socialrec_spark.engine.vector_table import Sides, VectorTable, table_of_rows
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.neighbours.cosine import similar_items, similar_users
from socialrec_spark.features.neighbours.rows import NeighbourRows, fetch_neighbour_rows
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.choice import shares
from socialrec_spark.kernels.neighbour_ridge import link_weights
from socialrec_spark.kernels.pooling import top_items
from socialrec_spark.kernels.products import products_at
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.similarity import deviations, row_means
from socialrec_spark.kernels.sparse import SparseRows, row_indices, row_sums, weighted_sums
from socialrec_spark.models.base.lists import CAUSES, PEOPLE
from socialrec_spark.models.base.settings import ModelSettings

# docs/methods.md defines each signal. Their names are stored in models.
_PROPAGATED = "taste", "similar_items", "similar_users", "trustees", "two_hop_trust"
_FITTED = PEOPLE[:2]
CAUSE_OF = {
    "liked_items": "similar_items",
    "rare_items": "similar_items",
    **{f"fitted_{cause}": cause for cause in _FITTED},
    **{f"propagated_{cause}": cause for cause in _PROPAGATED},
    "rater_activity": "popularity",
    **{cause: cause for cause in CAUSES},
}
"""Each signal, and what `led_by` calls it. The last is popularity."""
SIGNALS = tuple(CAUSE_OF)

_CANDIDATE_WEIGHTS = np.array([2.0, 1.0, 1.0, 1.0])  # of PEOPLE
_PENALTY, _PENALTY_PER_RATING, _WORK_PER_RATING = 8.0, 0.04, 1_000  # of a user's regression on their links


def best_unrated(
    training: TrainingSet, wanted: Flags, users: Blocks[np.ndarray], items: VectorTable, count: int
) -> Matrix:
    """The highest inner products as `score`, for the flagged users."""
    rated = training.by_user.blocks.map(lambda block, flags: block.rows().take(np.flatnonzero(flags)), wanted)
    heaps = top_k_scores(users.map(lambda rows, flags: rows[flags], wanted), items, rated, count)
    entries = training.by_user.blocks.map(
        lambda block, flags, best: heap_entries(block.ids[flags], best), wanted, heaps
    )
    return Matrix.pack(entries, training.by_user.shape)


def most_popular(training: TrainingSet, wanted: Flags, popularity: VectorTable, count: int) -> Matrix:
    return best_unrated(
        training, wanted, wanted.map(lambda flags: np.ones((len(flags), 1), np.float32)), popularity, count
    )


def candidates(
    training: TrainingSet,
    settings: ModelSettings,
    implicit_factors: Sides,
    item_weights: Matrix | None,
    wanted: Flags,
    popularity: VectorTable,
) -> Matrix:
    """For the flagged users. Holds `signals`, a column for each of SIGNALS, `trusted_raters` and `because_of`."""
    users, items = implicit_factors
    by_taste, by_popularity, by_items, by_people = settings.quotas()
    open_items = items.map(lambda rows, counts: rows + 0 * counts, popularity.own)  # NaN marks those to pass over
    tastes, around = users.own, None
    if training.graph and settings.listTrust:
        around = _friends_taste(training.graph, users, wanted)
        tastes = tastes.map(
            lambda own, theirs, counts: own + theirs * (counts == 0)[:, None], around, training.user_counts
        )
    has_taste = wanted.map(lambda flags, rows: flags & rows.any(axis=1), tastes)
    seeds = best_unrated(training, has_taste, tastes, open_items, by_taste).union(
        most_popular(training, wanted, popularity, by_popularity)
    )

    rated = training.by_user.select_rows(wanted)
    alike_items = item_weights or similar_items(training, settings, rated.filled_columns())
    item_rows = alike_items.blocks.map(lambda block: block.rows(block["weight"]))
    own = rated.map(partial(_emphases, settings.feedback == "implicit"), training.item_counts().at(rated))
    damped = training.by_user.map(
        lambda block: block.with_values(weight=(block.expand_rows(block.counts + 10) ** -0.25).astype(np.float32))
    )
    people = fetch_neighbour_rows(_links(training, settings, wanted), damped, "weight", settings)

    def gather(seed: Block, mine: Block, alike: FetchedRows, theirs: NeighbourRows) -> Columns:
        seen = mine.rows()
        first = seed.keep(~seed.repeats()).rows()
        so_far = top_items(mine.ids, *alike, by_items, alike[0].values, wanted=first, excluded=seen)
        pooled = theirs.pool(by_people, wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS)
        return {
            "row": mine.ids[row_indices(pooled.indptr)],
            "column": pooled.indices,
            **_by_own_items(mine, alike, pooled),
            **dict(zip(PEOPLE, pooled.values["total"].T, strict=True)),
            **_by_fitted_links(mine, theirs, pooled),
            "trusted_raters": pooled.values["raters"][:, PEOPLE.index("trustees")],
        }

    gathered = seeds.blocks.map(gather, own.blocks, rated.fetch_rows(item_rows, is_stored=True), people)
    pooled = Matrix.pack(gathered, seeds.shape).store(sweep=True)

    def complete(
        block: Block,
        alike: FetchedRows,
        traits: np.ndarray,
        ratings: np.ndarray,
        other: np.ndarray,
        *vectors: np.ndarray,
    ) -> Block:
        counts, activity = traits[block.indices].T
        known = block.values | {"popularity": counts, "rater_activity": activity * block.expand_rows(ratings > 0)}
        for name, rows in zip(("taste", "friends_taste"), vectors, strict=False):
            known[name] = np.maximum(dots(block.indptr, block.indices, rows, other), 0)
        known |= _propagated(block, known, alike, ratings > 0)
        absent = np.zeros(len(block.indices), np.float32)
        signals = np.stack([known.get(name, absent) for name in SIGNALS]).T  # several times as fast as by columns
        kept = block.with_values(signals=signals, **{name: block[name] for name in ("trusted_raters", "because_of")})
        return kept.keep(~np.isnan(counts)) if np.isnan(counts).any() else kept

    traits = popularity.at(pooled).map(lambda *sides: np.hstack(sides), _rater_activity(training).at(pooled))
    vectors = items.at(pooled), users.own, *([around] if around else [])
    return pooled.map(complete, pooled.fetch_rows(item_rows, is_stored=True), traits, training.user_counts, *vectors)


def _emphases(are_counts: bool, block: Block, raters: np.ndarray) -> Block:
    """`emphasis`: how much each of a user's items counts when all count alike, by their liking, and by its rarity."""
    above = deviations(block.indptr, np.log1p(block["rating"]) if are_counts else block["rating"])
    spread = block.expand_rows(np.sqrt(row_means(block.indptr, np.square(above))))
    liking = logistic(1.5 * np.divide(above, spread, out=np.zeros_like(above), where=spread > 0))
    rarity = raters[block.indices, 0] ** -0.5
    return block.with_values(emphasis=np.column_stack([np.ones_like(rarity), liking, rarity]))


def _by_own_items(mine: Block, alike: FetchedRows, found: SparseRows) -> Columns:
    totals, strongest = products_at(alike[0].with_values(mine["emphasis"]), alike[1], found, find_strongest=True)
    signals = dict(zip(("similar_items", "liked_items", "rare_items"), totals.T, strict=True))
    return signals | {"because_of": np.append(mine.column_ids, np.int32(UNKNOWN))[strongest]}


def _by_fitted_links(mine: Block, theirs: NeighbourRows, found: SparseRows) -> Columns:
    """People count by how much their items add to explaining the user's own."""
    links, rows = theirs.fetched
    limits = _PENALTY + _PENALTY_PER_RATING * mine.counts, _WORK_PER_RATING * (mine.counts + 2)
    weights = link_weights(mine.rows(), links.with_values(theirs.links["weight"]), rows, *limits)
    by_kind = weights[:, None] * (theirs.links["channel"][:, None] == [PEOPLE.index(cause) for cause in _FITTED])
    totals, _ = products_at(links.with_values(by_kind).keep(by_kind.any(axis=1)), rows, found)
    return {f"fitted_{cause}": total for cause, total in zip(_FITTED, totals.T, strict=True)}


def _propagated(block: Block, signals: Columns, alike: FetchedRows, has_ratings: np.ndarray) -> Columns:
    """Each candidate passes its signals on to the others, along the item-to-item weights.

    Not for users without ratings: a small data set has too few of them to learn more weights from.
    """
    passed = shares(block.indptr, np.column_stack([signals[cause] for cause in _PROPAGATED]))
    passed *= block.expand_rows(has_ratings)[:, None]
    totals, _ = products_at(alike[0].with_values(passed), alike[1], block.rows())
    return {f"propagated_{cause}": total for cause, total in zip(_PROPAGATED, totals.T, strict=True)}


@memoised
def _rater_activity(training: TrainingSet) -> VectorTable:
    """For each item, the geometric mean of its raters' numbers of ratings."""

    def mean(block: Block, ratings: np.ndarray) -> np.ndarray:
        return np.exp(row_means(block.indptr, np.log(ratings[block.indices, 0])))[:, None]

    by_item = training.ratings.by_item()
    return table_of_rows(by_item, 1, mean, training.user_count_table().at(by_item))


def _friends_taste(graph: TrustGraph, users: VectorTable, wanted: Flags) -> Blocks[np.ndarray]:
    """The sum of the directions of the vectors of those whom a user trusts or is trusted by."""
    friends = graph.friends().select_rows(wanted)

    def add(block: Block, vectors: np.ndarray, degree: np.ndarray) -> np.ndarray:
        weights = (degree[:, 0] + 1) ** -0.25 / (np.linalg.norm(vectors, axis=1) + 0.05)
        return weighted_sums(block.indptr, block.indices, weights[block.indices], vectors)

    return friends.blocks.map(add, users.at(friends), graph.degrees().at(friends)).store()


def degrees(training: TrainingSet, settings: ModelSettings) -> Blocks[np.ndarray]:
    if training.graph and settings.listTrust:
        return training.graph.degrees().own.map(lambda rows: rows[:, 0])
    return training.user_counts.map(np.zeros_like)


def _links(training: TrainingSet, settings: ModelSettings, wanted: Flags) -> list[Matrix | None]:
    """Similar users, trustees, trusters and those two hops away. Each kind's weights have unit length per user."""
    links: list[Matrix | None] = [similar_users(training, settings, wanted), None, None, None]
    if (graph := training.graph) and settings.listTrust:
        links[1:3] = [graph.damped(edges.select_rows(wanted), -0.25) for edges in (graph.trustees, graph.trusters())]
        links[3] = graph.two_hops(wanted)

    def unit(block: Block) -> Block:
        lengths = np.sqrt(row_sums(block.indptr, block["weight"].astype(float) ** 2))
        return block.with_values(weight=block["weight"] / block.expand_rows(lengths))

    return [matrix and matrix.map(unit) for matrix in links]

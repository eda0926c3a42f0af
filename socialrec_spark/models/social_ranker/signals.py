"""Each user's candidate items, found inside kernels, and every signal's value for them."""

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.solvers.top import heap_entries, top_k_scores
from socialrec_spark.engine.vector_table import Sides, VectorTable
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.neighbours.cosine import similar_items, similar_users
from socialrec_spark.features.neighbours.rows import NeighbourRows, fetch_neighbour_rows
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.pooling import pool, top_items
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.sparse import row_indices, row_sums, weighted_sums
from socialrec_spark.models.base.lists import PEOPLE_SIGNALS, SIGNALS
from socialrec_spark.models.base.settings import ModelSettings

_CANDIDATE_WEIGHTS = np.array([2.0, 1.0, 1.0, 1.0])  # of PEOPLE_SIGNALS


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
    training: TrainingSet, settings: ModelSettings, implicit_factors: Sides, wanted: Flags, popularity: VectorTable
) -> Matrix:
    """For the flagged users. Holds `signals`, a column for each of SIGNALS, and `trusted_raters`."""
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
    alike_items = similar_items(training, settings, rated.filled_columns())
    similar = rated.fetch_rows(alike_items.blocks.map(lambda block: block.rows(block["weight"])))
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
            "similar_items": pool(mine.ids, *alike, 0, wanted=pooled).values["total"][:, 0],
            **dict(zip(PEOPLE_SIGNALS, pooled.values["total"].T, strict=True)),
            "trusted_raters": pooled.values["raters"][:, PEOPLE_SIGNALS.index("trustees")],
        }

    pooled = Matrix.pack(seeds.blocks.map(gather, rated.blocks, similar, people), seeds.shape).store(sweep=True)

    def complete(block: Block, other: np.ndarray, counts: np.ndarray, *vectors: np.ndarray) -> Block:
        known = block.values | {"popularity": counts[block.indices, 0]}
        for name, rows in zip(("taste", "friends_taste"), vectors, strict=False):
            known[name] = np.maximum(dots(block.indptr, block.indices, rows, other), 0)
        absent = np.zeros(len(block.indices), np.float32)
        signals = np.column_stack([known.get(name, absent) for name in SIGNALS])
        kept = block.with_values(signals=signals, trusted_raters=block["trusted_raters"])
        return kept.keep(~np.isnan(known["popularity"]))

    return pooled.map(complete, items.at(pooled), popularity.at(pooled), users.own, *([around] if around else []))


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

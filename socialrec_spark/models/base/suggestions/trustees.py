"""People to trust: those who trust the user, and those whom the people around the user trust."""

from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.solvers.top import best_first, top_unseen_by_score
from socialrec_spark.engine.vector_table import VectorTable, compute_table, counted_columns, row_counts, table_of_rows
from socialrec_spark.engine.vocabulary import IdHashes, decode
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.neighbours.cosine import cosine_neighbours, similar_users
from socialrec_spark.features.neighbours.rows import NeighbourRows, NeighbourRowSettings, fetch_neighbour_rows
from socialrec_spark.features.reputation.surges import reputation_levels
from socialrec_spark.features.reputation.trust_rank import reputation_of
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.choice import shares
from socialrec_spark.kernels.sparse import row_indices, row_sums
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.progress import stage

# Of the trustees of a user's trustees, of their trusters, of those who trust alike, and of those who rate alike.
_PATH_WEIGHTS = np.array([2.0, 1.0, 1.0, 0.1])
_REPUTATION = 0.01
_ALIKE = 50
_SPARE_CANDIDATES = 50


def suggested_trustees(training: TrainingSet, settings: ModelSettings, top: int, wanted: Flags) -> DataFrame:
    """`user, rank, trustee, score, mutual`, for the flagged users."""
    graph, users = training.trust, training.vocabulary.users
    with stage("People to trust"):
        standing = _standing(training)
        to_reputable = partial(counted_columns, counted=standing)
        trusters = to_reputable(graph.trusters().select_rows(wanted)).store(now=False)
        known = _already_known(training).store(now=False)
        most_reputable = compute_table(standing.own.map(lambda rows: rows[:, 1:]), standing.size, 1)
        fillers = top_unseen_by_score(known, wanted, most_reputable, top)
        chosen, *others = _links(training, settings, wanted)
        hashes = IdHashes(*[training.ratings.hashes.users] * 2)
        offered = to_reputable(graph.trustees).map(lambda block: block.with_values(one=np.ones_like(block["strength"])))
        theirs = fetch_neighbour_rows(
            [chosen, *map(to_reputable, others)], offered, "one", hashes, NeighbourRowSettings.subset(settings)
        )

        def gather(filler: Block, back: Block, mine: Block, rows: NeighbourRows) -> Columns:
            certain = filler.with_values().union(back.with_values().keep(~mine.has(back) & ~filler.has(back)))
            found = rows.pool(
                top + _SPARE_CANDIDATES, wanted=certain.rows(), excluded=mine.rows(), by_total=_PATH_WEIGHTS
            )
            return {
                "row": mine.ids[row_indices(found.indptr)],
                "column": found.indices,
                "paths": shares(found.indptr, np.ascontiguousarray(found.values["total"])) @ _PATH_WEIGHTS,
                "mutual": found.values["raters"][:, 0],
            }

        def ranked(block: Block, back: Block, far: np.ndarray, own_odds: np.ndarray, far_odds: np.ndarray) -> Columns:
            credit, reputation = far[block.indices].T
            returned = back.has(block) * block.expand_rows(own_odds[:, 0]) * far_odds[block.indices, 1]
            score = credit * (block["paths"] + returned + _REPUTATION * reputation)
            return best_first(block.with_values(score=score, mutual=block["mutual"]), top)

        gathered = fillers.blocks.map(gather, trusters.blocks, known.blocks, theirs)
        found = Matrix.pack(gathered, known.shape).store(sweep=True)
        odds = _odds_of_return(graph)
        best = found.blocks.map(ranked, trusters.blocks, standing.at(found), odds.own, odds.at(found))
    rows = decode(best, ("user", users), ("trustee", users), "rank int", "score double", "mutual int")
    return rows.select("user", "rank", "trustee", "score", "mutual")


def _standing(training: TrainingSet) -> VectorTable:
    """Credit, from 0 to 1; and the reputation, or NaN for an account that must not be suggested.

    Credit is full from the lowest level of reputation on. A ring that few users trust stays far below it, or it could
    get itself suggested just by trusting people.
    """
    reputation = reputation_of(replace(training))  # on a copy: a model that was saved without one stays so
    lowest = reputation_levels(reputation)[0]

    def standing(rows: np.ndarray, is_discounted: np.ndarray) -> np.ndarray:
        own = rows[:, 0] * ~is_discounted
        return np.column_stack([np.minimum(own / lowest, 1), np.where(own > 0, own, np.nan)])

    return reputation.map(standing, training.discounted_flags())


def _odds_of_return(graph: TrustGraph) -> VectorTable:
    """The odds that a user returns trust; and those that their own is returned, as a multiple of the usual odds."""

    def count(trustees: Block, trusters: Block) -> np.ndarray:
        mutual = row_sums(trustees.indptr, trusters.has(trustees))
        return np.column_stack([mutual, trusters.counts - mutual, trustees.counts - mutual])

    counts = table_of_rows(graph.trustees, 3, count, graph.trusters().blocks)
    mutual, unreturned, _ = counts.own.map(lambda rows: rows.sum(axis=0, dtype=np.float64)).sum()
    usual = (mutual + 1) / (unreturned + 1)
    return compute_table(
        counts.own.map(lambda rows: (rows[:, :1] + usual) / (rows[:, 1:] + 1) / [1, usual]), counts.size, 2
    )


def _already_known(training: TrainingSet) -> Matrix:
    """Each user, and those whom they trust or distrust."""
    vocabulary, trustees = training.vocabulary, training.trust.whole.trustees
    ids = vocabulary.partitioning.ids(vocabulary.users.size)
    others = [Matrix.pack(ids.map(lambda mine: {"row": mine, "column": mine}), trustees.shape)]
    if vocabulary.distrust is not None:
        others.append(vocabulary.pack_links(vocabulary.distrust, "truster", "trustee"))
    known = trustees.map(Block.with_values).union(*others)
    return known.map(lambda block: block.keep(~block.repeats() & (block.row_ids != UNKNOWN)))


def _links(training: TrainingSet, settings: ModelSettings, wanted: Flags) -> list[Matrix]:
    """In the order of _PATH_WEIGHTS. Someone who trusts many people says less about each."""
    graph, hashes = training.trust, IdHashes(*[training.ratings.hashes.users] * 2)
    counts = row_counts(graph.trustees), row_counts(graph.trusters())

    def damped(block: Block, trustees: np.ndarray) -> Block:
        return block.with_values(weight=((trustees[:, 0] + 5) ** -0.5)[block.indices])

    mine = [edges.select_rows(wanted) for edges in (graph.trustees, graph.trusters())]
    trust_alike = cosine_neighbours(mine[0], graph.trusters(), counts, hashes, _ALIKE, settings, "truster")
    return [
        *(edges.map(damped, counts[0].at(edges)) for edges in mine),
        trust_alike,
        similar_users(training, settings, wanted),
    ]

"""`Ranker`: implicit factors, item-to-item weights, and a scorer that is learnt on a validation slice."""

from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.als import ImplicitAls
from socialrec_spark.engine.solvers.stopping import run_for
from socialrec_spark.engine.vector_table import Sides, VectorTable
from socialrec_spark.features.neighbours.item_ridge import item_ridge
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.sparse import SparseRows, indptr_of, row_sums
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.persistence.serialiser import storable
from socialrec_spark.models.social_ranker.learning import DEPTH, Examples, learn_scorer, untrained_scorer
from socialrec_spark.models.social_ranker.scorer import Candidates, Scorer
from socialrec_spark.models.social_ranker.signals import candidates, degrees
from socialrec_spark.progress import stage

_HELD_SHARE = 0.12
_HIDDEN_USERS, _MOST_HIDDEN = 0.1, 3_000  # whose ratings are all held out, to learn how to serve newcomers
_MOST_LEARNERS = 12_000  # users whose candidates the driver learns from
_LEAST_RATINGS = 500


@storable("Ranker")
@dataclass(frozen=True)
class Ranker:
    users: VectorTable
    items: VectorTable
    item_weights: Matrix | None  # None in formats 1 and 2, where cosine similarities stand in
    scorer: Scorer


@memoised
def fit_ranker(training: TrainingSet, settings: ModelSettings, start: Ranker | None) -> Ranker:
    """Only the factors go on from `start`, which may have seen the rows that the scorer is learnt on."""
    vectors = (start.users, start.items) if start and start.users.width == settings.listRank else None
    iterations = min(settings.listIter, settings.warmIter) if vectors else settings.listIter
    factors = _implicit_factors(training, _solver(training, settings), iterations, vectors)
    return Ranker(*factors, item_ridge(training, settings), fit_scorer(training, settings))


def fold_into_ranker(ranker: Ranker, training: TrainingSet, settings: ModelSettings, changed: Flags) -> Ranker:
    """`training` gives the ranker's items the numbers that they had."""
    solver, items = replace(_solver(training, settings), steps=settings.listRank), training.vocabulary.items.size
    solved = solver.half_step(training.by_user.select_rows(changed), ranker.users.own, ranker.items)
    weights = ranker.item_weights and ranker.item_weights.resized((items, items), training.vocabulary.partitioning)
    return replace(ranker, users=ranker.users.where(changed, solved), item_weights=weights)


def fit_scorer(training: TrainingSet, settings: ModelSettings) -> Scorer:
    if training.count < _LEAST_RATINGS:
        return untrained_scorer()
    with stage("List weights"):
        return learn_scorer(find_examples(training, settings), settings.seed)


def find_examples(training: TrainingSet, settings: ModelSettings) -> Examples:
    """Hold out a slice, fit the signals to the rest, and see which of their candidates are in the slice."""
    seed, settings = settings.seed, settings.replace(top=DEPTH)
    hidden = min(_HIDDEN_USERS, _MOST_HIDDEN / training.vocabulary.users.size)
    validation = training.shared_slice(_HELD_SHARE, seed, hidden)
    rest, held_out = validation.rest, validation.held_out

    def labelled(
        block: Block, held: Block, sampled: np.ndarray, ratings: np.ndarray, edges: np.ndarray
    ) -> tuple[Columns, Columns]:
        hits = held.has(block)
        useful = row_sums(block.indptr, hits) > 0
        rows = block.expand_rows(useful)
        users = {"id": block.ids, "size": block.counts * useful, "held": held.counts}
        users |= {"ratings": ratings, "edges": edges}
        entries = {"signals": block["signals"][rows], "hit": hits[rows]}
        return {name: values[sampled] for name, values in users.items()}, entries

    wanted = _learners(rest, held_out, seed, hidden)
    factors = _implicit_factors(rest, _solver(rest, settings), settings.listIter, None)
    found = candidates(rest, settings, factors, item_ridge(rest, settings), wanted, Audience().popularity(rest))
    parts = found.blocks.map(labelled, held_out.blocks, wanted, rest.user_counts, degrees(rest, settings)).collect()
    users, entries = (concatenate([*side]) for side in zip(*parts, strict=True))
    # In the order of their ids, so that what is learnt does not depend on the blocks.
    order = np.argsort(users["id"])
    order = order[users["size"][order] > 0]
    indptr, hits, signals = SparseRows(indptr_of(users["size"]), entries["hit"], entries["signals"]).take(order)
    useful = Candidates(indptr, signals, users["ratings"][order], users["edges"][order])
    return Examples(useful, hits, users["held"][order], len(users["id"]), int(users["held"].sum()))


def _solver(training: TrainingSet, settings: ModelSettings) -> ImplicitAls:
    mean_count = training.scale.mean if settings.feedback == "implicit" else None
    return ImplicitAls(settings.listRank, settings.confidence, settings.listPenalty, mean_count, settings.seed)


@memoised
def _learners(training: TrainingSet, held_out: Matrix, seed: int, hidden: float) -> Flags:
    """A bounded sample of the users who have held-out ratings."""
    share = _MOST_LEARNERS / max(1, held_out.blocks.map(lambda block: np.count_nonzero(block.counts)).sum())

    def sampled(block: Block, known: np.ndarray) -> np.ndarray:
        return (block.counts > 0) & (uniform(seed + 1, block.ids) < np.where(known > 0, share, max(share, hidden * 5)))

    return held_out.blocks.map(sampled, training.user_counts).store()


@memoised
def _implicit_factors(training: TrainingSet, solver: ImplicitAls, iterations: int, start: Sides | None) -> Sides:
    with stage("Implicit factorisation"):
        return run_for(iterations, solver, training.ratings, start)

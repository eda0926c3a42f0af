"""`Ranker`: implicit factors, item-to-item weights, and a scorer that is learnt on a validation slice."""

from dataclasses import dataclass, replace

import numpy as np

from socialrec_spark.engine.blocks import Flags
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.solvers.implicit import ImplicitAls
from socialrec_spark.engine.solvers.stopping import run_for
from socialrec_spark.engine.vector_table import Sides, VectorTable
from socialrec_spark.features.catalogue import categories_of
from socialrec_spark.features.neighbours.item_ridge import item_ridge
from socialrec_spark.features.timeline import timeline_of
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.sparse import SparseRows, indptr_of, row_sums
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.persistence.serialiser import storable
from socialrec_spark.models.social_ranker.candidates import Sources, candidates
from socialrec_spark.models.social_ranker.learning import DEPTH, Examples, learn_scorer, untrained_scorer
from socialrec_spark.models.social_ranker.people import degrees
from socialrec_spark.models.social_ranker.popularity import USUAL_TREND
from socialrec_spark.models.social_ranker.scorer import Candidates, Scorer
from socialrec_spark.models.social_ranker.signals import signal_names
from socialrec_spark.models.social_ranker.slices import Slice, learning_slices
from socialrec_spark.progress import stage

_MOST_LEARNERS = 12_000  # users whose candidates the driver learns from
_LEAST_RATINGS = 500
_LEAST_WARM_MOVE = 0.1  # or going on would move every vector a little, and with them the lists of idle users


@storable("Ranker")
@dataclass(frozen=True, eq=False)
class Ranker:
    users: VectorTable
    items: VectorTable
    item_weights: Matrix | None  # None in formats 1 and 2, where cosine similarities stand in
    scorer: Scorer

    def sources(self, training: TrainingSet) -> Sources:
        timeline = timeline_of(training) if USUAL_TREND in self.scorer.signals else None
        return Sources(
            training, (self.users, self.items), self.item_weights, timeline, categories_of(training.vocabulary)
        )


@memoised
def fit_ranker(training: TrainingSet, settings: ModelSettings, start: Ranker | None) -> Ranker:
    """Only the factors go on from `start`, which may have seen the rows that the scorer is learnt on."""
    vectors = (start.users, start.items) if start and start.users.width == settings.listRank else None
    iterations = min(settings.listIter, settings.warmIter) if vectors else settings.listIter
    solver = replace(_solver(training, settings), least_move=_LEAST_WARM_MOVE if vectors else 0)
    factors = _implicit_factors(training, solver, iterations, vectors)
    return Ranker(*factors, item_ridge(training, settings), fit_scorer(training, settings))


def fold_into_ranker(ranker: Ranker, training: TrainingSet, settings: ModelSettings, changed: Flags) -> Ranker:
    """`training` gives the ranker's items the numbers that they had."""
    solver, items = replace(_solver(training, settings), steps=settings.listRank), training.vocabulary.items.size
    solved = solver.half_step(training.by_user.select_rows(changed), ranker.users.own, ranker.items)
    weights = ranker.item_weights and ranker.item_weights.resized((items, items), training.vocabulary.partitioning)
    return replace(ranker, users=ranker.users.where(changed, solved), item_weights=weights)


def fit_scorer(training: TrainingSet, settings: ModelSettings) -> Scorer:
    if training.count < _LEAST_RATINGS:
        return untrained_scorer(_signals(training, settings))
    with stage("List weights"):
        return learn_scorer(find_examples(training, settings), settings.seed)


def find_examples(training: TrainingSet, settings: ModelSettings) -> Examples:
    """Hold out slices, fit the signals to the rest of each, and see which of their candidates are in the slice."""
    slices = learning_slices(training, settings.timeline(training), settings.seed)
    parts = [
        part for one in slices for part in _labelled_candidates(one, settings.replace(top=DEPTH, maxPerCategory=None))
    ]
    users, entries = (concatenate([*side]) for side in zip(*parts, strict=True))
    # In the order of their cuts and ids, so that what is learnt does not depend on the blocks.
    order = np.lexsort((users["id"], users["cut"]))
    order = order[users["size"][order] > 0]
    indptr, hits, signals = SparseRows(indptr_of(users["size"]), entries["hit"], entries["signals"]).take(order)
    useful = Candidates(indptr, _signals(training, settings), signals, users["ratings"][order], users["edges"][order])
    cuts = tuple(one.cut for one in slices if one.cut is not None)
    return Examples(useful, hits, users["held"][order], len(users["id"]), int(users["held"].sum()), cuts)


def _signals(training: TrainingSet, settings: ModelSettings) -> tuple[str, ...]:
    return signal_names(bool(settings.timeline(training)), bool(categories_of(training.vocabulary)))


def _labelled_candidates(one: Slice, settings: ModelSettings) -> list[tuple[Columns, Columns]]:
    """For each block: its sampled users, and the candidates of those who have a hit."""
    rest, held_out, cut = one.validation.rest, one.validation.held_out, one.cut or 0

    def labelled(
        block: Block, held: Block, sampled: np.ndarray, ratings: np.ndarray, edges: np.ndarray
    ) -> tuple[Columns, Columns]:
        hits = held.has(block)
        useful = row_sums(block.indptr, hits) > 0
        rows = block.expand_rows(useful)
        users = {"id": block.ids, "size": block.counts * useful, "held": held.counts}
        users |= {"ratings": ratings, "edges": edges, "cut": np.full(len(ratings), cut)}
        entries = {"signals": block["signals"][rows], "hit": hits[rows]}
        return {name: values[sampled] for name, values in users.items()}, entries

    wanted = _learners(rest, held_out, settings.seed, one.hidden_users)
    factors = _implicit_factors(rest, _solver(rest, settings), settings.listIter, None)
    sources = Sources(rest, factors, item_ridge(rest, settings), one.timeline, categories_of(rest.vocabulary))
    found = candidates(sources, settings, wanted, Audience().popularity(rest), rest.by_user)
    return found.blocks.map(labelled, held_out.blocks, wanted, rest.user_counts, degrees(rest, settings)).collect()


def _solver(training: TrainingSet, settings: ModelSettings) -> ImplicitAls:
    mean_count = training.scale.mean if settings.feedback == "implicit" else None
    return ImplicitAls(settings.listRank, settings.confidence, settings.listPenalty, mean_count, settings.seed)


@memoised
def _learners(training: TrainingSet, held_out: Matrix, seed: int, hidden: float) -> Flags:
    """A bounded sample of the users who have held-out ratings."""
    share = _MOST_LEARNERS / max(1, held_out.blocks.map(lambda block: np.count_nonzero(block.counts)).sum())

    def sampled(block: Block, known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        return (block.counts > 0) & (
            uniform(seed + 1, hashes[block.ids]) < np.where(known > 0, share, max(share, hidden * 5))
        )

    return held_out.blocks.map(sampled, training.user_counts, training.ratings.hashes.users).store()


@memoised
def _implicit_factors(training: TrainingSet, solver: ImplicitAls, iterations: int, start: Sides | None) -> Sides:
    with stage("Implicit factorisation"):
        return run_for(iterations, solver, training.ratings, start)

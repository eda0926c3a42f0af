"""`Ranker`: the model of what users pick, and the signals' weights, learnt on a validation slice."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, concatenate
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels import choice
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.sparse import owners, pointers, row_sums
from socialrec_spark.models.lists.signals import SIGNALS, candidates, degrees, offered
from socialrec_spark.models.parts import storable
from socialrec_spark.models.training import Training
from socialrec_spark.progress import stage
from socialrec_spark.solvers.implicit import ImplicitAls
from socialrec_spark.solvers.stopping import run_for

_HELD_SHARE = 0.12
_HIDDEN_USERS, _MOST_HIDDEN = 0.1, 3_000  # whose ratings are all held out, to learn how to serve newcomers
_MOST_LEARNERS = 12_000  # users whose candidates the driver learns from
_LEAST_RATINGS = 500
_DEPTH = 10  # of the lists that the weights are learnt for


@storable
@dataclass(frozen=True)
class Ranker:
    users: Table
    items: Table
    weights: list[list[float]]


def fit_ranker(training: Training, settings: Any, start: tuple[Table, Table] | None = None) -> Ranker:
    """The weights never come from `start`, which may have seen the rows that they are learnt on."""
    return Ranker(*_picks(training, settings, start), learn_ranker(training, settings)[0].tolist())


def fold_into_ranker(ranker: Ranker, training: Training, settings: Any, changed: Blocks[np.ndarray]) -> Ranker:
    solver = replace(_solver(training, settings), steps=settings.listRank)
    return replace(
        ranker, users=ranker.users.where(changed, solver.half_step(training.by_user, ranker.users.own, ranker.items))
    )


def learn_ranker(training: Training, settings: Any) -> tuple[np.ndarray, float]:
    """The weights, and the NDCG@10 that they reach on the slice."""
    if training.count < _LEAST_RATINGS:
        return choice.prior_weights(len(SIGNALS)), 0.0
    seed, users, settings = settings.seed, training.space.users.size, settings.but(top=_DEPTH)
    hidden = min(_HIDDEN_USERS, _MOST_HIDDEN / users)
    validation = training.once(("list validation", seed), lambda: training.slice(0, _HELD_SHARE, seed, hidden))
    rest, held_out = validation.rest, validation.held_out
    share = _MOST_LEARNERS / max(1, held_out.blocks.map(lambda block: np.count_nonzero(block.counts)).sum())

    def learners(block: Block, known: np.ndarray) -> np.ndarray:
        return (block.counts > 0) & (uniform(seed + 1, block.ids) < np.where(known > 0, share, max(share, hidden * 5)))

    def labelled(block: Block, held: Block, known: np.ndarray, linked: np.ndarray) -> tuple[Columns, Columns]:
        hits = held.has(block)
        useful = row_sums(block.indptr, hits) > 0
        entries = block.of_rows(useful)
        per_user = {"size": block.counts, "gates": choice.gates(known, linked), "held": held.counts}
        return {name: values[useful] for name, values in per_user.items()}, {
            "signals": block["signals"][entries],
            "hit": hits[entries],
        }

    wanted = rest.once("learners", lambda: held_out.blocks.map(learners, rest.user_counts).store())
    picks = _picks(rest, settings)
    with stage("List weights"):
        found = candidates(rest, settings, picks, wanted, offered(rest))
        parts = found.blocks.map(labelled, held_out.blocks, rest.user_counts, degrees(rest, settings)).collect()
        people, entries = (concatenate([*side]) for side in zip(*parts, strict=True))
        indptr, depth = pointers(people["size"]), np.minimum(people["held"], _DEPTH)
        weights = choice.learn_weights(
            indptr, entries["signals"], people["gates"], entries["hit"] / depth[owners(indptr)]
        )
        ranks = choice.places(indptr, choice.utilities(indptr, entries["signals"], people["gates"], weights)[0])
        shown = entries["hit"] & (ranks <= _DEPTH)
        return weights, float(
            choice.ndcg(owners(indptr)[shown], ranks[shown], depth).sum() / max(1, wanted.map(np.count_nonzero).sum())
        )


def _solver(training: Training, settings: Any) -> ImplicitAls:
    mean_count = training.scale.mean if settings.feedback == "implicit" else None
    return ImplicitAls(settings.listRank, settings.confidence, settings.listPenalty, mean_count, settings.seed)


def _picks(training: Training, settings: Any, start: tuple[Table, Table] | None = None) -> tuple[Table, Table]:
    solver = _solver(training, settings)
    iterations = min(settings.listIter, settings.warmIter) if start else settings.listIter

    def compute() -> tuple[Table, Table]:
        with stage("Implicit factorisation"):
            return run_for(iterations, solver.iterate(training.ratings, start))

    return training.once(("picks", solver, iterations, start), compute)

"""Trust-influence MF in its paper's form: logistic predictions, no biases, and gradient descent on

Σ (g(U·V) − y)² + λ1 Σ n_u|U_u|² + λ2 Σ n_i|V_i|² + λ3 Σ S(u,v)·|U_u − Q(u,v)·U_v|²
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.solvers.factors import Ratings, Scale, random_vectors
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.sparse import row_sums, weighted_sums


def logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


@dataclass(frozen=True)
class LogisticFactors:
    scale: Scale
    users: VectorTable
    items: VectorTable

    def predict(self, pairs: Matrix) -> Blocks[np.ndarray]:
        scale = self.scale

        def score(block: Block, users: np.ndarray, items: np.ndarray) -> np.ndarray:
            squashed = logistic(dots(block.indptr, block.indices, users, items).astype(np.float64))
            # The loss gives an id without ratings or links no vector, and g(0) would be the middle of the scale.
            placed = block.expand_rows(users.any(axis=1)) & (np.count_nonzero(items, axis=1) > 0)[block.indices]
            return np.where(placed, scale.low + (scale.high - scale.low) * squashed, scale.mean)

        return pairs.blocks.map(score, self.users.own, self.items.at(pairs))

    def known_users(self) -> Flags:
        return self.users.own.map(lambda vectors: vectors.any(axis=1))


@dataclass(frozen=True)
class Gradient:
    """A side's gradient, and for each vector a bound on the loss's curvature that scales its step."""

    slope: np.ndarray
    stiffness: np.ndarray


@dataclass(frozen=True)
class PaperLoss:
    scale: Scale
    user_penalty: float
    item_penalty: float
    social_penalty: float

    def of_ratings(self, matrix: Matrix, own: VectorTable, other: VectorTable, penalty: float) -> Blocks[Gradient]:
        def gradient(block: Block, mine: np.ndarray, theirs: np.ndarray) -> Gradient:
            targets = (block["rating"] - self.scale.low) / (self.scale.high - self.scale.low or 1)
            squashed = logistic(dots(block.indptr, block.indices, mine, theirs))
            pull = weighted_sums(block.indptr, block.indices, (squashed - targets) * squashed * (1 - squashed), theirs)
            lengths = row_sums(block.indptr, np.square(theirs).sum(axis=1)[block.indices])
            decay = (penalty * block.counts).astype(np.float32)
            return Gradient(2 * (pull + decay[:, None] * mine), lengths / 8 + 2 * penalty * block.counts)

        return matrix.blocks.map(gradient, own.own, other.at(matrix))

    def of_users(
        self, ratings: Ratings, links: tuple[Matrix, Matrix] | None, users: VectorTable, items: VectorTable
    ) -> Blocks[Gradient]:
        """`links` are the trust edges by truster and by trustee, holding `similarity` (S) and `share` (Q)."""

        def add(is_outgoing: bool, rest: Gradient, mine: np.ndarray, edges: Block, theirs: np.ndarray) -> Gradient:
            held = row_sums(edges.indptr, edges["similarity"] * (1 if is_outgoing else edges["share"] ** 2))
            pull = weighted_sums(edges.indptr, edges.indices, edges["similarity"] * edges["share"], theirs)
            weight = 2 * self.social_penalty
            return Gradient(rest.slope + weight * (held[:, None] * mine - pull), rest.stiffness + weight * held)

        gradient = self.of_ratings(ratings.by_user, users, items, self.user_penalty)
        for is_outgoing, edges in zip((True, False), links or (), strict=False):
            gradient = gradient.map(partial(add, is_outgoing), users.own, edges.blocks, users.at(edges))
        return gradient


@dataclass(frozen=True)
class Descent:
    loss: PaperLoss
    rank: int
    step: float
    seed: int

    def iterate(
        self, ratings: Ratings, links: tuple[Matrix, Matrix] | None, start: LogisticFactors | None = None
    ) -> Iterator[LogisticFactors]:
        """The model after each step. Each vector has its own: none would suit both 1 rating and 1,000."""
        loss, rank, step, seed = self.loss, self.rank, self.step, self.seed

        def move(vectors: np.ndarray, gradient: Gradient) -> np.ndarray:
            stiffness = gradient.stiffness[:, None]
            return np.where(stiffness > 0, vectors - step * gradient.slope / np.maximum(stiffness, 1e-12), 0)

        def first(side: int) -> VectorTable:
            vectors = random_vectors(ratings, side, rank, seed ^ side, 0, 1, biased=False)
            return compute_table(vectors, ratings.by_user.shape[side], rank)

        users, items = (start.users, start.items) if start else (first(0), first(1))
        while True:
            users = users.map(move, loss.of_users(ratings, links, users, items))
            items = items.map(move, loss.of_ratings(ratings.by_item(), items, users, loss.item_penalty))
            yield LogisticFactors(loss.scale, users, items)

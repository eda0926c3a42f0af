"""Trust-influence MF in its paper's form: logistic predictions, no biases, and gradient descent on

Σ (g(U·V) − y)² + λ1 Σ n_u|U_u|² + λ2 Σ n_i|V_i|² + λ3 Σ S(u,v)·|U_u − Q(u,v)·U_v|²
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.social import logistic, rating_gradient, weighted_sums
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.parts import storable
from socialrec_spark.models.predictor import Predictor
from socialrec_spark.models.training import Training
from socialrec_spark.solvers.factors import Ratings, Scale, random_vectors


@storable
@dataclass(frozen=True)
class LogisticPredictor(Predictor):
    scale: Scale
    users: Table
    items: Table

    def ratings(self, pairs: Matrix) -> Blocks[np.ndarray]:
        scale = self.scale

        def score(block: Block, users: np.ndarray, items: np.ndarray) -> np.ndarray:
            squashed = logistic(dots(block.indptr, block.indices, users, items).astype(np.float64))
            # The loss gives an id without ratings or links no vector, and g(0) would be the middle of the scale.
            placed = block.of_rows(users.any(axis=1)) & (np.count_nonzero(items, axis=1) > 0)[block.indices]
            return np.where(placed, scale.low + (scale.high - scale.low) * squashed, scale.mean)

        return pairs.blocks.map(score, self.users.own, self.items.at(pairs))

    def predict(self, training: Training, settings: Any, pairs: Matrix) -> Blocks[Columns]:
        def label(block: Block, predicted: np.ndarray, users: np.ndarray) -> Columns:
            return {"prediction": predicted, "informed": block.of_rows(users.any(axis=1))}

        return pairs.blocks.map(label, self.ratings(pairs), self.users.own)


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

    def of_ratings(self, matrix: Matrix, own: Table, other: Table, penalty: float) -> Blocks[Gradient]:
        def gradient(block: Block, mine: np.ndarray, theirs: np.ndarray) -> Gradient:
            targets = (block["rating"] - self.scale.low) / (self.scale.high - self.scale.low or 1)
            lengths = row_sums(block.indptr, np.square(theirs).sum(axis=1)[block.indices])
            return Gradient(
                rating_gradient(block.indptr, block.indices, targets, mine, theirs, penalty),
                lengths / 8 + 2 * penalty * block.counts,
            )

        return matrix.blocks.map(gradient, own.own, other.at(matrix))

    def of_users(
        self, ratings: Ratings, links: tuple[Matrix, Matrix] | None, users: Table, items: Table
    ) -> Blocks[Gradient]:
        """`links` are the trust edges by truster and by trustee, holding `similarity` (S) and `share` (Q)."""
        from_ratings = self.of_ratings(ratings.by_user, users, items, self.user_penalty)
        if links is None:
            return from_ratings

        def add(
            rest: Gradient, mine: np.ndarray, out: Block, trustees: np.ndarray, into: Block, trusters: np.ndarray
        ) -> Gradient:
            held = row_sums(out.indptr, out["similarity"]) + row_sums(
                into.indptr, into["similarity"] * into["share"] ** 2
            )
            pulls = [
                weighted_sums(edges.indptr, edges.indices, edges["similarity"] * edges["share"], vectors)
                for edges, vectors in ((out, trustees), (into, trusters))
            ]
            slope = 2 * self.social_penalty * (held[:, None] * mine - pulls[0] - pulls[1])
            return Gradient(rest.slope + slope, rest.stiffness + 2 * self.social_penalty * held)

        return from_ratings.map(
            add, users.own, links[0].blocks, users.at(links[0]), links[1].blocks, users.at(links[1])
        )

    def descend(
        self,
        ratings: Ratings,
        links: tuple[Matrix, Matrix] | None,
        rank: int,
        step: float,
        seed: int,
        start: LogisticPredictor | None,
    ) -> Iterator[LogisticPredictor]:
        """The model after each step. Each vector has its own: none would suit both 1 rating and 1,000."""

        def moved(table: Table, gradients: Blocks[Gradient]) -> Table:
            def move(vectors: np.ndarray, gradient: Gradient) -> np.ndarray:
                stiffness = gradient.stiffness[:, None]
                return np.where(
                    stiffness > 0, vectors - step * gradient.slope / np.maximum(stiffness, 1e-12), 0
                ).astype(np.float32)

            return Table(table.own.map(move, gradients), table.size, rank)

        def uniform(side: int) -> Table:
            size = ratings.by_user.shape[side]
            return Table(
                random_vectors(ratings.by_user.layout, size, rank, seed ^ side, 0, 1).map(lambda rows: rows[:, 1:]),
                size,
                rank,
            )

        users, items = (start.users, start.items) if start else (uniform(0), uniform(1))
        while True:
            users = moved(users, self.of_users(ratings, links, users, items))
            items = moved(items, self.of_ratings(ratings.by_item, items, users, self.item_penalty))
            yield LogisticPredictor(self.scale, users, items)

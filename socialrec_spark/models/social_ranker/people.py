"""The people whose items a user is offered: similar users, and those linked to them by trust."""

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.neighbours.cosine import similar_users
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import row_sums, weighted_sums
from socialrec_spark.models.base.settings import ModelSettings


def friends_taste(graph: TrustGraph, users: VectorTable, wanted: Flags) -> Blocks[np.ndarray]:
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


def links_to_people(training: TrainingSet, settings: ModelSettings, wanted: Flags) -> list[Matrix | None]:
    """Similar users, trustees, trusters and those two hops away. Each kind's weights have unit length per user."""
    links: list[Matrix | None] = [similar_users(training, settings, wanted), None, None, None]
    if (graph := training.graph) and settings.listTrust:
        links[1:3] = [graph.damped(edges.select_rows(wanted), -0.25) for edges in (graph.trustees, graph.trusters())]
        links[3] = graph.two_hops(wanted)

    def unit(block: Block) -> Block:
        lengths = np.sqrt(row_sums(block.indptr, block["weight"].astype(float) ** 2))
        return block.with_values(weight=block["weight"] / block.expand_rows(lengths))

    return [matrix and matrix.map(unit) for matrix in links]

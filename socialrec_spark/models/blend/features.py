"""What the trees see of a user and an item. Everything comes from `training`, which never holds the pair itself.

Saved trees refer to features by name, so those names never change.
"""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.memo import memoised, memoised_rows
from socialrec_spark.engine.solvers.factors import Factors, Ratings
from socialrec_spark.engine.vector_table import VectorTable, counted_rows
from socialrec_spark.features.graph.trust_graph import TrustGraph, influence_table
from socialrec_spark.features.neighbours.budget import PairSettings
from socialrec_spark.features.neighbours.cosine import similar_items, similar_users, top_inner_products
from socialrec_spark.features.neighbours.pearson import find_neighbours
from socialrec_spark.features.neighbours.rows import NeighbourRows, fetch_neighbour_rows
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.scoring import biased_dots
from socialrec_spark.kernels.sparse import row_sums, weighted_sums
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.blend.profiles import BASICS, SMOOTHING, Profiles
from socialrec_spark.models.blend.settings import FeatureSettings
from socialrec_spark.models.persistence.serialiser import storable

TRUST = "trust_"  # starts the name of every feature that needs the trust graph
_AGREEING = 100


@storable("BaseModels", tuned="tight", less_penalised="loose")
@dataclass(frozen=True)
class BaseModels:
    biases: Factors
    tuned: Factors
    less_penalised: Factors  # at half the best penalty: worse alone, but it knows more


def features(
    training: TrainingSet, settings: FeatureSettings, base: BaseModels, levels: Levels, pairs: Matrix, with_trust: bool
) -> Blocks[Columns]:
    """A float32 column per feature, in standard units, for each pair."""
    profiles = _profiles(training, base.biases, levels)
    users, items = _asked(pairs)
    graph = training.graph if with_trust else None

    def with_factors(block: Block, found: Columns, *vectors: np.ndarray) -> Columns:
        return found | {
            name: biased_dots(block.indptr, block.indices, mine, theirs) - found["baseline"]
            for name, (mine, theirs) in (("tight", vectors[:2]), ("loose", vectors[2:]))
        }

    vectors = [side for model in (base.tuned, base.less_penalised) for side in (model.users.own, model.items.at(pairs))]
    return pairs.blocks.map(with_factors, profiles.at(pairs), *vectors).map(
        lambda *found: {name: values.astype(np.float32) for part in found for name, values in part.items()},
        *_from_people(training, graph, settings, profiles.by_user, profiles.traits[0], pairs, users),
        _from_items(training, settings, profiles.by_user, profiles.by_item, pairs, items),
    )


@memoised
def _profiles(training: TrainingSet, biases: Factors, levels: Levels) -> Profiles:
    return Profiles.of(training, biases, levels)


@memoised
def _asked(pairs: Matrix) -> tuple[Flags, Flags]:
    """The users and the items. The twin asks about the same pairs, and so finds their neighbours memoised."""
    return pairs.blocks.map(lambda block: block.counts > 0).store(now=False), pairs.filled_columns()


@memoised_rows
def _agreeing(rows: Matrix, ratings: Ratings, settings: PairSettings, side: str, only: Flags | None) -> Matrix:
    """Neighbours by the cosine of whole residual vectors, which unlike Pearson's grows with the overlap."""

    def unit(block: Block) -> Block:
        lengths = np.sqrt(row_sums(block.indptr, block["residual"] ** 2) + SMOOTHING)
        return block.with_values(value=block["residual"] / block.expand_rows(lengths))

    others = counted_rows(rows, ratings.counted) if side == "user" else rows
    mine, flipped = rows.select_rows(only).map(unit), others.map(unit).transpose()
    counts = flipped.blocks.map(lambda block: block.counts)
    return top_inner_products(mine, flipped, counts, ratings.hashes, _AGREEING, settings, side)


def _from_people(
    training: TrainingSet,
    graph: TrustGraph | None,
    settings: FeatureSettings,
    by_user: Matrix,
    users: VectorTable,
    pairs: Matrix,
    asked: Flags,
) -> list[Blocks[Columns]]:
    links = {
        "pearson": find_neighbours(training, settings, asked).map(
            lambda block: block.with_values(weight=block["similarity"])
        ),
        "co_pickers": similar_users(training, settings, asked),
        "agreeing": _agreeing(by_user, training.ratings, settings, "user", asked).map(
            lambda block: block.with_values(weight=block["weight"] ** 2)
        ),
    }
    parts = []
    if graph:
        trustees, trusters = (
            edges.select_rows(asked).map(lambda block: block.with_values(weight=np.ones(len(block.indices))))
            for edges in (graph.trustees, graph.trusters())
        )
        mutual = trustees.map(lambda block, back: block.keep(back.has(block)), trusters.blocks)
        kinds = {"out": trustees, "in": trusters, "mutual": mutual, "two_hop": graph.two_hops(asked)}
        links |= {TRUST + name: edges for name, edges in kinds.items()}
        parts.append(
            pairs.blocks.map(
                lambda block, ranks: {f"{TRUST}influence": block.expand_rows(ranks[:, 0])},
                influence_table(graph.whole, settings).own,
            )
        )
    names = list(links)

    def on_item(block: Block, theirs: NeighbourRows) -> Columns:
        pooled, found = theirs.pool(0, wanted=block.rows()).values, {}
        for k, name in enumerate(names):
            usual = row_sums(theirs.links.indptr, theirs.links["weight"] * (theirs.links["channel"] == k))
            usual /= np.maximum(row_sums(theirs.links.indptr, theirs.links["channel"] == k), 1)
            found[f"{name}_residual"] = pooled["total"][:, k] / (
                pooled["weight"][:, k] + 2 * block.expand_rows(usual) + 1e-9
            )
            found[f"{name}_weight"] = pooled["weight"][:, k]
        return found

    def around(name: str, edges: Matrix) -> Blocks[Columns]:
        def summarise(block: Block, linked: Block, profiles: np.ndarray) -> Columns:
            # A profile says more the more ratings are behind it.
            weight = linked["weight"] * profiles[linked.indices, BASICS.index("count")]
            totals = row_sums(linked.indptr, weight) * (1 + 1 / np.maximum(linked.counts, 1)) + 1e-9
            means = weighted_sums(linked.indptr, linked.indices, weight, profiles[:, : len(BASICS)]) / totals[:, None]
            found = {f"{name}_{trait}": block.expand_rows(means[:, k]) for k, trait in enumerate(BASICS)}
            return found | {f"{name}_links": block.expand_rows(linked.counts)}

        return pairs.blocks.map(summarise, edges.blocks, users.at(edges))

    fetched = fetch_neighbour_rows(list(links.values()), by_user, "residual", training.ratings.hashes, settings)
    return [*parts, pairs.blocks.map(on_item, fetched), *(around(name, links[name]) for name in names[1:])]


def _from_items(
    training: TrainingSet, settings: FeatureSettings, by_user: Matrix, by_item: Matrix, pairs: Matrix, asked: Flags
) -> Blocks[Columns]:
    """The user's own residuals on items like this one."""
    kinds = {
        "co_picked": similar_items(training, settings, asked),
        "agreed": _agreeing(by_item, training.ratings, settings, "item", asked),
    }
    names = list(kinds)

    def on_similar(block: Block, mine: Block, *similar: FetchedRows) -> Columns:
        found: Columns = {}
        for name, (links, rows) in zip(names, similar, strict=True):
            total, weight = (
                pool(mine.ids, links.with_values(values), rows, 0, wanted=block.rows()).values["total"][:, 0]
                for values in (mine["residual"], None)
            )
            found |= {f"{name}_residual": total / (weight + 0.2), f"{name}_weight": weight}
        return found

    # Transposed, an item's row names the items that count it among their nearest.
    fetched = [
        by_user.fetch_rows(matrix.transpose().blocks.map(lambda block: block.rows(block["weight"])))
        for matrix in kinds.values()
    ]
    return pairs.blocks.map(on_similar, by_user.blocks, *fetched)

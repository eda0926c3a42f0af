"""What the trees see of a user and an item. Everything comes from `training`, which never holds the pair itself."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.demand import Flags
from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.scoring import biased_dots
from socialrec_spark.kernels.social import weighted_sums
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.blend.levels import Levels
from socialrec_spark.models.blend.profiles import BASICS, SMOOTHING, Profiles
from socialrec_spark.models.blend.settings import BlendSettings
from socialrec_spark.models.parts import storable
from socialrec_spark.models.training import SIMILAR_STAGE, Training
from socialrec_spark.neighbours.borrowing import Borrowed, borrow
from socialrec_spark.neighbours.overlap import strongest
from socialrec_spark.solvers.factors import Factors

TRUST = "trust_"  # starts the name of every feature that needs the trust graph
_AGREEING = 100


@storable
@dataclass(frozen=True)
class BaseModels:
    biases: Factors
    tight: Factors  # at the best penalty
    loose: Factors  # at half of it: worse alone, but it knows more


def features(
    training: Training, settings: BlendSettings, base: BaseModels, levels: Levels, pairs: Matrix
) -> Blocks[Columns]:
    """A float32 column per feature, in standard units, for each pair."""
    profiles = training.once(("profiles", base), lambda: Profiles.of(training, base.biases, levels))
    users, items = training.once(("asked", pairs), lambda: _asked(pairs))  # the twin asks about the same pairs

    def with_factors(block: Block, found: Columns, *vectors: np.ndarray) -> Columns:
        return found | {
            name: biased_dots(block.indptr, block.indices, mine, theirs) - found["baseline"]
            for name, (mine, theirs) in (("tight", vectors[:2]), ("loose", vectors[2:]))
        }

    vectors = [side for model in (base.tight, base.loose) for side in (model.users.own, model.items.at(pairs))]
    return pairs.blocks.map(with_factors, profiles.at(pairs), *vectors).map(
        lambda *found: {name: values.astype(np.float32) for part in found for name, values in part.items()},
        *_from_people(training, settings, profiles.by_user, profiles.traits[0], pairs, users),
        _from_items(training, settings, profiles.by_user, profiles.by_item, pairs, items),
    )


def _asked(pairs: Matrix) -> tuple[Flags, Flags]:
    return pairs.blocks.map(lambda block: block.counts > 0).store(now=False), pairs.filled_columns()


def _agreeing(training: Training, settings: BlendSettings, side: str, rows: Matrix, only: Flags) -> Matrix:
    """Neighbours by the cosine of whole residual vectors, which unlike Pearson's grows with the overlap."""

    def unit(block: Block) -> Block:
        lengths = np.sqrt(row_sums(block.indptr, block["residual"] ** 2) + SMOOTHING)
        return block.holding(value=block["residual"] / block.of_rows(lengths))

    def compute(asked: Flags | None) -> Matrix:
        return strongest(rows.rows_of(asked).map(unit), rows.map(unit).transpose(), _AGREEING, settings, side)

    return training.on_demand((f"agreeing {side}", rows), SIMILAR_STAGE, compute, only)


def _from_people(
    training: Training, settings: BlendSettings, by_user: Matrix, users: Table, pairs: Matrix, asked: Flags
) -> list[Blocks[Columns]]:
    links = {
        "pearson": training.neighbours(settings, asked).map(lambda block: block.holding(weight=block["similarity"])),
        "co_pickers": training.similar_users(settings, settings.listNeighbours, asked),
        "agreeing": _agreeing(training, settings, "user", by_user, asked).map(
            lambda block: block.holding(weight=block["weight"] ** 2)
        ),
    }
    parts = []
    if (network := training.network) and settings.blendTrust:
        trustees, trusters = (
            edges.rows_of(asked).map(lambda block: block.holding(weight=np.ones(len(block.indices))))
            for edges in (network.trustees, network.trusters)
        )
        mutual = trustees.map(lambda block, back: block.keep(back.has(block)), trusters.blocks)
        links |= {
            f"{TRUST}{name}": edges
            for name, edges in (
                ("out", trustees),
                ("in", trusters),
                ("mutual", mutual),
                ("two_hop", network.two_hops(asked)),
            )
        }
        parts.append(
            pairs.blocks.map(
                lambda block, ranks: {f"{TRUST}influence": block.of_rows(ranks[:, 0])}, network.influence(settings).own
            )
        )
    names = list(links)

    def on_item(block: Block, theirs: Borrowed) -> Columns:
        pooled, found = theirs.pool(0, wanted=block.rows()), {}
        for k, name in enumerate(names):
            usual = row_sums(theirs.links.indptr, theirs.links["weight"] * (theirs.links["channel"] == k))
            usual /= np.maximum(row_sums(theirs.links.indptr, theirs.links["channel"] == k), 1)
            found[f"{name}_residual"] = pooled.total[:, k] / (pooled.weight[:, k] + 2 * block.of_rows(usual) + 1e-9)
            found[f"{name}_weight"] = pooled.weight[:, k]
        return found

    def around(name: str, edges: Matrix) -> Blocks[Columns]:
        def summarise(block: Block, linked: Block, profiles: np.ndarray) -> Columns:
            # A profile says more the more ratings are behind it.
            weight = linked["weight"] * profiles[linked.indices, BASICS.index("count")]
            totals = row_sums(linked.indptr, weight) * (1 + 1 / np.maximum(linked.counts, 1)) + 1e-9
            means = weighted_sums(linked.indptr, linked.indices, weight, profiles[:, : len(BASICS)]) / totals[:, None]
            found = {f"{name}_{trait}": block.of_rows(means[:, k]) for k, trait in enumerate(BASICS)}
            return found | {f"{name}_links": block.of_rows(linked.counts)}

        return pairs.blocks.map(summarise, edges.blocks, users.at(edges))

    borrowed = borrow(list(links.values()), by_user, "residual", settings)
    return [*parts, pairs.blocks.map(on_item, borrowed), *(around(name, links[name]) for name in names[1:])]


def _from_items(
    training: Training, settings: BlendSettings, by_user: Matrix, by_item: Matrix, pairs: Matrix, asked: Flags
) -> Blocks[Columns]:
    """The user's own residuals on items like this one."""
    kinds = {
        "co_picked": training.similar_items(settings, asked),
        "agreed": _agreeing(training, settings, "item", by_item, asked),
    }
    names = list(kinds)

    def on_similar(block: Block, mine: Block, *similar: Fetched) -> Columns:
        found: Columns = {}
        for name, alike in zip(names, similar, strict=True):
            total, weight = (
                pool(mine.ids, alike.links(values), alike.rows, 0, wanted=block.rows()).total[:, 0]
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

"""What the trees see of a user and an item. Everything comes from `training`, which never holds the pair itself."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.scoring import biased_dots
from socialrec_spark.kernels.social import weighted_sums
from socialrec_spark.kernels.sparse import row_sums
from socialrec_spark.models.blend.settings import BlendSettings
from socialrec_spark.models.parts import storable
from socialrec_spark.models.training import Training
from socialrec_spark.neighbours.borrowing import Borrowed, borrow
from socialrec_spark.neighbours.overlap import strongest
from socialrec_spark.solvers.factors import Factors

TRUST = "trust_"  # starts the name of every feature that needs the trust graph
_PROFILE = "bias", "count", "mean", "spread", "others_bias", "others_count", "bias_slope", "count_slope"
_SMOOTHING, _AGREEING = 3.0, 100


@storable
@dataclass(frozen=True)
class BaseModels:
    biases: Factors
    tight: Factors  # at the best penalty
    loose: Factors  # at half of it: worse alone, but it knows more


def features(
    training: Training, settings: BlendSettings, base: BaseModels, edges: list[float], pairs: Matrix
) -> Blocks[Columns]:
    """A float32 column per feature, in standard units, for each pair. `edges` divide the ratings into levels."""
    by_user, by_item, users, items = training.once(("profiles", base), lambda: _profiles(training, base.biases, edges))
    names = [*_PROFILE, *(f"level_{level}" for level in range(len(edges) + 1))]

    def own(block: Block, user_rows: np.ndarray, item_rows: np.ndarray, *vectors: np.ndarray) -> Columns:
        found = {f"user_{name}": block.of_rows(user_rows[:, k]) for k, name in enumerate(names)}
        found |= {f"item_{name}": item_rows[block.indices, k] for k, name in enumerate(names)}
        found["baseline"] = found["user_bias"] + found["item_bias"]
        for name, (mine, theirs) in (("tight", vectors[:2]), ("loose", vectors[2:])):
            found[name] = biased_dots(block.indptr, block.indices, mine, theirs) - found["baseline"]
        for side, other in (("user", "item"), ("item", "user")):
            for trait in ("bias", "count"):
                gap = found[f"{other}_{trait}"] - found[f"{side}_others_{trait}"]
                found[f"{side}_{trait}_gap"], found[f"{side}_{trait}_slope"] = gap, found[f"{side}_{trait}_slope"] * gap
        return found

    vectors = [side for model in (base.tight, base.loose) for side in (model.users.own, model.items.at(pairs))]
    parts = [
        pairs.blocks.map(own, users.own, items.at(pairs), *vectors),
        *_from_people(training, settings, by_user, users, pairs),
    ]
    parts.append(_from_items(training, settings, by_user, by_item, pairs))
    return parts[0].map(
        lambda *found: {name: values.astype(np.float32) for part in found for name, values in part.items()}, *parts[1:]
    )


def _profiles(training: Training, biases: Factors, edges: list[float]) -> tuple[Matrix, Matrix, Table, Table]:
    """The bias model's residuals by user and by item, and a row of _PROFILE and level shares for each user and item."""
    scale, sides = biases.scale, ((training.by_user, biases.users), (training.ratings.by_item, biases.items))
    brief = [
        Table(
            matrix.blocks.map(
                lambda block, bias: np.column_stack([bias, np.log1p(block.counts)]).astype(np.float32), table.own
            ),
            table.size,
            2,
        )
        for matrix, table in sides
    ]

    def residuals(block: Block, mine: np.ndarray, theirs: np.ndarray) -> Block:
        return block.holding(
            residual=scale.standard(block["rating"]) - block.of_rows(mine[:, 0]) - theirs[block.indices, 0]
        )

    def profile(block: Block, left: Block, mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        def mean(values: np.ndarray, prior: float = 0, smoothing: float = _SMOOTHING) -> np.ndarray:
            return (row_sums(block.indptr, values) + prior * smoothing) / (block.counts + smoothing)

        residual, traits, levels = left["residual"], theirs[block.indices].T, np.searchsorted(edges, block["rating"])
        centres = [mean(trait, smoothing=1e-6) for trait in traits]
        gaps = [trait - block.of_rows(centre) for trait, centre in zip(traits, centres, strict=True)]
        slopes = [
            row_sums(block.indptr, gap * residual) / (row_sums(block.indptr, gap**2) + doubt)
            for gap, doubt in zip(gaps, (5, 100), strict=True)
        ]
        shares = [mean(levels == level, 1 / (len(edges) + 1), 1) for level in range(len(edges) + 1)]
        moments = mean(scale.standard(block["rating"]), smoothing=1), np.sqrt(mean(residual**2, 0.6))
        return np.column_stack([mine, *moments, *centres, *slopes, *shares]).astype(np.float32)

    matrices, tables = [], []
    for (matrix, _), mine, theirs in zip(sides, brief, brief[::-1], strict=True):
        matrices.append(matrix.map(residuals, mine.own, theirs.at(matrix)).store())
        rows = matrix.blocks.map(profile, matrices[-1].blocks, mine.own, theirs.at(matrix))
        tables.append(Table(rows, mine.size, len(_PROFILE) + len(edges) + 1))
    return matrices[0], matrices[1], tables[0], tables[1]


def _agreeing(training: Training, settings: BlendSettings, side: str, rows: Matrix) -> Matrix:
    """Neighbours by the cosine of whole residual vectors, which unlike Pearson's grows with the overlap."""

    def unit(block: Block) -> Block:
        lengths = np.sqrt(row_sums(block.indptr, block["residual"] ** 2) + _SMOOTHING)
        return block.holding(value=block["residual"] / block.of_rows(lengths))

    def compute() -> Matrix:
        return strongest(rows.map(unit), rows.map(unit).transpose(), _AGREEING, settings, side).store(sweep=True)

    return training.once((f"agreeing {side}", rows), compute)


def _from_people(
    training: Training, settings: BlendSettings, by_user: Matrix, users: Table, pairs: Matrix
) -> list[Blocks[Columns]]:
    links = {
        "pearson": training.neighbours(settings).map(lambda block: block.holding(weight=block["similarity"])),
        "co_pickers": training.similar_users(settings, settings.listNeighbours),
        "agreeing": _agreeing(training, settings, "user", by_user).map(
            lambda block: block.holding(weight=block["weight"] ** 2)
        ),
    }
    parts = []
    if (network := training.network) and settings.blendTrust:
        trustees, trusters = (
            edges.map(lambda block: block.holding(weight=np.ones(len(block.indices))))
            for edges in (network.trustees, network.trusters)
        )
        mutual = trustees.map(lambda block, back: block.keep(back.has(block)), trusters.blocks)
        links |= {
            f"{TRUST}{name}": edges
            for name, edges in (("out", trustees), ("in", trusters), ("mutual", mutual), ("two_hop", network.two_hops))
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
            weight = linked["weight"] * profiles[linked.indices, 1]
            totals = row_sums(linked.indptr, weight) * (1 + 1 / np.maximum(linked.counts, 1)) + 1e-9
            means = weighted_sums(linked.indptr, linked.indices, weight, profiles[:, :4]) / totals[:, None]
            found = {f"{name}_{trait}": block.of_rows(means[:, k]) for k, trait in enumerate(_PROFILE[:4])}
            return found | {f"{name}_links": block.of_rows(linked.counts)}

        return pairs.blocks.map(summarise, edges.blocks, users.at(edges))

    asked = pairs.blocks.map(lambda block: block.counts > 0)
    borrowed = borrow([edges.rows_of(asked) for edges in links.values()], by_user, "residual", settings)
    return [*parts, pairs.blocks.map(on_item, borrowed), *(around(name, links[name]) for name in names[1:])]


def _from_items(
    training: Training, settings: BlendSettings, by_user: Matrix, by_item: Matrix, pairs: Matrix
) -> Blocks[Columns]:
    """The user's own residuals on items like this one."""
    kinds = {"co_picked": training.similar_items(settings), "agreed": _agreeing(training, settings, "item", by_item)}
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

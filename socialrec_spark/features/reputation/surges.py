"""Surges: more accounts of low reputation agree on an item than its reputable raters can explain.

Most honest accounts have little reputation, so that alone is held against nobody. A cell is the ratings of one item
that say about the same, or that are recent. At each level of reputation, a cell's raters are reputable or unproven.
"""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, concatenate, partition_by_row
from socialrec_spark.engine.solvers.factors import Scale
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.features.timeline import Timeline
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.sparse import row_indices

# Below each level lies this share of all reputation. A ring has little of that, so its size cannot move a level.
_LEVEL_SHARES = 0.002, 0.02, 0.1
_DOUBLINGS, _STEPS_PER_DOUBLING = 64, 16  # of the histogram in which levels are found
_TOLERANCE, _SPARE_UNPROVEN = 6, 3  # of a cell's allowance
_SPARE_REPUTABLE = np.array([[2], [4], [8]])  # by level: honest audiences differ more in how many reach a high one
_STEEPNESS = 6  # a sudden drop at the allowance would switch an item's raters on and off from night to night
_DOUBTED = 2  # reputable raters of a surge, who may be fakes that real users were fooled into trusting
_BANDS, _RECENT_SHARE = 3, 0.2
_ROUNDS = 3
_TIE_STREAM = 0x5EED
_DISCOUNTED = -1  # in place of a reputation


@dataclass(frozen=True)
class Cells:
    """One block's ratings in one kind of cell."""

    cell: np.ndarray  # for each rating, as are the next two
    rater: np.ndarray
    reputation: np.ndarray
    reputable: np.ndarray  # a row for each level and a column for each cell, as in the next
    unproven: np.ndarray

    def excess(self, usual: np.ndarray) -> np.ndarray:
        """Unproven raters as a multiple of their allowance. `usual` is their number per reputable one."""
        return self.unproven / (_TOLERANCE * (usual * (self.reputable + _SPARE_REPUTABLE) + _SPARE_UNPROVEN))

    def surplus_raters(self, usual: np.ndarray, least_excess: float, hashes: np.ndarray) -> np.ndarray:
        """The least reputable of each surge. The larger it is, the fewer stay, down to the usual number."""
        excess = self.excess(usual)
        staying = np.maximum(self.unproven / np.maximum(excess, 1) ** _STEEPNESS, usual * (self.reputable - _DOUBTED))
        room = np.where(excess > least_excess, self.reputable + staying, np.inf).min(axis=0)[self.cell]
        rows = np.flatnonzero(np.isfinite(room))
        ties = uniform(_TIE_STREAM, hashes[self.rater[rows]])
        rows = rows[np.lexsort((ties, -self.reputation[rows], self.cell[rows]))]
        places = 1 + np.arange(len(rows)) - np.searchsorted(self.cell[rows], self.cell[rows])
        return self.rater[rows[places > room[rows]]]


@dataclass(frozen=True)
class CellRules:
    levels: np.ndarray
    scale: Scale | None  # None where the values are counts
    timeline: Timeline | None
    recent_after: float | None

    def cells(self, block: Block, reputations: np.ndarray) -> list[Cells]:
        """Of a block of items: by bands of the scale, and perhaps of the recent ratings."""
        items, reputation = row_indices(block.indptr).astype(np.int64), reputations[block.indices, 0]

        def tally(cell: np.ndarray, chosen: np.ndarray) -> Cells:
            cell, theirs = cell[chosen], reputation[chosen]
            reputable = np.array([np.bincount(cell, theirs >= level) for level in self.levels])
            return Cells(cell, block.column_ids[chosen], theirs, reputable, np.bincount(cell) - reputable)

        counted, band = reputation != _DISCOUNTED, np.zeros_like(items)
        if scale := self.scale:
            band = np.digitize(block["rating"], np.linspace(scale.low, scale.high, _BANDS + 1)[1:-1])
        found = [tally(items * _BANDS + band, counted)]
        if self.timeline and self.recent_after is not None:
            found.append(tally(items, counted & (self.timeline.believed(block["time"]) > self.recent_after)))
        return found


def still_counted(training: TrainingSet, are_counts: bool, timeline: Timeline | None) -> VectorTable | None:
    """1 for each account, or 0 if it is discounted now or was before. None if there is no surge."""
    assert training.reputation is not None
    scale, cut = None if are_counts else training.scale, timeline.cut(_RECENT_SHARE) if timeline else None
    rules = CellRules(reputation_levels(training.reputation), scale, timeline, cut)
    with_seeds_on_top = training.reputation.own.map(lambda rows: rows.max(axis=1, keepdims=True))
    first = standing = compute_table(with_seeds_on_top, training.reputation.size, 1)
    by_item = training.ratings.by_item()
    for turn in range(1, _ROUNDS + 1):
        cells = by_item.blocks.map(rules.cells, standing.at(by_item))
        usual = _usual_ratios(cells)
        if (worst := _worst_excess(cells, usual)) <= 1:
            break
        # The worst go first. Without a ring's accounts, the items that it rated as cover no longer surge.
        least = max(1, worst / 2) if turn < _ROUNDS else 1
        standing = _without_surplus(standing, cells, usual, least, training.ratings.hashes.users)
        if least == 1:
            break
    if standing is first:
        return None
    earlier = [training.ratings.counted.own] if training.ratings.counted else []
    return standing.map(lambda rows, before=1: before * (rows != _DISCOUNTED), *earlier)


def reputation_levels(reputation: VectorTable) -> np.ndarray:
    """The lowest first."""
    bounds = np.exp2(np.linspace(-_DOUBLINGS, 1, (_DOUBLINGS + 1) * _STEPS_PER_DOUBLING + 1))

    def shares(rows: np.ndarray) -> np.ndarray:
        return np.histogram(rows[:, 0], bounds, weights=rows[:, 0].astype(np.float64))[0]

    return bounds[np.searchsorted(np.cumsum(reputation.own.map(shares).sum()), _LEVEL_SHARES)]


def _usual_ratios(cells: Blocks[list[Cells]]) -> np.ndarray:
    """For each kind of cell and each level, the ratings by unproven accounts for each by a reputable one."""

    def totals(kinds: list[Cells]) -> np.ndarray:
        return np.array([[kind.unproven.sum(axis=1), kind.reputable.sum(axis=1)] for kind in kinds])

    unproven, reputable = cells.map(totals).sum().swapaxes(0, 1)
    return (unproven / np.maximum(reputable, 1))[:, :, None]


def _worst_excess(cells: Blocks[list[Cells]], usual: np.ndarray) -> float:
    def worst(kinds: list[Cells]) -> float:
        return max(kind.excess(ratios).max(initial=0) for kind, ratios in zip(kinds, usual, strict=True))

    return max(cells.map(worst).collect())


def _without_surplus(
    standing: VectorTable, cells: Blocks[list[Cells]], usual: np.ndarray, least: float, hashes: Blocks[np.ndarray]
) -> VectorTable:
    partitioning = standing.partitioning
    count = partitioning.count

    def surplus(kinds: list[Cells], hashes: np.ndarray) -> list[tuple[int, Columns]]:
        found = [kind.surplus_raters(ratios, least, hashes) for kind, ratios in zip(kinds, usual, strict=True)]
        return list(partition_by_row({"row": np.unique(np.concatenate(found))}, count))

    def mark(rows: np.ndarray, ids: np.ndarray, named: list[Columns]) -> np.ndarray:
        return np.where(np.isin(ids, concatenate(named)["row"])[:, None], _DISCOUNTED, rows)

    return standing.map(mark, partitioning.ids(standing.size), cells.map(surplus, hashes).exchange())

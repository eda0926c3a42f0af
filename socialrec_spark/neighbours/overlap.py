"""Neighbours by inner products of sparse rows. With the two sides swapped, the same code finds similar items."""

import numpy as np

from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.product import two_steps
from socialrec_spark.blocks.table import Table
from socialrec_spark.neighbours.pearson import PairSettings, sampled_raters

_DOUBT = 10  # added to a neighbour's count, or those with one entry would be everyone's nearest


def strongest(mine: Matrix, theirs: Matrix, limit: int, settings: PairSettings, search: str) -> Matrix:
    """For each row of `mine`, the columns of `theirs` with the highest positive `weight`. Both hold `value`."""
    return two_steps(mine, "value", sampled_raters(theirs, "value", settings, search), limit)


def co_pickers(
    rows: Matrix, flipped: Matrix, row_counts: Table, limit: int, settings: PairSettings, search: str
) -> Matrix:
    """Cosine neighbours on who picked what, whatever the ratings. Popular columns count less.

    `flipped` is the whole matrix, while `rows` may leave out those whose neighbours are not wanted.
    """
    mine = rows.map(lambda block: block.holding(value=block.of_rows(block.counts) ** -0.5))
    theirs = flipped.map(
        lambda block, counts: block.holding(
            value=block.of_rows(block.counts) ** -0.25 / np.sqrt(counts[block.indices, 0] + _DOUBT)
        ),
        row_counts.at(flipped),
    )
    return strongest(mine, theirs, limit, settings, search)

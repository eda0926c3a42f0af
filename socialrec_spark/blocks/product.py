"""The strongest entries of a product of two sparse matrices, found without forming it."""

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.kernels.pooling import best_supported
from socialrec_spark.kernels.sparse import Rows, owners


def two_steps(first: Matrix, value: str, onward: Blocks[Rows], limit: int) -> Matrix:
    """A square product, cut to each row's highest positive entries off the diagonal. It holds them as `weight`."""

    def follow(block: Block, theirs: Fetched) -> Columns:
        oneself = Rows(np.arange(len(block.ids) + 1), block.ids, block.ids)
        found = best_supported(block.ids, theirs.links(), theirs.rows, limit, block[value], excluded=oneself)
        kept = found.keep(found.values > 0)
        return {"row": block.ids[owners(kept.indptr)], "column": kept.indices, "weight": kept.values}

    return Matrix.pack(first.blocks.map(follow, first.fetch_rows(onward)), (first.shape[0],) * 2)

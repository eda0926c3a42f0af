"""The people two trust edges away."""

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.pooling import pool
from socialrec_spark.kernels.sparse import Rows, lowest_per_row, owners

_KEPT = 50
_ONWARD = 200  # the least-connected friends of each friend, who weigh most; it bounds the work at a hub


def friends_of_friends(friends: Matrix, degrees: Table) -> Matrix:
    """Each user's strongest, holding `weight`: the paths to them, each damped by the degrees along it."""
    damped = friends.map(
        lambda block, degree: block.holding(weight=(degree[block.indices, 0] + 1) ** -0.5), degrees.at(friends)
    )
    onward = damped.blocks.map(lambda block: lowest_per_row(block.rows(block["weight"]), -block["weight"], _ONWARD))

    def follow(block: Block, theirs: Fetched) -> Columns:
        oneself = Rows(np.arange(len(block.ids) + 1), block.ids, block.ids)
        found = pool(
            block.ids, theirs.links(block["weight"]), theirs.rows, _KEPT, excluded=oneself, by_total=np.ones(1)
        )
        return {"row": block.ids[owners(found.indptr)], "column": found.items, "weight": found.total[:, 0]}

    return Matrix.pack(damped.blocks.map(follow, friends.fetch_rows(onward)), friends.shape)

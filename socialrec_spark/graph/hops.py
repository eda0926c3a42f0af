"""The people two trust edges away."""

from socialrec_spark.blocks.demand import Flags
from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.product import two_steps
from socialrec_spark.blocks.table import Table
from socialrec_spark.kernels.sparse import lowest_per_row

_KEPT = 50
_ONWARD = 200  # the least-connected friends of each friend, who weigh most; it bounds the work at a hub


def friends_of_friends(friends: Matrix, degrees: Table, only: Flags | None) -> Matrix:
    """Each user's strongest, holding `weight`: the paths to them, each damped by the degrees along it."""
    damped = friends.map(
        lambda block, degree: block.holding(weight=(degree[block.indices, 0] + 1) ** -0.5), degrees.at(friends)
    )
    onward = damped.blocks.map(lambda block: lowest_per_row(block.rows(block["weight"]), -block["weight"], _ONWARD))
    return two_steps(damped.rows_of(only), "weight", onward, _KEPT)

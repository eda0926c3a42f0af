"""Stochastic gradient descent over one stratum of ratings."""

import numpy as np

from socialrec_spark.kernels.jit import kernel


@kernel
def descend(
    order: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    rates: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    user_shares: np.ndarray,
    item_shares: np.ndarray,
) -> None:
    """Update `users` and `items` in place, one rating at a time. Vectors start with their bias.

    `rates` holds the user's step, the item's step, the bias penalty and the factor penalty, in a row for each
    of the `kinds` of rating.
    The shares are each vector's constant bias and factor penalties, spread over its steps.
    """
    for entry in order:
        u, i, kind = rows[entry], columns[entry], np.int64(kinds[entry])
        step, item_step, on_bias, on_factors = rates[kind, 0], rates[kind, 1], rates[kind, 2], rates[kind, 3]
        estimate = users[u, 0] + items[i, 0]
        for k in range(1, users.shape[1]):
            estimate += users[u, k] * items[i, k]
        weight = weights[entry]
        error = weight * (targets[entry] - estimate)
        users[u, 0] += step * (error - (on_bias + weight * user_shares[u, 0]) * users[u, 0])
        items[i, 0] += item_step * (error - (on_bias + weight * item_shares[i, 0]) * items[i, 0])
        on_user, on_item = on_factors + weight * user_shares[u, 1], on_factors + weight * item_shares[i, 1]
        for k in range(1, users.shape[1]):
            p, q = users[u, k], items[i, k]
            users[u, k] = p + step * (error * q - on_user * p)
            items[i, k] = q + item_step * (error * p - on_item * q)

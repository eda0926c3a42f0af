"""The migration from format 2, whose ranker was a logit over eight signals, with no item-to-item weights of its own."""

from typing import Any

_SIGNALS = [
    "taste",
    "similar_items",
    "similar_users",
    "trustees",
    "trusters",
    "two_hop_trust",
    "friends_taste",
    "popularity",
]


def upgrade(node: Any) -> Any:
    """The tree of parts as format 3 would have it."""
    match node:
        case {"kind": "Ranker", "fields": {"weights": weights, **tables}}:
            scorer = {"signals": _SIGNALS, "weights": weights, "forest": None, "validation": None}
            scorer_node = {"kind": "Scorer", "fields": scorer | {"checks_leader": False}}
            return node | {"fields": tables | {"item_weights": None, "scorer": scorer_node}}
        case {"fields": fields}:
            return node | {"fields": {name: upgrade(part) for name, part in fields.items()}}
    return node

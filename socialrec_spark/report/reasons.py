"""Why an item is in a list, or is not, in words."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

_LEADERS = {
    "taste": "It suits the user's taste",
    "similar_items": "It is like items that the user chose",
    "similar_users": "People who chose alike chose it",
    "trustees": "People whom the user trusts chose it",
    "trusters": "People who trust the user chose it",
    "two_hop_trust": "People two trust edges away chose it",
    "friends_taste": "It suits the taste of people linked to the user",
    "popularity": "It is popular",
    "trending": "It is popular lately",
    "category": "It is in a category that the user likes",
}


def why_listed(entry: Mapping[Any, Any]) -> str:
    """From a row of a list. The user's own item is named only if the row has `because_of`."""
    sentences = [_LEADERS[entry["led_by"]]]
    own = [entry[name] for name in ("because_of_title", "because_of") if pd.notna(entry.get(name))]
    if own:
        sentences.append(f"Of the user's own items, {own[0]} counted most")
    if raters := entry["trusted_raters"]:
        sentences.append(f"{raters} of the user's trustees chose it")
    return ". ".join(sentences) + "."


def why_passed_over(candidate: Mapping[Any, Any] | None, candidates: pd.DataFrame, listed: pd.DataFrame) -> str:
    """For an item that may be listed, and is not. `candidate` is its row among the user's `candidates`, if any."""
    if candidate is None:
        return (
            f"It is not among the user's {len(candidates)} candidates, which are the best by taste, by popularity, "
            "and by the user's items and people."
        )
    if not candidate["liked"]:
        return f"Its predicted rating, {candidate['predicted_rating']:.2f}, is too low (see the setting minRating)."
    if not candidate["within_limit"]:
        return "Better items of its category fill the places that maxPerCategory allows."
    place = 1 + (candidates.score[candidates.liked & candidates.within_limit] > candidate["score"]).sum()
    return (
        f"Its score, {candidate['score']:.2f}, puts it in place {place} of the user's {len(candidates)} candidates. "
        f"The list ends at place {len(listed)}, with a score of {listed.score.min():.2f}."
    )

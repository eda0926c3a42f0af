"""How good lists are, over the whole catalogue and every held-out user."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.frames import to_columns
from socialrec_spark.engine.matrix import Columns, concatenate, partition_by_row
from socialrec_spark.evaluation.bootstrap import CLUSTERS
from socialrec_spark.features.training_set import COLD_BELOW, TrainingSet
from socialrec_spark.kernels.choice import ndcg
from socialrec_spark.kernels.sparse import find, indptr_of, pair_keys, rank_in_row
from socialrec_spark.models.base.lists import listable_counts

_METRICS = "ndcg", "precision", "recall", "map", "hit_rate", "novelty"
_SEGMENTS = {"all": np.inf, "cold_users": COLD_BELOW, "users_0": 1}  # users with fewer training ratings than this


class ListScores(NamedTuple):
    figures: list[tuple[str, str, str, float, int]]  # model, segment, metric, value and users
    clusters: dict[str, np.ndarray]  # for each model and cluster of users: their number, and the sum of their NDCG


def list_metrics(
    training: TrainingSet, held_out: DataFrame, lists: Mapping[str, Blocks[Columns]], top: int
) -> ListScores:
    """From each model's entries with `row`, `column`, `rank` and `popularity`.

    Each held-out item is a hit, whatever its rating.
    """
    vocabulary, count = training.vocabulary, training.vocabulary.partitioning.count
    # Strangers share one row and one list, but each is scored in their own right.
    rows = vocabulary.encode(held_out).selectExpr("_row AS row", "_column AS column", "xxhash64(user) AS person")
    held_rows = to_columns(rows, vocabulary.partitioning).store()
    raters, catalogue = training.user_counts.map(
        lambda users, items: [np.count_nonzero(users), np.isfinite(items).sum()], listable_counts(training)
    ).sum()

    def totals(listed: Columns, held: Columns, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, values = per_person(listed, held, top, raters)
        chosen = [values[known[rows // count] < below] for below in _SEGMENTS.values()]
        cluster = np.unique(held["person"]) % CLUSTERS
        by_cluster = np.column_stack([np.bincount(cluster, added, CLUSTERS) for added in (None, values[:, 0])])
        return np.array([[np.nansum(part, axis=0), np.isfinite(part).sum(axis=0)] for part in chosen]), by_cluster

    def shown(listed: Columns, held: Columns) -> Iterator[tuple[int, Columns]]:
        return partition_by_row({"row": np.unique(listed["column"][np.isin(listed["row"], held["row"])])}, count)

    def with_coverage(sums: tuple[np.ndarray, np.ndarray], pieces: list[Columns]) -> tuple[np.ndarray, np.ndarray, int]:
        return *sums, len(np.unique(concatenate(pieces)["row"]))

    measured = [
        entries.map(totals, held_rows, training.user_counts).map(
            with_coverage, entries.map(shown, held_rows).exchange()
        )
        for entries in lists.values()
    ]
    by_block = measured[0].map(lambda *models: models, *measured[1:]).collect()
    found, clusters = [], {}
    for model, parts in zip(lists, zip(*by_block, strict=True), strict=True):
        sums, clusters[model], items = (np.sum(values, axis=0) for values in zip(*parts, strict=True))
        for segment, (added, counts) in zip(_SEGMENTS, sums, strict=True):
            figures = zip(_METRICS, added, counts, strict=True)
            found += [
                (model, segment, metric, float(total / users), int(counts[0]))
                for metric, total, users in figures
                if users
            ]
        found.append((model, "all", "coverage", float(items / catalogue), int(sums[0, 1, 0])))
    return ListScores(found, clusters)


def per_person(listed: Columns, held: Columns, top: int, raters: int) -> tuple[np.ndarray, np.ndarray]:
    """Each held-out person's row, and their metrics. Novelty is −log2 of an item's share of the raters, or NaN."""
    _, first, person, sizes = np.unique(held["person"], return_index=True, return_inverse=True, return_counts=True)
    keys, wanted = (pair_keys(entries["row"], entries["column"]) for entries in (listed, held))
    order = np.argsort(keys)
    place, found = find(keys[order], wanted)
    finder, rank = person[found], listed["rank"][order[place[found]]]
    in_order = np.argsort(finder, kind="stable")
    finder, rank = finder[in_order], rank[in_order]
    hits_so_far = rank_in_row(indptr_of(np.bincount(finder)), rank)

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(finder, values, len(sizes))

    rows, depth, hits = held["row"][first], np.minimum(sizes, top), total()
    owners, owner = np.unique(listed["row"], return_inverse=True)
    bits = np.bincount(owner, -np.log2(np.maximum(listed["popularity"], 1) / raters)) / np.bincount(owner)
    novelty = np.where(np.isin(rows, owners), np.append(bits, np.nan)[np.searchsorted(owners, rows)], np.nan)
    return rows, np.column_stack(
        [ndcg(finder, rank, depth), hits / top, hits / sizes, total(hits_so_far / rank) / depth, hits > 0, novelty]
    )

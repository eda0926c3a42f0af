"""Score KGR on held-out ratings: those of groups, pooled from held-out rows alone, and those of people."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.vocabulary import decode
from socialrec_spark.features.factorisation import fit_biases
from socialrec_spark.features.preparing import pack_ratings
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.sparse import rank_in_row, row_sums
from socialrec_spark.models.kgr.estimator import KGRModel
from socialrec_spark.models.kgr.groups import grouped
from socialrec_spark.settings import Settings

LIST_LENGTH = 20

type Figures = dict[str, dict[str, float]]
"""By model, then by metric; `rows` is the number of ratings scored."""


class RelevanceSettings(Settings):
    relevantAbove: float | None = None
    """For list metrics, the rating above which an item is relevant. By default its group's or user's training mean."""


def score_groups(
    model: KGRModel, held_out: DataFrame, settings: RelevanceSettings
) -> tuple[DataFrame, dict[str, Figures]]:
    """`group, item, rating, prediction, spread`; and the figures of the segments `groups` and `all` (people)."""
    training, groups, known_items = model.training, model.grouping, model.vocabulary.items
    # New items follow the model's own: under one unknown index their ratings would be pooled.
    unseen = known_items.encode(held_out, "item", "index").where(f"index = {UNKNOWN}").select("item")
    new = IdIndex.build(unseen, model.vocabulary.partitioning)
    later = new.frame.selectExpr("id", f"index + {known_items.size - 1} AS index")
    items = IdIndex.load(known_items.frame.union(later), model.vocabulary.partitioning)
    personal = pack_ratings(replace(model.vocabulary, items=items), held_out)

    rated, pooled = grouped(training, model.settings), groups.ratings(personal).store(now=False)
    pairs = _with_known_items(pooled, known_items.size)
    scored = pooled.map(
        lambda block, own: block.with_values(rating=block["rating"], **own), model.predict_groups(pairs)
    ).store()
    for_groups = {
        "kgr": scored.blocks.map(lambda block: block["prediction"]),
        "kgr_baseline": scored.blocks.map(lambda block: block["baseline"]),
        "group_biases": fit_biases(rated).predict(pairs),
    }

    people = personal.map(lambda block: block.keep(block.row_ids != UNKNOWN))  # strangers share one index
    pairs = _with_known_items(people, known_items.size)
    for_people = {"kgr": model.predict_ratings(pairs), "biases": fit_biases(training).predict(pairs)}

    measured = {
        "groups": _measure(rated, scored, for_groups, settings.relevantAbove),
        "all": _measure(training, people, for_people, settings.relevantAbove),
    }
    values = "rating float", "prediction double", "spread double"
    return decode(scored.entries(), ("group", groups.index), ("item", items), *values), measured


def _with_known_items(matrix: Matrix, size: int) -> Matrix:
    blocks = matrix.blocks.map(lambda block: replace(block, columns=block.columns * (block.columns < size)))
    return Matrix(blocks, (matrix.shape[0], size))


def _measure(
    rated: TrainingSet, held: Matrix, models: Mapping[str, Blocks[np.ndarray]], given: float | None
) -> Figures:
    mean = rated.scale.mean

    def count(block: Block, known: Block, *predictions: np.ndarray) -> np.ndarray:
        sums = row_sums(known.indptr, known["rating"])
        means = np.divide(sums, known.counts, out=np.full(len(sums), mean), where=known.counts > 0)
        thresholds = block.expand_rows(means) if given is None else np.full(len(block.indices), given)
        return np.array([tally(block, values, thresholds.astype(np.float32)) for values in predictions])

    sums = held.blocks.map(count, rated.by_user.blocks, *models.values()).sum()
    return dict(zip(models, map(figures, sums), strict=True))


def tally(held: Block, predictions: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The sums that `figures` needs. Each row's list is its own held-out items, the highest prediction first."""
    errors, relevant = predictions - held["rating"], held["rating"] > thresholds
    hits = row_sums(held.indptr, relevant & (rank_in_row(held.indptr, -predictions) <= LIST_LENGTH))
    listed, wanted = np.minimum(held.counts, LIST_LENGTH), row_sums(held.indptr, relevant)
    return np.array(
        [
            (np.square(errors).sum(), len(errors)),
            (np.abs(errors).sum(), len(errors)),
            ((hits / np.maximum(listed, 1)).sum(), np.count_nonzero(listed)),
            ((hits / np.maximum(wanted, 1)).sum(), np.count_nonzero(wanted)),
            ((relevant & (predictions > thresholds)).sum(), relevant.sum()),
        ]
    )


def figures(sums: np.ndarray) -> dict[str, float]:
    """A metric with nothing to average over is left out."""
    precision, recall, f1 = (f"{name}_at_{LIST_LENGTH}" for name in ("precision", "recall", "f1"))
    names = "rmse", "mae", precision, recall, "sensitivity"
    found = {name: float(total / count) for name, (total, count) in zip(names, sums, strict=True) if count}
    if "rmse" in found:
        found["rmse"] **= 0.5
    if recall in found:
        found[f1] = 2 * found[precision] * found[recall] / (found[precision] + found[recall] or 1)
    return found | {"rows": int(sums[0, 1])}

"""Small summaries of a run's large tables, computed on Spark and kept in run.json for the charts."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.matrix import Block, Columns
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import with_id_types
from socialrec_spark.kernels.similarity import row_means
from socialrec_spark.report.reasons import why_listed

_CALIBRATION_BINS = 16
_ITEMS_SHOWN, _SAMPLE_LISTS = 10, 3


def degree_distributions(training: TrainingSet) -> dict[str, list[list[int]]]:
    """[degree, how many have from that to below twice that]."""
    matrices = {"ratings per user": training.by_user, "ratings per item": training.ratings.by_item()}
    if training.graph:
        matrices["trustees per user"] = training.graph.whole.trustees

    def histograms(*blocks: Block) -> np.ndarray:
        counts = [block.counts for block in blocks]
        return np.array([np.bincount(np.log2(values[values > 0]).astype(int), minlength=32) for values in counts])

    first, *rest = (matrix.blocks for matrix in matrices.values())
    totals = first.map(histograms, *rest).sum()
    return {
        name: [[2**power, int(count)] for power, count in enumerate(row) if count]
        for name, row in zip(matrices, totals, strict=True)
    }


def with_titles(rows: DataFrame, catalogue: DataFrame) -> DataFrame:
    """With the `category` and `title` of each `item`, and the title of any `because_of`."""
    described, added = rows.join(catalogue, "item", "left"), ["category", "title"]
    if "because_of" in rows.columns:
        reasons = catalogue.selectExpr("item AS because_of", "title AS because_of_title")
        described, added = described.join(reasons, "because_of", "left"), [*added, "because_of_title"]
    return described.select(*rows.columns, *added)


def sample_lists(tables: Mapping[str, DataFrame], with_users: bool) -> list[dict[str, Any]]:
    """A few users' lists, with reasons. Neither their ids nor their own items are in it, unless `with_users`."""
    lists = tables["recommendations"].where(F.col("rank") <= _ITEMS_SHOWN)
    order = F.col("led_by").isin("popularity", "trending"), F.xxhash64("user")  # personal lists show more
    users = lists.where("rank = 1").orderBy(*order).limit(_SAMPLE_LISTS).select("user")
    rows = lists.join(users.hint("broadcast"), "user", "left_semi").drop(*(() if with_users else ("because_of",)))
    rows = with_titles(rows, tables["items"]) if "items" in tables else rows
    entries = sorted((row.asDict() for row in rows.collect()), key=lambda entry: (str(entry["user"]), entry["rank"]))
    return [
        ({"user": str(user)} if with_users else {})
        | {"items": [{"item": str(one["item"]), "title": one.get("title"), "reason": why_listed(one)} for one in own]}
        for user, own in groupby(entries, key=itemgetter("user"))
    ]


def most_listed(lists: DataFrame, catalogue: DataFrame) -> list[dict[str, Any]]:
    """The items that are in most lists, with their titles."""
    counts = lists.groupBy("item").agg(F.count("*").alias("lists"))
    return _first_items(counts, catalogue, F.desc("lists"))


def discounted_ratings(training: TrainingSet) -> dict[str, Any]:
    """Their number and share, and the items that lost most of them, with the mean rating lost and the number kept."""
    vocabulary, by_item = (
        training.vocabulary,
        training.by_user.select_rows(training.discounted_flags()).transpose().store(),
    )

    def losses(block: Block, kept: np.ndarray) -> Columns:
        means = row_means(block.indptr, block["rating"])
        columns = {"item": block.ids, "lost": block.counts, "mean_lost": means, "kept": kept[:, 0]}
        return {name: values[block.counts > 0] for name, values in columns.items()}

    rows = to_frame(
        by_item.blocks.map(losses, training.item_counts().own), "item int, lost int, mean_lost double, kept int"
    )
    catalogue = None if vocabulary.catalogue is None else with_id_types(vocabulary.catalogue, vocabulary.id_types)
    items = _first_items(vocabulary.items.decode(rows, "item"), catalogue, F.desc("lost"), F.asc("kept"))
    lost = int(by_item.blocks.map(lambda block: len(block.indices)).sum())
    return {"share": lost / training.count, "ratings": lost, "items": items}


def _first_items(rows: DataFrame, catalogue: DataFrame | None, *order: Column) -> list[dict[str, Any]]:
    """The first few rows, with each `item` as text and what the catalogue says of it."""
    first = rows.orderBy(*order, "item").limit(_ITEMS_SHOWN)
    if catalogue is not None:
        first = with_titles(first, catalogue).orderBy(*order, "item")
    return [row.asDict() for row in first.withColumn("item", F.col("item").cast("string")).collect()]


def summarise(tables: Mapping[str, DataFrame], scale: list[float] | None) -> dict[str, Any]:
    """For each chart, rows of [bin, rows, mean x, mean y]. One Spark action serves them all."""
    source = "CASE WHEN neighbours = 0 THEN 'trustees alone' WHEN trustees = 0 THEN 'neighbours alone' ELSE 'both' END"
    low, high = scale or (0, 0)
    band = f"floor((prediction - {low}D) / {(high - low) / _CALIBRATION_BINS or 1}D)"
    charts = {  # the table, then SQL for the bin, x and y
        "calibration": ("predictions" if scale else "", band, "prediction", "rating"),
        "influence": ("influence", "floor(log2(pagerank))", "pagerank", "0"),
        "pseudo_sources": ("pseudo_ratings", source, "weight", "0"),
        "led_by": ("recommendations", "led_by", "trusted_raters", "0"),
    }
    parts = {
        chart: tables[table].selectExpr(
            f"'{chart}' AS chart", f"string({key}) AS bin", f"double({x}) AS x", f"double({y}) AS y"
        )
        for chart, (table, key, x, y) in charts.items()
        if table in tables
    }
    if not parts:
        return {}
    found = sorted(
        union(list(parts.values())).groupBy("chart", "bin").agg(F.count("*"), F.avg("x"), F.avg("y")).collect()
    )
    return {chart: [list(row[1:]) for row in found if row.chart == chart] for chart in parts}

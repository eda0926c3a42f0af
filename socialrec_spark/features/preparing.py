"""From cleaned inputs to packed training data."""

import numpy as np
from pyspark.sql import DataFrame

from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.resources import collect_garbage, evaluated_once
from socialrec_spark.engine.vocabulary import PartitioningSettings, Vocabulary
from socialrec_spark.errors import InputError
from socialrec_spark.features.catalogue import NEEDS_CATEGORIES
from socialrec_spark.features.graph.trust_graph import TrustGraph
from socialrec_spark.features.preflight import PreparationSettings, preflight
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.progress import stage
from socialrec_spark.spark.internals import row_count
from socialrec_spark.spark.session import require_classic

REPEATED = "the ids of an earlier row"
_NULL_ID = "a null id"
_FAULTS = (
    _NULL_ID,
    "a rating that is null, infinite or not a number",
    "a weight that is negative, null or infinite",
    REPEATED,
)


def index(inputs: Inputs, settings: PreparationSettings) -> Vocabulary:
    """Number the ids, and size the blocks from an estimate of the work."""
    if getattr(settings, "maxPerCategory", None) and not inputs.has("items", "category"):
        raise InputError(NEEDS_CATEGORIES)
    ids = inputs.distinct("user", "ratings", "trust", "groups"), inputs.distinct("item", "ratings", "items")
    with stage("Indexing"):
        vocabulary = Vocabulary.build(settings, inputs.count("ratings", "trust"), *ids)
        vocabulary.partitioning = preflight(inputs, vocabulary, settings)
        vocabulary.groups, vocabulary.catalogue = kept_copy(inputs.groups), kept_copy(inputs.items)
        vocabulary.trusted, vocabulary.distrust = kept_copy(inputs.trusted), kept_copy(inputs.distrusted_pairs())
    return vocabulary


def kept_copy(table: DataFrame | None) -> DataFrame | None:
    """One that no longer depends on the files that it came from."""
    if table is None:
        return None
    kept = evaluated_once(table, *table.columns)
    row_count(kept)
    return kept


def prepare(inputs: Inputs, settings: PreparationSettings) -> TrainingSet:
    """All ratings and trust edges."""
    assert inputs.ratings is not None
    vocabulary = index(inputs, settings)
    return pack_training_set(vocabulary, inputs.ratings, pack_graph(vocabulary, inputs.trust), settings)


def pack_graph(vocabulary: Vocabulary, trust: DataFrame | None, durable: bool = False) -> TrustGraph | None:
    if trust is None:
        return None
    with stage("Indexing"):
        return TrustGraph(vocabulary, pack_edges(vocabulary, trust).store(), durable)


def pack_edges(vocabulary: Vocabulary, trust: DataFrame) -> Matrix:
    return vocabulary.pack_links(trust, "truster", "trustee", "CAST(strength AS FLOAT) AS strength")


def pack_training_set(
    vocabulary: Vocabulary, ratings: DataFrame, graph: TrustGraph | None, settings: CleaningSettings
) -> TrainingSet:
    with stage("Indexing"):
        bounds = settings.ratingMin, settings.ratingMax
        return TrainingSet.build(vocabulary, pack_ratings(vocabulary, ratings), graph, bounds)


def pack_ratings(vocabulary: Vocabulary, ratings: DataFrame) -> Matrix:
    times = ["CAST(time AS DOUBLE) AS time"] if "time" in ratings.columns else []
    return vocabulary.pack(vocabulary.encode(ratings), "CAST(rating AS FLOAT) AS rating", *times).store(now=False)


def pack_as_given(ratings: DataFrame, settings: PartitioningSettings) -> tuple[Vocabulary, Matrix, dict[str, int]]:
    """Pack `user`, `item` and further numeric columns without the shuffle that cleaning takes, and count the faults."""
    require_classic(ratings.sparkSession)
    collect_garbage()
    values = [f"try_cast({name} AS FLOAT) AS {name}" for name in ratings.columns[2:]]
    for is_pinned in (False, True):
        rows = evaluated_once(ratings, "user", "item") if is_pinned else ratings
        vocabulary = Vocabulary.build(
            settings, row_count(rows), *(rows.select(key).distinct() for key in ("user", "item"))
        )
        matrix = vocabulary.pack(vocabulary.encode(rows), *values).store(now=False)
        faults = dict(zip(_FAULTS, matrix.blocks.map(_count_faults).sum(), strict=True))
        if not faults[_NULL_ID]:  # which may also be an id that was not there when they were numbered, as in a sample
            break
    return vocabulary, matrix, {fault: count for fault, count in faults.items() if count}


def _count_faults(block: Block) -> list[int]:
    weights = block.values.get("weight", np.ones(0))
    faulty = [
        (block.row_ids == UNKNOWN) | (block.column_ids == UNKNOWN),
        ~np.isfinite(block["rating"]),
        ~(np.isfinite(weights) & (weights >= 0)),
        block.repeats(),
    ]
    return [int(np.count_nonzero(flags)) for flags in faulty]

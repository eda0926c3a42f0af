"""The bytes that one iteration of ALS shuffles, beside the formula in docs/performance.md."""

import sys
from pathlib import Path

import numpy as np
from harness import Bench

from socialrec_spark.engine.blocks import Partitioning
from socialrec_spark.engine.solvers.factors import Ratings
from socialrec_spark.engine.vocabulary import PartitioningSettings
from socialrec_spark.features.factorisation import FactorSettings
from socialrec_spark.features.preparing import pack_as_given
from socialrec_spark.features.training_set import TrainingSet

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import jobs_of, shuffled_bytes

_LAYOUTS = (2, 2), (2, 64), (8, 8), (8, 64)  # partitions, and blocks


def traffic(bench: Bench) -> None:
    train, _, _ = bench.tables()
    spark, rank = train.sparkSession, bench.ranks[0]
    vocabulary, matrix, _ = pack_as_given(train.select("user", "item", "rating"), PartitioningSettings())
    training = TrainingSet.build(vocabulary, matrix)
    sides = matrix, training.ratings.by_item()
    counts = np.concatenate([part for side in sides for part in side.blocks.map(lambda block: block.counts).collect()])
    for partitions, blocks in _LAYOUTS:
        routed = matrix.resized(matrix.shape, Partitioning(spark, blocks, 0, partitions))
        models = (
            FactorSettings(rank=rank, factorPenalty=1)
            .als(training)
            .iterate(Ratings(routed, training.count, training.ratings.hashes))
        )
        next(models)  # which also transposes the ratings, and finds out who needs which vector
        with jobs_of(spark) as jobs:
            next(models)
        predicted = 4 * (rank + 2) * (partitions - 1) * (1 - (1 - 1 / partitions) ** counts).sum()
        moved = shuffled_bytes(spark, jobs)
        print(
            f"{partitions} partitions, {blocks} blocks: {moved / 1e6:.1f} MB; by the formula {predicted / 1e6:.1f} MB"
        )

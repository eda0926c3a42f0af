"""`KernelMapping`: a trained kernel mapping, which predicts for the groups or people whose ratings it learnt from."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, Matrix
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.kgr_density import STATISTICS, describe
from socialrec_spark.models.kgr.baseline import Baseline, BaselineValues, fit_baseline
from socialrec_spark.models.kgr.gram import cells_of, is_exact, kernel_table
from socialrec_spark.models.kgr.groups import grouped
from socialrec_spark.models.kgr.routing import route_queries
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.models.kgr.solving import Report, require_room, support
from socialrec_spark.models.persistence.serialiser import storable
from socialrec_spark.progress import stage


@storable("KernelMapping")
@dataclass(frozen=True)
class KernelMapping:
    baseline: Baseline
    kernel: VectorTable
    support: Matrix
    exact: bool
    variance: float  # of the training residuals
    low: float
    high: float
    report: Report

    def evidence(self, pairs: Matrix, settings: KGRSettings) -> Blocks[Columns]:
        """All that `estimate` needs: the baseline at each pair, and the density of its residual."""
        exact, sigma, signed = self.exact, float(settings.sigma), settings.kernel == "linear"
        statistic = STATISTICS.index(settings.statistic)
        fixed = {"prior": np.array(self.variance), "ends": np.array([self.low, self.high])}

        def read(block: Block, vectors: np.ndarray, asked: Block, theirs: np.ndarray) -> Columns:
            cells, wanted = cells_of(block, vectors), cells_of(asked, theirs)
            return {
                "density": describe(*cells, exact, block["residual"], block["alpha"], *wanted, sigma, statistic, signed)
            }

        def answer(asked: Matrix) -> Blocks[Columns]:
            return self.support.blocks.map(read, self.kernel.at(self.support), asked.blocks, self.kernel.at(asked))

        def gather(block: Block, found: Columns, levels: BaselineValues, groups: np.ndarray) -> Columns:
            return (
                found | fixed | {"level": levels[0], "unit": levels[1], "informed": block.expand_rows(groups[:, 1] > 0)}
            )

        if settings.item_blocks:
            flipped = pairs.blocks.map(lambda block: {"row": block.column_ids, "column": block.row_ids})
            densities = route_queries(flipped, self.support.shape, answer)
        else:
            densities = answer(pairs)
        return pairs.blocks.map(gather, densities, self.baseline.levels(pairs), self.baseline.groups.own)

    def predict(self, settings: KGRSettings, pairs: Matrix) -> Blocks[Columns]:
        return self.evidence(pairs, settings).map(partial(estimate, shrinkage=settings.shrinkage or 0.0))


def estimate(evidence: Columns, shrinkage: float) -> Columns:
    """The density weighs its mass, and the baseline `shrinkage`."""
    mass, centre, variance = evidence["density"].T.astype(np.float64)
    share = np.divide(mass, mass + shrinkage, out=np.zeros_like(mass), where=mass > 0)
    return {
        "prediction": np.clip(evidence["level"] + evidence["unit"] * share * centre, *evidence["ends"]),
        "spread": evidence["unit"] * np.sqrt(share * variance + (1 - share) * evidence["prior"]),
        "baseline": np.clip(evidence["level"], *evidence["ends"]),
        "informed": evidence["informed"],
    }


@memoised
def fit_mapping(people: TrainingSet, settings: KGRSettings) -> KernelMapping:
    rated = people if settings.personal else grouped(people, settings)
    exact = is_exact(rated.vocabulary.shape[0 if settings.item_blocks else 1], settings)
    require_room(rated.count, settings)
    with stage("Input kernel"):
        baseline = fit_baseline(people, rated, settings.residuals)
        by_group, by_item = baseline.residuals(rated)
        sources = [(by_item, by_group) if settings.item_blocks else (by_group, by_item)]
        if settings.variant.startswith("hybrid"):
            sources.append(fit_baseline(people, people, settings.residuals).residuals(people))
        kernel = kernel_table(sources, exact, settings)
        squares = by_group.blocks.map(lambda block: np.square(block["residual"]).sum(dtype=np.float64)).sum()
    with stage("Kernel mapping"):
        cells, report = support(sources[0][0], kernel, exact, settings)
    scale = people.scale
    return KernelMapping(baseline, kernel, cells, exact, float(squares / rated.count), scale.low, scale.high, report)

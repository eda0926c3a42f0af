"""Find each cell's α: in every block alone, or by Frank-Wolfe over all of them."""

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Matrix
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.kgr_solvers import frank_wolfe, one_pass
from socialrec_spark.kernels.sparse import compact, stack
from socialrec_spark.models.kgr.gram import cells_of
from socialrec_spark.models.kgr.settings import KGRSettings
from socialrec_spark.progress import step

_BYTES_PER_CELL = 200  # in Frank-Wolfe's one task

type Report = dict[str, float]


def require_room(cells: int, settings: KGRSettings) -> None:
    if settings.solver == "frank_wolfe" and (megabytes := cells * _BYTES_PER_CELL >> 20) > settings.taskMegabytes:
        raise InputError(
            f"Frank-Wolfe holds all {cells:,} ratings in one task, about {megabytes:,} MB, above taskMegabytes = "
            f"{settings.taskMegabytes:,}. Set solver to one_pass, or lower maxGroupSize."
        )


def support(cells: Matrix, kernel: VectorTable, exact: bool, settings: KGRSettings) -> tuple[Matrix, Report]:
    """The cells whose `alpha` is above 0, with their `residual`; and what Frank-Wolfe says of its solution."""

    def alone(block: Block, vectors: np.ndarray) -> np.ndarray:
        problem = *cells_of(block, vectors), exact, block["residual"], settings.sigma, settings.bound
        return one_pass(*problem, settings.sweeps)

    def attach(block: Block, alpha: np.ndarray) -> Block:
        return block.with_values(residual=block["residual"], alpha=alpha).keep(alpha > 0)

    if settings.solver == "one_pass":
        alpha, report = cells.blocks.map(alone, kernel.at(cells)), dict[str, float]()
    else:
        alpha, report = _coupled(cells, kernel, exact, settings)
    return cells.map(attach, alpha).store(), report


def _coupled(
    cells: Matrix, kernel: VectorTable, exact: bool, settings: KGRSettings
) -> tuple[Blocks[np.ndarray], Report]:
    """In one task: an iteration takes milliseconds, far less than a Spark job to share it out would."""

    def solve(parts: list[tuple[Block, np.ndarray]]) -> tuple[list[np.ndarray], Report]:
        if not parts:
            return [], {}
        rows = stack([block.rows(block["residual"]) for block, _ in parts])
        columns, slots = compact(rows.indices)
        vectors = np.empty((len(columns), parts[0][1].shape[1]), np.float32)
        for block, fetched in parts:
            vectors[np.searchsorted(columns, block.columns)] = fetched
        problem = rows.with_values(slots), vectors, exact, rows.values, settings.sigma, settings.bound
        alpha, objective, gap, iterations = frank_wolfe(*problem, settings.maxIter, settings.tol)
        ends = np.cumsum([len(block.indices) for block, _ in parts])
        return np.split(alpha, ends[:-1]), {"objective": objective, "duality_gap": gap, "iterations": iterations}

    gathered: Blocks = cells.blocks.map(lambda *part: [(0, part)], kernel.at(cells))
    solved = gathered.exchange().map(solve).store(now=False)
    report = solved.map(lambda result: result[1]).collect()[0]
    step("Frank-Wolfe: objective %.6g, duality gap %.3g, after %d steps", *report.values())
    scattered: Blocks = solved.map(lambda result: enumerate(result[0]))
    return scattered.exchange().map(lambda parts: parts[0]), report

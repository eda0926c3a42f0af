"""Run a solver for a set number of iterations, or until held-out ratings stop gaining."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from socialrec_spark.engine.matrix import Matrix
from socialrec_spark.engine.solvers.factors import Factors, rmse
from socialrec_spark.engine.solvers.logistic import LogisticFactors
from socialrec_spark.progress import step

_PATIENCE = 2


@dataclass(frozen=True)
class Trial[T]:
    """The best model that a solver passed through."""

    model: T
    curve: tuple[float, ...]  # held-out RMSE after each iteration, up to this model's

    @property
    def error(self) -> float:
        return self.curve[-1]


def run_for[T](iterations: int, models: Iterator[T]) -> T:
    for done, model in enumerate(models, 1):
        step("iteration %d of %d", done, iterations)
        if done == iterations:
            return model
    raise AssertionError("solvers iterate without end")


def early_stopped[T: (Factors, LogisticFactors)](
    models: Iterator[T], held_out: Matrix, most: int, gain: float
) -> Trial[T]:
    """Stop once the error has twice in a row failed to fall by the share `gain`."""
    curve: list[float] = []
    stale = 0
    for model in islice(models, most):
        lowest = min(curve, default=float("inf"))
        curve.append(rmse(held_out, model.predict(held_out)))
        step("iteration %d: validation RMSE %.4f", len(curve), curve[-1])
        stale = 0 if curve[-1] < lowest * (1 - gain) else stale + 1
        if len(curve) == 1 or curve[-1] < lowest:
            best = Trial(model, tuple(curve))
        if stale == _PATIENCE:
            break
    return best

"""`Levels`: a rating scale as a few steps, and quantiles of a distribution over them."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.solvers.factors import Scale
from socialrec_spark.models.persistence.serialiser import storable

COVERAGE = 0.8


@storable("Levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """The ratings' own values if they are few, or else bins of equal counts."""

    values: list[float]
    edges: list[float]
    exact: bool

    @classmethod
    def of(cls, ratings: np.ndarray, most: int = 11) -> Levels:
        values = np.unique(ratings).astype(np.float64)
        if len(values) <= most:
            return cls(values.tolist(), ((values[1:] + values[:-1]) / 2).tolist(), True)
        edges = np.unique(np.quantile(ratings, np.linspace(0, 1, most)[1:-1], method="lower").astype(np.float64))
        edges = edges[edges < values[-1]]
        level = np.searchsorted(edges, ratings)
        return cls((np.bincount(level, ratings) / np.bincount(level)).tolist(), edges.tolist(), False)

    def place(self, ratings: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, ratings)

    def quantile(self, chances: np.ndarray, share: float, scale: Scale, stepped: bool = False) -> np.ndarray:
        """Each level's chance is spread evenly between its edges, unless `stepped`."""
        below = np.cumsum(chances, axis=1)
        level = np.minimum((below < share).sum(axis=1), len(self.values) - 1)
        if stepped or not self.edges:
            return np.array(self.values)[level]
        ends = (
            (2 * self.values[0] - self.edges[0], 2 * self.values[-1] - self.edges[-1])
            if self.exact
            else (scale.low, scale.high)
        )
        bounds, rows = np.array([ends[0], *self.edges, ends[1]]), np.arange(len(level))
        inside = 1 - (below[rows, level] - share) / np.maximum(chances[rows, level], 1e-12)
        return np.clip(bounds[level] + inside * np.diff(bounds)[level], scale.low, scale.high)

    def tail_for(self, chances: np.ndarray, ratings: np.ndarray, scale: Scale) -> float:
        """The share to cut from each end to cover 80% of `ratings`. On a stepped scale a tenth is too little."""

        def miss(tail: float) -> float:
            low, high = (self.quantile(chances, share, scale) for share in (tail, 1 - tail))
            return abs(np.mean((low <= ratings) & (ratings <= high)) - COVERAGE)

        return min(np.linspace(0.02, 0.4, 77).tolist(), key=miss)

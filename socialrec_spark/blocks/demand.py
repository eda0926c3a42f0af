"""`OnDemand`: a matrix whose rows are costly, so that asking for a few must not compute them all."""

from collections.abc import Callable

import numpy as np

from socialrec_spark.blocks.matrix import Matrix
from socialrec_spark.blocks.spread import Blocks

type Flags = Blocks[np.ndarray]

_FEW = 0.5  # of all rows; past it the whole costs little more, and then serves every later request


class OnDemand:
    def __init__(self) -> None:
        self._whole: Matrix | None = None
        self._part: tuple[Flags, Matrix] | None = None

    def rows(self, compute: Callable[[Flags | None], Matrix], only: Flags | None = None) -> Matrix:
        """All rows, or `only` the flagged ones. `compute` takes the same choice, and stores its result."""
        if only and self._part and self._part[0] is only:
            return self._part[1]
        if only and self._whole is None and _are_few(only):
            self._part = only, compute(only)
            return self._part[1]
        self._whole = self._whole or compute(None)
        return self._whole.rows_of(only)


def _are_few(flags: Flags) -> bool:
    return bool(flags.map(lambda mine: np.count_nonzero(mine) - _FEW * len(mine)).sum() < 0)

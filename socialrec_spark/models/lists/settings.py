"""Settings of recommendation lists."""

from pydantic import Field

from socialrec_spark.neighbours.borrowing import LendingSettings
from socialrec_spark.settings import SearchSpace, Settings

SEARCH_SPACE: SearchSpace = {
    "confidence": (2, 80),
    "listPenalty": (5, 500),
    "listRank": [32, 64, 128],
    "listNeighbours": [50, 100, 200],
}


class ServingSettings(Settings):
    """These may change after training."""

    top: int = Field(10, ge=0, le=1000)
    """The length of each recommendation list; 0 for none."""
    minRating: float | None = None
    """Keep out items whose predicted rating is lower. By default, three quarters of a standard deviation below the
    user's usual rating or the overall mean, whichever is lower."""
    nameTrustees: bool = False
    """Name the trustees who rated each recommended item. This reveals who rated what."""


class ListSettings(ServingSettings, LendingSettings):
    listTrust: bool = True
    """Use the trust graph's signals in lists."""
    listRank: int = Field(64, ge=1, le=1024)
    """Factors of the implicit model of what users pick."""
    listIter: int = Field(6, ge=1)
    """Iterations of that model."""
    confidence: float = Field(20.0, ge=0.01)
    """How much more that model weighs a picked item than any other."""
    listPenalty: float = Field(100.0, gt=0)
    """That model's penalty on a vector."""
    listNeighbours: int = Field(100, ge=1, le=10_000)
    """Users with similar picks whose items are candidates."""

    def quotas(self) -> tuple[int, int, int, int]:
        """Candidates from the factors, from popularity, from similar items and from people."""
        return 40 + self.top, 10 + 2 * self.top, 10 + self.top, 30 + self.top

    def candidates_per_user(self) -> int:
        return sum(self.quotas()) if self.top else 0

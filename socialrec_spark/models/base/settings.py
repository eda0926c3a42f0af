"""The settings that every recommendation method has."""

from pydantic import Field

from socialrec_spark.features.neighbours.cosine import SimilarUserSettings
from socialrec_spark.features.preflight import PreparationSettings
from socialrec_spark.settings import Settings


class ServingSettings(Settings):
    """These may change after training."""

    top: int = Field(10, ge=0, le=1000)
    """The length of each recommendation list; 0 for none."""
    minRating: float | None = None
    """Keep out items whose predicted rating is lower. By default, three quarters of a standard deviation below the
    user's usual rating or the overall mean, whichever is lower."""
    nameTrustees: bool = False
    """Name the trustees who rated each recommended item. This reveals who rated what."""


class ModelSettings(ServingSettings, SimilarUserSettings, PreparationSettings):
    """`SocialRanker` has just these, and every rating method has them for its lists."""

    listTrust: bool = True
    """Use the trust graph's signals in lists."""
    listRank: int = Field(64, ge=1, le=1024)
    """Factors of the implicit model of what users pick."""
    listIter: int = Field(6, ge=1)
    """Iterations of that model."""
    confidence: float = Field(20.0, ge=0.01)
    """How much more that model weighs a rated item than any other."""
    listPenalty: float = Field(100.0, gt=0)
    """That model's penalty on a vector."""
    warmIter: int = Field(3, ge=1)
    """Most iterations, of the rating model and of the lists' factors, when training starts from an earlier model."""

    def quotas(self) -> tuple[int, int, int, int]:
        """Candidates from the factors, from popularity, from similar items and from people."""
        return 40 + self.top, 10 + 2 * self.top, 10 + self.top, 30 + self.top

    def list_entries_per_user(self) -> int:
        """A candidate's signals take twice the room of a rating."""
        return 2 * sum(self.quotas()) if self.top else 0

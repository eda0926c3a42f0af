"""The settings that every recommendation method has."""

from typing import NamedTuple

from pydantic import Field

from socialrec_spark.features.neighbours.cosine import SimilarUserSettings
from socialrec_spark.features.preflight import PreparationSettings
from socialrec_spark.features.reputation.discounting import ReputationSettings
from socialrec_spark.settings import Settings


class Quotas(NamedTuple):
    """How many candidates each source gives a user."""

    taste: int
    popularity: int
    items: int
    people: int
    category: int
    unrated: int


class ServingSettings(Settings):
    """These may change after training."""

    top: int = Field(10, ge=0, le=1000)
    """The length of each recommendation list; 0 for none."""
    minRating: float | None = None
    """Keep out items whose predicted rating is lower. By default, three quarters of a standard deviation below the
    user's usual rating or the overall mean, whichever is lower."""
    maxPerCategory: int | None = Field(None, ge=1)
    """The most items of one category in a list. It needs a catalogue; items without a category are not limited."""
    nameTrustees: bool = False
    """Name the trustees who rated each recommended item. This reveals who rated what."""


class ModelSettings(ServingSettings, SimilarUserSettings, PreparationSettings, ReputationSettings):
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

    def quotas(self) -> Quotas:
        top = self.top
        return Quotas(40 + top, 10 + 2 * top, 10 + top, 30 + top, category=10 + top, unrated=(top + 1) // 2)

    def list_entries_per_user(self, has_times: bool, has_categories: bool) -> int:
        """A candidate's signals take twice the room of a rating, or more where there are more of them."""
        quotas = self.quotas() if has_categories else self.quotas()._replace(category=0, unrated=0)
        return (4 if has_times and self.useTime else 2) * sum(quotas) if self.top else 0

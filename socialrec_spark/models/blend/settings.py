"""Settings of the blend."""

from typing import Literal

from pydantic import Field

from socialrec_spark.features.factorisation import FactorSettings
from socialrec_spark.features.graph.pagerank import InfluenceSettings
from socialrec_spark.features.neighbours.cosine import SimilarUserSettings
from socialrec_spark.features.neighbours.pearson import NeighbourSettings
from socialrec_spark.features.neighbours.rows import NeighbourRowSettings
from socialrec_spark.models.rating import RatingSettings


class FeatureSettings(FactorSettings, NeighbourSettings, SimilarUserSettings, NeighbourRowSettings, InfluenceSettings):
    """The twin without trust, and trials that change only the trees, share the rows that these settings give."""

    innerFolds: int = Field(8, ge=2, le=50)
    """The features of each fold of the training ratings come from the other folds."""
    maxTreeRows: int = Field(1_000_000, ge=100)
    """Most rows that the trees learn from, on the driver. Only as many inner folds are run as it takes to get them."""


class BlendSettings(FeatureSettings, RatingSettings):  # type: ignore[misc]
    statistic: Literal["mean", "median"] = "mean"
    """What `prediction` is. The mean has the lowest RMSE, and the median the lowest MAE."""
    blendTrust: bool = True
    """Give the trees the trust graph's features."""
    maxTrees: int = Field(1_000, ge=1)
    """Most trees in each of the two models. Boosting stops early on a tenth of the rows."""
    learningRate: float = Field(0.05, gt=0, le=1)
    """The step of boosting."""
    leaves: int | None = Field(None, ge=2, le=1024)
    """Leaves per tree. By default from 6 to 63, growing with the rows."""

    def added_ratings_per_user(self) -> int:
        return self.listNeighbours

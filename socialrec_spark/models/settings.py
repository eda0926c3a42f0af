"""The settings that every recommendation method has."""

from pydantic import Field

from socialrec_spark.blocks.space import LayoutSettings
from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.lists.settings import ListSettings


class ModelSettings(ListSettings, InfluenceSettings, LayoutSettings, CleaningSettings):
    taskMegabytes: int = Field(3072, ge=1)
    """The memory that one Python task may need. Blocks are made small enough to fit it."""
    warmIter: int = Field(3, ge=1)
    """Most iterations, of the rating model and of the lists' factors, when training starts from an earlier model."""

    def borrowed_per_user(self) -> int | None:
        """How many ratings the method adds for each user, or None if it keeps all that their links offer."""
        return 0

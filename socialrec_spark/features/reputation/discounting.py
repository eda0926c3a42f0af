"""From all rows to a training set in which those of discounted accounts serve only their own results."""

from socialrec_spark.data.sources import CleaningSettings
from socialrec_spark.engine.memo import memoised
from socialrec_spark.features.reputation.surges import still_counted
from socialrec_spark.features.reputation.trust_rank import reputation_of
from socialrec_spark.features.timeline import TimeSettings
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.progress import stage


class ReputationSettings(TimeSettings, CleaningSettings):
    useReputation: bool = True
    """Where far more accounts without reputation agree on an item than is usual, keep their rows from affecting other
    users. It needs trust edges."""


def discounted(training: TrainingSet, settings: ReputationSettings) -> TrainingSet:
    """`training` itself if no further account is discounted, as on most honest data."""
    if not (training.graph and settings.useReputation):
        return training
    reputation_of(training)
    return _with_fewer_counted(training, settings) or training


@memoised
def _with_fewer_counted(training: TrainingSet, settings: ReputationSettings) -> TrainingSet | None:
    with stage("Reputation"):
        counted = still_counted(training, settings.feedback == "implicit", settings.timeline(training))
        return training.counting(counted) if counted else None

"""The steps that a training job asks of each of its products."""

from abc import ABC, abstractmethod

import pandas as pd

from socialrec_spark.evaluation.folds import Fold
from socialrec_spark.models.fitted import RecommenderModel
from socialrec_spark.run.context import Run
from socialrec_spark.run.fitting import Fitting


class Product(ABC):
    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def wanted(self) -> bool:
        return True

    @abstractmethod
    def score(self, fold: Fold, fitting: Fitting) -> None:
        """Keep what `metrics` needs of one fold as a stage of `run.output`, and touch the model only inside it."""

    @abstractmethod
    def metrics(self) -> pd.DataFrame:
        """Rows of the metrics table, for all folds."""

    @abstractmethod
    def publish(self, model: RecommenderModel) -> None:
        """Write what the final model gives."""

"""What a trained method is to the rest of the library: something that predicts ratings for packed pairs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.errors import InputError
from socialrec_spark.models.factorisation import fit_biases
from socialrec_spark.models.parts import storable
from socialrec_spark.models.training import Training, Validation
from socialrec_spark.solvers.factors import Factors, rmse

BASES = "mean", "user_only", "item_only", "model", "trust"


class Predictor(ABC):
    """Subclasses are storable dataclasses (see `parts`)."""

    extras: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def predict(self, training: Training, settings: Any, pairs: Matrix) -> Blocks[Columns]:
        """`prediction` and the `extras`, for each entry of `pairs`. An optional flag `informed` marks the pairs
        whose user was placed by their links."""

    def screen(self, training: Training) -> Factors:
        """A model quick enough to judge every candidate for a list."""
        return fit_biases(training)

    def fold_in(self, training: Training, settings: Any, changed: Blocks[np.ndarray]) -> Predictor:
        """Update the users whom `changed` flags from `training`, which holds their new ratings and edges."""
        raise InputError("This kind of model cannot take in new ratings. Train it again.")


@storable
@dataclass(frozen=True)
class FactorPredictor(Predictor):
    factors: Factors

    def screen(self, training: Training) -> Factors:
        return self.factors

    def predict(self, training: Training, settings: Any, pairs: Matrix) -> Blocks[Columns]:
        def label(block: Block, predicted: np.ndarray, users: np.ndarray) -> Columns:
            return {"prediction": predicted, "informed": block.of_rows(users[:, 1:].any(axis=1))}

        return pairs.blocks.map(label, self.factors.predict(pairs), self.factors.users.own)


class MeanPredictor(Predictor):
    def predict(self, training: Training, settings: Any, pairs: Matrix) -> Blocks[Columns]:
        mean = training.scale.mean
        return pairs.blocks.map(lambda block: {"prediction": np.full(len(block.indices), mean)})


def validation_error(validation: Validation, predictor: Predictor, settings: Any) -> float:
    predicted = predictor.predict(validation.rest, settings, validation.held_out)
    return rmse(validation.held_out, predicted.map(lambda columns: columns["prediction"]))


@dataclass(frozen=True)
class Trained:
    predictor: Predictor
    settings: Any = None


def predict_frame(training: Training, pairs: Matrix, main: Trained, others: Mapping[str, Trained]) -> DataFrame:
    """`_row`, `_column`, `prediction`, the extras, `basis`, the training counts, and a column for each of `others`."""
    results, names = ("prediction", *main.predictor.extras), list(others)

    def gather(
        block: Block, user_counts: np.ndarray, item_counts: np.ndarray, own: Columns, *theirs: Columns
    ) -> Columns:
        by_user, by_item = block.of_rows(user_counts), item_counts[block.indices, 0]
        basis = (by_user > 0) + 2 * (by_item > 0)
        basis[(by_user == 0) & own.get("informed", False)] = BASES.index("trust")
        counts = {"_user_ratings": by_user, "_item_ratings": by_item}
        rivals = {name: columns["prediction"] for name, columns in zip(names, theirs, strict=True)}
        return {"_row": block.row_ids, "_column": block.column_ids, "basis": basis, **counts, **own, **rivals}

    predictions = (model.predictor.predict(training, model.settings, pairs) for model in (main, *others.values()))
    columns = pairs.blocks.map(gather, training.user_counts, training.item_counts.at(pairs), *predictions)
    schema = ", ".join(f"{name} double" for name in (*results, *names))
    frame = to_frame(columns, f"_row int, _column int, {schema}, basis int, _user_ratings int, _item_ratings int")
    return frame.withColumn("basis", F.array(*map(F.lit, BASES))[F.col("basis")])

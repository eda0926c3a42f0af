"""`WeightedALS`: the solver on its own, in place of MLlib's ALS."""

from typing import Any

import numpy as np
from pydantic import Field
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.columns import quoted
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.id_index import IdIndex
from socialrec_spark.engine.matrix import Columns, Matrix
from socialrec_spark.engine.resources import release_unused
from socialrec_spark.engine.solvers.factors import Factors
from socialrec_spark.engine.solvers.top import Heaps, heap_entries, top_k_scores
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import PartitioningSettings
from socialrec_spark.errors import InputError
from socialrec_spark.features.factorisation import FactorSettings, SolverSettings, fit_factors, tune_factors
from socialrec_spark.features.preparing import REPEATED, pack_as_given
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import by_id
from socialrec_spark.kernels.sparse import SparseRows
from socialrec_spark.models.base.columns import nested, pairs_frame, require_columns
from socialrec_spark.models.base.ml import FittedModel, Saved


class WeightedALSSettings(SolverSettings, PartitioningSettings):
    maxIter: int = Field(10, ge=1)
    """Most iterations."""
    regParam: float = Field(0.1, ge=0)
    """Penalty on the factors per unit of weight, as in MLlib, with ratings scaled to unit variance."""
    biasRegParam: float = Field(5.0, ge=0)
    """Constant penalty on each bias."""
    weightCol: str | None = None
    """The column of weights. A row of weight 2 counts as two rows."""
    validationShare: float = Field(0.0, ge=0, le=0.5)
    """Share of the ratings held back to choose the number of iterations. With 0, all `maxIter` are run."""

    def factor_settings(self) -> FactorSettings:
        biases = dict.fromkeys(("userBiasPenalty", "itemBiasPenalty"), self.biasRegParam)
        return FactorSettings.subset(self).replace(
            **biases, factorPenalty=0, realFactorPenalty=self.regParam, learnOffsets=False
        )


class WeightedALSModel(FittedModel[WeightedALSSettings]):
    """A fitted `WeightedALS`.

    `transform` adds `prediction`, clipped to the range of the training ratings. An unknown id has no bias
    and no factors.
    """

    settings_type = WeightedALSSettings
    factors: Factors

    @property
    def userFactors(self) -> DataFrame:
        """`id`, `bias` and `features`. A prediction is `globalMean` + both biases + the features' dot product."""
        return self._factors(self.factors.users, self.vocabulary.users)

    @property
    def itemFactors(self) -> DataFrame:
        """`id`, `bias` and `features`, as `userFactors`."""
        return self._factors(self.factors.items, self.vocabulary.items)

    @property
    def globalMean(self) -> float:
        """The mean of the training ratings."""
        return self.factors.scale.mean

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """Each user's items of highest predicted rating. As in MLlib, they may be items that the user has rated.

        Args:
            numItems: The length of each list.

        Returns:
            The user column, and an array of `recommendations`.
        """
        return self._recommend(None, numItems, for_users=True)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """As `recommendForAllUsers`, for some users.

        Args:
            dataset: Who gets a list, in the user column.
            numItems: The length of each list.

        Returns:
            The user column, and an array of `recommendations`.
        """
        return self._recommend(dataset, numItems, for_users=True)

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        """Each item's users of highest predicted rating.

        Args:
            numUsers: The length of each list.

        Returns:
            The item column, and an array of `recommendations`.
        """
        return self._recommend(None, numUsers, for_users=False)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        """As `recommendForAllItems`, for some items.

        Args:
            dataset: Which items get a list, in the item column.
            numUsers: The length of each list.

        Returns:
            The item column, and an array of `recommendations`.
        """
        return self._recommend(dataset, numUsers, for_users=False)

    def _predict(self, pairs: Matrix) -> DataFrame:
        return pairs_frame(pairs, self.factors.predict(pairs).map(lambda predicted: {"prediction": predicted}))

    def _parts(self) -> dict[str, Any]:
        return {"scale": self.factors.scale, "users": self.factors.users, "items": self.factors.items}

    def _restore(self, parts: dict[str, Any]) -> None:
        self.factors = Factors(**parts)

    def _factors(self, table: VectorTable, index: IdIndex) -> DataFrame:
        unit = self.factors.scale.unit
        features = F.transform(F.slice("vector", 2, table.width - 1), lambda x: (x * unit**0.5).cast("float"))
        return by_id(table, index).select("id", (F.col("vector")[0] * unit).alias("bias"), features.alias("features"))

    def _recommend(self, subset: DataFrame | None, count: int, for_users: bool) -> DataFrame:
        if count < 1:
            raise InputError(f"A list needs at least one entry, not {count}.")
        sides = [
            (self.columns.userCol, self.vocabulary.users, self.factors.users),
            (self.columns.itemCol, self.vocabulary.items, self.factors.items),
        ]
        (owner, owners, own), (offer, offers, other) = sides if for_users else sides[::-1]
        partitioning, scale, step = self.vocabulary.partitioning, self.factors.scale, self.vocabulary.partitioning.count
        ids = partitioning.ids(owners.size)
        if subset is not None:
            require_columns(subset, [owner])
            ids = ids.map(
                lambda mine, wanted: mine[wanted], self.vocabulary.flags(owners, subset.select(quoted(owner)))
            )
        vectors = ids.map(lambda chosen, rows: rows[chosen // step], own.own)
        # With a 1 in place of the owner's bias, the inner product takes in the other side's.
        queries = vectors.map(lambda rows: np.column_stack([np.ones(len(rows), np.float32), rows[:, 1:]]))
        nothing = ids.map(lambda chosen: SparseRows(np.zeros(len(chosen) + 1, np.int64), chosen[:0], chosen[:0]))

        def listed(chosen: np.ndarray, rows: np.ndarray, heaps: Heaps) -> Columns:
            """`rank` need only give the order."""
            entries = heap_entries(chosen, (heaps[0] + rows[:, :1], heaps[1]))
            return entries | {"rank": -entries["score"], "rating": scale.rating(entries["score"])}

        entries = ids.map(listed, vectors, top_k_scores(queries, other, nothing, count))
        frame = offers.decode(to_frame(entries, "row int, column int, rank float, rating float"), "column")
        lists = owners.decode(nested(frame, "row", ["column", "rating"], {"column": offer}), "row")
        return lists.toDF(owner, "recommendations")


class WeightedALS(Saved[WeightedALSSettings], Estimator):
    """Biased matrix factorisation by alternating least squares, with a weight per rating and ids of any type.

    It takes the place of MLlib's ALS, and uses no trust. As there, each row is an observation: repeats are not merged.

    Args:
        **params: Any setting of "WeightedALS" in the manual's settings page.

    Examples:
        >>> WeightedALS(rank=20, weightCol="weight").fit(ratings).recommendForAllUsers(10)
    """

    settings_type = WeightedALSSettings

    def _fit(self, dataset: DataFrame) -> WeightedALSModel:
        settings, training = self.settings.factor_settings(), self._training(dataset)
        model = self._copyValues(WeightedALSModel())
        model.vocabulary = training.vocabulary
        model.factors = fit_factors(training, settings.replace(**tune_factors(training, settings)[0]), None)
        del training
        release_unused()
        return model

    def _training(self, dataset: DataFrame) -> TrainingSet:
        names = {"user": self.columns.userCol, "item": self.columns.itemCol, "rating": self.columns.ratingCol}
        if self.settings.weightCol:
            names["weight"] = self.settings.weightCol
        require_columns(dataset, list(names.values()))
        ratings = dataset.select(*(F.col(quoted(given)).alias(role) for role, given in names.items()))
        vocabulary, matrix, faults = pack_as_given(ratings, self.settings)
        for fault, count in faults.items():
            if fault != REPEATED:  # as in MLlib, each row is an observation
                raise InputError(f"{count:,} rows have {fault}.")
        return TrainingSet.build(vocabulary, matrix)

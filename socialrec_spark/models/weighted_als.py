"""`WeightedALS`: the solver on its own, in place of MLlib's ALS."""

import numpy as np
from pydantic import Field
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.index import IdIndex
from socialrec_spark.blocks.lifetime import release_unused
from socialrec_spark.blocks.matrix import Block, Columns, Matrix
from socialrec_spark.blocks.space import LayoutSettings, require_classic
from socialrec_spark.blocks.table import Table
from socialrec_spark.data.columns import quoted
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.sparse import Rows
from socialrec_spark.models.columns import nested, require_columns
from socialrec_spark.models.factorisation import FactorSettings, SolverSettings, fit_factors, tune_factors
from socialrec_spark.models.ml import FittedModel, Saved
from socialrec_spark.models.parts import by_id
from socialrec_spark.models.preparing import REPEATED, pack_as_given
from socialrec_spark.models.training import Training
from socialrec_spark.solvers.factors import Factors
from socialrec_spark.solvers.top import Heaps, highest, ranked


class WeightedALSSettings(SolverSettings, LayoutSettings):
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
        return FactorSettings.within(self).but(
            **biases, factorPenalty=0, realFactorPenalty=self.regParam, learnOffsets=False
        )


class WeightedALSModel(FittedModel):
    """Predictions are clipped to the range of the training ratings. An unknown id has no bias and no factors."""

    settings_type = WeightedALSSettings
    parts: Factors

    @property
    def userFactors(self) -> DataFrame:
        """`id`, `bias` and `features`. A prediction is `globalMean` + both biases + the features' dot product."""
        return self._factors(self.parts.users, self.space.users)

    @property
    def itemFactors(self) -> DataFrame:
        return self._factors(self.parts.items, self.space.items)

    @property
    def globalMean(self) -> float:
        return self.parts.scale.mean

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """The items of highest predicted rating. As in MLlib, they may be items that the user has rated."""
        return self._recommend(None, numItems, for_users=True)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        return self._recommend(dataset, numItems, for_users=True)

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        return self._recommend(None, numUsers, for_users=False)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        return self._recommend(dataset, numUsers, for_users=False)

    def _predict(self, pairs: Matrix) -> DataFrame:
        def label(block: Block, predicted: np.ndarray) -> Columns:
            return {"_row": block.row_ids, "_column": block.column_ids, "prediction": predicted}

        return to_frame(pairs.blocks.map(label, self.parts.predict(pairs)), "_row int, _column int, prediction double")

    def _factors(self, table: Table, index: IdIndex) -> DataFrame:
        unit = self.parts.scale.unit
        features = F.transform(F.slice("vector", 2, table.width - 1), lambda x: (x * unit**0.5).cast("float"))
        return by_id(table, index).select("id", (F.col("vector")[0] * unit).alias("bias"), features.alias("features"))

    def _recommend(self, subset: DataFrame | None, count: int, for_users: bool) -> DataFrame:
        if count < 1:
            raise InputError(f"A list needs at least one entry, not {count}.")
        sides = [
            (self.columns.userCol, self.space.users, self.parts.users),
            (self.columns.itemCol, self.space.items, self.parts.items),
        ]
        (owner, owners, own), (offer, offers, other) = sides if for_users else sides[::-1]
        layout, scale, step = self.space.layout, self.parts.scale, self.space.layout.count
        ids = layout.ids(owners.size)
        if subset is not None:
            require_columns(subset, [owner])
            ids = ids.map(lambda mine, wanted: mine[wanted], self.space.flags(owners, subset.select(quoted(owner))))
        vectors = ids.map(lambda chosen, rows: rows[chosen // step], own.own)
        # With a 1 in place of the owner's bias, the inner product takes in the other side's.
        queries = vectors.map(lambda rows: np.column_stack([np.ones(len(rows), np.float32), rows[:, 1:]]))
        nothing = ids.map(lambda chosen: Rows(np.zeros(len(chosen) + 1, np.int64), chosen[:0], chosen[:0]))

        def listed(chosen: np.ndarray, rows: np.ndarray, heaps: Heaps) -> Columns:
            entries = ranked(chosen, (heaps[0] + rows[:, :1], heaps[1]))
            return entries | {"rating": scale.rating(entries["score"])}

        entries = ids.map(listed, vectors, highest(queries, other, nothing, count))
        frame = offers.decode(to_frame(entries, "row int, column int, rank int, rating float"), "column")
        lists = owners.decode(nested(frame, "row", ["column", "rating"], {"column": offer}), "row")
        return lists.toDF(owner, "recommendations")


class WeightedALS(Saved, Estimator):
    """Biased matrix factorisation with a weight per rating and ids of any type."""

    settings_type = WeightedALSSettings

    def _fit(self, dataset: DataFrame) -> WeightedALSModel:
        settings, training = self.settings.factor_settings(), self._training(dataset)
        factors = fit_factors(training, tune_factors(training, settings)[0])
        model = self._copyValues(WeightedALSModel()).holding(training.space, factors)
        del training
        release_unused()
        return model

    def _training(self, dataset: DataFrame) -> Training:
        require_classic(dataset.sparkSession)
        names = {"user": self.columns.userCol, "item": self.columns.itemCol, "rating": self.columns.ratingCol}
        if self.settings.weightCol:
            names["weight"] = self.settings.weightCol
        require_columns(dataset, list(names.values()))
        ratings = dataset.select(*(F.col(quoted(given)).alias(role) for role, given in names.items()))
        training, faults = pack_as_given(ratings, self.settings)
        for fault, count in faults.items():
            if fault != REPEATED:  # as in MLlib, each row is an observation
                raise InputError(f"{count:,} rows have {fault}.")
        return training

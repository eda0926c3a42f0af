"""`WeightedALS`: the solver on its own, in place of MLlib's ALS."""

from dataclasses import replace
from math import ceil, hypot
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
from pydantic import BeforeValidator, Field, create_model
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.columns import quoted
from socialrec_spark.engine.frames import to_frame
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Columns, Matrix
from socialrec_spark.engine.resources import release_unused
from socialrec_spark.engine.solvers.als import Als
from socialrec_spark.engine.solvers.factors import Factors, Scale
from socialrec_spark.engine.solvers.implicit import MllibImplicitAls
from socialrec_spark.engine.solvers.stopping import early_stopped, run_for
from socialrec_spark.engine.solvers.top import Heaps, heap_entries, top_k_scores
from socialrec_spark.engine.vector_table import VectorTable, compute_table
from socialrec_spark.engine.vocabulary import PartitioningSettings
from socialrec_spark.errors import InputError
from socialrec_spark.features.factorisation import FactorSettings, SolverSettings
from socialrec_spark.features.preparing import REPEATED, pack_as_given
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import by_id
from socialrec_spark.kernels.sparse import SparseRows
from socialrec_spark.models.base.columns import nested, pairs_frame, require_columns
from socialrec_spark.models.base.ml import FittedModel, Saved
from socialrec_spark.progress import stage
from socialrec_spark.settings import Settings

_UNBOUNDED = Scale(0.0, 1.0, -3e38, 3e38)  # of preferences, which are neither centred nor clipped


class MllibEngineSettings(Settings):
    """Accepted so that a program written for MLlib runs."""

    numUserBlocks: int = Field(10, ge=1)
    """No effect: blocks are sized from the data, or by `blocks`."""
    numItemBlocks: int = Field(10, ge=1)
    """No effect, as `numUserBlocks`."""
    blockSize: int = Field(4096, ge=1)
    """No effect: lists are made in tiles that fit the processor's cache."""
    checkpointInterval: int = Field(10, ge=-1)
    """No effect: long lineages are always cut."""
    intermediateStorageLevel: str = "MEMORY_AND_DISK"
    """No effect: blocks are kept in memory and on disk."""
    finalStorageLevel: str = "MEMORY_AND_DISK"
    """No effect, as `intermediateStorageLevel`."""


class WeightedALSSettings(MllibEngineSettings, SolverSettings, PartitioningSettings):
    maxIter: int = Field(10, ge=1)
    """Most iterations."""
    regParam: float = Field(0.1, ge=0)
    """Penalty on the factors per unit of weight, as in MLlib. Explicit ratings are first scaled to unit variance."""
    biasRegParam: float = Field(5.0, ge=0)
    """Constant penalty on each bias."""
    weightCol: str | None = None
    """The column of weights. A row of weight 2 counts as two rows."""
    validationShare: float = Field(0.0, ge=0, le=0.5)
    """Share of explicit ratings held back to choose the number of iterations. With 0, all `maxIter` are run."""
    implicitPrefs: bool = False
    """The values are counts or strengths of preference. The model is then MLlib's, without biases."""
    alpha: float = Field(1.0, ge=0)
    """With `implicitPrefs`, a value r has the confidence 1 + alpha·abs(r)."""
    nonnegative: bool = False
    """Keep every factor at 0 or above. Biases may have either sign."""
    coldStartStrategy: Annotated[
        Literal["fallback", "nan", "drop"], BeforeValidator(lambda name: str(name).lower())
    ] = "fallback"
    """For a row whose user or item is unknown: predict from what is known, give NaN as MLlib does, or drop the row."""

    def factor_settings(self) -> FactorSettings:
        biases = dict.fromkeys(("userBiasPenalty", "itemBiasPenalty"), self.biasRegParam)
        return FactorSettings.subset(self).replace(
            **biases, factorPenalty=0, realFactorPenalty=self.regParam, learnOffsets=False
        )


# As in MLlib, a model's `rank` is a number, so it cannot also be a Param.
_MODEL_FIELDS: dict[str, Any] = {
    name: (field.annotation, field) for name, field in WeightedALSSettings.model_fields.items() if name != "rank"
}
_MODEL_SETTINGS: Any = create_model("WeightedALSModelSettings", __base__=PartitioningSettings, **_MODEL_FIELDS)


class WeightedALSModel(FittedModel[WeightedALSSettings]):
    """A fitted `WeightedALS`.

    `transform` adds `prediction`. For ratings it is clipped to their range in training.
    """

    settings_type = cast(type[WeightedALSSettings], _MODEL_SETTINGS)
    factors: Factors

    @property
    def rank(self) -> int:
        """The length of each vector of `features`."""
        return self.factors.users.width - 1

    def getRank(self) -> int:
        return self.rank

    @property
    def userFactors(self) -> DataFrame:
        """`id`, `features` and `bias`. A prediction is `globalMean` + both biases + the features' dot product.

        With `implicitPrefs` there is no `bias`, and a prediction is the dot product alone.
        """
        return self._factors(self.factors.users, self.vocabulary.users)

    @property
    def itemFactors(self) -> DataFrame:
        """As `userFactors`."""
        return self._factors(self.factors.items, self.vocabulary.items)

    @property
    def globalMean(self) -> float:
        """The mean of the training ratings, or 0 with `implicitPrefs`."""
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

    def _score(self, rows: DataFrame) -> DataFrame:
        scored, is_known = super()._score(rows), (F.col("_row") != UNKNOWN) & (F.col("_column") != UNKNOWN)
        match self.settings.coldStartStrategy:
            case "drop":
                return scored.where(is_known)
            case "nan":
                return scored.withColumn("prediction", F.when(is_known, F.col("prediction")).otherwise(float("nan")))
        return scored

    def _parts(self) -> dict[str, Any]:
        return {"scale": self.factors.scale, "users": self.factors.users, "items": self.factors.items}

    def _restore(self, parts: dict[str, Any]) -> None:
        self.factors = Factors(**parts)

    def _factors(self, table: VectorTable, index: IdIndex) -> DataFrame:
        unit = self.factors.scale.unit
        features = F.transform(F.slice("vector", 2, table.width - 1), lambda x: (x * unit**0.5).cast("float"))
        bias = [] if self.settings.implicitPrefs else [(F.col("vector")[0] * unit).alias("bias")]
        return by_id(table, index).select("id", features.alias("features"), *bias)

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

    It takes the place of MLlib's ALS, with all its parameters, and uses no trust.
    As there, each row is an observation: repeats are not merged.

    Args:
        **params: Any setting of "WeightedALS" in the manual's settings page.

    Examples:
        >>> WeightedALS(rank=20, weightCol="weight").fit(ratings).recommendForAllUsers(10)
    """

    settings_type = WeightedALSSettings

    def setNumBlocks(self, value: int) -> Self:
        return self.setParams(numUserBlocks=value, numItemBlocks=value)

    def _fit(self, dataset: DataFrame) -> WeightedALSModel:
        settings = self.settings
        if settings.implicitPrefs and (settings.validationShare or not settings.rank):
            raise InputError("implicitPrefs needs a rank of at least 1, and cannot stop early by validationShare.")
        training = self._training(dataset)
        model = self._copyValues(WeightedALSModel())
        model.vocabulary = training.vocabulary
        with stage("Factorisation"):
            model.factors = (_fit_preferences if settings.implicitPrefs else _fit_ratings)(training, settings)
        del training
        release_unused()
        return model

    def _training(self, dataset: DataFrame) -> TrainingSet:
        names = {"user": self.columns.userCol, "item": self.columns.itemCol, "rating": self.columns.ratingCol}
        if self.settings.weightCol:
            names["weight"] = self.settings.weightCol
        require_columns(dataset, [given for given in names.values() if given])
        # In MLlib, an empty ratingCol makes every value 1.
        ratings = dataset.select(
            *((F.col(quoted(given)) if given else F.lit(1.0)).alias(role) for role, given in names.items())
        )
        vocabulary, matrix, faults = pack_as_given(ratings, self.settings)
        for fault, count in faults.items():
            if fault != REPEATED:  # as in MLlib, each row is an observation
                raise InputError(f"{count:,} rows have {fault}.")
        return TrainingSet.build(vocabulary, matrix)


def _fit_ratings(training: TrainingSet, settings: WeightedALSSettings) -> Factors:
    def solver(rows: TrainingSet) -> Als:
        return replace(settings.factor_settings().als(rows), nonnegative=settings.nonnegative)

    iterations = settings.maxIter
    if validation := training.validation(settings):
        rest = validation.rest
        iterations = len(early_stopped(validation.held_out, iterations, settings.tol, solver(rest), rest.ratings).curve)
    return run_for(iterations, solver(training), training.ratings)


def _fit_preferences(training: TrainingSet, settings: WeightedALSSettings) -> Factors:
    """With biases of 0, so that both kinds of model are scored and saved alike."""
    # Conjugate gradients need about the root of the condition number in steps, and large confidences raise that.
    confidence = settings.alpha * hypot(training.scale.mean, training.scale.unit)
    steps = max(settings.cgSteps, min(ceil(confidence**0.5), 2 * settings.rank))
    solver = MllibImplicitAls(
        settings.rank, settings.alpha, settings.regParam, None, settings.seed, steps, nonnegative=settings.nonnegative
    )
    users, items = (
        compute_table(side.own.map(lambda rows: np.pad(rows, ((0, 0), (1, 0)))), side.size, side.width + 1)
        for side in run_for(settings.maxIter, solver, training.ratings)
    )
    return Factors(_UNBOUNDED, users, items)

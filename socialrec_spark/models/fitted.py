"""`RecommenderModel`: a trained method, with the ratings and trust that it needs for scoring."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.blocks.index import UNKNOWN, IdIndex
from socialrec_spark.blocks.lifetime import collect_garbage, evaluated_once
from socialrec_spark.blocks.matrix import Columns, Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.data.clean import union
from socialrec_spark.data.columns import quoted
from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.overlap import Overlap
from socialrec_spark.errors import InputError
from socialrec_spark.graph.network import Network
from socialrec_spark.graph.pagerank import InfluenceSettings
from socialrec_spark.models.columns import joined_by_pair, nested, require_columns
from socialrec_spark.models.lists.fitting import Ranker, fit_ranker, fold_into_ranker
from socialrec_spark.models.lists.serving import Audience, lists_frame, make_lists
from socialrec_spark.models.lists.settings import ServingSettings
from socialrec_spark.models.ml import FittedModel
from socialrec_spark.models.parts import realign, storable
from socialrec_spark.models.predictor import Predictor, Trained, predict_frame
from socialrec_spark.models.preparing import cleaned
from socialrec_spark.models.saved_folder import SavedFolder
from socialrec_spark.models.training import Training
from socialrec_spark.models.updating import changed_users, merged, with_id_types
from socialrec_spark.solvers.factors import Factors
from socialrec_spark.storage import Location


@storable
@dataclass(frozen=True)
class Fit:
    predictor: Predictor | None  # None for implicit feedback
    ratings: Matrix
    trust: Matrix | None
    user_influence: Table | None
    ranker: Ranker | None = None  # learnt when lists are first asked for
    # It started from a model that had trained on ratings which `ratings` lacks, so they are not all that it has seen.
    inherits_other_ratings: bool = False


class RecommenderModel(FittedModel):
    """Its Params are the settings as they were settled in training."""

    parts: Fit
    training: Training
    list_start: tuple[Table, Table] | None = None  # an earlier ranker's vectors, in this model's space
    # After a fold-in: the model as it was trained, which still answers for everyone but the changed users.
    _unfolded: RecommenderModel | None = None
    _changed: IdIndex

    @classmethod
    def of(cls, training: Training, settings: Any, predictor: Predictor | None) -> Self:
        model, network = cls(**dict(settings)), training.network
        influence = network.known_influence.get(InfluenceSettings.within(settings)) if network else None
        model.space, model.training = training.space, training.bare()
        model.parts = Fit(predictor, training.by_user, network.trustees if network else None, influence)
        return model

    def holding(self, space: Space, parts: Fit) -> Self:
        settings, network = self.settings, Network(space, parts.trust) if parts.trust else None
        if network and parts.user_influence:
            network.known_influence[InfluenceSettings.within(settings)] = parts.user_influence
        self.training = Training(space, parts.ratings, network, (settings.ratingMin, settings.ratingMax))
        return super().holding(space, parts)

    @property
    def trained(self) -> Trained:
        if self.parts.predictor is None:
            raise InputError("A model of implicit feedback predicts no ratings. Ask it for recommendations.")
        return Trained(self.parts.predictor, self.settings)

    @property
    def screen(self) -> Factors | None:
        """What keeps disliked items out of lists."""
        return self.parts.predictor.screen(self.training) if self.parts.predictor else None

    @property
    def ranker(self) -> Ranker:
        if self.parts.ranker is None and self._unfolded:
            earlier = realign(self._unfolded.ranker, self._unfolded.space, self.space)
            changed = self.space.flags(self.space.users, self._changed.frame.select("id"))
            self.parts = replace(self.parts, ranker=fold_into_ranker(earlier, self.training, self.settings, changed))
        elif self.parts.ranker is None:
            self.parts = replace(self.parts, ranker=fit_ranker(self.training, self.settings, self.list_start))
        return cast(Ranker, self.parts.ranker)

    def answer(
        self, rows: DataFrame, ask: Callable[[RecommenderModel, DataFrame], DataFrame], user: str = "user"
    ) -> DataFrame:
        """What `ask` makes of `rows`. After a fold-in, it puts unchanged users to the model as it was trained."""
        if self._unfolded is None:
            return ask(self, rows)
        marked = self._changed.encode(rows, user, "_changed")
        changed, others = (marked.where(f"_changed {test} {UNKNOWN}").drop("_changed") for test in ("!=", "="))
        return ask(self, changed).unionByName(ask(self._copyValues(self._unfolded), others))

    def recommend(
        self,
        top: int = 10,
        users: DataFrame | None = None,
        allowed: DataFrame | None = None,
        blocked: DataFrame | None = None,
        **serving: Any,
    ) -> DataFrame:
        """A row per entry: `user, rank, item, score` and the reasons. No list holds an item that its user has rated.

        `users`, `allowed` and `blocked` hold ids in the user or item column. `serving` may set `minRating` and
        `nameTrustees`. A user whom the model does not know gets the most popular items.
        """
        if top < 1:
            raise InputError(f"A list needs at least one entry, not {top}.")
        names = self.columns
        ids = [_ids(users, names.userCol), _ids(allowed, names.itemCol), _ids(blocked, names.itemCol)]
        collect_garbage(self.space.layout.spark)
        self._check_ids(Audience(*ids))
        return self.lists_for(Audience(*ids), ServingSettings.parse({"top": top, **serving}))

    def lists_for(self, audience: Audience, serving: ServingSettings) -> DataFrame:
        def ask(model: RecommenderModel, users: DataFrame | None) -> DataFrame:
            asking = replace(audience, users=users)
            return model.lists_frame(model.lists(asking, serving), asking, serving)

        if self._unfolded is None:
            return ask(self, audience.users)
        types, old = self.space.id_types, self._unfolded.space.id_types
        everyone = [
            with_id_types(model.space.users.frame.selectExpr("id AS user"), types) for model in (self, self._unfolded)
        ]

        def ask_in_our_types(model: RecommenderModel, users: DataFrame) -> DataFrame:
            lists = ask(model, users)
            lists = lists.withColumn("item", cast_id(F.col("item"), lists.schema["item"].dataType, types["item"]))
            if serving.nameTrustees and model is not self:
                return lists.withColumn(
                    "trustees", F.transform("trustees", lambda one: cast_id(one, old["user"], types["user"]))
                )
            return lists

        return self.answer(union(everyone) if audience.users is None else audience.users.toDF("user"), ask_in_our_types)

    def lists_frame(self, entries: Blocks[Columns], audience: Audience, serving: ServingSettings) -> DataFrame:
        """A saved model's `nameTrustees` is not inherited: names are given only to whoever asks for them."""
        return lists_frame(self.training, entries, audience, self.parts.predictor is not None, serving.nameTrustees)

    def lists(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        settings = self.settings.but(**serving.model_dump(exclude_none=True))
        return make_lists(self.training, settings, self.ranker, self.screen, audience)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """As MLlib gives them: the user, and an array of `recommendations`."""
        return self._nested(self.recommend(numItems))

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        return self._nested(self.recommend(numItems, dataset))

    def foldIn(self, ratings: DataFrame | None = None, trust: DataFrame | None = None) -> Self:
        """A new model in which users whose own ratings or edges have changed are solved again.

        A trust row of strength 0 or less withdraws that edge. Items, and all other users' answers, stay as they are.
        """
        with cleaned(ratings, trust, self.columns, self.settings, like=self.space.id_frames()) as inputs:
            return self.updated(inputs)

    def updated(self, inputs: Inputs) -> Self:
        if inputs.ratings is None and inputs.trust is None:
            return self
        settings, layout = self.settings, self.space.layout
        changed = IdIndex.of(changed_users(self.training, inputs, settings), layout)
        if changed.size == 1:
            return self
        training = merged(self.training, inputs, settings)
        training.materialise()
        predictor = realign(self.parts.predictor, self.space, training.space)
        flags = training.space.flags(training.space.users, changed.frame.select("id")).store()
        model = self.of(training, settings, predictor.fold_in(training, settings, flags) if predictor else None)
        model.parts = replace(model.parts, inherits_other_ratings=self.parts.inherits_other_ratings)
        model._unfolded, model._changed = self._unfolded or self.copy(), changed
        if self._unfolded:
            ids = [index.frame.selectExpr("id AS user") for index in (self._changed, changed)]
            model._changed = IdIndex.of(union([with_id_types(one, training.space.id_types) for one in ids]), layout)
        return model.setParams(**dict(self.columns))

    def _check_ids(self, audience: Audience) -> None:
        """Strangers may ask for lists, but items that match nothing, or ids in another spelling, are a mistake."""
        for name, ids in vars(audience).items():
            space, index = ("user", self.space.users) if name == "users" else ("item", self.space.items)
            if ids is not None and not index.encode(ids, "id", "index").where(f"index = {UNKNOWN}").isEmpty():
                Overlap({name: ids.toDF(space)}, {space: self.space.id_frames()[space]}).check(
                    name, may_be_new=name == "users"
                )

    def _nested(self, lists: DataFrame) -> DataFrame:
        names = {"user": self.columns.userCol, "item": self.columns.itemCol, "predicted_rating": "rating"}
        return nested(lists, "user", lists.columns[2:], names)

    def _score(self, rows: DataFrame) -> DataFrame:
        return self.answer(rows, lambda model, theirs: joined_by_pair(model.space, theirs, model._predict), "_user")

    def _save_data(self, folder: Location) -> None:
        super()._save_data(folder)
        if self._unfolded:
            self._unfolded._save_data(folder / "unfolded")
            self._changed.frame.write.parquet(str(folder / "changed_users"))

    def _load_data(self, folder: SavedFolder) -> None:
        super()._load_data(folder)
        if folder.has("unfolded"):
            self._unfolded = self.copy()
            self._unfolded._load_data(folder / "unfolded")
            self._changed = IdIndex(folder.read_table("changed_users"), self.space.layout.broadcast_bytes)

    def _predict(self, pairs: Matrix) -> DataFrame:
        return predict_frame(self.training, pairs, self.trained, {}).drop("basis")


def _ids(frame: DataFrame | None, column: str) -> DataFrame | None:
    if frame is None:
        return None
    if len(frame.columns) > 1:
        require_columns(frame, [column])
        frame = frame.select(quoted(column))
    return evaluated_once(frame.toDF("id"), "id")

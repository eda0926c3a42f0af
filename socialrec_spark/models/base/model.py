"""`RecommenderModel`: a trained method, with the ratings and trust that it needs for scoring."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from socialrec_spark.data.clean import union
from socialrec_spark.data.columns import quoted
from socialrec_spark.data.ids import cast_id
from socialrec_spark.data.inputs import Inputs
from socialrec_spark.data.overlap import Overlap, count_ids
from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.id_index import UNKNOWN, IdIndex
from socialrec_spark.engine.matrix import Columns
from socialrec_spark.engine.resources import collect_garbage, evaluated_once
from socialrec_spark.engine.vector_table import Sides
from socialrec_spark.errors import InputError
from socialrec_spark.features.graph.trust_graph import TrustGraph, influence_table
from socialrec_spark.features.reputation.discounting import discounted
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.features.updating import by_id, merged, realign, with_id_types
from socialrec_spark.io.storage import Location
from socialrec_spark.models.base.columns import cleaned, joined_by_pair, nested, require_columns
from socialrec_spark.models.base.lists import Audience, lists_frame, with_strangers_blocks
from socialrec_spark.models.base.ml import FittedModel
from socialrec_spark.models.base.settings import ModelSettings, ServingSettings
from socialrec_spark.models.base.suggestions.items import similar_items_frame
from socialrec_spark.models.base.suggestions.trustees import suggested_trustees
from socialrec_spark.models.persistence.saved_folder import SavedFolder


class RecommenderModel[S: ModelSettings, P](FittedModel[S]):
    """What every recommendation method fits. It holds its training ratings and trust, which lists and fold-in need.

    Its Params are the settings as they were settled in training.
    """

    training: TrainingSet
    parameters: P
    # It started from a model that had trained on ratings which `training` lacks, so they are not all that it has seen.
    inherits_other_ratings = False
    predicts_ratings: ClassVar[bool] = False
    # After a fold-in: the model as it was trained, which still answers for everyone but the changed users.
    _unfolded: Self | None = None
    _changed: IdIndex

    @classmethod
    def create(cls, training: TrainingSet, settings: S, parameters: P, start: Self | None = None) -> Self:
        """`start` is the earlier model that training went on from."""
        model = cls(**dict(cls.settings_type.subset(settings)))
        model.vocabulary, model.training, model.parameters = training.vocabulary, training, parameters
        if start:
            earlier = start.training
            model.inherits_other_ratings = (
                start.inherits_other_ratings or training.count_rated(earlier.ratings_frame()) < earlier.count
            )
        return model

    @abstractmethod
    def lists(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        """Stored entries with `rank`, `score` and the reasons."""

    @abstractmethod
    def candidates(self, audience: Audience, serving: ServingSettings) -> Blocks[Columns]:
        """All that `lists` chooses from, with `score`, `predicted_rating`, `liked` and `within_limit`."""

    @abstractmethod
    def embeddings(self) -> Sides:
        """The ranker's vectors."""

    def tables(self) -> dict[str, Callable[[], DataFrame]]:
        """The method's own intermediate results, for a job to publish."""
        return {}

    @abstractmethod
    def ranker_validation(self) -> dict[str, Any] | None:
        """Which scorer makes the lists, and how it did on validation rows. None if that is not known."""

    def parameters_in(self, training: TrainingSet) -> P:
        return realign(self.parameters, self.vocabulary, training.vocabulary)

    def _refit_users(self, training: TrainingSet, changed: Flags) -> P:
        """The parameters with the flagged users solved again from `training`, which holds their new rows."""
        raise InputError("This kind of model cannot take in new ratings. Train it again.")

    def answer(self, rows: DataFrame, ask: Callable[[Self, DataFrame], DataFrame], user: str = "user") -> DataFrame:
        """What `ask` makes of `rows`. After a fold-in, it puts unchanged users to the model as it was trained."""
        if self._unfolded is None:
            return ask(self, rows)
        marked = self._changed.encode(rows, user, "_changed")
        changed, others = (marked.where(f"_changed {test} {UNKNOWN}").drop("_changed") for test in ("!=", "="))
        if others.isEmpty():
            return ask(self, changed)
        as_before = ask(self._copyValues(self._unfolded), others)
        return as_before if changed.isEmpty() else ask(self, changed).unionByName(as_before)

    def recommend(
        self,
        top: int = 10,
        users: DataFrame | None = None,
        allowed: DataFrame | None = None,
        blocked: DataFrame | None = None,
        **serving: Any,
    ) -> DataFrame:
        """Make recommendation lists. None holds an item that its user has rated.

        Args:
            top: The length of each list.
            users: Who gets a list, in the user column; by default everyone. A stranger gets the most popular items.
            allowed: The only items that may be listed, in the item column.
            blocked: Items that are never listed, in the item column. With the user column too, each is blocked for
                that user alone, or for everyone where the user is null.
            **serving: `minRating`, `maxPerCategory` and `nameTrustees`.

        Returns:
            `user, rank, item, score, trusted_raters, led_by`, from a rating model `predicted_rating`, and `because_of`.
        """
        return self.lists_for(
            self._audience(top, users, allowed, blocked), ServingSettings.parse({"top": top, **serving})
        )

    def similarItems(
        self, n: int = 10, allowed: DataFrame | None = None, blocked: DataFrame | None = None
    ) -> DataFrame:
        """Find each item's most similar items: those that the same people chose.

        Args:
            n: The most for each item. One with few raters may get fewer, and one without ratings gets none.
            allowed: The only items that may be offered, in the item column.
            blocked: Items that are never offered, in the item column.

        Returns:
            `item, rank, similar_item, score`.
        """
        return similar_items_frame(self.training, self.settings, n, self._audience(n, None, allowed, blocked))

    def recommendTrustees(self, n: int = 10, users: DataFrame | None = None) -> DataFrame:
        """Suggest people to trust: never the user, anyone they trust or distrust, or an account without reputation.

        Args:
            n: How many for each user.
            users: Who gets suggestions, in the user column; by default everyone. A stranger gets none.

        Returns:
            `user, rank, trustee, score, mutual`, where `mutual` counts the user's trustees who trust that person.
        """
        return suggested_trustees(self.training, self.settings, n, self._audience(n, users).flags(self.training))

    @property
    def userEmbeddings(self) -> DataFrame:
        """`id, features`: the ranker's vectors. Their dot product with an item's is the signal `taste`.

        An id without ratings has zeros. A rating model that has made no lists yet first runs `fitRanker`.
        """
        return by_id(self.embeddings()[0], self.vocabulary.users).toDF("id", "features")

    @property
    def itemEmbeddings(self) -> DataFrame:
        """As `userEmbeddings`."""
        return by_id(self.embeddings()[1], self.vocabulary.items).toDF("id", "features")

    def lists_for(self, audience: Audience, serving: ServingSettings) -> DataFrame:
        def ask(model: RecommenderModel, users: DataFrame | None) -> DataFrame:
            def lists(users: DataFrame | None, top: int) -> DataFrame:
                asking = replace(audience, users=users)
                return model.lists_frame(model.lists(asking, serving.replace(top=top)), asking, serving)

            if users is None or audience.blocked_pairs is None:
                return lists(users, serving.top)
            return with_strangers_blocks(lists, users, audience.blocked_pairs, model.vocabulary.users, serving.top)

        if self._unfolded is None:
            return ask(self, audience.users)
        types, old = self.vocabulary.id_types, self._unfolded.vocabulary.id_types
        everyone = [
            with_id_types(model.vocabulary.users.frame.selectExpr("id AS user"), types)
            for model in (self, self._unfolded)
        ]

        def ask_in_our_types(model: RecommenderModel, users: DataFrame) -> DataFrame:
            lists = ask(model, users)
            kind = lists.schema["item"].dataType
            lists = lists.withColumns(
                {name: cast_id(F.col(name), kind, types["item"]) for name in ("item", "because_of")}
            )
            if serving.nameTrustees and model is not self:
                return lists.withColumn(
                    "trustees", F.transform("trustees", lambda one: cast_id(one, old["user"], types["user"]))
                )
            return lists

        return self.answer(union(everyone) if audience.users is None else audience.users.toDF("user"), ask_in_our_types)

    def lists_frame(self, entries: Blocks[Columns], audience: Audience, serving: ServingSettings) -> DataFrame:
        """A saved model's `nameTrustees` is not inherited: names are given only to whoever asks for them."""
        return lists_frame(self.training, entries, audience, self.predicts_ratings, serving.nameTrustees)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """Everyone's list, in the shape that MLlib gives.

        Args:
            numItems: The length of each list.

        Returns:
            The user column, and an array of `recommendations`.
        """
        return self._nested(self.recommend(numItems))

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """Some users' lists, in the shape that MLlib gives.

        Args:
            dataset: Who gets a list, in the user column.
            numItems: The length of each list.

        Returns:
            The user column, and an array of `recommendations`.
        """
        return self._nested(self.recommend(numItems, dataset))

    def discountedUsers(self) -> DataFrame:
        """The accounts whose rows serve only their own results, as they look like part of a ring of fakes.

        Returns:
            `user`. On honest data it is usually empty.
        """
        return self.vocabulary.flagged_users(self.training.discounted_flags())

    def foldIn(self, ratings: DataFrame | None = None, trust: DataFrame | None = None) -> Self:
        """Take in new rows without training again. KGR and the paper's form of `InfluenceMF` cannot.

        Args:
            ratings: New ratings, which replace older ones of the same pairs. Counts add up.
            trust: New edges. One of strength 0 or less withdraws that edge.

        Returns:
            A new model in which users whose own rows changed are solved again. All other users' answers stay the same.
        """
        with cleaned(ratings, trust, self.columns, self.settings, like=self.vocabulary.id_frames()) as inputs:
            return self.updated(inputs)

    def updated(self, inputs: Inputs) -> Self:
        if inputs.ratings is None and inputs.trust is None:
            return self
        training, changed = merged(self.training, inputs, self.settings)
        if training.vocabulary.distrust is self.vocabulary.distrust and not changed.map(np.count_nonzero).sum():
            return self
        if training.reputation:  # a ring may be among the new rows
            training = discounted(training, self.settings)
        vocabulary = training.vocabulary
        model = self.create(training, self.settings, self._refit_users(training, changed))
        model.inherits_other_ratings = self.inherits_other_ratings
        ids = [vocabulary.flagged_users(changed)]
        if self._unfolded:
            ids.append(with_id_types(self._changed.frame.selectExpr("id AS user"), vocabulary.id_types))
        model._unfolded, model._changed = (
            self._unfolded or self.copy(),
            IdIndex.build(union(ids), vocabulary.partitioning),
        )
        return model.setParams(**dict(self.columns))

    def _audience(
        self, top: int, users: DataFrame | None, allowed: DataFrame | None = None, blocked: DataFrame | None = None
    ) -> Audience:
        if top < 1:
            raise InputError(f"A list needs at least one entry, not {top}.")
        collect_garbage()
        user, item = self.columns.userCol, self.columns.itemCol
        is_personal = blocked is not None and len(blocked.columns) > 1 and bool({user, "user"} & set(blocked.columns))
        given = {
            "users": _ids(users, user=user),
            "allowed": _ids(allowed, item=item),
            "blocked": _ids(blocked, user=user, item=item) if is_personal else _ids(blocked, item=item),
        }
        for name, frame in given.items():
            for space in () if frame is None else frame.columns:
                self._check_ids(
                    name, cast(DataFrame, frame).select(space).dropna(), space == "user" and users is not None
                )
        return Audience.of(**given)

    def _check_ids(self, name: str, ids: DataFrame, may_be_new: bool) -> None:
        """Strangers may ask for lists, but ids that match nothing, or are in another spelling, are a mistake."""
        (space,) = ids.columns
        index = self.vocabulary.users if space == "user" else self.vocabulary.items
        if not index.encode(ids, space, "index").where(f"index = {UNKNOWN}").isEmpty():
            Overlap.measure(count_ids({name: ids}), {space: self.vocabulary.id_frames()[space]}).check(name, may_be_new)

    def _nested(self, lists: DataFrame) -> DataFrame:
        names = {"user": self.columns.userCol, "item": self.columns.itemCol, "predicted_rating": "rating"}
        return nested(lists, "user", lists.columns[2:], names)

    def _score(self, rows: DataFrame) -> DataFrame:
        return self.answer(
            rows, lambda model, theirs: joined_by_pair(model.vocabulary, theirs, model._predict), "_user"
        )

    def _parts(self) -> dict[str, Any]:
        graph = self.training.graph and self.training.graph.whole
        return {
            "ratings": self.training.by_user,
            "trust": graph and graph.trustees,
            "user_influence": graph and influence_table.known(graph, self.settings),
            "reputation": self.training.reputation,
            "counted_users": self.training.ratings.counted,
            "inherits_other_ratings": self.inherits_other_ratings,
        }

    def _restore(self, parts: dict[str, Any]) -> None:
        settings, graph = self.settings, parts["trust"] and TrustGraph(self.vocabulary, parts["trust"])
        if parts["user_influence"]:
            influence_table.remember(graph, settings, result=parts["user_influence"])
        self.training = TrainingSet.build(
            self.vocabulary, parts["ratings"], graph, (settings.ratingMin, settings.ratingMax)
        )
        self.training.reputation = parts.get("reputation")
        if counted := parts.get("counted_users"):
            self.training = self.training.counting(counted)
        self.inherits_other_ratings = parts.get("inherits_other_ratings", False)

    def _save_data(self, folder: Location) -> None:
        super()._save_data(folder)
        if self._unfolded:
            self._unfolded._save_data(folder / "unfolded")
            self._changed.frame.write.parquet(str(folder / "changed_users"))

    def _load_data(self, folder: SavedFolder) -> None:
        super()._load_data(folder)
        if folder.has("unfolded"):
            unfolded: Any = self.copy()
            unfolded._load_data(folder / "unfolded")
            self._unfolded = unfolded
            self._changed = IdIndex.load(folder.read_table("changed_users"), self.vocabulary.partitioning)


def _ids(frame: DataFrame | None, **columns: str) -> DataFrame | None:
    """The column that is named for each role, or else the one with the role's own name, as the lists have it."""
    if frame is None:
        return None
    if len(frame.columns) > 1:
        names = [
            role if role in frame.columns and name not in frame.columns else name for role, name in columns.items()
        ]
        require_columns(frame, names)
        frame = frame.select(*map(quoted, names))
    return evaluated_once(frame.toDF(*columns), *columns)

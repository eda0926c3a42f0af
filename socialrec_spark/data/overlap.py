"""Whether inputs fit each other, and a saved model. A few unknown ids are normal, and are only counted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import permutations, product
from operator import add
from typing import Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StringType

from socialrec_spark.data.clean import union
from socialrec_spark.data.columns import ID_SPACES
from socialrec_spark.data.ids import cast_id
from socialrec_spark.errors import InputError
from socialrec_spark.spark.internals import row_count

_SPACES = "user", "item"
_TRAINING = "model's users", "model's items", "ratings", "trust", "items"  # each is compared with those before it


def count_ids(inputs: Mapping[str, DataFrame]) -> dict[str, DataFrame]:
    """For users and for items: each `id` once, and under each input's name how often it occurs there."""
    counted = {}
    for space in _SPACES:
        if names := [name for name, frame in inputs.items() if _keys(frame, space)]:
            marked = [
                inputs[name].select(key, F.lit(n)) for n, name in enumerate(names) for key in _keys(inputs[name], space)
            ]
            counts = [F.count_if(F.col("input") == n).alias(name) for n, name in enumerate(names)]
            counted[space] = union(marked).toDF("id", "input").dropna().groupBy("id").agg(*counts)
    return counted


@dataclass(frozen=True)
class Overlap:
    """Ids, counted by the inputs that they occur in. `101` and `101.0` are counted side by side."""

    inputs: list[str]
    _tables: dict[tuple[str, str], DataFrame]  # for each input and kind of id, the table that counts them
    _counts: list[tuple[set[tuple[str, str, bool]], int]]

    @classmethod
    def measure(cls, counted: Mapping[str, DataFrame], model_ids: Mapping[str, DataFrame]) -> Self:
        """From what `count_ids` gave, in one Spark action."""
        known = [(space, ids.select("*", F.lit(1)).toDF("id", f"model's {space}s")) for space, ids in model_ids.items()]
        both = [*counted.items(), *known]
        tables = {(name, space): table for space, table in both for name in table.columns[1:]}
        are_whole = all(isinstance(table.schema["id"].dataType, IntegralType) for _, table in both)
        marks, marked = [(*pair, has_point) for pair, has_point in product(tables, (False, True))], []  # a bit for each
        for space, table in both:
            flags = [
                (F.col(name) > 0).cast("long") * (1 << marks.index((name, space, False))) for name in table.columns[1:]
            ]
            bits = reduce(add, flags)
            if are_whole:  # and several times as quick to count as their text
                marked.append(table.select(F.col("id").cast("long"), bits))
                continue
            text = cast_id(F.col("id"), table.schema["id"].dataType, StringType())
            has_point = text.endswith(".0")
            plain = F.when(has_point, F.left(text, F.length(text) - 2)).otherwise(text)
            marked.append(table.select(plain, F.when(has_point, 2 * bits).otherwise(bits)))
        ids = union(marked).toDF("id", "bits").groupBy("id").agg(F.bit_or("bits").alias("bits"))
        counts = [
            ({mark for n, mark in enumerate(marks) if bits >> n & 1}, count)
            for bits, count in ids.groupBy("bits").count().collect()
        ]
        names = dict.fromkeys(name for table in counted.values() for name in table.columns[1:])
        return cls([name for name in names if name != "ratings" or model_ids], tables, counts)

    def count(self, name: str, space: str, known_as: str | None = None, respelt: bool = False) -> int:
        """An input's distinct users or items; or those that training knows as users or items, perhaps only respelt."""
        total, training = 0, _TRAINING[: _TRAINING.index(name)] if name in _TRAINING else _TRAINING
        for (marks, ids), has_point in product(self._counts, (False, True)):
            spellings = {point for one, as_, point in marks if one in training and as_ == known_as}
            is_known = spellings == {not has_point} if respelt else has_point in spellings
            total += ids if (name, space, has_point) in marks and (is_known or not known_as) else 0
        return total

    def summary(self, name: str) -> dict[str, int]:
        totals = {space: self.count(name, space) for space in _SPACES if (name, space) in self._tables}
        known = {f"{space}s_in_ratings": self.count(name, space, space) for space in totals}
        return {f"{space}s": total for space, total in totals.items()} | known

    def check(self, name: str, may_be_new: bool) -> None:
        totals = {space: total for space in _SPACES if (total := self.count(name, space))}
        if name in ("test", "pairs"):
            direct = min(self.count(name, space, space) / totals[space] for space in _SPACES)
            swapped = min(self.count(name, space, other) / totals[space] for space, other in permutations(_SPACES))
            if swapped > max(0.95, direct + 0.2):
                raise InputError(f"The users and items of the {name} input match only when swapped. Name its columns.")
        for space in totals:
            source = next((one for one in (f"model's {space}s", "ratings") if (one, space) in self._tables), None)
            respelt = self.count(name, space, space, respelt=True)
            if source and (respelt or not (may_be_new or self.count(name, space, space))):
                cause = "Ids are written both as 101.0 and as 101 in" if respelt else f"No {space} is in both"
                raise InputError(
                    f"{cause} the {source} and the {name} input: compare {self._examples(source, space)} with "
                    f"{self._examples(name, space)}. Write the ids alike, and check which columns were chosen."
                )

    def _examples(self, name: str, space: str) -> list[object]:
        return [row.id for row in self._tables[name, space].where(F.col(name) > 0).orderBy("id").head(5)]


def _keys(frame: DataFrame, space: str) -> list[str]:
    return [key for key in frame.columns if ID_SPACES.get(key) == space]


def refuse_shared_pairs(ratings: DataFrame, test: DataFrame) -> None:
    if shared := row_count(ratings.join(test.hint("shuffle_hash"), ["user", "item"], "left_semi")):
        raise InputError(
            f"{shared:,} user and item pairs of the test input are also in the ratings, so its scores would flatter "
            "the model. Remove them from either, give them as --pairs, or leave out --test to let the job split."
        )

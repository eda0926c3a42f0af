"""The base of every group of settings. One declaration serves Python, TOML, `--set` and the manual."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from socialrec_spark.errors import InputError

type SearchSpace = dict[str, tuple[float, float] | list[Any]]
"""For each setting a range, which is searched on a log scale unless it starts at 0, or a list of choices."""


class Settings(BaseModel):
    """Fields are named in camelCase, as in MLlib, and are described by the docstring below each."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, raising an InputError that names each wrong key."""
        refuse_unknown(values, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]} = {fault['input']!r}: {fault['msg']}" if fault["loc"] else fault["msg"]
                for fault in error.errors()
            ]
            raise InputError("Bad setting: " + "; ".join(faults)) from None

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Parse those of `values` that belong to this group."""
        return cls.parse({key: value for key, value in values.items() if key in cls.model_fields})

    @classmethod
    def subset(cls, settings: Settings) -> Self:
        """This group's part of a wider one, which identifies a stage's result."""
        return cls.from_mapping(dict(settings))

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed."""
        return self.model_copy(update=changes)


def refuse_unknown(keys: Collection[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise InputError(f"Unknown setting {key!r}. Did you mean {nearest[0]!r}?")


class Seeded(Settings):
    seed: int = Field(0, ge=-(2**63), lt=2**63)
    """Decides folds, samples, ties and starting factors."""

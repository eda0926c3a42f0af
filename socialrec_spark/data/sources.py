"""What to read, and the settings that say how."""

import codecs
from dataclasses import asdict, dataclass
from typing import Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from socialrec_spark.redaction import MASK, redact, remember_options, secret_options
from socialrec_spark.settings import Settings

type Options = dict[str, str | bool | int | float]


@dataclass(frozen=True)
class Sources:
    """A path, glob or table name for each input that the job has."""

    ratings: str | None = None
    trust: str | None = None
    test: str | None = None
    pairs: str | None = None
    groups: str | None = None
    items: str | None = None
    trusted: str | None = None
    users: str | None = None
    allowed: str | None = None
    blocked: str | None = None

    def given(self) -> dict[str, str]:
        return {name: str(source) for name, source in asdict(self).items() if source is not None}


class CleaningSettings(Settings):
    """What the values mean, in files and DataFrames alike."""

    feedback: Literal["explicit", "implicit"] = "explicit"
    """`implicit` when the values are counts, or the rows mere events. Repeats are then summed."""
    ratingMin: float | None = None
    """The lowest valid rating. Default: the lowest in the ratings."""
    ratingMax: float | None = None
    """The highest valid rating. Default: the highest in the ratings."""
    mutualTrust: bool = False
    """Each trust row is a friendship, and counts in both directions."""

    @model_validator(mode="after")
    def _ordered_scale(self) -> Self:
        if self.ratingMin is not None and self.ratingMax is not None and self.ratingMin >= self.ratingMax:
            raise ValueError("ratingMin must be below ratingMax")
        return self


class InputSettings(CleaningSettings):
    """How inputs are read."""

    ratingsColumns: str | None = None
    """Roles of the columns of the ratings and test inputs: `user,item,_,rating,time`, or `user=uid,item=sku,...`."""
    trustColumns: str | None = None
    """Roles of the columns of the trust input, from `truster,trustee,strength,time` and `_`."""
    maxBadShare: float = Field(0.0, ge=0, le=1)
    """The share of each input's rows that may be bad. They are set aside with their reasons."""
    ratingsFormat: str | None = None
    """A Spark format (`csv`, `jdbc`, `delta`, ...) or `table`. Default: told from the content."""
    ratingsOptions: Options = Field(default={}, repr=False)
    """Options for Spark's reader, such as `sep` and `header`; `member` picks from an archive or MATLAB file."""
    ratingsFilter: str | None = None
    """A SQL condition that selects the rows of the ratings input, such as a date range."""
    trustFormat: str | None = None
    """As `ratingsFormat`, for trust."""
    trustOptions: Options = Field(default={}, repr=False)
    """As `ratingsOptions`, for trust."""
    trustFilter: str | None = None
    """As `ratingsFilter`, for trust."""
    testFormat: str | None = None
    """As `ratingsFormat`, for the test input."""
    testOptions: Options = Field(default={}, repr=False)
    """As `ratingsOptions`, for the test input."""
    testFilter: str | None = None
    """As `ratingsFilter`, for the test input."""
    itemsColumns: str | None = None
    """Roles of the columns of the catalogue, from `item,category,title` and `_`."""
    itemsFormat: str | None = None
    """As `ratingsFormat`, for the catalogue."""
    itemsOptions: Options = Field(default={}, repr=False)
    """As `ratingsOptions`, for the catalogue."""
    encoding: str | None = None
    """The encoding of text files. Default: that of the byte-order mark, else UTF-8, else Windows-1252."""
    timeFormat: str | None = None
    """A Spark datetime pattern such as `d/M/yyyy`, for dates that can be read in two ways."""
    decimalMark: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as 1,234 that can be read in two ways. The other mark groups digits."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(str(error)) from None

    @field_validator("ratingsOptions", "trustOptions", "testOptions", "itemsOptions")
    @classmethod
    def _remember_secrets(cls, options: Options) -> Options:
        remember_options(options)
        return options

    @field_serializer("ratingsOptions", "trustOptions", "testOptions", "itemsOptions", when_used="json")
    def _hide_secrets(self, options: Options) -> Options:
        return options | dict.fromkeys(secret_options(options), MASK)

    def reader(self, name: str) -> tuple[str | None, Options, str | None]:
        """The format, options and filter of the input called `name`."""
        fields = vars(self)
        return fields.get(f"{name}Format"), dict(fields.get(f"{name}Options", {})), fields.get(f"{name}Filter")

    def redact(self, text: str) -> str:
        """`text` without the credentials that a URL or the reader options may hold."""
        given = self.ratingsOptions, self.trustOptions, self.testOptions, self.itemsOptions
        return redact(text, [value for options in given for value in secret_options(options).values()])

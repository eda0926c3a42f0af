"""Which column plays which role: as the user says, else by name, else by position where that is plain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pyspark.sql import DataFrame

from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError

# For each role, the names that stand for it. A column named in an earlier string beats one named in a later.
_NAMES = {
    "user": ["user", "uid u customer member reviewer rater person account visitor client profile username"],
    "item": ["item", "iid i movie product artist book song track business asin isbn sku article film game video"],
    "rating": ["rating", "score stars star overall rate r", "weight count plays playcount clicks views value quantity"],
    "time": ["time", "timestamp ts datetime unixtime unixreviewtime eventtime", "date ratedat createdat created since"],
    "truster": ["truster trustor", "src source from follower user1 usera fromuser sourceuser fromnode", "user uid"],
    "trustee": ["trustee", "dst dest target to followee followed friend trusted trusteduser user2 userb touser",
                "targetuser tonode destination following"],
    "strength": ["strength", "weight trust trustvalue value sign score rating level"],
    "group": ["group", "team household gid party"],
}  # fmt: skip
_RANKS = {
    role: {name: rank for rank, names in enumerate(tiers) for name in names.split()} for role, tiers in _NAMES.items()
}
ID_SPACES = {"user": "user", "truster": "user", "trustee": "user", "item": "item", "group": "group"}

type Look = Literal["number", "time", "other"]


@dataclass(frozen=True)
class Shape:
    """The columns that one input must and may have."""

    name: str
    keys: tuple[str, ...]
    value: str | None = None
    needs_value: bool = False
    spec: str | None = None

    @property
    def required(self) -> tuple[str, ...]:
        return (*self.keys, self.value) if self.value and self.needs_value else self.keys

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.keys, self.value, "time") if self.value else self.keys


def shape_of(name: str, settings: InputSettings) -> Shape:
    if name in ("ratings", "test"):
        return Shape(name, ("user", "item"), "rating", settings.feedback == "explicit", settings.ratingsColumns)
    if name == "trust":
        return Shape(name, ("truster", "trustee"), "strength", spec=settings.trustColumns)
    keys = {"pairs": ("user", "item"), "groups": ("group", "user"), "users": ("user",)}
    return Shape(name, keys.get(name, ("item",)))


@dataclass
class Table:
    """Rows as stored, in columns `_c0`, `_c1`, ... and `_file`. Delimited text adds `_skip` and `_ragged`."""

    frame: DataFrame
    width: int
    names: Sequence[str] | None
    ordered: bool = True
    """False where the order of the columns means nothing, as in JSON."""
    rows: Sequence[Sequence[object]] | None = None
    """The first rows, if known without a Spark job."""
    separator: str | None = None
    originals: dict[str, str] = field(default_factory=dict)
    """For delimited text, the file that Spark reads for each name in `_file` that differs from it."""

    def sample(self, place: int) -> list[str]:
        if self.rows is None:
            self.rows = self.frame.selectExpr(*[f"string(_c{n})" for n in range(self.width)]).head(100)
        return [str(row[place]) for row in self.rows if row[place]]

    def look(self, place: int) -> Look:
        values = self.sample(place)
        for look, pattern in (("time", _TIME), ("number", NUMBER)):
            if 2 * sum(pattern.fullmatch(value) is not None for value in values) > len(values):
                return look  # type: ignore[return-value]
        return "other"


NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_TIME = re.compile(r"\d{9,19}(\.\d*)?|\d\.\d+[eE]\+?0?(8|9|1\d)|(\d{1,4}[-/. ]\w+[-/. ]|[A-Za-z]{3,9} \d+, )\d.*")


def quoted(name: str) -> str:
    """A column's name, safe from being read as a path into a struct."""
    return "`" + name.replace("`", "``") + "`"


def role_of(name: str, roles: Sequence[str] = tuple(_RANKS)) -> tuple[int, str] | None:
    """The rank and role of a column name, whatever its case, punctuation and `id` affix."""
    plain = re.sub(r"[\W_]", "", name.lower().partition(":")[0])
    spellings = (
        plain,
        plain.removesuffix("id"),
        plain.removeprefix("id"),
        plain.replace("id", ""),
        plain.removesuffix("s"),
    )
    return min(((_RANKS[r][s], r) for r in roles for s in spellings if s in _RANKS[r]), default=None)


def choose_columns(table: Table, shape: Shape) -> dict[str, int]:
    """The position of the column for each role."""
    names = list(table.names or [])
    if shape.spec and not (shape.name == "test" and set(shape.required) <= set(names)):
        return _as_told(table, shape, shape.spec)
    chosen = _by_name(table, shape)
    if not set(shape.required) <= set(chosen):
        return _by_position(table, shape, chosen)
    spare = set(range(table.width)) - set(chosen.values())
    if shape.value and shape.value not in chosen:
        # Passing over a column of -1 and 1 would turn distrust into trust.
        for place in spare:
            if role_of(names[place]) is None and _may_be_value(names[place]) and table.look(place) == "number":
                raise _unclear(table, shape, f"is {names[place]!r} the {shape.value}?")
    return chosen


def _may_be_value(name: str) -> bool:
    return re.search(r"^$|^_c\d|^unnamed|index|(^|_|\b)id$|year|month|day", name.lower()) is None


def _by_name(table: Table, shape: Shape) -> dict[str, int]:
    found = [role_of(name, shape.roles) for name in table.names or []]
    chosen = {}
    for role in shape.roles:
        ranked = sorted((match[0], place) for place, match in enumerate(found) if match and match[1] == role)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            if table.width == len(shape.keys):
                return {}
            raise _unclear(table, shape, f"more than one could be the {role}")
        if ranked:
            chosen[role] = ranked[0][1]
    return chosen


def _by_position(table: Table, shape: Shape, named: dict[str, int]) -> dict[str, int]:
    roles = list(shape.keys)
    extra = range(len(roles), table.width)
    if shape.value and len(extra) <= 2:
        roles += ["time" if named.get("time") == n or table.look(n) == "time" else shape.value for n in extra]
    chosen = {role: place for place, role in enumerate(roles)}
    unnamed = [role for role in shape.required if role not in named]
    if len(extra) <= 2 and any(chosen.get(role, table.width) >= table.width for role in shape.required):
        missing = unnamed if named else [role for role in unnamed if chosen.get(role, table.width) >= table.width]
        hint = " (for events without ratings, use --feedback implicit)" if missing == ["rating"] else ""
        raise _unclear(table, shape, f"there is no {missing[0]} column{hint}")
    # Pairs may carry more columns, so that a file of ratings can serve as one.
    complete = len(chosen) == table.width or (shape.name == "pairs" and table.names is None)
    foreign = any(role_of(name) and not role_of(name, shape.roles) for name in table.names or [])
    if not (complete and table.ordered and named.items() <= chosen.items()) or (foreign and not shape.value):
        doubt = shape.value if shape.value and not named and not complete else unnamed[0]
        raise _unclear(table, shape, f"the {doubt} column is unclear")
    return chosen


def _as_told(table: Table, shape: Shape, spec: str) -> dict[str, int]:
    names = [name.strip().lower() for name in table.names or []]
    chosen: dict[str, int] = {}
    for place, entry in enumerate(spec.lower().split(",")):
        word, by_name, name = (part.strip() for part in entry.partition("="))
        if word == "_":
            continue
        match = role_of(word, shape.roles)
        if match is None or match[1] in chosen:
            raise _unclear(table, shape, f"{word!r} in {spec!r} is repeated, or is not one of {', '.join(shape.roles)}")
        if name not in names if by_name else place >= table.width:
            raise _unclear(table, shape, f"there is no column for {entry!r} in {spec!r}")
        if not by_name and not table.ordered:
            raise _unclear(table, shape, "they have no order, so give each as role=name")
        chosen[match[1]] = names.index(name) if by_name else place
    if missing := [role for role in shape.required if role not in chosen]:
        raise _unclear(table, shape, f"{spec!r} has no {missing[0]}")
    return chosen


def _unclear(table: Table, shape: Shape, cause: str) -> InputError:
    seen = table.names or [next(iter(table.sample(place)), "") for place in range(table.width)]
    fix = f"Name the columns {', '.join(shape.keys)}"
    if shape.value:
        option, example = ("trust", "_,strength") if shape.name == "trust" else ("ratings", "_,rating")
        fix = (
            f"Give each column's role, with _ for one to skip: --{option}-columns {','.join(shape.keys)},{example},time"
        )
    return InputError(f"of its {table.width} column(s) {[str(name)[:40] for name in seen[:20]]}, {cause}. {fix}")

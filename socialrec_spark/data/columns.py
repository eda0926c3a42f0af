"""Which column plays which role: as the user says, else by name, else by position where that is plain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, DateType, TimestampNTZType, TimestampType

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
    "category": ["category", "categoryname categories genre itemcategory productcategory", "categoryid genreid"],
    "title": ["title", "name itemname itemtitle productname producttitle movietitle booktitle"],
}  # fmt: skip
_RANKS = {
    role: {name: rank for rank, names in enumerate(tiers) for name in names.split()} for role, tiers in _NAMES.items()
}
ID_SPACES = {"user": "user", "truster": "user", "trustee": "user", "item": "item", "group": "group"}
DESCRIPTIONS = "category", "title"  # only a catalogue has them
_COMMON_ROLES = tuple(role for role in _RANKS if role not in DESCRIPTIONS)

NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
# What most of a column's cells look like. The first pattern that fits decides.
_LOOKS = {
    "empty": "",
    "date": r"(\d{1,4}[-/. ]\w+[-/. ]|[A-Za-z]{3,9} \d+, )\d.*",
    "epoch": r"\d{9,19}(\.\d*)?|\d\.\d+[eE]\+?0?(8|9|1\d)|(19|20)\d\d[01]\d[0-3]\d",
    "number": NUMBER.pattern,
}
_ROW_NUMBERS = re.compile(r"|_c0|unnamed: ?0|index|__index_level_0__")
_ID_SUFFIX = r"(id|idx|index|key|no|num|number|code|uuid)$"
_TIME_NAME = re.compile(r"(?<![a-z])date|date$|time|stamp|modified|updated|created|(_at|_on|_ts|_dt)$")
_OTHER_TIME = re.compile(r"release|publi|birth|join|sign_?up|regist|expir|year")  # of the item or the user


@dataclass(frozen=True)
class InputSchema:
    """The columns that one input must and may have."""

    name: str
    keys: tuple[str, ...]
    value: str | None = None
    needs_value: bool = False
    spec: str | None = None
    texts: tuple[str, ...] = ()  # optional, and kept as text
    nullable: tuple[str, ...] = ()  # keys that a row may leave empty

    @property
    def required(self) -> tuple[str, ...]:
        return (*self.keys, self.value) if self.value and self.needs_value else self.keys

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.keys, self.value, "time") if self.value else (*self.keys, *self.texts)


def schema_of(name: str, settings: InputSettings) -> InputSchema:
    if name in ("ratings", "test"):
        return InputSchema(name, ("user", "item"), "rating", settings.feedback == "explicit", settings.ratingsColumns)
    if name == "trust":
        return InputSchema(name, ("truster", "trustee"), "strength", spec=settings.trustColumns)
    if name == "items":
        return InputSchema(name, ("item",), spec=settings.itemsColumns, texts=DESCRIPTIONS)
    keys = {"pairs": ("user", "item"), "groups": ("group", "user"), "users": ("user",), "trusted": ("user",)}
    return InputSchema(name, keys.get(name, ("item",)))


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

    def name(self, place: int) -> str:
        """In snake case."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.names[place]).lower() if self.names else ""

    def look(self, place: int) -> str:
        cells = self.sample(place)
        cells += [""] * (len(self.rows or ()) - len(cells))
        fits = (
            look for look, form in _LOOKS.items() if 2 * sum(bool(re.fullmatch(form, c)) for c in cells) > len(cells)
        )
        return next(fits, "text")


def schema_for(table: Table, schema: InputSchema) -> InputSchema:
    """Blocked items may come with the user whom each is blocked for."""
    if schema.name != "blocked" or table.width == 1:
        return schema
    has_user = any(role_of(name, ["user"]) for name in table.names) if table.names else table.width == 2
    return replace(schema, keys=("user", "item"), nullable=("user",)) if has_user else schema


def quoted(name: str) -> str:
    """A column's name, safe from being read as a path into a struct."""
    return "`" + name.replace("`", "``") + "`"


def role_of(name: str, roles: Sequence[str] = _COMMON_ROLES) -> tuple[int, str] | None:
    """The rank and role of a column name, whatever its case, punctuation and `id` affix."""
    plain = re.sub(r"[\W_]", "", name.lower().partition(":")[0])
    bare = re.sub(_ID_SUFFIX, "", plain), plain.removeprefix("id"), plain.replace("id", "")
    found = [(3, "rating")] if "rating" in roles and plain.endswith("rating") else []
    for role in roles:
        spellings = plain, plain.removesuffix("s"), *(bare if role in ID_SPACES else ())
        found += [(_RANKS[role][spelling], role) for spelling in spellings if spelling in _RANKS[role]]
    return min(found, default=None)


def choose_columns(table: Table, schema: InputSchema) -> dict[str, int]:
    """The position of the column for each role."""
    if schema.spec and not (schema.name == "test" and set(schema.required) <= set(table.names or [])):
        return _as_told(table, schema, schema.spec)
    chosen = _by_name(table, schema)
    spare = [n for n in range(table.width) if n not in chosen.values()]
    spare = [n for n in spare if not (table.names and _ROW_NUMBERS.fullmatch(table.name(n)))]
    if schema.value and "time" not in chosen:  # ids come first, and may look like times
        times = [n for n in spare[len(set(schema.keys) - set(chosen)) :] if _is_time(table, n)]
        times = [n for n in times if re.search("modified|updated", table.name(n))] or times
        if len(times) > 1:
            raise _unclear(table, schema, "more than one could be the time")
        chosen, spare = chosen | dict(zip(["time"], times, strict=False)), [n for n in spare if n not in times]
    if not set(schema.required) <= set(chosen):
        return chosen | _by_position(table, schema, chosen, spare)
    # Passing over a column of -1 and 1 would turn distrust into trust. An event log has many columns that mean nothing.
    if schema.value and schema.value not in chosen and (schema.name == "trust" or len(spare) == 1):
        for place in spare:
            if _may_be(table, place, schema.value) and table.look(place) == "number":
                raise _unclear(table, schema, f"is {table.name(place)!r} the {schema.value}?")
    return chosen


def may_be_time(name: str, stored: DataType) -> bool:
    is_typed = isinstance(stored, DateType | TimestampType | TimestampNTZType)
    return is_typed or bool(role_of(name, ["time"]) or _TIME_NAME.search(name.lower()))


def _is_time(table: Table, place: int) -> bool:
    name, look = table.name(place), table.look(place)
    if look == "empty" or _OTHER_TIME.search(name) or re.search(_ID_SUFFIX, name):
        return False
    is_epoch = look == "epoch" and (table.width <= 4 or _TIME_NAME.search(name))
    return bool(look == "date" or is_epoch or re.search(r"(?<![a-z])date(?![a-z])", name))


def _may_be(table: Table, place: int, role: str) -> bool:
    """Whether nothing in a column's name speaks against this role."""
    name, named = table.name(place), role_of(table.name(place))
    if role in DESCRIPTIONS:
        return True
    if role in ID_SPACES:
        return (not named or ID_SPACES.get(named[1]) == ID_SPACES[role]) and table.look(place) != "date"
    return not (named and named[1] in (*ID_SPACES, "time")) and not re.search(f"{_ID_SUFFIX}|year|month|day", name)


def _by_name(table: Table, schema: InputSchema) -> dict[str, int]:
    found = [role_of(name, schema.roles) for name in table.names or []]
    chosen = {}
    for role in schema.roles:
        ranked = sorted((match[0], place) for place, match in enumerate(found) if match and match[1] == role)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            if table.width == len(schema.keys):
                return {}
            raise _unclear(table, schema, f"more than one could be the {role}")
        if ranked:
            chosen[role] = ranked[0][1]
    return chosen


def _by_position(table: Table, schema: InputSchema, named: dict[str, int], spare: list[int]) -> dict[str, int]:
    """The roles that no name has settled go to the spare columns in order, if that leaves none over."""
    roles = [role for role in schema.required if role not in named]
    if len(spare) < len(roles):
        missing = roles[0] if named else roles[len(spare)]
        hint = " (for events without ratings, use --feedback implicit)" if missing == "rating" else ""
        raise _unclear(table, schema, f"there is no {missing} column{hint}")
    if schema.value and schema.value not in (*named, *roles) and len(spare) > len(roles):
        roles.append(schema.value)
    if schema.name == "pairs" and table.names is None:  # so that a file of ratings can serve as one
        spare = spare[:2]
    if schema.texts and table.names is None and len(spare) > 1 and _holds_categories(table, *spare[1:3]):
        roles += schema.texts[: len(spare) - 1]
    fits = len(spare) == len(roles) and all(_may_be(table, *pair) for pair in zip(spare, roles, strict=True))
    if not (fits and table.ordered):
        doubt = roles[0] if named or len(spare) == len(roles) else roles[-1]
        raise _unclear(table, schema, f"the {doubt} column is unclear")
    return dict(zip(roles, spare, strict=True))


def _holds_categories(table: Table, place: int, next_place: int | None = None) -> bool:
    """Categories repeat, and titles, which would be in the next column, seldom do."""

    def repeats(column: int) -> int:
        cells = table.sample(column)
        return len(cells) - len(set(cells))

    if next_place is None:
        return 2 * repeats(place) >= len(table.sample(place))
    return repeats(place) > 2 * repeats(next_place)


def _as_told(table: Table, schema: InputSchema, spec: str) -> dict[str, int]:
    names = [name.strip().lower() for name in table.names or []]
    chosen: dict[str, int] = {}
    for place, entry in enumerate(spec.lower().split(",")):
        word, by_name, name = (part.strip() for part in entry.partition("="))
        if word == "_":
            continue
        match = role_of(word, schema.roles)
        if match is None or match[1] in chosen:
            raise _unclear(
                table, schema, f"{word!r} in {spec!r} is repeated, or is not one of {', '.join(schema.roles)}"
            )
        if name not in names if by_name else place >= table.width:
            raise _unclear(table, schema, f"there is no column for {entry!r} in {spec!r}")
        if not by_name and not table.ordered:
            raise _unclear(table, schema, "they have no order, so give each as role=name")
        chosen[match[1]] = names.index(name) if by_name else place
    if missing := [role for role in schema.required if role not in chosen]:
        raise _unclear(table, schema, f"{spec!r} has no {missing[0]}")
    return chosen


def _unclear(table: Table, schema: InputSchema, cause: str) -> InputError:
    seen = table.names or [next(iter(table.sample(place)), "") for place in range(table.width)]
    fix = f"Name the columns {', '.join(schema.roles)}, as far as it has them, and leave out any that mislead"
    if schema.value:
        option, roles = "trust" if schema.name == "trust" else "ratings", ",".join(schema.keys)
        fix += f". Or give a job each one's role, with _ to skip it: --{option}-columns {roles},_,{schema.value},time"
    elif schema.texts:
        fix += ". Or give a job each one's role, with _ to skip it: --set itemsColumns=item,title,_,category"
    return InputError(f"of its {table.width} column(s) {[str(name)[:40] for name in seen[:20]]}, {cause}. {fix}")

"""Each stored row becomes its ids, value and time, or a note of why it is left out."""

import re
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from socialrec_spark.data import values
from socialrec_spark.data.columns import ID_SPACES, InputSchema, Table, quoted
from socialrec_spark.data.ids import ID_TYPES, cast_id, common_type
from socialrec_spark.data.sources import InputSettings
from socialrec_spark.errors import InputError

MAX_ID_LENGTH = 1000
SEPARATOR = "\x1e"
"""A bad row's note is its reason, file and text, joined by this. Other notes are one of HARMLESS."""
HARMLESS = ("blank_or_title", "self_trust", "zero_counts", "distrust")
_WORDS_FOR_NULL = ["NULL", "\\N", "NaN", "#N/A"]


def parse_rows(table: Table, chosen: dict[str, int], schema: InputSchema, settings: InputSettings) -> DataFrame:
    """The columns of `schema` that were chosen, with the value named `value`, and `note`: null in a good row."""
    is_text = table.separator is not None
    parsed = {key: F.col(f"_c{chosen[key]}") for key in schema.keys}
    for key in schema.nullable:
        parsed[key] = F.when(~F.trim(parsed[key].cast("string")).isin("", *_WORDS_FOR_NULL), parsed[key])
    if schema.value in chosen:
        parsed[schema.value] = values.number(table, chosen[schema.value], settings)
    if "time" in chosen:
        parsed["time"] = values.time(table, chosen["time"], settings)
    parsed |= {role: _text(table, chosen[role], role) for role in schema.texts if role in chosen}
    frame = table.frame.withColumns({f"_{role}": column for role, column in parsed.items()})
    types = {key: table.frame.schema[f"_c{chosen[key]}"].dataType for key in schema.keys}

    faults = _line_faults(table) if is_text else []
    for key, stored in types.items():
        faults += [] if key in schema.nullable else [(F.col(f"_{key}").isNull(), f"the {key} is missing")]
        faults += _id_faults(key, stored, is_text)
        faults += _list_faults(table, chosen, key) if isinstance(stored, T.StringType) else []
    if schema.value in chosen:
        faults += _value_faults(schema.value, settings)
    if "time" in chosen:
        faults += [
            (F.col(f"_c{chosen['time']}").isNull(), "the time is missing (to do without times, leave that column out)"),
            (F.col("_time").isNull(), "the time is unreadable (see the setting timeFormat)"),
        ]
    reason = reduce(lambda cases, fault: cases.when(*fault), faults[1:], F.when(*faults[0]))
    frame = _filtered(frame.withColumn("_reason", reason), table, list(parsed), settings.reader(schema.name)[2])

    ids = {key: F.col(f"_{key}") for key in schema.keys}
    # Text is shown whole: Spark counts a line's fields only when all of them are asked for.
    shown = [F.col(f"_c{n}").cast("string") for n in (range(table.width) if is_text else sorted(chosen.values()))]
    row = F.array_join(F.array(*shown), table.separator or ",", "")
    row = F.coalesce("_ragged", row) if is_text else row
    note = F.when(F.col("_skip") if is_text else F.lit(False), "blank_or_title")
    note = note.when(F.col("_reason").isNotNull(), F.concat_ws(SEPARATOR, "_reason", "_file", row))
    if schema.name == "trust":
        ids = _edge(ids, types, settings.mutualTrust)
        note = note.when(ids["truster"] == ids["trustee"], "self_trust")
    elif schema.value in chosen and settings.feedback == "implicit":
        note = note.when(F.col("_rating") == 0, "zero_counts")
    rest = [F.col(f"_{role}").alias("value" if role == schema.value else role) for role in parsed if role not in ids]
    return frame.select(*[column.alias(key) for key, column in ids.items()], *rest, note.alias("note"))


def _text(table: Table, place: int, role: str) -> Column:
    """Null where it is blank. A category that is a number is spelt as an id is."""
    stored = table.frame.schema[f"_c{place}"].dataType
    if not isinstance(stored, T.AtomicType | T.NullType):
        raise InputError(f"the {role} column holds {stored.simpleString()}; give each item one {role}")
    text = F.trim(cast_id(F.col(f"_c{place}"), stored, T.StringType()))
    return F.when(~text.isin("", *(_WORDS_FOR_NULL if table.separator else ())), text)


def _line_faults(table: Table) -> list[tuple[Column, str]]:
    ragged = f"the line does not have {table.width} fields (for quoted line breaks, set the reader option multiLine)"
    starts = [r"[\d.]+" if table.look(n) == "number" else r"\S+?" for n in range(min(3, table.width - 1))]
    like_a_row = "\n" + "".join(start + re.escape(str(table.separator)) for start in starts)
    swallowed = [F.col(f"_c{n}").contains("\n") & F.col(f"_c{n}").rlike(like_a_row) for n in range(2, table.width)]
    stray = "a stray quote has swallowed the next lines (set the reader option quote to '')"
    return [(F.col("_ragged").isNotNull(), ragged), *((found, stray) for found in swallowed)]


def _list_faults(table: Table, chosen: dict[str, int], key: str) -> list[tuple[Column, str]]:
    """Cells are lists if they are bracketed, or if most of their pieces are ids, numbers or hashes."""
    cells = table.sample(chosen[key])
    ids = {cell for role in chosen if ID_SPACES.get(role) == ID_SPACES[key] for cell in table.sample(chosen[role])}
    splits = [re.split(r"[,;|\s]+", cell) for cell in cells]
    pieces, varied = [piece for split in splits if len(split) > 1 for piece in split], len(set(map(len, splits))) > 1
    are_ids = [piece in ids or (varied and (piece.isdigit() or len(piece) >= 16)) for piece in pieces]
    if 2 * sum(are_ids) > len(pieces) or 2 * sum(cell[0] + cell[-1] == "[]" for cell in cells) > len(cells):
        raise InputError(f"the {key} column holds lists, such as {max(cells, key=len)[:60]!r}. Give each id a row")
    column = F.col(f"_{key}")  # a list may come after the sample. The pattern is tried only where it might match
    listed = reduce(or_, map(column.contains, ",;| \t")) & column.rlike(r"^\[?\d+([,;|\s]+\d+)+\]?$")
    return [(listed, f"the {key} is a list")] if table.look(chosen[key]) in ("number", "epoch") else []


def _id_faults(key: str, stored: T.DataType, is_text: bool) -> list[tuple[Column, str]]:
    if not isinstance(stored, ID_TYPES):
        raise InputError(f"the {key} column holds {stored.simpleString()}; ids must be text, numbers or bytes")
    column, missing = F.col(f"_{key}"), f"the {key} is missing"
    faults = []
    if isinstance(stored, T.FloatType | T.DoubleType):
        exact = 2.0 ** (24 if isinstance(stored, T.FloatType) else 53)
        faults += [(F.isnan(column), missing), (F.abs(column) >= exact, f"the {key} is too large for an exact float")]
    elif isinstance(stored, T.StringType):
        faults += [
            (column.isin(_WORDS_FOR_NULL) if is_text else F.trim(column) == "", missing),
            (F.octet_length(column) > MAX_ID_LENGTH, f"the {key} is longer than {MAX_ID_LENGTH} bytes"),
        ]
    if is_text:
        faults.append((column.contains("\ufffd"), f"the {key} has undecodable bytes (see the setting encoding)"))
    return faults


def _value_faults(role: str, settings: InputSettings) -> list[tuple[Column, str]]:
    value = F.col(f"_{role}")
    faults = [
        (value.isNull(), f"the {role} is missing or not a number (for 1,234 see the setting decimalMark)"),
        (F.abs(value) >= float("inf"), f"the {role} is not finite"),  # Spark orders NaN above infinity
    ]
    if role == "rating" and settings.feedback == "implicit":
        faults.append((value < 0, "the count is negative"))
    elif role == "rating":
        if settings.ratingMin is not None:
            faults.append((value < settings.ratingMin, f"the rating is below ratingMin, {settings.ratingMin:g}"))
        if settings.ratingMax is not None:
            faults.append((value > settings.ratingMax, f"the rating is above ratingMax, {settings.ratingMax:g}"))
    return faults


def _edge(ids: dict[str, Column], types: dict[str, T.DataType], mutual: bool) -> dict[str, Column]:
    """Both ends in one type. A friendship is turned one way round, so that its two spellings are repeats."""
    ends = [cast_id(ids[key], types[key], common_type(types.values())) for key in ids]
    return dict(zip(ids, [F.least(*ends), F.greatest(*ends)] if mutual else ends, strict=True))


def _filtered(frame: DataFrame, table: Table, roles: list[str], condition: str | None) -> DataFrame:
    """The condition sees the source's columns and the roles. Where both have a name, typed values win over text."""
    if condition is None:
        return frame
    own = {name.lower(): f"_c{place}" for place, name in enumerate(table.names or []) if name}
    if (
        "time" in own
        and "time" in roles
        and all(re.fullmatch(r"\d{18,19}", cell) for cell in table.sample(int(own["time"][2:])))
    ):
        del own["time"]  # Parquet's nanoseconds, which only Spark takes for numbers
    by_role = {role: f"_{role}" for role in roles}
    visible = own | by_role if table.separator else by_role | own
    named = frame.selectExpr(
        "*", *[f"{cell} AS {quoted(name)}" for name, cell in visible.items() if name not in frame.columns]
    )
    if table.separator is None:
        return named.where(condition)
    # A row too damaged to be judged is reported, not dropped.
    return named.where(F.when(~F.col("_skip"), F.coalesce(F.expr(condition), F.col("_reason").isNotNull())))

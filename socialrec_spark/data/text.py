"""Delimited text: a sample gives the dialect, and Spark parses the file."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.data.columns import NUMBER, InputSchema, quoted, role_of
from socialrec_spark.data.sources import Options
from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import Location, file_reader

SAMPLE_BYTES = 2**16
MAX_LINE_BYTES = 2**20
_SPACES = " "
_NO_SEPARATOR = "\x1f"
_TOP_ROWS = 30
_SEPARATORS = ",;\t|"
_QUOTED_FIELD = re.compile(r'(?<![^\s,;|:])"(?:\\"(?![,;|\t\n])|""|[^"])*+"(?![^\s,;|:])')
_PROSE = re.compile(r"\b[^\W\d_]++(?:[,;.!?]* [^\s,;|]++){4,}")


@dataclass(frozen=True)
class Dialect:
    """Files with equal dialects are read together."""

    separator: str
    escape: str
    width: int
    names: tuple[str, ...] | None
    multiline: bool
    aligned: bool
    """Fields are separated by runs of spaces, and none is quoted."""
    preamble: tuple[tuple[str, ...], ...]
    """The header, and the titles and comments above it."""
    rows: list[list[str]] = field(compare=False)


def sample(file: Location, encoding: str | None) -> tuple[str, str, bool]:
    """The first complete lines, their encoding, and whether a UTF-8 byte-order mark comes before them."""
    from bs4 import UnicodeDammit

    head = file.head(size := SAMPLE_BYTES)
    if len(head) == size and head.count(b"\n") < _TOP_ROWS:
        head = file.head(size := MAX_LINE_BYTES)
    if cut := len(head) == size:  # end between two characters, in every encoding
        head = head[: next((end for end in range(size - 4, 0, -4) if head[end] < 0x80), size)]
    encoding = encoding or UnicodeDammit(head, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    text = re.sub(r"\r\n?", "\n", head.decode(encoding, errors="replace").lstrip("\ufeff"))
    if text.count("\0") > len(text) / 50:
        raise InputError("it is not text, nor a format known by its content. Set its format, or `encoding`")
    if cut and "\n" not in text and not text.startswith(("[", "{")):
        raise InputError(f"the first line of {file} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    return (cut and text.rpartition("\n")[0]) or text, encoding, head.startswith(b"\xef\xbb\xbf")


def sniff(text: str, schema: InputSchema, options: Options, mutual: bool) -> Dialect | None:
    """The dialect of the sample, or None if it has no rows."""
    from clevercsv import Detector

    if text.lower().startswith("%%matrixmarket"):
        raise InputError("it is a Matrix Market file. Delete its % and size lines, and if symmetric set mutualTrust")
    if re.match(r"% ?sym\b", text) and not mutual:
        raise InputError("it is a KONECT file of an undirected graph, which lists each edge once. Set mutualTrust")
    # The detector knows only separators of one character, and prose would mislead it.
    pipe, plain = "::" if re.match(r"[^|\n]*::", text) else "|", _QUOTED_FIELD.sub("x", text)
    lines = [line[:500] for line in _PROSE.sub("x", plain).replace(pipe, "|").split("\n") if line.strip()][:60]
    detected = Detector().detect("\n".join(lines).replace("\0", ""), delimiters=list(_SEPARATORS)) if lines else None
    separator = (detected and detected.delimiter) or ""
    if not separator or 2 * sum(separator in line for line in lines) < len(lines):
        stray = re.search(rf"[{_SEPARATORS}](?=\S)", plain)  # in a single column, its lines then count as too long
        separator = _SPACES if len(schema.keys) > 1 else stray[0] if stray else _NO_SEPARATOR
    separator = str(options.get("sep", options.get("delimiter", separator.replace("|", pipe)))).replace("\\t", "\t")
    escape = str(options.get("escape", "\\" if re.search(r'\\"[^",;|\t\n]', text) else '"'))
    aligned = separator == _SPACES and '"' not in text
    if aligned:
        rows = [re.split(r"[ \t]+", line.strip(" \t")) for line in text.split("\n")]
    else:
        rows = _split(text, separator, str(options.get("quote", '"')), escape)
    if not (rows := [row for row in rows if any(row)]):
        return None
    top = next((n for n, row in enumerate(rows) if not re.match(r"[#%]( |$)", row[0])), 0)
    width, alike = Counter(len(row) for row in reversed(rows[top:])).most_common(1)[0]
    start, names = _find_header(rows, top, width, schema, str(options.get("header", "")).lower(), aligned)
    if 2 * alike <= len(rows) - start:
        raise InputError("its lines differ in length, as in an adjacency list. Write one pair a line, split alike")
    data = [row for row in rows[start : start + 200] if len(row) == width]
    multiline = any("\n" in cell for row in rows[:-1] for cell in row)
    return Dialect(separator, escape, width, names, multiline, aligned, tuple(map(tuple, rows[:start])), data)


def _split(text: str, separator: str, quote: str, escape: str) -> list[list[str]]:
    if len(separator) > 1:
        text, separator = text.replace(separator, _NO_SEPARATOR), _NO_SEPARATOR
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    marks = {"quotechar": quote or None, "escapechar": None if escape == quote else escape or None}
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **marks)  # type: ignore[arg-type]
    return [[cell.strip(" \t\n") for cell in row] for row in reader]


def _find_header(
    rows: list[list[str]], top: int, width: int, schema: InputSchema, told: str, aligned: bool
) -> tuple[int, tuple[str, ...] | None]:
    """Where the data starts, and the column names if there are any."""
    first = next((n for n in range(top, len(rows)) if sum(map(bool, rows[n])) >= min(2, width)), top)
    if told != "false":
        for place, row in enumerate(rows[:_TOP_ROWS]):
            if place >= first + 2 and all(len(above) == width and all(above) for above in rows[first:place]):
                break  # full rows above it are data, not titles
            if len(row) == width and _names_roles(row, rows[:place] + rows[place + 1 : _TOP_ROWS], schema):
                return place + 1, tuple(row)
        place = next((n for n in range(first, len(rows)) if len(rows[n]) == width and all(rows[n][1:])), first)
        row, below = rows[place], [row for row in rows[place + 1 : place + _TOP_ROWS] if len(row) == width]
        columns = list(zip(*below, strict=True))
        over_numbers = any(_numbers(column) == len(below) for column in columns)
        words = not _numbers(row) and not any(cell in column for cell, column in zip(row, columns, strict=False))
        labelled = words and over_numbers and (width > 1 or row[0].lower().endswith("id"))
        if told == "true" or labelled or row == ["", *map(str, range(width - 1))]:
            return place + 1, tuple(row)
        may_name = words and any(re.fullmatch(r"\D{3,}", cell) and role_of(cell, schema.keys) for cell in row)
        if place == 0 and (may_name or (not aligned and row == list(map(str, range(width))))):  # as pandas writes
            fix = (
                f"Set {schema.name}Options.header to true or false" if schema.value else "Start it with a line of names"
            )
            raise InputError(f"its first line, {','.join(row)[:60]}, may be a header or a row. {fix}")
    # Without a header, only a lone cell of several words is surely a title. Anything else may be a damaged row.
    return next((n for n in range(top, first) if " " not in rows[n][0]), first), None


def _names_roles(row: list[str], below: list[list[str]], schema: InputSchema) -> bool:
    """One name such as `user_idx` is enough. One such as `book` may be an id."""
    # `user1,user2` is a row of data where the ids below it look the same.
    stems = {cell.rstrip("0123456789") for other in below for cell in other if cell[-1:].isdigit()}
    cells = [cell for cell in row if len(cell) > 1 and cell[:-1] not in stems]
    known = [role for cell in cells if (role := role_of(cell, schema.texts) or role_of(cell))]
    enough = min(2, len(row)) if schema.texts else len(schema.keys)  # `book` may be a category too
    return (len(known) >= enough or any(rank == 0 for rank, _ in known)) and not _numbers(row)


def _numbers(cells: list[str] | tuple[str, ...]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def read_text(spark: SparkSession, paths: list[str], dialect: Dialect, options: Options) -> DataFrame:
    """String columns `_c0`, `_c1`, ..., with `_skip` for titles and empty rows, and `_ragged` for malformed lines."""
    cells = [f"_c{place}" for place in range(dialect.width)]
    # A header of numbers is dropped by its place, since a row may equal it.
    by_place = (
        len(dialect.preamble) == 1 and _numbers(dialect.preamble[0]) > 0 and dialect.names and not dialect.aligned
    )
    if dialect.aligned:
        lines = file_reader(spark).options(**options).text(paths)
        fields = lines.withColumn("_cells", F.expr(r"split(trim(BOTH ' \t' FROM value), '[ \t]+')"))
        frame = fields.selectExpr(
            *[f"nullif(get(_cells, {place}), '') AS {cell}" for place, cell in enumerate(cells)],
            f"if(size(_cells) != {dialect.width} OR octet_length(value) > {MAX_LINE_BYTES}, value, NULL) AS _ragged",
            *map(quoted, lines.columns[1:]),
        )
    else:
        defaults: Options = {"multiline": dialect.multiline, "maxcharspercolumn": MAX_LINE_BYTES}
        fixed: Options = {
            "sep": dialect.separator,
            "escape": dialect.escape,
            "header": bool(by_place),
            "encoding": "UTF-8",
            "mode": "PERMISSIVE",
            "columnnameofcorruptrecord": "_ragged",
            "ignoreleadingwhitespace": True,
            "ignoretrailingwhitespace": True,
        }
        schema = ", ".join(f"{name} string" for name in [*cells, "_ragged"])
        frame = file_reader(spark).options(**defaults | options | fixed).schema(schema).csv(paths)
    skip = F.coalesce(*cells).isNull()
    if dialect.preamble and not by_place:
        above = [[cell for cell in row[: dialect.width] if cell] or [""] for row in dialect.preamble]
        starts_alike = F.coalesce(*cells).isin([row[0] for row in above])
        skip |= starts_alike & F.concat_ws("\t", *cells).isin(["\t".join(row) for row in above])
    return frame.withColumn("_skip", skip)

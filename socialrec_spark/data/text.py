"""Delimited text: a sample gives the layout, and Spark parses the file."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from socialrec_spark.data.columns import NUMBER, Shape, quoted, role_of
from socialrec_spark.data.sources import Options
from socialrec_spark.errors import InputError
from socialrec_spark.storage import file_reader

SAMPLE_BYTES = 2**16
MAX_LINE_BYTES = 2**20
_SPACES = " "
_NO_SEPARATOR = "\x1f"
_TOP_ROWS = 30


@dataclass(frozen=True)
class Layout:
    """Files with equal layouts are read together."""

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


def decode(head: bytes, whole: bool, encoding: str | None) -> tuple[str, str]:
    """The complete lines of a file's first bytes, and their encoding."""
    from bs4 import UnicodeDammit

    if not whole:  # end between two characters, in every encoding
        head = head[: next((end for end in range(len(head) - 4, 0, -4) if head[end] < 0x80), len(head))]
    encoding = encoding or UnicodeDammit(head, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
    text = head.decode(encoding, errors="replace").lstrip("\ufeff")
    text = re.sub(r"\r\n?", "\n", text)
    if text.count("\0") > len(text) / 50:
        raise InputError("it is not text, nor a format known by its content. Set its format, or `encoding`")
    return (text if whole else text[: text.rfind("\n") + 1]), encoding


def sniff(text: str, shape: Shape, options: Options) -> Layout | None:
    """The layout of the sample, or None if it has no rows."""
    from clevercsv import Detector

    lines = [line[:500] for line in text.replace("\0", "").split("\n") if line.strip()][:60]
    # The detector knows only separators of one character.
    pipe = "|" if "|" in text else "::"
    sample = "\n".join(lines).replace(pipe, "|")
    dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample else None
    separator = (dialect.delimiter or "").replace("|", pipe) if dialect else ""
    if not separator or ('"' not in sample and 2 * sum(separator in line for line in lines) < len(lines)):
        separator = _SPACES if len(shape.keys) > 1 else _NO_SEPARATOR
    separator = str(options.get("sep", options.get("delimiter", separator))).replace("\\t", "\t")
    escape = str(options.get("escape", "\\" if dialect and dialect.escapechar == "\\" else '"'))
    aligned = separator == _SPACES and '"' not in text
    if aligned:
        rows = [re.split(r"[ \t]+", line.strip(" \t")) for line in text.split("\n")]
    else:
        rows = _split(text, separator, str(options.get("quote", '"')), escape)
    rows = [row for row in rows if any(row)]
    if not rows:
        return None
    top = next((n for n, row in enumerate(rows) if not row[0].startswith(("# ", "% ")) and row[0] not in ("#", "%")), 0)
    widths = Counter(len(row) for row in reversed(rows[top:]))
    width = widths.most_common(1)[0][0]
    start, names = _find_header(rows, top, width, shape, str(options.get("header", "")).lower())
    return Layout(
        separator,
        escape,
        width,
        names,
        multiline=any("\n" in cell for row in rows[:-1] for cell in row),
        aligned=aligned,
        preamble=tuple(map(tuple, rows[:start])),
        rows=[row for row in rows[start : start + 200] if len(row) == width],
    )


def _split(text: str, separator: str, quote: str, escape: str) -> list[list[str]]:
    if len(separator) > 1:
        text, separator = text.replace(separator, _NO_SEPARATOR), _NO_SEPARATOR
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quotechar=quote or None,
        escapechar=None if escape == quote else escape or None,
        skipinitialspace=True,
    )
    try:
        return [[cell.strip(" \t\n") for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} cannot be parsed: {error}") from None


def _find_header(
    rows: list[list[str]], top: int, width: int, shape: Shape, told: str
) -> tuple[int, tuple[str, ...] | None]:
    """Where the data starts, and the column names if there are any."""
    needed = min(2, width)
    first = next((n for n in range(top, len(rows)) if sum(map(bool, rows[n])) >= needed), top)
    if told != "false":
        for place, row in enumerate(rows[:_TOP_ROWS]):
            if place >= first + 2 and all(len(above) == width and all(above) for above in rows[first:place]):
                break  # full rows above it are data, not titles
            if len(row) == width and _is_header(row, rows[:place] + rows[place + 1 : _TOP_ROWS], shape):
                return place + 1, tuple(row)
        place = next((n for n in range(first, len(rows)) if len(rows[n]) == width and all(rows[n][1:])), first)
        below = [row for row in rows[place + 1 : place + _TOP_ROWS] if len(row) == width]
        over_numbers = any(_numbers(column) == len(below) for column in zip(*below, strict=True))
        if told == "true" or (not _numbers(rows[place]) and over_numbers and (width > 1 or _labelled(rows[place]))):
            return place + 1, tuple(rows[place])
    # Without a header, only a lone cell of several words is surely a title. Anything else may be a damaged row.
    return next((n for n in range(top, first) if " " not in rows[n][0]), first), None


def _is_header(row: list[str], below: list[list[str]], shape: Shape) -> bool:
    known = {cell for cell in row if role_of(cell) and len(cell) > 1}
    # `user1,user2` is a row of data where the ids below it look the same.
    stems = {cell.rstrip("0123456789") for other in below for cell in other if cell[-1:].isdigit()}
    known -= {cell for cell in known if cell[-1].isdigit() and cell[:-1] in stems}
    return len(known) >= len(shape.keys) and not _numbers(row)


def _labelled(row: list[str]) -> bool:
    return row[0].lower().endswith("id")


def _numbers(cells: list[str] | tuple[str, ...]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def read_text(spark: SparkSession, paths: list[str], layout: Layout, options: Options) -> DataFrame:
    """String columns `_c0`, `_c1`, ..., with `_skip` for titles and empty rows, and `_ragged` for malformed lines."""
    cells = [f"_c{place}" for place in range(layout.width)]
    if layout.aligned:
        lines = file_reader(spark).options(**options).text(paths)
        fields = lines.withColumn("_cells", F.expr(r"split(trim(BOTH ' \t' FROM value), '[ \t]+')"))
        frame = fields.selectExpr(
            *[f"nullif(get(_cells, {place}), '') AS {cell}" for place, cell in enumerate(cells)],
            f"if(size(_cells) != {layout.width} OR octet_length(value) > {MAX_LINE_BYTES}, value, NULL) AS _ragged",
            *map(quoted, lines.columns[1:]),
        )
    else:
        defaults: Options = {"multiline": layout.multiline, "maxcharspercolumn": MAX_LINE_BYTES}
        fixed: Options = {
            "sep": layout.separator,
            "escape": layout.escape,
            "header": False,
            "encoding": "UTF-8",
            "mode": "PERMISSIVE",
            "columnnameofcorruptrecord": "_ragged",
            "ignoreleadingwhitespace": True,
            "ignoretrailingwhitespace": True,
        }
        schema = ", ".join(f"{name} string" for name in [*cells, "_ragged"])
        frame = file_reader(spark).options(**defaults | options | fixed).schema(schema).csv(paths)
    skip = F.coalesce(*cells).isNull()
    if layout.preamble:
        above = [[cell for cell in row[: layout.width] if cell] or [""] for row in layout.preamble]
        starts_alike = F.coalesce(*cells).isin([row[0] for row in above])
        skip |= starts_alike & F.concat_ws("\t", *cells).isin(["\t".join(row) for row in above])
    return frame.withColumn("_skip", skip)

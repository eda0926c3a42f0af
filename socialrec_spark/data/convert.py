"""What Spark cannot read (archives, MATLAB, other encodings, loose JSON) is rewritten on the driver, up to a size."""

import fnmatch
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath

from socialrec_spark.errors import InputError
from socialrec_spark.io.storage import Location

MAX_CONVERTED_BYTES = 2 * 2**30

type Converter = Callable[[Path], Iterator[Path]]


def convert(file: Location, scratch: Location, converter: Converter, decompress: bool) -> Iterator[str]:
    """Run `converter` on a local copy of `file`, and put the files that it writes under `scratch`."""
    with tempfile.TemporaryDirectory() as folder:
        file.download(local := Path(folder, "original"), MAX_CONVERTED_BYTES + 1, decompress)
        _check_size(local.stat().st_size)
        try:
            for made in converter(local):
                (target := scratch / f"{uuid.uuid4().hex}{made.suffix}").upload(made)
                yield str(target)
        except (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"it is not a readable tar or zip archive ({str(error).splitlines()[0]})") from None


def unpack(local: Path, member: str | None) -> Iterator[Path]:
    """The chosen members of a tar or zip archive. Their names are never used as paths."""
    with zipfile.ZipFile(local) if zipfile.is_zipfile(local) else tarfile.open(local) as archive:
        if isinstance(archive, zipfile.ZipFile):
            sizes = {entry.filename: entry.file_size for entry in archive.infolist() if not entry.is_dir()}
        else:
            sizes = {entry.name: entry.size for entry in archive if entry.isfile()}
        if "[Content_Types].xml" in sizes or "mimetype" in sizes:
            raise InputError("it is a spreadsheet workbook. Save the sheet as CSV")
        names = _choose([name for name in sizes if not PurePosixPath(name).name.startswith((".", "_"))], member)
        _check_size(sum(sizes[name] for name in names))
        for name in names:
            made = local.with_name("member" + PurePosixPath(name).suffix)
            stream = archive.open(name) if isinstance(archive, zipfile.ZipFile) else archive.extractfile(name)
            assert stream is not None
            with stream, made.open("wb") as out:
                shutil.copyfileobj(stream, out)
            yield made


def from_matlab(local: Path, member: str | None) -> Iterator[Path]:
    """A matrix as Parquet. A sparse one gives its row, column (both from 1, as in MATLAB) and value."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy import io, sparse

    try:
        shapes = {name: (shape, kind) for name, shape, kind in io.whosmat(local, appendmat=False)}
        names = _choose(shapes, member)
        _check_size(sum(8 * int(np.prod(shapes[name][0])) for name in names if shapes[name][1] != "sparse"))
        matrices = io.loadmat(local, appendmat=False, variable_names=names, spmatrix=False)
    except InputError:
        raise
    except Exception as error:  # SciPy meets a damaged file with errors of many types
        raise InputError(f"it is not a readable MATLAB file; save it with -v7 ({error})") from None
    for name in names:
        matrix = matrices[name]
        if matrix.ndim != 2 or matrix.dtype.kind not in "iuf":
            raise InputError(f"its variable {name!r} is not a matrix of numbers")
        if sparse.issparse(matrix):
            cells = matrix.tocoo()
            columns = [cells.row + 1, cells.col + 1, cells.data]
        else:
            columns = list(matrix.T)
        # MATLAB stores whole numbers in any type that holds them, so the stored type means nothing.
        whole = [bool(np.all((np.abs(column) <= 2**53) & (column == np.rint(column)))) for column in columns]
        arrays = [column.astype(np.int64) if fits else column for column, fits in zip(columns, whole, strict=True)]
        made = local.with_name("matrix.parquet")
        pq.write_table(pa.table(arrays, names=[f"_c{place}" for place in range(len(arrays))]), made)
        yield made


def to_utf8(local: Path, encoding: str) -> Iterator[Path]:
    made = local.with_name("text.txt")
    with local.open(encoding=encoding, errors="replace") as text, made.open("w", encoding="utf-8") as out:
        out.write(text.read(1).lstrip("\ufeff"))
        shutil.copyfileobj(text, out)
    yield made


def to_json_lines(local: Path) -> Iterator[Path]:
    """Every object, wherever arrays and line breaks stand. Spark would keep the first value of a line or a file."""
    text, made, end = local.read_text("utf-8", "replace"), local.with_name("lines.json"), 0
    with made.open("w", encoding="utf-8") as out:
        while start := re.compile(r"[^\s,\[\]\ufeff]").search(text, end):
            try:
                end = json.JSONDecoder().raw_decode(text, start.start())[1]
            except json.JSONDecodeError as error:
                raise InputError(f"it is not valid JSON ({error})") from None
            print(re.sub(r"[\r\n]", " ", text[start.start() : end]), file=out)
    yield made


def _choose(names: Collection[str], member: str | None) -> list[str]:
    chosen = fnmatch.filter(names, member or "*")
    if not chosen or (member is None and len(chosen) > 1):
        raise InputError(f"it holds {sorted(names)[:10]}. Choose with the reader option `member`, a name or a glob")
    return chosen


def _check_size(size: int) -> None:
    if size > MAX_CONVERTED_BYTES:
        raise InputError(
            f"Spark cannot read it as it is, and it unpacks to more than the {MAX_CONVERTED_BYTES:,} bytes that are "
            "converted here. Store it as Parquet or as UTF-8 text"
        )

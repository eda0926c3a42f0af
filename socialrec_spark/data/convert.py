"""What Spark cannot read (archives, MATLAB files, other encodings) is rewritten on the driver, within a size limit."""

import fnmatch
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath

from socialrec_spark.data.files import Storage
from socialrec_spark.errors import InputError

MAX_CONVERTED_BYTES = 2 * 2**30

type Converter = Callable[[Path], Iterator[Path]]


def convert(storage: Storage, path: str, scratch: str, converter: Converter) -> list[str]:
    """Run `converter` on a local copy of `path`, and put the files that it writes under `scratch`."""
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, "original")
        storage.download(path, local, MAX_CONVERTED_BYTES + 1)
        _check_size(local.stat().st_size)
        try:
            return [storage.upload(made, scratch) for made in converter(local)]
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

"""How kernels are compiled."""

import tempfile
import zlib
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import numba

# numba's cache watches only a kernel's own file, and would miss a change in a helper that it calls.
_SOURCES = sorted(path.read_bytes() for path in files(__package__).iterdir() if path.name.endswith(".py"))
_EDITION = zlib.crc32(b"".join(_SOURCES))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and keep the machine code where there is a folder to keep it in."""
    function.__qualname__ += f"_{_EDITION:x}"
    try:
        compiled = numba.njit(function, cache=True, error_model="numpy")
        # For code in a zip, numba settles on a folder without trying it.
        folder = Path(str(compiled.stats.cache_path))
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return cast(Function, compiled)
    except RuntimeError, OSError:  # no writable cache folder
        return cast(Function, numba.njit(function, error_model="numpy"))


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, numba.extending.register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function))

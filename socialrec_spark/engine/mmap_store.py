"""On a single machine, large arrays pass between processes as mapped files, and Spark carries only their names.

That spares the copies into and out of the JVM, and its heap. On a cluster `folder` is None, and values go as they are.
"""

import mmap
import pickle
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LEAST_BYTES = 1 << 18
_ALIGNMENT = 64


@dataclass(frozen=True)
class MappedValue:
    path: Path
    skeleton: bytes
    spans: list[tuple[int, int]]


def to_mmap(value: Any, folder: Path | None) -> Any:
    if folder is None:
        return value
    buffers: list[pickle.PickleBuffer] = []
    skeleton = pickle.dumps(value, 5, buffer_callback=buffers.append)
    if sum(buffer.raw().nbytes for buffer in buffers) < _LEAST_BYTES:
        return value
    folder.mkdir(parents=True, exist_ok=True)
    mapped = MappedValue(folder / uuid.uuid4().hex, skeleton, [])
    with mapped.path.open("wb") as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            mapped.spans.append((start, start + file.write(buffer.raw())))
    return mapped


def from_mmap(value: Any, last_use: bool = False) -> Any:
    if not isinstance(value, MappedValue):
        return value
    with value.path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    if last_use:
        value.path.unlink()
    return pickle.loads(value.skeleton, buffers=[memory[start:end] for start, end in value.spans])

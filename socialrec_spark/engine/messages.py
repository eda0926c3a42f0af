"""Python values as the records of an RDD of bytes.

Spark and its sockets handle a large record several times as slowly as the same bytes in small ones. So a value is
pickled with its arrays out of band, and cut into records that each say where they belong.
"""

import pickle
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from socialrec_spark.engine import spill

# With its headers, a record is just under a quarter of the smallest region of the JVM's heap. Records then fill regions
# with no gaps, which Spark would not count, and stay below half of one, from which on an object takes a whole region.
_RECORD_BYTES = (1 << 18) - 256
_LEAST_OUT_OF_BAND = _LEAST_SPILLED = 1 << 16
_ALIGNMENT = 64
_HEADER = struct.Struct("<5q")  # topic, sender, the message's length, where its pickle starts, this record's offset


def encode(topic: int, sender: int, value: Any) -> Iterator[bytes]:
    """A receiver may get only one message for each `topic` and `sender`."""
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _LEAST_OUT_OF_BAND:
            buffers.append(buffer.raw())
        return buffer.raw().nbytes < _LEAST_OUT_OF_BAND

    skeleton = pickle.dumps(value, 5, buffer_callback=stays_in_band)
    spans, end = [], 0
    for buffer in buffers:
        spans.append((end, end + len(buffer)))
        end += len(buffer) + -len(buffer) % _ALIGNMENT
    description = memoryview(pickle.dumps((skeleton, spans), 5))
    for start, part in zip([*(start for start, _ in spans), end], [*buffers, description], strict=True):
        for at in range(0, len(part), _RECORD_BYTES):
            yield _HEADER.pack(topic, sender, end + len(description), end, start + at) + part[at : at + _RECORD_BYTES]


def decode(records: Iterable[bytes], may_spill: bool = False) -> Iterator[tuple[int, Any]]:
    """Each message's topic and value, in the order of topics and senders. The records may come in any order."""
    messages: dict[tuple[int, int], tuple[memoryview, int]] = {}
    held = 0
    for record in records:
        topic, sender, length, described_at, offset = _HEADER.unpack_from(record)
        if (topic, sender) not in messages:
            held += length
            spills = may_spill and held > spill.IN_MEMORY_BYTES and length >= _LEAST_SPILLED
            room = spill.on_disk((length,), np.uint8) if spills else np.empty(length, np.uint8)
            messages[topic, sender] = room.data, described_at
        payload = memoryview(record)[_HEADER.size :]
        messages[topic, sender][0][offset : offset + len(payload)] = payload
    for key in sorted(messages):
        message, described_at = messages.pop(key)
        skeleton, spans = pickle.loads(message[described_at:])
        yield key[0], pickle.loads(skeleton, buffers=[message[start:end] for start, end in spans])

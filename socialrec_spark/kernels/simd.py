"""Float32 vectors that live in SIMD registers.

numba does not vectorise loops as short as a factor vector, and keeps their sums in memory. Here the
width is part of the type, so a kernel is compiled once per width. Rows are padded to whole lanes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its type hints keep the typing context, which callers do not pass

LANE = 8
_CACHE_LINE_BYTES = 64
_LANE_TYPE = ir.VectorType(ir.FloatType(), LANE)
_FAST = ("fast",)


def lanes_for(width: int) -> tuple[int, ...]:
    """The argument by whose length a kernel knows its vectors' width at compile time."""
    return (0,) * -(-width // LANE)


def padded(rows: np.ndarray) -> np.ndarray:
    """A copy of `rows`, widened with zeros to whole lanes, that starts on a cache line.

    NumPy's own arrays need not. A row would then end in one more line, which `prefetch` does not ask for.
    """
    width = LANE * len(lanes_for(rows.shape[1]))
    room = np.zeros(len(rows) * width + _CACHE_LINE_BYTES, np.float32)
    first = -room.ctypes.data % _CACHE_LINE_BYTES // room.itemsize
    wide = room[first : first + len(rows) * width].reshape(len(rows), width)
    wide[:, : rows.shape[1]] = rows
    return wide


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(_LANE_TYPE, vector.lanes))


def _build(builder: Any, count: int, lane: Callable[[int], Any]) -> Any:
    return cgutils.pack_array(builder, [lane(k) for k in range(count)])


def _address(context: Any, builder: Any, signature: Any, args: Any, lane: int) -> Any:
    """Where a lane starts, for a call whose first two arguments are a matrix and a row number."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.mul(row, builder.extract_value(matrix.shape, 1))
    offset = builder.add(start, context.get_constant(types.intp, lane * LANE))
    return builder.bitcast(builder.gep(matrix.data, [offset]), _LANE_TYPE.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _build(
            builder, len(lanes), lambda k: builder.load(_address(context, builder, signature, args, k), align=4)
        )

    return Vector(len(lanes))(matrix, row, lanes), code


@intrinsic
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for k in range(vector.lanes):
            builder.store(builder.extract_value(args[2], k), _address(context, builder, signature, args, k), align=4)

    return types.void(matrix, row, vector), code


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Start fetching a row that will soon be loaded."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_LANE_TYPE.as_pointer(), *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read_keep_data = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        for k in sorted({*range(0, len(lanes), 2), len(lanes) - 1}):  # two lanes fill a cache line
            builder.call(fetch, [_address(context, builder, signature, args, k), *read_keep_data])

    return types.void(matrix, row, lanes), code


@intrinsic
def times(_: Any, left: Any, right: Any) -> Any:
    """Element by element. `left` may be a number."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(left, Vector):
            factors = cgutils.unpack_tuple(builder, args[0])
        else:
            number = context.cast(builder, args[0], left, types.float32)
            first = builder.insert_element(_LANE_TYPE(None), number, cgutils.int32_t(0))
            factors = [builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANE)(None))] * right.lanes
        lanes = cgutils.unpack_tuple(builder, args[1])
        return _build(builder, right.lanes, lambda k: builder.fmul(factors[k], lanes[k], flags=_FAST))

    return right(left, right), code


@intrinsic
def plus(_: Any, left: Any, right: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (cgutils.unpack_tuple(builder, vector) for vector in args)
        return _build(builder, left.lanes, lambda k: builder.fadd(first[k], second[k], flags=_FAST))

    return left(left, right), code


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = reduce(lambda a, b: builder.fadd(a, b, flags=_FAST), cgutils.unpack_tuple(builder, args[0]))
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LANE_TYPE])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANE}f32")
        return builder.call(add_up, [ir.FloatType()(0.0), lane], fastmath=_FAST)

    return types.float32(vector), code

"""Machine operations that numba does not reach by itself. They take C-contiguous arrays and flat offsets."""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fregata_py.core.jit import intrinsic

LANES, DOUBLE_LANES = 8, 4
_VECTOR, _DOUBLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.DoubleType(), DOUBLE_LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _lanes(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    vector = _VECTOR if kind.dtype == types.float32 else _DOUBLES
    return builder.bitcast(_address(context, builder, kind, array, offset), vector.as_pointer())


def _across(builder: Any, total: Any) -> Any:
    lanes = (builder.extract_element(builder.load(total), ir.IntType(32)(lane)) for lane in range(LANES))
    return reduce(builder.fadd, (builder.fpext(each, ir.DoubleType()) for each in lanes))


@intrinsic
def add_scaled(typing: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """`target.flat[at:at + 8] += factor * source.flat[start:start + 8]` in float32, or 4 places in float64.

    The multiply and the add are not fused, so every processor rounds alike.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, by = _lanes(context, builder, target, args[0], args[1]), _lanes(context, builder, source, args[3], args[4])
        vector = _VECTOR if target.dtype == types.float32 else _DOUBLES
        spread = ir.Constant(vector, ir.Undefined)
        for lane in range(vector.count):
            spread = builder.insert_element(spread, args[2], ir.IntType(32)(lane))
        product = builder.fmul(spread, builder.load(by, align=4))
        builder.store(builder.fadd(builder.load(to, align=4), product), to, align=4)

    return types.void(target, types.int64, target.dtype, source, types.int64), emit


@intrinsic
def divide_by_roots(typing: Any, values: Any, squared_gradients: Any, count: Any) -> Any:
    """Overwrite `count` squared gradients g with `values / sqrt(1 + g)`, and give their dot product with the values.

    The 8 places after `count` are overwritten in both. The sum is taken in one order on every processor.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, total = ir.IntType(64), cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, [0.0] * LANES))
        root = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_VECTOR, [_VECTOR]), "llvm.sqrt.v8f32")
        for lane in range(LANES):
            for kind, array in zip((values, squared_gradients), args, strict=False):
                builder.store(
                    ir.FloatType()(0), _address(context, builder, kind, array, builder.add(args[2], whole(lane)))
                )
        with cgutils.for_range_slice(builder, whole(0), args[2], whole(LANES)) as (at, _):
            x, out = (
                builder.load(_lanes(context, builder, values, args[0], at), align=4),
                _lanes(context, builder, squared_gradients, args[1], at),
            )
            sums = builder.fadd(builder.load(out, align=4), ir.Constant(_VECTOR, [1.0] * LANES))
            directions = builder.fdiv(x, builder.call(root, [sums]))
            builder.store(directions, out, align=4)
            builder.store(builder.fadd(builder.load(total), builder.fmul(directions, x)), total)
        return _across(builder, total)

    return types.float64(values, squared_gradients, types.int64), emit


@intrinsic
def dot(typing: Any, left: Any, right: Any, count: Any) -> Any:
    """Of the first `count` places, rounded up to a multiple of 8."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, total = ir.IntType(64), cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, [0.0] * LANES))
        with cgutils.for_range_slice(builder, whole(0), args[2], whole(LANES)) as (at, _):
            pairs = zip((left, right), args, strict=False)
            x, y = (builder.load(_lanes(context, builder, kind, array, at), align=4) for kind, array in pairs)
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y)), total)
        return builder.fptrunc(_across(builder, total), ir.FloatType())

    return types.float32(left, right, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching `array.flat[at]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, array, args[0], args[1]), byte)
        builder.call(call, [address, word(0), word(3), word(1)])  # To read, to keep, as data.

    return types.void(array, types.int64), emit

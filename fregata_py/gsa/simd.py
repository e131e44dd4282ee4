"""Two machine operations that numba does not reach by itself. Both take C-contiguous arrays and flat offsets."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fregata_py._jit import intrinsic

LANES = 4


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic
def add_scaled(typing: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """`target.flat[at:at + 4] += factor * source.flat[start:start + 4]`, in float32.

    The multiply and the add are not fused, so every processor rounds alike.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        to = builder.bitcast(_address(context, builder, target, args[0], args[1]), vector.as_pointer())
        by = builder.bitcast(_address(context, builder, source, args[3], args[4]), vector.as_pointer())
        spread = ir.Constant(vector, ir.Undefined)
        for lane in range(LANES):
            spread = builder.insert_element(spread, args[2], ir.IntType(32)(lane))
        product = builder.fmul(spread, builder.load(by, align=4))
        builder.store(builder.fadd(builder.load(to, align=4), product), to, align=4)

    return types.void(target, types.int64, types.float32, source, types.int64), emit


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

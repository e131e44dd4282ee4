"""Machine operations that numba does not reach by itself. They take C-contiguous arrays and flat offsets."""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fregata_py.core.jit import intrinsic

LANES, DOUBLE_LANES = 8, 4
_HELD = 4  # Vectors.
_VECTOR, _DOUBLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.DoubleType(), DOUBLE_LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _lanes(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    vector = _VECTOR if kind.dtype == types.float32 else _DOUBLES
    return builder.bitcast(_address(context, builder, kind, array, offset), vector.as_pointer())


def _across(builder: Any, total: Any) -> Any:
    lanes = (builder.extract_element(builder.load(total), ir.IntType(32)(lane)) for lane in range(LANES))
    return reduce(builder.fadd, (builder.fpext(each, ir.DoubleType()) for each in lanes))


def _spread(builder: Any, value: Any, vector: Any = _VECTOR) -> Any:
    """A vector with the value in every lane."""
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None))


def _in_registers(context: Any, builder: Any, kinds: Any, args: Any, gathers: bool) -> None:
    """The code of `gather` and `scatter`. It takes the row in groups of vectors that stay in registers."""
    whole, (row_kind, _, table_kind, _, slots_kind, values_kind) = ir.IntType(64), kinds[:6]
    row, at, table, lanes, slots, values, first, last, squared = args
    vector = _VECTOR if table_kind.dtype == types.float32 else _DOUBLES
    has_values = builder.icmp_signed("!=", context.make_array(values_kind)(context, builder, values).nitems, whole(0))
    one = cgutils.alloca_once_value(builder, context.get_constant(values_kind.dtype, 1))

    def group(lane: Any, count: int) -> None:
        offsets = [builder.add(lane, whole(each * vector.count)) for each in range(count)]
        places = [_lanes(context, builder, row_kind, row, builder.add(at, each)) for each in offsets]
        held = [cgutils.alloca_once_value(builder, builder.load(each, align=4)) for each in places]
        with cgutils.for_range_slice(builder, first, last, whole(1)) as (entry, _):
            slot = builder.zext(builder.load(_address(context, builder, slots_kind, slots, entry)), whole)
            value = builder.load(
                builder.select(has_values, _address(context, builder, values_kind, values, entry), one)
            )
            value = context.cast(builder, value, values_kind.dtype, table_kind.dtype)
            value = builder.select(squared, builder.fmul(value, value), value)
            spread = _spread(builder, value, vector)
            for own, offset in zip(held, offsets, strict=True):
                theirs = _lanes(context, builder, table_kind, table, builder.add(builder.mul(slot, lanes), offset))
                to, by = (own, theirs) if gathers else (theirs, own)
                product = builder.fmul(spread, builder.load(by, align=4))
                builder.store(builder.fadd(builder.load(to, align=4), product), to, align=4)
        for place, own in zip(places, held, strict=True) if gathers else ():
            builder.store(builder.load(own), place, align=4)

    with cgutils.for_range_slice(builder, whole(0), lanes, whole(_HELD * vector.count)) as (lane, _):
        left = builder.sdiv(builder.sub(lanes, lane), whole(vector.count))
        for count in range(1, _HELD + 1):
            with builder.if_then(builder.icmp_signed("==" if count < _HELD else ">=", left, whole(count))):
                group(lane, count)


def _of_entries(gathers: bool, row: Any, table: Any, slots: Any, values: Any) -> Any:
    kinds = row, types.int64, table, types.int64, slots, values, types.int64, types.int64, types.boolean
    return types.void(*kinds), lambda context, builder, _, args: _in_registers(context, builder, kinds, args, gathers)


@intrinsic
def gather(
    typing: Any, row: Any, at: Any, table: Any, lanes: Any, slots: Any, values: Any, first: Any, last: Any, squared: Any
) -> Any:
    """For each entry e in `range(first, last)`: `row.flat[at:at + lanes] += values[e] * table[slots[e]]`.

    `lanes` is the table's width, a multiple of 8 in float32 and of 4 in float64. `slots` are uint32. With no `values`
    all are 1, and with `squared` their squares are taken. Nothing is fused, so every processor rounds alike.
    """
    return _of_entries(True, row, table, slots, values)


@intrinsic
def scatter(
    typing: Any, row: Any, at: Any, table: Any, lanes: Any, slots: Any, values: Any, first: Any, last: Any, squared: Any
) -> Any:
    """As `gather`, the other way: `table[slots[e]] += values[e] * row.flat[at:at + lanes]`."""
    return _of_entries(False, row, table, slots, values)


@intrinsic
def blend(typing: Any, into: Any, at: Any, kept: Any, other: Any, other_at: Any, added: Any, count: Any) -> Any:
    """`into.flat[at:at + count] = kept * itself + added * other.flat[other_at:other_at + count]`, in float32.

    `count` is a multiple of 8.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        whole = ir.IntType(64)
        with cgutils.for_range_slice(builder, whole(0), args[6], whole(LANES)) as (lane, _):
            target = _lanes(context, builder, into, args[0], builder.add(args[1], lane))
            source = _lanes(context, builder, other, args[3], builder.add(args[4], lane))
            old = builder.fmul(_spread(builder, args[2]), builder.load(target, align=4))
            new = builder.fmul(_spread(builder, args[5]), builder.load(source, align=4))
            builder.store(builder.fadd(old, new), target, align=4)

    return types.void(into, types.int64, types.float32, other, types.int64, types.float32, types.int64), emit


@intrinsic
def short_dot(typing: Any, left: Any, at: Any, right: Any, right_at: Any, count: Any) -> Any:
    """Of `count` places from `at` and from `right_at`, all in float32. `count` is a multiple of 8."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.IntType(64)
        total = cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, [0.0] * LANES))
        with cgutils.for_range_slice(builder, whole(0), args[4], whole(LANES)) as (lane, _):
            x = builder.load(_lanes(context, builder, left, args[0], builder.add(args[1], lane)), align=4)
            y = builder.load(_lanes(context, builder, right, args[2], builder.add(args[3], lane)), align=4)
            builder.store(builder.fadd(builder.load(total), builder.fmul(x, y)), total)
        sums = builder.load(total)
        for distance in 4, 2, 1:
            partners = ir.Constant(ir.VectorType(ir.IntType(32), LANES), [each ^ distance for each in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(left, types.int64, right, types.int64, types.int64), emit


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
def double_dot(typing: Any, left: Any, at: Any, right: Any, count: Any) -> Any:
    """Of `count` places of `left.flat[at:]`, in either float, and of `right`. The sum is taken in one order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, step, item = ir.IntType(64), _HELD * DOUBLE_LANES, context.get_value_type(left.dtype)

        def summed(first: Any, last: Any, lanes: int) -> Any:
            narrow, wide = ir.VectorType(item, lanes), ir.VectorType(ir.DoubleType(), lanes)
            total = cgutils.alloca_once_value(builder, ir.Constant(wide, [0.0] * lanes))
            with cgutils.for_range_slice(builder, first, last, whole(lanes)) as (place, _):
                x = _address(context, builder, left, args[0], builder.add(args[1], place))
                y = _address(context, builder, right, args[2], place)
                x = builder.fpext(builder.load(builder.bitcast(x, narrow.as_pointer()), align=4), wide)
                product = builder.fmul(x, builder.load(builder.bitcast(y, wide.as_pointer()), align=4))
                builder.store(builder.fadd(builder.load(total), product), total)
            found = builder.load(total)
            return reduce(builder.fadd, (builder.extract_element(found, ir.IntType(32)(each)) for each in range(lanes)))

        middle = builder.and_(args[3], whole(-step))
        return builder.fadd(summed(whole(0), middle, step), summed(middle, args[3], 1))

    return types.float64(left, types.int64, right, types.int64), emit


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


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The number of an int64's trailing zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), emit

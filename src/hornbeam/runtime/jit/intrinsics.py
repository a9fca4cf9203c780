"""Scalar, atomic and memory intrinsics that Numba does not expose. LLVM supports all of them on every target.

Each definition emits LLVM IR. Kernels call it without the leading `context` and `builder` parameters.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hornbeam.runtime.jit.buffers import emit_item_pointer

_I1 = ir.IntType(1)
_I8 = ir.IntType(8)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_F64 = ir.DoubleType()
_ANY_BUFFER = None  # in a signature: the buffer type that the caller passes


def _define_intrinsic(return_type: Any, *parameter_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit(context, builder, *arguments)` into an intrinsic of up to four arguments."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def declare(typing: Any, first: Any, second: Any = None, third: Any = None, fourth: Any = None) -> Any:
            argument_types = (first, second, third, fourth)
            declared = [expected or actual for expected, actual in zip(parameter_types, argument_types, strict=False)]
            omitted = [types.Omitted(None)] * (len(argument_types) - len(declared))

            def lower_call(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
                return emit(context, builder, *arguments[: len(declared)])

            return return_type(*declared, *omitted), lower_call

        declare.__name__, declare.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(declare)

    return decorate


@_define_intrinsic(types.int64, types.float64)
def float_to_bits(context: Any, builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _I64)


@_define_intrinsic(types.float64, types.int64)
def bits_to_float(context: Any, builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, _F64)


@_define_intrinsic(types.int64, types.float64)
def float32_to_bits(context: Any, builder: Any, value: Any) -> Any:
    """Round `value` to float32 and return its bit pattern, sign-extended to int64."""
    return builder.sext(builder.bitcast(builder.fptrunc(value, ir.FloatType()), _I32), _I64)


@_define_intrinsic(types.float64, types.float64)
def round_to_float32(context: Any, builder: Any, value: Any) -> Any:
    return builder.fpext(builder.fptrunc(value, ir.FloatType()), _F64)


@_define_intrinsic(types.int64, types.int64, types.int64)
def shift_right_logical(context: Any, builder: Any, word: Any, bit_count: Any) -> Any:
    """Shift `word` right with zero fill. The `>>` operator extends the sign instead."""
    return builder.lshr(word, bit_count)


@_define_intrinsic(types.int64, types.int64)
def count_trailing_zeros(context: Any, builder: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of `word`, or 64 if `word` is 0."""
    return builder.cttz(word, _I1(0))


@_define_intrinsic(types.int64, types.int64)
def count_set_bits(context: Any, builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_define_intrinsic(types.int64, types.boolean, types.int64, types.int64)
def select(context: Any, builder: Any, condition: Any, when_true: Any, when_false: Any) -> Any:
    """Select an integer with a conditional move, for a `condition` that a branch would often mispredict."""
    result = builder.select(condition, when_true, when_false)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


@_define_intrinsic(types.int64, _ANY_BUFFER, types.int64)
def fetch_and_add(context: Any, builder: Any, counter: Any, amount: Any) -> Any:
    """Add `amount` to `counter[0]` atomically, with acquire-release ordering, and return the previous value."""
    return builder.atomic_rmw("add", emit_item_pointer(context, builder, counter, _I64(0)), amount, "acq_rel")


@_define_intrinsic(types.int64, _ANY_BUFFER)
def load_acquire(context: Any, builder: Any, counter: Any) -> Any:
    """Load `counter[0]` atomically. Writes that other threads made before their `fetch_and_add` become visible."""
    return builder.load_atomic(emit_item_pointer(context, builder, counter, _I64(0)), "acquire", 8)


@_define_intrinsic(types.none, types.int64)
def call_function_pointer(context: Any, builder: Any, address: Any) -> Any:
    """Call the C function `void f(void)` at `address`."""
    builder.call(builder.inttoptr(address, ir.FunctionType(ir.VoidType(), []).as_pointer()), [])
    return context.get_dummy_value()


@_define_intrinsic(types.boolean, _ANY_BUFFER)
def is_flag_set(context: Any, builder: Any, flag: Any) -> Any:
    """Return whether the byte `flag[0]` is nonzero. The load is atomic, because another thread may set it."""
    value = builder.load_atomic(emit_item_pointer(context, builder, flag, _I64(0)), "monotonic", 1)
    return builder.icmp_unsigned("!=", value, _I8(0))


def _emit_add_pair(context: Any, builder: Any, target: Any, index: Any, first: Any, second: Any) -> Any:
    """Add `first` to `target[index]` and `second` to `target[index + 1]` in one vector operation."""
    pair_type = ir.VectorType(first.type, 2)
    add = builder.fadd if first.type == _F64 else builder.add
    pointer = builder.bitcast(emit_item_pointer(context, builder, target, index, span=2), pair_type.as_pointer())
    addends = builder.insert_element(builder.insert_element(pair_type(None), first, _I32(0)), second, _I32(1))
    builder.store(add(builder.load(pointer, align=8), addends), pointer, align=8)
    return context.get_dummy_value()


add_float_pair = _define_intrinsic(types.none, _ANY_BUFFER, types.int64, types.float64, types.float64)(_emit_add_pair)
add_int_pair = _define_intrinsic(types.none, _ANY_BUFFER, types.int64, types.int64, types.int64)(_emit_add_pair)


@_define_intrinsic(types.none, _ANY_BUFFER, types.int64, _ANY_BUFFER, types.int64)
def copy_pair(context: Any, builder: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Any:
    """Copy two adjacent float64 items in one vector operation."""
    pair = ir.VectorType(_F64, 2).as_pointer()
    floats = builder.load(
        builder.bitcast(emit_item_pointer(context, builder, source, source_index, span=2), pair), align=8
    )
    builder.store(
        floats, builder.bitcast(emit_item_pointer(context, builder, target, target_index, span=2), pair), align=8
    )
    return context.get_dummy_value()


def _unpack_buffer(context: Any, builder: Any, buffer: Any) -> tuple[Any, Any, int]:
    """Return the data pointer, the item count and the item size in bytes of `buffer`."""
    data = builder.extract_value(buffer, 0)
    return data, builder.extract_value(buffer, 1), context.get_abi_sizeof(data.type.pointee)


@_define_intrinsic(types.none, _ANY_BUFFER, _ANY_BUFFER)
def copy_buffer(context: Any, builder: Any, source: Any, target: Any) -> Any:
    """Copy all of `source` to the start of `target`. The buffers may overlap."""
    data, item_count, item_size = _unpack_buffer(context, builder, source)
    cgutils.raw_memmove(
        builder, emit_item_pointer(context, builder, target, _I64(0), span=item_count), data, item_count, item_size
    )
    return context.get_dummy_value()


@_define_intrinsic(types.none, _ANY_BUFFER)
def fill_with_zeros(context: Any, builder: Any, buffer: Any) -> Any:
    data, item_count, item_size = _unpack_buffer(context, builder, buffer)
    cgutils.memset(builder, data, builder.mul(item_count, _I64(item_size)), 0)
    return context.get_dummy_value()


def _emit_prefetch(context: Any, builder: Any, pointer: Any) -> Any:
    """Emit a data prefetch for reading, with the highest temporal locality."""
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)])
    return context.get_dummy_value()


@_define_intrinsic(types.none, _ANY_BUFFER, types.int64)
def prefetch(context: Any, builder: Any, buffer: Any, index: Any) -> Any:
    """Prefetch `buffer[index]` into the CPU cache. `index` may be out of bounds."""
    return _emit_prefetch(context, builder, builder.gep(builder.extract_value(buffer, 0), [index]))


@_define_intrinsic(types.none, types.int64)
def prefetch_address(context: Any, builder: Any, address: Any) -> Any:
    return _emit_prefetch(context, builder, builder.inttoptr(address, cgutils.voidptr_t))


@_define_intrinsic(types.int64, types.int64)
def read_word(context: Any, builder: Any, address: Any) -> Any:
    """Read the 64-bit integer at `address`, which may be unaligned."""
    return builder.load(builder.inttoptr(address, _I64.as_pointer()), align=1)


def _define_reader(stored_type: Any, conversion: str | None) -> Any:
    """Return an intrinsic that reads a `stored_type` at an address and converts it to float64 with `conversion`."""

    def read_value(context: Any, builder: Any, address: Any) -> Any:
        value = builder.load(builder.inttoptr(address, stored_type.as_pointer()), align=1)
        return getattr(builder, conversion)(value, _F64) if conversion else value

    return _define_intrinsic(types.float64, types.int64)(read_value)


read_float64 = _define_reader(_F64, None)
read_float32 = _define_reader(ir.FloatType(), "fpext")
read_int64 = _define_reader(_I64, "sitofp")
read_int32 = _define_reader(_I32, "sitofp")

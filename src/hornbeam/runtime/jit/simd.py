"""Portable 512-bit SIMD vectors: eight float64, eight int64 or 64 uint8 lanes. LLVM lowers them for any processor.

Arithmetic and comparisons are element-wise, and a scalar operand is broadcast to all lanes. Integer comparisons,
division and right shifts are unsigned. Kernels call the intrinsics without the leading `typing` parameter.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, registry, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

from hornbeam.runtime.jit.buffers import emit_item_pointer
from hornbeam.runtime.jit.structs import get_data_address

LANES = 8
BYTE_LANES = 64
Lanes = Any  # the annotation of a SIMD vector
EVEN_LANES, ODD_LANES = 0x02468ACE, 0x13579BDF  # patterns for `shuffle`
# Only AVX-512 has an instruction for `compress_copy`. Elsewhere a scalar loop is faster than LLVM's emulation.
HAS_NATIVE_COMPRESS = "+avx512f" in registry.cpu_target.target_context.codegen().magic_tuple()[2]
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_LLVM_TYPES = {
    types.float64: ir.DoubleType(),
    types.int64: _I64,
    types.uint8: ir.IntType(8),
    types.boolean: ir.IntType(1),
}


class LanesType(types.Type):
    """Numba type of a vector of `count` lanes of `item_type`. A vector of booleans is a mask."""

    def __init__(self, item_type: Any, count: int) -> None:
        self.item_type = item_type
        self.count = count
        self.llvm_type = ir.VectorType(_LLVM_TYPES[item_type], count)
        super().__init__(f"Lanes[{item_type}, {count}]")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    """Data model that represents a `LanesType` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: LanesType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


_FLOAT_VECTOR = LanesType(types.float64, LANES)
_BYTE_VECTOR = LanesType(types.uint8, BYTE_LANES)
_INT_VECTOR = LanesType(types.int64, LANES)


def allocate_aligned_zeros(count: int, dtype: Any = np.float64) -> NDArray:
    """Return an array of `count` zeros that is aligned to a 64-byte cache line."""
    zeros = np.zeros(count + BYTE_LANES, dtype)
    return zeros[-get_data_address(zeros) % BYTE_LANES // zeros.itemsize :][:count]


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(indices))(list(indices)))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: LanesType) -> Any:
    """Cast a scalar `value` and broadcast it to `vector_type`. A vector is returned unchanged."""
    if isinstance(value_type, LanesType):
        return value
    vector = builder.insert_element(
        vector_type.llvm_type(None), context.cast(builder, value, value_type, vector_type.item_type), _I32(0)
    )
    return _emit_shuffle(builder, vector, vector, [0] * vector_type.count)


def _find_vector_type(argument_types: Any) -> Any:
    """Return the first `LanesType` in `argument_types`, or None."""
    return next((argument for argument in argument_types if isinstance(argument, LanesType)), None)


def _register_operator(operation: Any, float_opcode: str, int_opcode: str) -> None:
    """Overload the binary `operation` for vectors. An opcode is an `IRBuilder` method name or a comparison symbol."""
    is_comparison = not int_opcode.rstrip("_").isalpha()

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            vector_type = _find_vector_type(arguments)
            return vector_type and signature(
                LanesType(types.boolean, vector_type.count) if is_comparison else vector_type, *arguments
            )

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        vector_type = _find_vector_type(call.args)
        operands = [
            _emit_broadcast(context, builder, *operand, vector_type)
            for operand in zip(arguments, call.args, strict=True)
        ]
        if is_comparison:
            return (builder.fcmp_ordered if vector_type == _FLOAT_VECTOR else builder.icmp_unsigned)(
                int_opcode, *operands
            )
        return getattr(builder, float_opcode if vector_type == _FLOAT_VECTOR else int_opcode)(*operands)

    for operand_types in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(operation, *operand_types)(emit)


for _name, _float_opcode, _int_opcode in [
    *(("add", "fadd", "add"), ("sub", "fsub", "sub"), ("mul", "fmul", "mul"), ("truediv", "fdiv", "udiv")),
    *(("and", "", "and_"), ("or", "", "or_"), ("lshift", "", "shl"), ("rshift", "", "lshr")),
]:
    _register_operator(getattr(operator, f"__{_name}__"), _float_opcode, _int_opcode)
    _register_operator(getattr(operator, f"__i{_name}__"), _float_opcode, _int_opcode)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _register_operator(getattr(operator, _name), _symbol, _symbol)


def _emit_vector_pointer(context: Any, builder: Any, buffer: Any, index: Any, llvm_type: Any) -> Any:
    return builder.bitcast(
        emit_item_pointer(context, builder, buffer, index, span=llvm_type.count), llvm_type.as_pointer()
    )


def _get_vector_type(item_type: Any) -> LanesType:
    return {types.float64: _FLOAT_VECTOR, types.int64: _INT_VECTOR, types.uint8: _BYTE_VECTOR}[item_type]


@intrinsic
def broadcast(typing: Any, value: Any) -> Any:
    """Return `value` in every lane: a float vector for a float, and a byte vector for an integer."""
    vector_type = _FLOAT_VECTOR if value == types.float64 else _BYTE_VECTOR
    return vector_type(value), lambda context, builder, call, arguments: _emit_broadcast(
        context, builder, arguments[0], value, vector_type
    )


@intrinsic
def load(typing: Any, buffer: Any, index: Any) -> Any:
    """Load one vector from a float64, int64 or uint8 `buffer`, starting at `index`. It may be unaligned."""
    vector_type = _get_vector_type(buffer.item_type)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.load(
            _emit_vector_pointer(context, builder, arguments[0], arguments[1], vector_type.llvm_type), align=1
        )

    return vector_type(buffer, types.int64), emit


@intrinsic
def store(typing: Any, buffer: Any, index: Any, lanes: Any) -> Any:
    """Store `lanes` in `buffer`, starting at `index`. It may be unaligned."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], _emit_vector_pointer(context, builder, arguments[0], arguments[1], lanes.llvm_type), align=1
        )
        return context.get_dummy_value()

    return types.none(buffer, types.int64, lanes), emit


@intrinsic
def load_repeated(typing: Any, buffer: Any, index: Any) -> Any:
    """Load the eight bytes at `index` and repeat them eight times to fill a byte vector."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(
            context, builder, arguments[0], arguments[1], ir.VectorType(ir.IntType(8), LANES)
        )
        llvm_type = ir.VectorType(_I64, BYTE_LANES // LANES)
        word = builder.insert_element(llvm_type(None), builder.bitcast(builder.load(pointer, align=1), _I64), _I32(0))
        return builder.bitcast(_emit_shuffle(builder, word, word, [0] * llvm_type.count), _BYTE_VECTOR.llvm_type)

    return _BYTE_VECTOR(buffer, types.int64), emit


@intrinsic
def gather_pairs(typing: Any, buffer: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Load two adjacent floats from each of four indices of `buffer` into one vector."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pair_type = ir.VectorType(ir.DoubleType(), 2)
        pairs = [
            builder.load(_emit_vector_pointer(context, builder, arguments[0], index, pair_type), align=8)
            for index in arguments[1:]
        ]
        low, high = (_emit_shuffle(builder, pairs[start], pairs[start + 1], range(4)) for start in (0, 2))
        return _emit_shuffle(builder, low, high, range(LANES))

    return _FLOAT_VECTOR(buffer, *[types.int64] * 4), emit


def _emit_bounded_access(builder: Any, buffer: Any, index: Any, values: Any = None) -> Any:
    """Emit a load of eight items from `index`, or a store of `values`, that skips the lanes past the end of `buffer`.

    Only the last vector of a buffer is masked, because a masked access is many times slower without AVX-512.
    """
    data = builder.extract_value(buffer, 0)
    llvm_type = ir.VectorType(data.type.pointee, LANES)
    pointer = builder.bitcast(builder.gep(data, [index]), llvm_type.as_pointer())
    remaining = builder.sub(builder.extract_value(buffer, 1), index)
    result = cgutils.alloca_once(builder, llvm_type)
    with builder.if_else(builder.icmp_signed(">=", remaining, _I64(LANES)), likely=True) as (full, partial):
        with full:
            if values is None:
                builder.store(builder.load(pointer, align=1), result)
            else:
                builder.store(values, pointer, align=1)
        with partial:
            access = [pointer, _I32(1), _emit_prefix_mask(builder, remaining)]
            if values is None:
                builder.store(_emit_masked_call(builder, "load", llvm_type, [*access, llvm_type(None)]), result)
            else:
                _emit_masked_call(builder, "store", llvm_type, [values, *access])
    return builder.load(result) if values is None else None


def _emit_prefix_mask(builder: Any, count: Any) -> Any:
    """Return the mask of the first `count` of eight lanes."""
    index_type = _INT_VECTOR.llvm_type
    counts = builder.insert_element(index_type(None), count, _I32(0))
    return builder.icmp_signed("<", index_type(list(range(LANES))), _emit_shuffle(builder, counts, counts, [0] * LANES))


def _emit_masked_call(builder: Any, operation: str, llvm_type: Any, arguments: list[Any]) -> Any:
    result_type = llvm_type if operation == "load" else ir.VoidType()
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function_name = f"llvm.masked.{operation}.v{LANES}{llvm_type.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), arguments)


@intrinsic
def load_floats(typing: Any, buffer: Any, index: Any) -> Any:
    """Load eight uint8, int32, float32 or float64 items as float64. Lanes past the end of `buffer` are zero."""
    conversions = {types.uint8: "uitofp", types.int32: "sitofp", types.float32: "fpext", types.float64: "bitcast"}

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return getattr(builder, conversions[buffer.item_type])(
            _emit_bounded_access(builder, *arguments), _FLOAT_VECTOR.llvm_type
        )

    return _FLOAT_VECTOR(buffer, types.int64), emit


@intrinsic
def store_floats(typing: Any, buffer: Any, index: Any, floats: Any) -> Any:
    """Store `floats` in a float32 `buffer`. Lanes past the end of `buffer` are skipped."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        target, start, lanes = arguments
        _emit_bounded_access(builder, target, start, builder.fptrunc(lanes, ir.VectorType(ir.FloatType(), LANES)))
        return context.get_dummy_value()

    return types.none(buffer, types.int64, floats), emit


@intrinsic
def compress_copy(typing: Any, source: Any, source_index: Any, bitmask: Any, target: Any, target_index: Any) -> Any:
    """Load 64 bytes of `source` and store the items selected by `bitmask` contiguously in `target`.

    It always writes 64 bytes of `target`: the selected items, followed by zeros.
    """

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        item_type = ir.IntType(source.item_type.bitwidth)
        lane_count = 8 * BYTE_LANES // item_type.width
        llvm_type = ir.VectorType(item_type, lane_count)
        mask_type = ir.VectorType(ir.IntType(1), lane_count)
        items = builder.load(_emit_vector_pointer(context, builder, arguments[0], arguments[1], llvm_type), align=1)
        mask = builder.bitcast(builder.trunc(arguments[2], ir.IntType(lane_count)), mask_type)
        function_type = ir.FunctionType(llvm_type, [llvm_type, mask_type, llvm_type])
        suffix = f"v{lane_count}{item_type.intrinsic_name}"
        compress = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.experimental.vector.compress.{suffix}"
        )
        packed = builder.call(compress, [items, mask, llvm_type(None)])
        builder.store(packed, _emit_vector_pointer(context, builder, arguments[3], arguments[4], llvm_type), align=1)
        return context.get_dummy_value()

    return types.none(source, types.int64, types.int64, target, types.int64), emit


def _define_conversion(opcode: str, result_type: LanesType) -> Any:
    """Return an intrinsic that converts a vector to `result_type` with the LLVM cast `opcode`."""

    def convert(typing: Any, lanes: Any) -> Any:
        return result_type(lanes), lambda _, builder, call, arguments: getattr(builder, opcode)(
            *arguments, result_type.llvm_type
        )

    return intrinsic(convert)


ints_to_floats = _define_conversion("sitofp", _FLOAT_VECTOR)
floats_to_bits = _define_conversion("bitcast", _INT_VECTOR)
bits_to_floats = _define_conversion("bitcast", _FLOAT_VECTOR)


@intrinsic
def shuffle(typing: Any, first: Any, second: Any, pattern: Any) -> Any:
    """Select eight of the sixteen lanes of `first` (0 to 7) and `second` (8 to F).

    `pattern` is a compile-time constant with one hexadecimal digit per result lane; the leftmost digit is lane 0.
    """
    if not isinstance(pattern, types.IntegerLiteral):
        return None
    indices = [int(digit, 16) for digit in f"{pattern.literal_value:08x}"]
    return first(first, second, pattern), lambda _, builder, call, arguments: _emit_shuffle(
        builder, arguments[0], arguments[1], indices
    )


@intrinsic
def get_first_lane(typing: Any, lanes: Any) -> Any:
    return lanes.item_type(lanes), lambda _, builder, call, arguments: builder.extract_element(arguments[0], _I32(0))


@intrinsic
def reduce_min_byte(typing: Any, lanes: Any) -> Any:
    """Return the minimum of the 64 lanes of a byte vector."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(8), [_BYTE_VECTOR.llvm_type])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.umin.v{BYTE_LANES}i8"
        )
        return builder.zext(builder.call(function, arguments), _I64)

    return types.int64(_BYTE_VECTOR), emit


@intrinsic
def where(typing: Any, mask: Any, when_true: Any, when_false: Any) -> Any:
    """Select `when_true` or `when_false` per lane of `mask`, like `numpy.where`. Scalars are broadcast."""
    vector_type = _find_vector_type((when_true, when_false)) or (_FLOAT_VECTOR if mask.count == LANES else _BYTE_VECTOR)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        operands = (
            _emit_broadcast(context, builder, arguments[index], call.args[index], vector_type) for index in (1, 2)
        )
        return builder.select(arguments[0], *operands)

    return vector_type(mask, when_true, when_false), emit


@intrinsic
def mask_to_bits(typing: Any, mask: Any) -> Any:
    """Return an integer whose bit `i` is set if lane `i` of `mask` is true."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.count)), _I64)

    return types.int64(mask), emit


@intrinsic
def bits_to_mask(typing: Any, bits: Any) -> Any:
    """Return the eight-lane mask of the low eight `bits`: the inverse of `mask_to_bits`."""
    mask_type = LanesType(types.boolean, LANES)

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.trunc(arguments[0], ir.IntType(LANES)), mask_type.llvm_type)

    return mask_type(types.int64), emit

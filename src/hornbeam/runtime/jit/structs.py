"""Structs of named fields that Python and kernels share by pointer.

A struct is an array of 64-bit words. A scalar or a nested struct's pointer takes one word, and an array takes two: its
data pointer and its size.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

from hornbeam.runtime.jit.buffers import BufferType, emit_item_pointer

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Ints = NDArray[np.int64]
Float32s = NDArray[np.float32]
Floats = NDArray[np.float64]

PADDING_WORDS = 8  # a cache line, which the structs of two threads must not share
_FIELD_TYPES: dict[Any, Any] = {
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    Bytes: BufferType(types.uint8),
    Int32s: BufferType(types.int32),
    Ints: BufferType(types.int64),
    Float32s: BufferType(types.float32),
    Floats: BufferType(types.float64),
}


_read_pointer, _DATA_OFFSET = ctypes.c_ssize_t.from_address, object.__basicsize__


def get_data_address(array: NDArray) -> int:
    """Return the address of the data of `array`, read as NumPy's `PyArray_DATA` does.

    `array.ctypes.data` is slower, which matters in small fits because they call this often.
    """
    return _read_pointer(id(array) + _DATA_OFFSET).value


class StructType(types.Type):
    """Numba type of a pointer to a `Struct`."""

    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields  # field name -> (offset in words, Numba type)
        super().__init__(name)


class Struct:
    """Base class of structs. Subclasses declare their fields by annotation.

    A field is a bool, an int, a float, a C-contiguous array or another struct. Kernels see a field that was never
    assigned as zero or empty.
    """

    word_count: ClassVar[int]
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        fields, offset = {}, 0
        for name, annotation in inspect.get_annotations(cls).items():
            field_type = _FIELD_TYPES.get(annotation) or annotation._numba_type_
            fields[name] = offset, field_type
            setattr(cls, name, _create_field_property(name, offset, field_type))
            offset += 2 if isinstance(field_type, BufferType) else 1
        cls.word_count = offset
        cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__name__}", fields)

    @classmethod
    def get_field_offset(cls, name: str) -> int:
        """Return the offset of the field `name`, in words."""
        return cls._numba_type_.fields[name][0]

    def copy(self) -> Self:
        """Return a shallow copy, which shares the arrays and nested structs."""
        clone = type(self)()
        ctypes.memmove(clone.words, self.words, ctypes.sizeof(self.words))
        clone.referents = self.referents.copy()
        return clone

    def __init__(self, **fields: Any) -> None:
        self.words = (ctypes.c_int64 * (self.word_count + PADDING_WORDS))()
        self.address = ctypes.addressof(self.words)
        self.referents: dict[str, Any] = {}  # keeps alive the objects that `words` points to
        for name, value in fields.items():
            getattr(type(self), name).fset(self, value)


def _create_field_property(name: str, offset: int, field_type: Any) -> property:
    """Return the property through which Python reads and writes the field at word `offset`."""
    if isinstance(field_type, BufferType | StructType):
        dtype = np.dtype(field_type.item_type.name) if isinstance(field_type, BufferType) else None

        def set_reference(struct: Struct, value: Any) -> None:
            struct.referents[name] = value
            if dtype is None:
                struct.words[offset] = value.address
            elif isinstance(value, np.ndarray) and value.dtype == dtype and value.flags.c_contiguous:
                struct.words[offset] = get_data_address(value)
                struct.words[offset + 1] = value.size
            else:
                raise TypeError(f"{name} must be a contiguous {dtype} array")

        return property(lambda struct: struct.referents[name], set_reference)

    if field_type == types.float64:

        def set_float(struct: Struct, value: float) -> None:
            ctypes.c_double.from_buffer(struct.words, 8 * offset).value = value

        return property(lambda struct: ctypes.c_double.from_buffer(struct.words, 8 * offset).value, set_float)

    def set_integer(struct: Struct, value: Any) -> None:
        struct.words[offset] = int(value)

    return property(lambda struct: struct.words[offset], set_integer)


def make_struct_reader[S: Struct](struct_class: type[S]) -> Callable[[Ints, int], S]:
    """Return an intrinsic `(words, offset)` that views `words[offset:]` as a `struct_class`, without copying."""

    @intrinsic
    def read_struct(typing: Any, words: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            pointer = emit_item_pointer(context, builder, arguments[0], arguments[1], span=struct_class.word_count)
            return builder.bitcast(pointer, cgutils.voidptr_t)

        return struct_class._numba_type_(words, types.int64), emit

    return read_struct


register_model(StructType)(models.OpaqueModel)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    """Type inference for `struct.field`."""

    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields[name][1] if name in struct.fields else None


def _emit_field_pointer(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> tuple[Any, Any]:
    """Emit a pointer to the field `name` of the struct `value`, and return it with the field's Numba type."""
    offset, field_type = struct.fields[name]
    word_type = ir.IntType(64)
    pointer = builder.gep(builder.bitcast(value, word_type.as_pointer()), [word_type(offset)], inbounds=True)
    return builder.bitcast(pointer, context.get_data_type(field_type).as_pointer()), field_type


@lower_getattr_generic(StructType)
def _lower_get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    pointer, field_type = _emit_field_pointer(context, builder, struct, value, name)
    return context.unpack_value(builder, field_type, pointer)


@lower_setattr_generic(StructType)
def _lower_set_field(context: Any, builder: Any, call: Any, arguments: Any, name: str) -> None:
    pointer, field_type = _emit_field_pointer(context, builder, call.args[0], arguments[0], name)
    context.pack_value(builder, field_type, context.cast(builder, arguments[1], call.args[1], field_type), pointer)


@unbox(StructType)
def _unbox_struct(struct: StructType, value: Any, unbox_context: Any) -> NativeValue:
    """Convert a Python `Struct` argument to the pointer in its `address` attribute."""
    address = unbox_context.pyapi.object_getattr_string(value, "address")
    pointer = unbox_context.pyapi.long_as_voidptr(address)
    unbox_context.pyapi.decref(address)
    return NativeValue(pointer)

"""The only wrapper around Numba. Kernels are loops over structs and flat buffers, and never allocate."""

from hornbeam.runtime.jit.compiler import helper, inline, kernel
from hornbeam.runtime.jit.structs import Bytes, Float32s, Floats, Int32s, Ints, Struct, make_struct_reader

__all__ = [
    "Bytes",
    "Float32s",
    "Floats",
    "Int32s",
    "Ints",
    "Struct",
    "helper",
    "inline",
    "kernel",
    "make_struct_reader",
]

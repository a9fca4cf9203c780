"""Zero-copy dictionary encoding of strings in the Arrow memory of pandas, Polars or PyArrow.

Those libraries rebuild their hash table on each call, which takes longer than predicting with a tree.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Int32s, Ints, Struct, helper, inline, kernel, make_struct_reader
from hornbeam.runtime.jit.intrinsics import count_trailing_zeros, read_word, select, shift_right_logical

MISSING_STRING_CODE = -1
VIEW_BYTES, MAX_INLINE_VIEW_LENGTH, PAGE_BYTES = 16, 12, 4096
_ITEM_BYTES = {"u": 4, "U": 8, "Z": 8, "vu": VIEW_BYTES}  # the size of one offset or view, by Arrow format string
VALIDITY_BUFFER, ITEM_BUFFER, DATA_BUFFER = range(3)  # indices of an Arrow array's buffers
UINT32_MASK = 0xFFFFFFFF
HASH_MULTIPLIER = 0x1E3779B97F4A7C15
INITIAL_CAPACITY, GROWTH_FACTOR = 1 << 12, 16
LOW_LOAD_CAPACITY = 1 << 10  # up to this capacity the load factor is very low: a collision is a branch misprediction


class _StringEntry(Struct):
    """A hash table entry. It points to the string's bytes, and does not own them."""

    prefix: int  # the first eight bytes
    suffix: int  # the last eight bytes
    length: int  # in bytes
    data_address: int


_get_string_entry = make_struct_reader(_StringEntry)
ENTRY_WORDS = _StringEntry.word_count


class _ArrowChunk(Struct):
    """One Arrow string array, and the output buffer for its codes."""

    buffer_addresses: Ints
    item_bytes: int
    offset: int  # of the first element, in elements
    codes: Ints


class StringEncoder(Struct):
    """A fixed-capacity hash table with linear probing, which assigns codes to strings in insertion order."""

    slots: Int32s  # a code plus 1, or 0 if empty
    entries: Ints  # one _StringEntry per code
    entry_count: int

    @classmethod
    def from_capacity(cls, capacity: int) -> StringEncoder:
        """Return an empty encoder for up to `capacity` unique strings."""
        slots = np.zeros(2 << max(capacity, 8 * min(capacity, LOW_LOAD_CAPACITY)).bit_length(), np.int32)
        return cls(slots=slots, entries=np.empty((capacity, ENTRY_WORDS), np.int64))

    @classmethod
    def from_categories(cls, categories: Sequence[str]) -> StringEncoder:
        """Return an encoder of exactly `categories`. It is full, so it never changes and threads may share it."""
        import nanoarrow

        encoded = [category.encode(errors="surrogatepass") for category in categories]
        buffers = None, np.cumsum([0, *map(len, encoded)]), b"".join(encoded)
        encoder = cls.from_capacity(len(categories))
        encoder.referents["chunks"] = [
            nanoarrow.c_array_from_buffers(nanoarrow.large_binary(), len(categories), buffers)
        ]
        encoder.encode_chunks(encoder.referents["chunks"])
        return encoder

    def encode_chunks(self, chunks: list[Any]) -> NDArray[np.int64] | None:
        """Return the code of each string in the Arrow `chunks`, inserting new strings; None if capacity is exceeded.

        A null or an empty string gets `MISSING_STRING_CODE`.
        """
        codes, start = np.empty(sum(map(len, chunks)), np.int64), 0
        for array in chunks:
            addresses = np.array(array.buffers, np.int64)
            chunk_codes = codes[start : start + len(array)]
            chunk = _ArrowChunk(
                buffer_addresses=addresses,
                item_bytes=_ITEM_BYTES[array.schema.format],
                offset=array.offset,
                codes=chunk_codes,
            )
            if not _encode_chunk(self, chunk):
                return None
            start += len(array)
        return codes


def factorize_strings(chunks: list[Any]) -> tuple[NDArray[np.int64], list[str]]:
    """Return the code of each string in the Arrow `chunks`, and the unique strings in order of first appearance."""
    row_count, capacity = sum(map(len, chunks)), INITIAL_CAPACITY
    while (codes := (encoder := StringEncoder.from_capacity(min(capacity, row_count))).encode_chunks(chunks)) is None:
        capacity *= GROWTH_FACTOR
    addresses, lengths = (
        encoder.entries[: encoder.entry_count, _StringEntry.get_field_offset(name)].tolist()
        for name in ("data_address", "length")
    )
    return codes, list(map(bytes.decode, map(ctypes.string_at, addresses, lengths, strict=True)))


@inline
def _read_bytes(address: int, byte_count: int) -> int:
    """Return `byte_count` (1 to 8) bytes at `address` as one word, without touching a page that holds none of them."""
    padding = 8 - byte_count
    if address & PAGE_BYTES - 1 > PAGE_BYTES - 8:
        return shift_right_logical(read_word(address - padding), 8 * padding)
    return read_word(address) & shift_right_logical(-1, 8 * padding)


@inline
def _locate_string(buffers: Ints, item_address: int, item_bytes: int) -> tuple[int, int]:
    """Return a string's address and length, from the pair of offsets or the string view at `item_address`."""
    first_word = read_word(item_address)
    if item_bytes == 4:
        return buffers[DATA_BUFFER] + (first_word & UINT32_MASK), (first_word >> 32) - (first_word & UINT32_MASK)
    second_word = read_word(item_address + 8)
    if item_bytes == 8:
        return buffers[DATA_BUFFER] + first_word, second_word - first_word
    is_out_of_line = first_word & UINT32_MASK > MAX_INLINE_VIEW_LENGTH
    return select(
        is_out_of_line,
        buffers[DATA_BUFFER + (second_word & UINT32_MASK) * is_out_of_line] + (second_word >> 32),
        item_address + 4,
    ), first_word & UINT32_MASK


@helper
def _hash_interior(address: int, length: int) -> int:
    """Hash the bytes of a string between its eight-byte prefix and suffix."""
    hash_value = 0
    for offset in range(8, length - 8, 8):
        hash_value = (hash_value ^ hash_value >> 32 ^ read_word(address + offset)) * HASH_MULTIPLIER
    return hash_value


@helper
def _has_equal_interior(address: int, other_address: int, length: int) -> bool:
    """Return whether two strings of `length` bytes are equal between their eight-byte prefixes and suffixes."""
    difference = 0
    for offset in range(8, length - 8, 8):
        difference |= read_word(address + offset) ^ read_word(other_address + offset)
    return difference == 0


@kernel
def _encode_chunk(encoder: StringEncoder, chunk: _ArrowChunk) -> bool:
    """Fill `chunk.codes`, inserting new strings into `encoder`. Return False if its capacity is exceeded."""
    slots, entries, codes, buffers = encoder.slots, encoder.entries, chunk.codes, chunk.buffer_addresses
    validity, items, item_bytes, offset = buffers[VALIDITY_BUFFER], buffers[ITEM_BUFFER], chunk.item_bytes, chunk.offset
    shift = 64 - count_trailing_zeros(len(slots))
    for row in range(len(codes)):
        index, address, length = offset + row, 0, 0
        if not validity or _read_bytes(validity + (index >> 3), 1) >> (index & 7) & 1:
            address, length = _locate_string(buffers, items + index * item_bytes, item_bytes)
        if length == 0:
            codes[row] = MISSING_STRING_CODE
            continue
        affix_bytes = min(length, 8)
        prefix = _read_bytes(address, affix_bytes)
        suffix = _read_bytes(address + length - affix_bytes, affix_bytes)
        hash_value = (prefix ^ _hash_interior(address, length) if length > 16 else prefix) * HASH_MULTIPLIER
        slot = shift_right_logical((hash_value ^ hash_value >> 32 ^ suffix + length) * HASH_MULTIPLIER, shift)
        while slots[slot]:
            entry = _get_string_entry(entries, (slots[slot] - 1) * ENTRY_WORDS)
            has_equal_affixes = entry.prefix ^ prefix | entry.suffix ^ suffix | entry.length ^ length == 0
            if has_equal_affixes and (length <= 16 or _has_equal_interior(entry.data_address, address, length)):
                break
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            if encoder.entry_count * ENTRY_WORDS == len(entries):
                return False
            entry = _get_string_entry(entries, encoder.entry_count * ENTRY_WORDS)
            entry.prefix, entry.suffix, entry.length, entry.data_address = prefix, suffix, length, address
            slots[slot] = encoder.entry_count = encoder.entry_count + 1
        codes[row] = slots[slot] - 1
    return True

"""Stable partition of a node's rows between the two children of its split."""

from hornbeam.runtime.jit import Bytes, Floats, Int32s, helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, copy_pair, count_set_bits, prefetch
from hornbeam.runtime.jit.simd import HAS_NATIVE_COMPRESS, LANES, compress_copy, load, mask_to_bits

ROWS_PER_VECTOR, PAIRS_PER_VECTOR = 16, LANES // 2
PREFETCH_DISTANCE = 24
# Lookup table with one byte per 3-bit value, in which each bit is duplicated: 0b101 becomes 0b110011.
DOUBLED_BITS_TABLE = 0x3F3C_3330_0F0C_0300


@helper
def gather_codes(codes: Bytes, stride: int, rows: Int32s, gathered_codes: Bytes) -> None:
    """Set `gathered_codes[i]` to `codes[rows[i] * stride]`. `len(rows)` must be a multiple of 4."""
    prefetch_end = len(rows) - PREFETCH_DISTANCE if stride > 1 else 0
    for start in range(0, len(rows), 4):
        if start < prefetch_end:
            prefetch_rows = rows[start + PREFETCH_DISTANCE :]
            prefetch(codes, prefetch_rows[0] * stride)
            prefetch(codes, prefetch_rows[1] * stride)
            prefetch(codes, prefetch_rows[2] * stride)
            prefetch(codes, prefetch_rows[3] * stride)
        output = gathered_codes[start:]
        output[0], output[1] = codes[rows[start] * stride], codes[rows[start + 1] * stride]
        output[2], output[3] = codes[rows[start + 2] * stride], codes[rows[start + 3] * stride]


@inline
def _duplicate_bits(row_mask: int) -> int:
    """Convert the mask of four rows to the mask of their pairs, which has two bits per row."""
    return (DOUBLED_BITS_TABLE >> 8 * (row_mask & 0b111)) & 0xFF | (row_mask >> 3) * 0b1100_0000


@helper
def partition_rows(rows: Int32s, pairs: Floats, goes_right: Bytes, scratch_rows: Int32s, scratch_pairs: Floats) -> int:
    """Partition `rows` in place by `goes_right`, keeping their order on each side, and return the left row count.

    `pairs` is empty, or holds two floats per row that move with it. `goes_right` holds 0 or 1 per row, and is read up
    to one vector past `len(rows)`. Left rows are compacted in place; right rows are collected in the scratch buffers
    and copied back.
    """
    vector_end = len(rows) & -ROWS_PER_VECTOR if HAS_NATIVE_COMPRESS else 0
    left_count = 0
    right_count = 0
    for start in range(0, vector_end, ROWS_PER_VECTOR):
        right_mask = mask_to_bits(load(goes_right, start) > 0) & (1 << ROWS_PER_VECTOR) - 1
        compress_copy(rows, start, right_mask, scratch_rows, right_count)
        compress_copy(rows, start, ~right_mask, rows, left_count)
        if len(pairs):
            for offset in range(0, ROWS_PER_VECTOR, PAIRS_PER_VECTOR):
                right_start = right_count + count_set_bits(right_mask & (1 << offset) - 1)
                pair_mask = _duplicate_bits(right_mask >> offset & (1 << PAIRS_PER_VECTOR) - 1)
                compress_copy(pairs, 2 * (start + offset), pair_mask, scratch_pairs, 2 * right_start)
                compress_copy(pairs, 2 * (start + offset), ~pair_mask, pairs, 2 * (start + offset - right_start))
        right_count += count_set_bits(right_mask)
        left_count = start + ROWS_PER_VECTOR - right_count
    for position in range(vector_end, len(rows)):
        # Writing to both sides costs less than a mispredicted branch.
        rows[left_count] = scratch_rows[right_count] = rows[position]
        if len(pairs):
            copy_pair(pairs, 2 * position, scratch_pairs, 2 * right_count)
            copy_pair(pairs, 2 * position, pairs, 2 * left_count)
        right_count += goes_right[position]
        left_count = position + 1 - right_count
    copy_buffer(scratch_rows[:right_count], rows[left_count:])
    if len(pairs):
        copy_buffer(scratch_pairs[: 2 * right_count], pairs[2 * left_count :])
    return left_count

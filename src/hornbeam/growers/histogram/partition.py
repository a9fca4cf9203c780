"""Partition one thread's rows of a node between the two sides of the node's split."""

from hornbeam.growers.histogram.sparse import densify_column
from hornbeam.growers.histogram.state import (
    FIRST_BIN_CODE,
    NO_SLOT,
    GrowerState,
    SplitInfo,
    get_bitsets,
    get_left_bit,
    get_split,
    is_wide_column,
)
from hornbeam.growers.row_partition import gather_codes, partition_rows
from hornbeam.runtime.jit import Bytes, Int32s, Ints, helper, inline
from hornbeam.runtime.jit.simd import BYTE_LANES, broadcast, load, store, where


@helper
def partition_by_split(grower: GrowerState, node_index: int, start: int, end: int) -> int:
    """Stably partition `row_indices[start:end]` by a node's split, and return the right side's first position."""
    rows = grower.row_indices[start:end]
    split, bitsets = get_split(grower, node_index), get_bitsets(grower, grower.tree.splits, node_index)
    scratch = grower.scratch
    if is_wide_column(grower.binned, split.column):
        _flag_wide_rows(grower, split.column, bitsets, rows)
    else:
        _gather_byte_codes(grower, split.column, start, end)
        _flag_byte_rows(grower, split, bitsets[0], len(rows))
    no_payload = scratch.gains[:0]
    return start + partition_rows(rows, no_payload, scratch.goes_right, scratch.right_rows, no_payload)


@inline
def _flag_wide_rows(grower: GrowerState, column: int, bitsets: Ints, rows: Int32s) -> None:
    """Set `scratch.goes_right` for `rows` by their codes in the wide `column`."""
    binned, goes_right = grower.binned, grower.scratch.goes_right
    codes, stride = binned.wide_codes, binned.column_count - binned.byte_column_count
    wide_index = column - binned.byte_column_count
    for position in range(len(rows)):
        goes_right[position] = 1 - get_left_bit(bitsets, codes[rows[position] * stride + wide_index])


@inline
def _gather_byte_codes(grower: GrowerState, column: int, start: int, end: int) -> None:
    """Write the codes of `column` for the positions `start:end` to `scratch.goes_right`.

    While the column cache has a free slot, a dense column is copied there on its first use. The gather reads up to
    three rows past `end`, which is safe because `row_indices` is padded.
    """
    binned, cache = grower.binned, grower.column_cache
    stride = 1
    if binned.is_sparse:
        codes = densify_column(grower, column, start, end)
    elif cache.slots[column] != NO_SLOT:
        codes = cache.codes[cache.slots[column] * binned.row_count :]
    elif cache.used_slot_count * binned.row_count < len(cache.codes):
        codes = _cache_column(grower, column)
    else:
        codes = binned.codes[column if binned.row_count else 0 :]
        stride = binned.byte_column_count
    gather_codes(codes, stride, grower.row_indices[start:][: end - start + 3 & -4], grower.scratch.goes_right)


@inline
def _cache_column(grower: GrowerState, column: int) -> Bytes:
    """Copy the codes of this thread's rows in `column` to the next slot of the column cache, and return that slot."""
    binned, cache = grower.binned, grower.column_cache
    cached_codes = cache.codes[cache.used_slot_count * binned.row_count :]
    codes = binned.codes[column:]
    stride = binned.byte_column_count
    for row in range(grower.assignment.row_start, grower.assignment.row_end):
        cached_codes[row] = codes[row * stride]
    cache.slots[column] = cache.used_slot_count
    cache.used_slot_count += 1
    return cached_codes


@inline
def _flag_byte_rows(grower: GrowerState, split: SplitInfo, left_bitset: int, row_count: int) -> None:
    """Convert the first `row_count` codes in `scratch.goes_right` to flags, in place."""
    goes_right = grower.scratch.goes_right
    if grower.binned.is_categorical[split.column]:
        right_bitset = ~left_bitset
        for offset in range(0, row_count, BYTE_LANES):
            row_codes = load(goes_right, offset)
            bitset_bytes = broadcast(0)  # per row, the byte of the bitset that holds its code's bit
            for byte_index in range(8):
                bitset_bytes = where(row_codes >> 3 == byte_index, right_bitset >> 8 * byte_index & 255, bitset_bytes)
            store(goes_right, offset, bitset_bytes >> (row_codes & 7) & 1)
    else:
        shift = 0 if split.missing_goes_left else FIRST_BIN_CODE  # the subtraction wraps MISSING_CODE to 255
        max_left_code = FIRST_BIN_CODE + split.threshold_bin - shift
        for offset in range(0, row_count, BYTE_LANES):
            store(goes_right, offset, where(load(goes_right, offset) - shift > max_left_code, 1, 0))

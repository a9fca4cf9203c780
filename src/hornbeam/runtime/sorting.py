"""Allocation-free sorting for kernels.

A sort key is one 64-bit word with two fields:

    | key: 32 bits, signed | position of the value: 32 bits |

The key field preserves order: it is equal for equal values and larger for larger ones. A sorted array of sort keys is
therefore an argsort that also identifies ties, without access to the values.
"""

import numpy as np

from hornbeam.runtime.jit import Floats, Int32s, Ints, Struct, helper, inline
from hornbeam.runtime.jit.intrinsics import (
    copy_buffer,
    fill_with_zeros,
    float32_to_bits,
    float_to_bits,
    round_to_float32,
    select,
)
from hornbeam.runtime.jit.simd import LANES, broadcast, load, store, where

KEY_SHIFT, POSITION_MASK = 32, 0xFFFFFFFF
MISSING_KEY = 0x7FFFFFFF  # the key field of NaN, which sorts last
SIGN_BIT, FLOAT64_SIGN_BIT = 1 << 31, -1 << 63
MAX_INSERTION_SORT_SIZE, MAX_RANK_SORT_SIZE, MAX_NARROW_DIGIT_SIZE = 24, 96, 1500
NARROW_DIGIT_BITS, WIDE_DIGIT_BITS = 8, 11


class SortBuffers(Struct):
    """Scratch memory for sorting. Each thread needs its own."""

    # Radix sort. Two counters per digit value keep a run of equal digits from serializing on one address.
    digit_counts: Int32s
    digit_offsets: Int32s  # per digit value, the next output index
    # Rank sort. Both have one vector of padding.
    padded_values: Floats
    ranks: Floats


def allocate_sort_buffers() -> SortBuffers:
    # Offsets overwrite the counts, and ranks the values, only after those have been read.
    digits = np.empty(2 << WIDE_DIGIT_BITS, np.int32)
    ranks = np.zeros(MAX_RANK_SORT_SIZE + LANES)
    return SortBuffers(digit_counts=digits, digit_offsets=digits, padded_values=ranks, ranks=ranks)


@inline
def have_different_keys(first: int, second: int) -> bool:
    """Return whether the key fields of two sort keys differ."""
    return (first ^ second) >> KEY_SHIFT != 0


@helper
def sort_by_key(buffers: SortBuffers, sort_keys: Ints, scratch: Ints) -> None:
    """Sort `sort_keys` stably and in place by their key field. `scratch` must be at least as long.

    Short inputs use insertion sort. Others use an LSD radix sort that skips the digits on which all keys agree.
    """
    key_count = len(sort_keys)
    if key_count <= MAX_INSERTION_SORT_SIZE:
        for index in range(1, key_count):
            sort_key = sort_keys[index]
            while index > 0 and sort_key >> KEY_SHIFT < sort_keys[index - 1] >> KEY_SHIFT:
                sort_keys[index] = sort_keys[index - 1]
                index -= 1
            sort_keys[index] = sort_key
        return

    digit_bits = WIDE_DIGIT_BITS if key_count > MAX_NARROW_DIGIT_SIZE else NARROW_DIGIT_BITS
    radix = 1 << digit_bits
    mask = radix - 1
    counts, offsets = buffers.digit_counts, buffers.digit_offsets
    varying_bits = 0
    for index in range(key_count):
        varying_bits |= (sort_keys[index] ^ sort_keys[0]) >> KEY_SHIFT & POSITION_MASK
    source, target = sort_keys, scratch[:key_count]
    is_in_scratch = False
    for shift in range(0, 32, digit_bits):
        if varying_bits >> shift & mask == 0:
            continue
        fill_with_zeros(counts[: 2 * radix])
        for index in range(key_count):
            counts[2 * _get_digit(source[index], shift, mask) + (index & 1)] += 1
        offset = 0
        for digit in range(radix):
            digit_count = counts[2 * digit] + counts[2 * digit + 1]
            offsets[digit] = offset
            offset += digit_count
        for index in range(key_count):
            digit = _get_digit(source[index], shift, mask)
            offset = offsets[digit]
            target[offset] = source[index]
            offsets[digit] = offset + 1
        source, target = target, source
        is_in_scratch = not is_in_scratch
    if is_in_scratch:
        copy_buffer(source, sort_keys)


@inline
def _get_digit(sort_key: int, shift: int, mask: int) -> int:
    return ((sort_key >> KEY_SHIFT) + SIGN_BIT) >> shift & mask


@inline
def _to_ordered_int(bits: int, sign_bit: int) -> int:
    """Map a float's `bits` to a signed integer with the same order as the float. Both zeros map to 0."""
    return select(bits < 0, sign_bit - bits, bits)


@helper
def argsort_values(buffers: SortBuffers, values: Floats, sort_keys: Ints, scratch: Ints) -> None:
    """Write one sort key per element of `values` to `sort_keys`, in stable ascending order.

    NaN sorts last, with `MISSING_KEY`. `sort_keys` and `scratch` must be at least as long as `values`. If every value
    is exact in float32, its bits are the key field. Otherwise the key field is the value's rank.
    """
    value_count = len(values)
    if value_count <= MAX_RANK_SORT_SIZE:
        _argsort_small(buffers, values, sort_keys, scratch)
        return
    is_float32 = True
    for position in range(value_count):
        value = values[position]
        is_float32 &= (round_to_float32(value) == value) | (value != value)
        key = select(value == value, _to_ordered_int(float32_to_bits(value), -SIGN_BIT), MISSING_KEY)
        sort_keys[position] = key << KEY_SHIFT | position
    if is_float32:
        sort_by_key(buffers, sort_keys[:value_count], scratch)
    else:
        _argsort_float64(buffers, values, sort_keys, scratch)


@inline
def _argsort_float64(buffers: SortBuffers, values: Floats, sort_keys: Ints, scratch: Ints) -> None:
    """Sort by the high 32 bits, then sort each run of equal keys by the low 32 bits and replace its keys with ranks."""
    value_count = len(values)
    for position in range(value_count):
        value = values[position]
        high_bits = _to_ordered_int(float_to_bits(value), FLOAT64_SIGN_BIT) >> 32
        sort_keys[position] = select(value == value, high_bits, MISSING_KEY) << KEY_SHIFT | position
    sort_by_key(buffers, sort_keys[:value_count], scratch)
    start = 0
    while start < value_count and sort_keys[start] >> KEY_SHIFT != MISSING_KEY:
        high_bits = sort_keys[start] >> KEY_SHIFT
        if start + 1 == value_count or sort_keys[start + 1] >> KEY_SHIFT != high_bits:
            sort_keys[start] = start << KEY_SHIFT | sort_keys[start] & POSITION_MASK
            start += 1
            continue
        end = start
        previous_bits = -SIGN_BIT
        is_sorted = True
        while end < value_count and sort_keys[end] >> KEY_SHIFT == high_bits:
            position = sort_keys[end] & POSITION_MASK
            low_bits = (_to_ordered_int(float_to_bits(values[position]), FLOAT64_SIGN_BIT) & POSITION_MASK) - SIGN_BIT
            is_sorted &= low_bits >= previous_bits
            sort_keys[end] = low_bits << KEY_SHIFT | position
            previous_bits = low_bits
            end += 1
        if not is_sorted:
            sort_by_key(buffers, sort_keys[start:end], scratch)
        rank = start
        previous_bits = sort_keys[start] >> KEY_SHIFT
        for index in range(start, end):
            rank = select(sort_keys[index] >> KEY_SHIFT == previous_bits, rank, index)
            previous_bits = sort_keys[index] >> KEY_SHIFT
            sort_keys[index] = rank << KEY_SHIFT | sort_keys[index] & POSITION_MASK
        start = end


@inline
def _argsort_small(buffers: SortBuffers, values: Floats, sort_keys: Ints, tie_counts: Ints) -> None:
    """Sort a short input with a branch-free rank sort: a value's rank is the number of values below it."""
    value_count = len(values)
    padded_values, ranks = buffers.padded_values, buffers.ranks
    for position in range(value_count):
        padded_values[position] = values[position]
        tie_counts[position] = 0
    for start in range(0, value_count, LANES):
        lane_values = load(padded_values, start)
        smaller_counts = broadcast(0.0)
        for position in range(value_count):
            value = values[position]
            smaller_counts += where(lane_values <= value, 0.0, 1.0 if value == value else 0.0)
        store(ranks, start, smaller_counts)
    for position in range(value_count):
        rank = int(ranks[position])
        key = select(values[position] == values[position], rank, MISSING_KEY)
        sort_keys[rank + tie_counts[rank]] = key << KEY_SHIFT | position
        tie_counts[rank] += 1

"""Element-wise functions and reductions of SIMD vectors, including `exp` and `log`, which are scalar in libm."""

import math

from hornbeam.runtime.jit.compiler import inline
from hornbeam.runtime.jit.simd import (
    EVEN_LANES,
    ODD_LANES,
    Lanes,
    bits_to_floats,
    floats_to_bits,
    get_first_lane,
    ints_to_floats,
    shuffle,
    where,
)

ROUNDING_BIAS = 1.5 * 2**52  # adding it to a much smaller float leaves the nearest integer in the low mantissa bits
LN2, MAX_EXP_ARGUMENT = math.log(2), 700.0
MANTISSA_BITS, EXPONENT_BIAS, SQRT_HALF_BITS = 52, 1023, 0x3FE6A09E667F3BCD
# Patterns for `shuffle`. A pair is two adjacent lanes; digit 8 selects the first lane of the second operand.
SWAP_HALVES, SWAP_PAIRS, SWAP_LANES = 0x45670123, 0x23016745, 0x10325476
SHIFT_ONE_PAIR, SHIFT_TWO_PAIRS, REPEAT_LAST_PAIR, REPEAT_FIRST_LANES = 0x88012345, 0x88880123, 0x67676767, 0x08080808


@inline
def minimum(first: Lanes, second: Lanes) -> Lanes:
    return where(first < second, first, second)


@inline
def maximum(first: Lanes, second: Lanes) -> Lanes:
    return where(first > second, first, second)


@inline
def absolute(floats: Lanes) -> Lanes:
    return bits_to_floats(floats_to_bits(floats) << 1 >> 1)


@inline
def reduce_max(lanes: Lanes) -> float:
    """Return the maximum of the eight lanes."""
    lanes = maximum(lanes, shuffle(lanes, lanes, SWAP_HALVES))
    lanes = maximum(lanes, shuffle(lanes, lanes, SWAP_PAIRS))
    return get_first_lane(maximum(lanes, shuffle(lanes, lanes, SWAP_LANES)))


@inline
def broadcast_pair(first: Lanes, second: Lanes) -> Lanes:
    """Return the pair (`first[0]`, `second[0]`) repeated four times."""
    return shuffle(first, second, REPEAT_FIRST_LANES)


@inline
def prefix_sum_pairs(low: Lanes, high: Lanes, carry: Lanes, zeros: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Compute the inclusive prefix sums of eight interleaved pairs, four in `low` and four in `high`.

    `carry` is the total of all previous pairs, repeated four times. Return the prefix sums of the first items, the
    prefix sums of the second items, and the new carry.
    """
    low = low + shuffle(low, zeros, SHIFT_ONE_PAIR)
    high = high + shuffle(high, zeros, SHIFT_ONE_PAIR)
    low = low + shuffle(low, zeros, SHIFT_TWO_PAIRS)
    high = high + shuffle(high, zeros, SHIFT_TWO_PAIRS)
    low_carry = carry + shuffle(low, low, REPEAT_LAST_PAIR)
    low, high, carry = low + carry, high + low_carry, low_carry + shuffle(high, high, REPEAT_LAST_PAIR)
    return shuffle(low, high, EVEN_LANES), shuffle(low, high, ODD_LANES), carry


@inline
def reduce_sum(lanes: Lanes) -> float:
    """Return the sum of the eight lanes."""
    lanes += shuffle(lanes, lanes, SWAP_HALVES)
    lanes += shuffle(lanes, lanes, SWAP_PAIRS)
    return get_first_lane(lanes + shuffle(lanes, lanes, SWAP_LANES))


@inline
def reduce_sum_pairs(pairs: Lanes) -> tuple[int, int]:
    """Return the sum of the even lanes and the sum of the odd lanes."""
    pairs += shuffle(pairs, pairs, SWAP_HALVES)
    pairs += shuffle(pairs, pairs, SWAP_PAIRS)
    return get_first_lane(pairs), get_first_lane(shuffle(pairs, pairs, SWAP_LANES))


@inline
def exp(values: Lanes) -> Lanes:
    """Return the exponential of `values`, clamped to +/-`MAX_EXP_ARGUMENT`, to nine significant digits.

    Range reduction writes a value as `k * ln(2) + remainder`. A Taylor polynomial approximates `exp(remainder)`, and
    `2**k` is built from its exponent bits.
    """
    values = maximum(minimum(values, MAX_EXP_ARGUMENT), -MAX_EXP_ARGUMENT)
    rounded = values * (1 / LN2) + ROUNDING_BIAS
    remainder = values - (rounded - ROUNDING_BIAS) * LN2
    square = remainder * remainder
    even = 1 + square * (1 / 2 + square * (1 / 24 + square * (1 / 720 + square * (1 / 40320))))
    odd = 1 + square * (1 / 6 + square * (1 / 120 + square * (1 / 5040)))
    return (even + remainder * odd) * bits_to_floats(floats_to_bits(rounded) + EXPONENT_BIAS << MANTISSA_BITS)


@inline
def log(values: Lanes) -> Lanes:
    """Return the natural logarithm of positive `values`, to nine digits.

    Range reduction writes a value as `mantissa * 2**exponent` with the mantissa in [sqrt(1/2), sqrt(2)). Its logarithm
    is the series of `2 * atanh((mantissa - 1) / (mantissa + 1))`.
    """
    bits = floats_to_bits(values)
    exponent = (bits + ((EXPONENT_BIAS << MANTISSA_BITS) - SQRT_HALF_BITS) >> MANTISSA_BITS) - EXPONENT_BIAS
    mantissa = bits_to_floats(bits - (exponent << MANTISSA_BITS))
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return ints_to_floats(exponent) * LN2 + ratio * series

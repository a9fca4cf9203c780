"""The kernel sorts against NumPy's stable sort, on both sides of every size at which the algorithm changes."""

import numpy as np
import pytest

from hornbeam.runtime.jit import Floats, Ints, Struct, kernel
from hornbeam.runtime.sorting import (
    KEY_SHIFT,
    MAX_INSERTION_SORT_SIZE,
    MAX_NARROW_DIGIT_SIZE,
    MAX_RANK_SORT_SIZE,
    MISSING_KEY,
    POSITION_MASK,
    SortBuffers,
    allocate_sort_buffers,
    argsort_values,
    sort_by_key,
)

SIZE_LIMITS = MAX_INSERTION_SORT_SIZE, MAX_RANK_SORT_SIZE, MAX_NARROW_DIGIT_SIZE
SIZES = [0, 1, 2, 7, 8, 9, *(limit + excess for limit in SIZE_LIMITS for excess in (0, 1)), 5000]
SPECIAL_VALUES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
KEY_GENERATORS = {
    "full_range": lambda rng, size: rng.integers(-(2**31), 2**31, size),
    "constant": lambda rng, size: np.full(size, -5),
    "low_digit": lambda rng, size: rng.integers(7, size=size),  # one radix pass, which ends in the scratch buffer
    "two_digits": lambda rng, size: rng.integers(2**16, size=size),
    "high_digit": lambda rng, size: rng.integers(-3, 3, size) << 28,
    "extremes": lambda rng, size: rng.choice([-(2**31), -1, 0, MISSING_KEY], size),
}
VALUE_GENERATORS = {
    "float32": lambda rng, size: rng.standard_normal(size, np.float32).astype(np.float64),
    "float64": lambda rng, size: rng.standard_normal(size),
    "ties": lambda rng, size: rng.standard_normal(size).round(1),
    "descending": lambda rng, size: -np.arange(size) / 3,
    "equal_high_bits": lambda rng, size: rng.choice([-1, 1], size) * (1 + rng.integers(50, size=size) * 2.0**-52),
    "all_low_bits": lambda rng, size: rng.choice([-1, 1], size) * (1 + rng.integers(2**32, size=size) * 2.0**-52),
    "special_float32": lambda rng, size: rng.choice(SPECIAL_VALUES, size),
    "special_float64": lambda rng, size: rng.choice([*SPECIAL_VALUES, 5e-324, -5e-324, 1.7e308, -1.7e308], size),
    "all_missing": lambda rng, size: np.full(size, np.nan),
}
BUFFERS = allocate_sort_buffers()  # reused between calls, as in the growers


class SortTask(Struct):
    buffers: SortBuffers
    sorts_values: bool
    values: Floats
    sort_keys: Ints
    scratch: Ints


@kernel
def run_sort(task):
    if task.sorts_values:
        argsort_values(task.buffers, task.values, task.sort_keys, task.scratch)
    else:
        sort_by_key(task.buffers, task.sort_keys, task.scratch)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("distribution", KEY_GENERATORS)
def test_sort_by_key_matches_stable_sort(distribution, size):
    rng = np.random.default_rng(size)
    keys = KEY_GENERATORS[distribution](rng, size)
    sort_keys = keys << KEY_SHIFT | rng.permutation(size)  # shuffled positions must not break ties
    expected = sort_keys[np.argsort(keys, kind="stable")]
    run_sort(SortTask(buffers=BUFFERS, sort_keys=sort_keys, scratch=np.full(size, -1)))
    np.testing.assert_array_equal(sort_keys, expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_argsort_values_matches_stable_argsort_and_identifies_ties(distribution, size):
    values = VALUE_GENERATORS[distribution](np.random.default_rng(size), size)
    sort_keys, scratch = np.full((2, size), -1)
    task = SortTask(buffers=BUFFERS, sorts_values=True, values=values.copy(), sort_keys=sort_keys, scratch=scratch)
    run_sort(task)

    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    keys = sort_keys >> KEY_SHIFT
    is_missing = np.isnan(sorted_values)
    is_tied = (sorted_values[1:] == sorted_values[:-1]) | is_missing[:-1]
    np.testing.assert_array_equal(sort_keys & POSITION_MASK, order)
    np.testing.assert_array_equal(keys == MISSING_KEY, is_missing)
    np.testing.assert_array_equal(np.sign(np.diff(keys)), ~is_tied)
    np.testing.assert_array_equal(task.values, values)

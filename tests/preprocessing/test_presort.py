"""Presorting against NumPy references: every column layout, on both sides of the limits that select it."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.preprocessing.presort import (
    BINS,
    BLOCK_ROWS,
    BYTES,
    FIRST_CODE,
    GROUP_CELLS,
    GROUP_COLUMNS,
    MAX_BIN_COUNT,
    SORTED,
    SPARSE,
    UNSORTED,
    WIDE_CATEGORIES,
    PresortConfig,
    presort_columns,
)
from hornbeam.runtime.sorting import KEY_SHIFT, MAX_NARROW_DIGIT_SIZE, MAX_RANK_SORT_SIZE, MISSING_KEY, POSITION_MASK
from hornbeam.runtime.threads import ThreadPool


def presort_table(table, max_code_count, fallback_layout, *, category_counts=0, rows=None, thread_count=1):
    rows = np.arange(table.row_count) if rows is None else rows
    category_counts = np.full(len(table.addresses), category_counts)
    config = PresortConfig(max_code_count, fallback_layout)
    return presort_columns(table, category_counts, rows.astype(np.int32), config, ThreadPool(thread_count))


def presort_column(values, *arguments, **options):
    return presort_table(EncodedTable.from_matrix(values[:, None]), *arguments, **options)


def make_column(distinct_values, row_count=1200):
    """Return a shuffled column that holds all `distinct_values`, in which a tenth of the rows are missing."""
    missing_count = row_count // 10
    values = np.r_[np.resize(distinct_values, row_count - missing_count), np.full(missing_count, np.nan)]
    return np.random.default_rng(0).permutation(values)


def assert_bins(columns, column, values, rows=slice(None), *, max_values):
    """Assert that `column` is coded by the bins whose largest values are `max_values`."""
    bin_indices = np.searchsorted(max_values, values)  # NaN is after the last bin
    min_values = [values[bin_indices == index].min() for index in range(len(max_values))]
    expected_codes = np.where(np.isnan(values), MISSING_CODE, FIRST_CODE + bin_indices)
    assert columns.code_counts[column] == len(max_values)
    np.testing.assert_array_equal(columns.codes[rows, column], expected_codes)
    np.testing.assert_array_equal(columns.min_values[column, : len(max_values)], min_values)
    np.testing.assert_array_equal(columns.max_values[column, : len(max_values)], max_values)


def assert_byte_layout(columns, column, values, rows=slice(None)):
    assert columns.layouts[column] == BYTES
    assert_bins(columns, column, values, rows, max_values=np.unique(values[~np.isnan(values)]))


def assert_sorted_layout(columns, column, values):
    order = np.argsort(values, kind="stable")
    keys = columns.sort_keys[column] >> KEY_SHIFT
    assert columns.layouts[column] == SORTED
    assert columns.has_sorted
    np.testing.assert_array_equal(columns.sort_keys[column] & POSITION_MASK, order)
    np.testing.assert_array_equal(keys == MISSING_KEY, np.isnan(values[order]))
    dense_ranks = np.unique(values[order], return_inverse=True)[1]
    np.testing.assert_array_equal(np.unique(keys, return_inverse=True)[1], dense_ranks)


@pytest.mark.parametrize("fallback_layout", [BINS, SORTED, UNSORTED], ids=["bins", "sorted", "unsorted"])
@pytest.mark.parametrize("max_code_count", [2, 16, MAX_BIN_COUNT])
def test_numeric_layout_switches_above_max_code_count(max_code_count, fallback_layout):
    distinct_values = np.random.default_rng(0).standard_normal(max_code_count + 1)
    values = make_column(distinct_values[:-1])
    columns = presort_column(values, max_code_count, fallback_layout)
    assert_byte_layout(columns, 0, values)
    assert not columns.has_sorted
    assert presort_column(make_column(distinct_values), max_code_count, fallback_layout).layouts[0] == fallback_layout


@pytest.mark.parametrize("fallback_layout", [SORTED, UNSORTED], ids=["sorted", "unsorted"])
def test_max_code_count_of_zero_disables_numeric_codes(fallback_layout):
    assert presort_column(np.ones(5), 0, fallback_layout).layouts[0] == fallback_layout


@pytest.mark.parametrize(
    "distinct_values",
    [
        pytest.param([np.nan], id="all_missing"),
        pytest.param([3.0], id="constant"),
        pytest.param([np.inf, 0.0, -0.0, -np.inf, -np.nan, 5e-324], id="special"),
        pytest.param(1 + np.arange(MAX_RANK_SORT_SIZE) * 2.0**-52, id="rank_sort"),
        pytest.param(1 + np.arange(MAX_RANK_SORT_SIZE + 1) * 2.0**-52, id="radix_sort"),
    ],
)
def test_byte_codes_are_dense_ranks(distinct_values):
    values = make_column(distinct_values)
    assert_byte_layout(presort_column(values, MAX_BIN_COUNT, SORTED), 0, values)


@pytest.mark.parametrize("max_code_count", [0, MAX_BIN_COUNT])
def test_categorical_layout_switches_above_max_bin_count(max_code_count):
    values = make_column(np.arange(MAX_BIN_COUNT))
    columns = presort_column(values, max_code_count, SORTED, category_counts=MAX_BIN_COUNT)
    assert (columns.layouts[0], columns.code_counts[0]) == (BYTES, MAX_BIN_COUNT)
    np.testing.assert_array_equal(columns.codes[:, 0], np.nan_to_num(FIRST_CODE + values, nan=MISSING_CODE))
    columns = presort_column(values, max_code_count, SORTED, category_counts=MAX_BIN_COUNT + 1)
    assert columns.layouts[0] == WIDE_CATEGORIES


@pytest.mark.parametrize("bin_count", [2, 10, MAX_BIN_COUNT])
def test_bins_of_distinct_values_have_equal_row_counts(bin_count):
    distinct_values = np.sort(np.random.default_rng(0).standard_normal(9 * bin_count))
    values = make_column(distinct_values, 10 * bin_count)
    columns = presort_column(values, bin_count, BINS)
    assert columns.layouts[0] == BINS
    assert_bins(columns, 0, values, max_values=distinct_values[8::9])


@pytest.mark.parametrize(("repeat_count", "max_values"), [(25, [20, 63, 81, 99]), (26, [19, 20, 72, 99])])
def test_value_above_average_bin_size_gets_separate_bin(repeat_count, max_values):
    # 100 rows in 4 bins. The value 20 repeats, and replaces the values just above it.
    values = np.arange(100.0)
    values[20 : 20 + repeat_count] = 20
    columns = presort_column(values, 4, BINS)
    assert_bins(columns, 0, values, max_values=max_values)


@pytest.mark.parametrize("seed", range(5))
def test_bins_of_skewed_values_are_ordered_and_within_limit(seed):
    values = np.random.default_rng(seed).zipf(1.5, 2000) * (-1.0) ** seed
    columns = presort_column(values, 8, BINS)
    codes = columns.codes[:, 0]
    assert columns.code_counts[0] <= 8
    assert_bins(columns, 0, values, max_values=[values[codes == code].max() for code in np.unique(codes)])


@pytest.mark.parametrize("limit", [MAX_RANK_SORT_SIZE, BLOCK_ROWS, MAX_NARROW_DIGIT_SIZE])
@pytest.mark.parametrize("excess", [0, 1])
def test_sort_keys_match_stable_argsort(limit, excess):
    values = make_column(np.random.default_rng(0).standard_normal(limit // 2), limit + excess)
    assert_sorted_layout(presort_column(values, 4, SORTED), 0, values)


@pytest.mark.parametrize("row_count", [BLOCK_ROWS, BLOCK_ROWS + 1])
def test_distinct_value_in_last_row_switches_layout(row_count):
    values = np.r_[np.arange(row_count - 1) % 4, -1.0]
    assert_byte_layout(presort_column(values, 5, SORTED), 0, values)
    assert_sorted_layout(presort_column(values, 4, SORTED), 0, values)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("row_count", [600, GROUP_CELLS // 2 + 1], ids=["large_groups", "small_groups"])
@pytest.mark.parametrize("storage", ["row_major", "column_major", "float32", "columns"])
def test_column_groups_presort_only_selected_rows(storage, row_count, thread_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * row_count, 2 * GROUP_COLUMNS + 1), np.float32).astype(np.float64)
    X[:, ::2] = X[:, ::2].round()
    X[rng.random(X.shape) < 0.1] = np.nan
    rows = np.sort(rng.choice(len(X), row_count, replace=False))
    if storage == "columns":
        table = EncodedTable.from_columns(list(X.T), len(X))
    else:
        matrices = {"row_major": X, "column_major": np.asfortranarray(X), "float32": X.astype(np.float32)}
        table = EncodedTable.from_matrix(matrices[storage])
    columns = presort_table(table, MAX_BIN_COUNT, SORTED, rows=rows, thread_count=thread_count)
    for column in range(0, X.shape[1], 2):
        assert_byte_layout(columns, column, X[rows, column], rows)
    for column in range(1, X.shape[1], 2):
        assert_sorted_layout(columns, column, X[rows, column])


@pytest.mark.parametrize(("max_code_count", "layout"), [(MAX_BIN_COUNT, SPARSE), (0, UNSORTED)])
def test_sparse_entries_are_in_value_order(max_code_count, layout):
    X = np.random.default_rng(0).choice([0, 0, 0, 0, -2.5, -1, 1, 7, np.nan], (60, 5))
    X[:, 2] = 0
    columns = presort_table(EncodedTable.from_matrix(csr_matrix(X)), max_code_count, SORTED)
    entries = columns.entries
    np.testing.assert_array_equal(columns.layouts, layout)
    assert columns.max_entry_count == np.count_nonzero(X, axis=0).max()
    for column, values in enumerate(X.T):
        order = np.argsort(values, kind="stable")
        expected_rows = order[values[order] != 0]
        start, end = entries.offsets[column : column + 2]
        np.testing.assert_array_equal(entries.indices[start:end], expected_rows)
        np.testing.assert_array_equal(entries.values[start:end], values[expected_rows])

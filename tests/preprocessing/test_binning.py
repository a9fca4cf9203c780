"""Bin edges, bin codes and the binning sample, for dense and sparse input, against NumPy."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from hornbeam import GradientBoostingClassifier
from hornbeam.boosting.binned_dataset import build_bin_mapper
from hornbeam.data.bin_edges import EDGE_GROUP_SIZE, MAX_EDGE_COUNT, MISSING_CODE
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.preprocessing import binning, sparse_binning
from hornbeam.preprocessing.binning import bin_rows, find_bins, sample_binning_rows
from hornbeam.preprocessing.sparse_binning import bin_sparse_matrix, compute_zero_codes, find_sparse_bins
from hornbeam.runtime.threads import ThreadPool


def fit_mapper(X, max_bins=255, category_count=0, is_full_table=True):
    category_counts = np.full(X.shape[1], category_count)
    table = EncodedTable.from_matrix(X)
    return find_bins(table, category_counts, max_bins, ThreadPool(1), is_full_table=is_full_table)


def compute_codes(mapper, X):
    return bin_rows(mapper, EncodedTable.from_matrix(X), np.arange(len(X), dtype=np.int32), ThreadPool(1))


def get_edges(mapper, column=0):
    return mapper.edges[column, : mapper.bin_counts[column] - 1]


def compute_reference_codes(mapper, X):
    codes = [1 + np.searchsorted(get_edges(mapper, column), values) for column, values in enumerate(X.T)]
    return np.where(np.isnan(X), MISSING_CODE, np.transpose(codes))


def count_rows_per_bin(values, max_bins):
    X = np.random.default_rng(0).permutation(values).astype(np.float64)[:, None]
    return np.bincount(compute_codes(fit_mapper(X, max_bins), X)[:, 0])[1:]


@pytest.mark.parametrize("distinct_count", [1, 2, EDGE_GROUP_SIZE, EDGE_GROUP_SIZE + 1, 254, 255])
def test_distinct_values_up_to_max_bins_are_separated_at_midpoints(distinct_count):
    rng = np.random.default_rng(0)
    values = np.sort(rng.standard_normal(distinct_count))
    X = rng.permutation(np.r_[values, values, np.nan])[:, None]
    mapper = fit_mapper(X)
    np.testing.assert_array_equal(get_edges(mapper), (values[:-1] + values[1:]) / 2)
    np.testing.assert_allclose(mapper.threshold_margins[0, : distinct_count - 1], np.diff(values) / 4, rtol=1e-6)
    # Edges are inclusive upper bounds.
    probes = np.r_[values, get_edges(mapper), np.nextafter(get_edges(mapper), np.inf), -np.inf, np.inf, np.nan][:, None]
    np.testing.assert_array_equal(compute_codes(mapper, probes), compute_reference_codes(mapper, probes))


@pytest.mark.parametrize(("row_count", "max_bins"), [(3, 2), (17, 16), (256, 255), (1000, 10), (1275, 255)])
def test_more_distinct_values_than_max_bins_get_equal_frequency_bins(row_count, max_bins):
    row_counts = count_rows_per_bin(np.random.default_rng(0).lognormal(size=row_count), max_bins)
    assert len(row_counts) == max_bins
    assert row_counts.max() - row_counts.min() <= 1


@pytest.mark.parametrize(("row_count", "max_bins"), [(1276, 255), (5000, 255), (30_000, 255), (2**16, 255)])
def test_every_tail_has_nearby_edge(row_count, max_bins):
    row_counts = count_rows_per_bin(np.random.default_rng(0).lognormal(size=row_count), max_bins)
    assert len(row_counts) <= max_bins
    assert row_counts.max() <= 1.25 * row_count / max_bins + 1
    tail_sizes = np.arange(10, row_count // 10)
    for edge_ranks in (row_counts.cumsum(), row_counts[::-1].cumsum()):
        assert (np.abs(edge_ranks[:, None] - tail_sizes).min(axis=0) <= 0.14 * tail_sizes + 1).all()


@pytest.mark.parametrize("distinct_count", [205, 206, 255, 256, 400])
def test_tail_bins_keep_up_to_max_bins_distinct_values_separate(distinct_count):
    values = np.r_[-np.inf, np.arange(distinct_count - 2), np.inf]
    X = np.random.default_rng(0).choice(np.r_[values, np.nan], (30_000, 1))
    mapper = fit_mapper(X)
    assert mapper.bin_counts[0] == distinct_count if distinct_count <= 255 else mapper.bin_counts[0] <= 255
    assert np.bincount(compute_codes(mapper, X)[:, 0]).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_booster_isolates_rare_tail(sign):
    X = np.random.default_rng(0).random((30_000, 1))
    model = GradientBoostingClassifier(n_estimators=60, n_members=1, random_state=0).fit(sign * X, X[:, 0] > 0.999)
    assert model.predict(sign * np.linspace(0.999, 1, 200)[:, None]).mean() > 0.85
    assert model.predict(sign * np.linspace(0.998, 0.999, 200)[:, None]).mean() < 0.15


def test_frequent_value_gets_separate_bin():
    values = np.r_[np.arange(-300, 0), np.zeros(5000), np.arange(1, 601)]
    assert count_rows_per_bin(values, 10).tolist() == [100] * 3 + [5000] + [100] * 6


def test_tied_values_share_bin():
    values = np.repeat(np.arange(40), 7)
    assert count_rows_per_bin(values, 8).tolist() == [35] * 8


def test_missing_values_do_not_affect_edges():
    X = np.random.default_rng(0).standard_normal((1000, 1))
    np.testing.assert_array_equal(fit_mapper(np.r_[X, X * np.nan], 16).edges, fit_mapper(X, 16).edges)


def test_column_of_missing_values_has_one_empty_bin():
    X = np.full((5, 1), np.nan)
    mapper = fit_mapper(X)
    assert mapper.bin_counts.tolist() == [1]
    assert (compute_codes(mapper, X) == MISSING_CODE).all()


def test_signed_zeros_share_bin_and_adjacent_floats_do_not():
    X = np.array([-np.inf, -0.0, 0.0, 1.0, np.nextafter(1.0, 2), np.inf])[:, None]
    assert compute_codes(fit_mapper(X), X)[:, 0].tolist() == [1, 2, 2, 3, 4, 5]


def test_category_code_is_index_plus_one():
    mapper = fit_mapper(np.array([[0.0], [3.0]]), max_bins=2, category_count=4)
    assert (mapper.bin_counts[0], mapper.is_categorical[0]) == (4, 1)
    X = np.array([0, 1, 2, 3, 4, 100, np.nan])[:, None]  # indices from 4 on are unseen categories
    assert compute_codes(mapper, X)[:, 0].tolist() == [1, 2, 3, 4, 5, 5, MISSING_CODE]


def test_sampled_table_has_no_threshold_margins():
    assert not fit_mapper(np.arange(10.0)[:, None], is_full_table=False).threshold_margins.any()


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("row_count", [0, 1, binning.BLOCK_ROWS, binning.BLOCK_ROWS + 1, 1000])
def test_bin_rows_matches_binary_search(row_count, thread_count):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(1000), rng.integers(5, size=1000), rng.integers(100, size=1000)])
    X[rng.random(X.shape) < 0.1] = np.nan
    mapper = fit_mapper(X)
    rows = np.sort(rng.permutation(1000)[:row_count]).astype(np.int32)
    codes = bin_rows(mapper, EncodedTable.from_matrix(X), rows, ThreadPool(thread_count))
    np.testing.assert_array_equal(codes, compute_reference_codes(mapper, X[rows]))


@pytest.mark.parametrize(
    ("row_count", "column_count", "expected_count"),
    [
        (100, 10, 100),
        (2**16, 10, 2**16),
        (2**16 + 1, 10, 2**16),
        (2**20 + 16, 10, 2**16 + 1),
        (10**8, 10, 2**18),
        (10**6, 2**9, 2**16),
        (10**6, 2**10, 2**15),
        (10**6, 10**5, 2**13),
    ],
)
def test_binning_sample_has_one_row_per_interval(row_count, column_count, expected_count):
    rows = sample_binning_rows(row_count, column_count)
    bounds = np.arange(expected_count + 1) * row_count // expected_count
    np.testing.assert_array_equal(np.searchsorted(bounds, rows, side="right") - 1, np.arange(expected_count))
    np.testing.assert_array_equal(rows, sample_binning_rows(row_count, column_count))


def test_columns_above_bitset_limit_are_not_binned():
    X = np.arange(126.0)[:, None] % [63, 62]
    mapper = build_bin_mapper(EncodedTable.from_matrix(X), np.array([63, 62]), 255, ThreadPool(1), is_full_table=True)
    assert mapper.source_columns.tolist() == [1]
    np.testing.assert_array_equal(compute_codes(mapper, X), X[:, 1:] + 1)


@pytest.mark.parametrize("cells_per_chunk", [1, sparse_binning.DENSE_CELLS_PER_CHUNK])
@pytest.mark.parametrize("max_bins", [6, 7, 255])
def test_sparse_bins_and_codes_equal_dense_ones(max_bins, cells_per_chunk, monkeypatch):
    monkeypatch.setattr(sparse_binning, "DENSE_CELLS_PER_CHUNK", cells_per_chunk)
    rng = np.random.default_rng(0)
    mixed_sign = rng.integers(-3, 4, 900)  # 7 distinct values
    X = np.column_stack([mixed_sign, -np.abs(mixed_sign), rng.standard_normal((900, 2)), np.zeros(900)])
    X[rng.random(X.shape) < 0.05] = np.nan
    X[rng.random(X.shape) < 0.6] = 0
    X = np.column_stack([X, rng.integers(1, 4, 900), np.zeros(900)])  # no implicit zero, and no entry
    expected = fit_mapper(X, max_bins)
    mapper = find_sparse_bins(csr_matrix(X), max_bins, ThreadPool(1))
    np.testing.assert_equal(vars(mapper), vars(expected))
    expected_codes = compute_reference_codes(expected, X)
    zero_codes = compute_reference_codes(expected, np.zeros((1, X.shape[1])))[0]
    np.testing.assert_array_equal(compute_zero_codes(mapper), zero_codes)
    stored = bin_sparse_matrix(mapper, csr_matrix(X))
    np.testing.assert_array_equal(stored.toarray(), np.where(expected_codes == zero_codes, 0, expected_codes + 1))
    assert stored.data.all()


@pytest.mark.parametrize(("wide_column_count", "expected_columns"), [(4, [0, 1, 2, 3]), (3, [1, 3])])
def test_only_wide_sparse_matrix_drops_empty_columns(wide_column_count, expected_columns, monkeypatch):
    monkeypatch.setattr(sparse_binning, "WIDE_MATRIX_COLUMNS", wide_column_count)
    matrix = csr_matrix([[0, 1.0, 0, 0], [0, 0, 0, -2.0]])
    mapper = find_sparse_bins(matrix, MAX_EDGE_COUNT + 1, ThreadPool(1))
    assert mapper.source_columns.tolist() == expected_columns
    expected = np.array([[0, 3, 0, 0], [0, 0, 0, 2]])[:, expected_columns]
    np.testing.assert_array_equal(bin_sparse_matrix(mapper, matrix).toarray(), expected)

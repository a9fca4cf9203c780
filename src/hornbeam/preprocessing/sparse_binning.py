"""Compute bins and bin codes for a sparse matrix. Only the entries outside the bin of zero are stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import (
    EDGE_TABLE_STRIDE,
    MAX_EDGE_COUNT,
    build_edge_table,
    compute_midpoints,
    find_bin_code,
)
from hornbeam.data.encoded_table import EncodedTable
from hornbeam.data.sparse import SparseEntries, sort_column_entries
from hornbeam.preprocessing.binning import BinMapper, find_bins
from hornbeam.runtime.jit import Floats, Struct, kernel
from hornbeam.runtime.threads import ThreadPool

DENSE_CELLS_PER_CHUNK, WIDE_MATRIX_COLUMNS = 1 << 22, 1 << 16


def find_sparse_bins(matrix: Any, max_bins: int, thread_pool: ThreadPool) -> BinMapper:
    """Compute up to `max_bins` bins for each column of the SciPy CSR `matrix`.

    A column with at most `max_bins` distinct values gets one bin per value. The others are densified in chunks and
    passed to `find_bins`. A very wide matrix, such as feature hashing produces, has its empty columns dropped.
    """
    drops_empty_columns = matrix.shape[1] > WIDE_MATRIX_COLUMNS and matrix.nnz
    source_columns = (np.unique(matrix.indices) if drops_empty_columns else np.arange(matrix.shape[1])).astype(np.int64)
    matrix = matrix[:, source_columns].tocsc()
    columns, values = _sort_column_values(matrix)
    is_edge = (columns[1:] == columns[:-1]) & (values[1:] > values[:-1])
    distinct_counts = 1 + np.bincount(columns[1:][is_edge], minlength=len(source_columns))
    edge_indices = np.flatnonzero(is_edge & (distinct_counts <= max_bins)[columns[1:]])
    edges, margins = compute_midpoints(values[edge_indices], values[edge_indices + 1])
    edge_columns = columns[edge_indices]
    threshold_margins = np.zeros((len(source_columns), MAX_EDGE_COUNT + 1), np.float32)
    threshold_margins[edge_columns, np.arange(len(edges)) - np.searchsorted(edge_columns, edge_columns)] = margins
    mapper = BinMapper(
        source_columns,
        distinct_counts,
        np.zeros(len(source_columns), np.uint8),
        build_edge_table(edge_columns, edges, len(source_columns)),
        threshold_margins,
    )

    remaining_columns = np.flatnonzero(distinct_counts > max_bins)
    chunk_size = max(1, DENSE_CELLS_PER_CHUNK // matrix.shape[0])
    for start in range(0, len(remaining_columns), chunk_size):
        chunk = remaining_columns[start : start + chunk_size]
        dense_table = EncodedTable.from_matrix(matrix[:, chunk].toarray())
        chunk_mapper = find_bins(dense_table, np.zeros(len(chunk), np.int64), max_bins, thread_pool, is_full_table=True)
        mapper.bin_counts[chunk] = chunk_mapper.bin_counts
        mapper.edges[chunk] = chunk_mapper.edges
        mapper.threshold_margins[chunk] = chunk_mapper.threshold_margins
    return mapper


def _sort_column_values(matrix: Any) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the column and the value of each entry of the CSC `matrix`, sorted by column and then by value.

    A column that has implicit zeros gets one explicit zero.
    """
    entries = sort_column_entries(matrix)
    entry_counts = np.diff(entries.offsets)
    columns = np.repeat(np.arange(matrix.shape[1]), entry_counts)
    negative_counts = np.bincount(columns[entries.values < 0], minlength=matrix.shape[1])
    zero_columns = np.flatnonzero(entry_counts < matrix.shape[0])
    zero_indices = (entries.offsets[:-1] + negative_counts)[zero_columns]
    return np.insert(columns, zero_indices, zero_columns), np.insert(entries.values, zero_indices, 0.0)


def compute_zero_codes(mapper: BinMapper) -> NDArray[np.int32]:
    """Return the bin code of the value 0 in each column of `mapper`."""
    return 1 + np.count_nonzero(mapper.edges[:, :MAX_EDGE_COUNT] < 0, axis=1).astype(np.int32)


class _SparseBinningTask(Struct):
    entries: SparseEntries  # CSC
    edges: Floats


def bin_sparse_matrix(mapper: BinMapper, matrix: Any) -> Any:
    """Return a CSR matrix that stores the bin code plus 1 of every entry of `matrix` outside the bin of zero.

    Adding 1 distinguishes MISSING_CODE, which is 0, from an implicit zero.
    """
    csc = matrix[:, mapper.source_columns].tocsc().astype(np.float64)
    _bin_entries(_SparseBinningTask(entries=SparseEntries.from_matrix(csc), edges=mapper.edges))
    csc.data = (csc.data + 1) * (csc.data != np.repeat(compute_zero_codes(mapper), np.diff(csc.indptr)))
    csc.eliminate_zeros()
    return csc.tocsr()


@kernel
def _bin_entries(task: _SparseBinningTask) -> None:
    """Replace every stored value with its bin code, in place."""
    entries = task.entries
    for column in range(len(entries.offsets) - 1):
        for entry in range(entries.offsets[column], entries.offsets[column + 1]):
            entries.values[entry] = find_bin_code(task.edges[column * EDGE_TABLE_STRIDE :], entries.values[entry])

"""Discretize each column into at most 255 bins, and map rows to one-byte bin codes. NaN maps to MISSING_CODE."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import (
    EDGE_TABLE_STRIDE,
    MAX_EDGE_COUNT,
    build_edge_table,
    compute_midpoints,
    map_values_to_bins,
)
from hornbeam.data.encoded_table import EncodedTable, gather_column_values
from hornbeam.preprocessing.presort import BINS, PresortConfig, presort_columns
from hornbeam.preprocessing.tail_bins import compute_tail_ranks, refine_tail_bins
from hornbeam.runtime.jit import Bytes, Floats, Int32s, Ints, Struct, kernel
from hornbeam.runtime.threads import ThreadPool

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS, SAMPLE_INTERVAL = 1 << 16, 1 << 18, 1 << 25, 16
BLOCK_ROWS, CELLS_PER_CALL = 256, 1 << 20


@dataclass(frozen=True)
class BinMapper:
    """The mapping from values to bins. The first axis of every array is the binned column."""

    source_columns: NDArray[np.int64]  # the column index in the input table, or in a packed tree
    bin_counts: NDArray[np.int64]  # excluding the bin of missing values
    is_categorical: NDArray[np.uint8]
    edges: NDArray[np.float64]  # inclusive upper bounds of the bins; EDGE_TABLE_STRIDE per column
    threshold_margins: NDArray[np.float32]  # per edge: a distance within which there is no training value

    def concatenate(self, other: BinMapper) -> BinMapper:
        """Return a mapper with these columns followed by those of `other`."""
        return BinMapper(
            *(np.concatenate([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self))
        )


def sample_binning_rows(row_count: int, column_count: int) -> NDArray[np.int64]:
    """Return the sorted indices of the rows from which bin edges are computed.

    A small table is used in full. Otherwise one row is drawn, with a fixed seed, from each of many equal intervals.
    """
    sample_count = min(max(row_count // SAMPLE_INTERVAL, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample_count = min(sample_count, max(MAX_SAMPLE_CELLS // column_count, MIN_SAMPLE_ROWS // 8))
    if sample_count >= row_count:
        return np.arange(row_count)
    starts = np.arange(sample_count + 1) * row_count // sample_count
    return starts[:-1] + (np.random.RandomState(0).random_sample(sample_count) * np.diff(starts)).astype(np.int64)


def find_bins(
    sample: EncodedTable,
    category_counts: NDArray[np.int64],
    max_bins: int,
    thread_pool: ThreadPool,
    *,
    is_full_table: bool,
) -> BinMapper:
    """Compute the bins of every column of `sample`: up to `max_bins` for a numeric column, else one per category.

    Bins have about equal row counts, but become finer towards both ends of a column, to isolate a rare tail.
    Threshold margins are 0 unless `is_full_table`, because rows outside the sample may be arbitrarily near an edge.
    """
    tail_ranks = compute_tail_ranks(sample.row_count, max_bins)
    config = PresortConfig(max_bins - 2 * len(tail_ranks), BINS)
    presorted = presort_columns(
        sample, category_counts, np.arange(sample.row_count, dtype=np.int32), config, thread_pool
    )
    refine_tail_bins(presorted, tail_ranks, max_bins)
    bin_counts = np.clip(presorted.code_counts, 1, MAX_EDGE_COUNT + 1)
    columns, edge_indices = np.nonzero(
        np.arange(MAX_EDGE_COUNT) < np.where(category_counts, bin_counts, bin_counts - 1)[:, None]
    )
    edges, margins = compute_midpoints(
        presorted.max_values[columns, edge_indices], presorted.min_values[columns, edge_indices + 1]
    )
    threshold_margins = np.zeros((len(bin_counts), MAX_EDGE_COUNT + 1), np.float32)
    threshold_margins[columns, edge_indices] = margins * is_full_table
    edges = build_edge_table(columns, np.where(category_counts[columns], edge_indices, edges), len(bin_counts))
    return BinMapper(
        np.arange(len(bin_counts)), bin_counts, (category_counts > 0).astype(np.uint8), edges, threshold_margins
    )


class _BinningTask(Struct):
    table: EncodedTable
    rows: Int32s
    source_columns: Ints
    edges: Floats
    block_values: Floats  # scratch for one column of a block of rows
    block_codes: Bytes  # scratch for their codes
    codes: Bytes  # output, row-major


def bin_rows(
    mapper: BinMapper, table: EncodedTable, rows: NDArray[np.int32], thread_pool: ThreadPool
) -> NDArray[np.uint8]:
    """Return the bin codes of `rows` of `table`, with shape (len(rows), number of columns in `mapper`)."""
    codes = np.empty((len(rows), len(mapper.source_columns)), np.uint8)
    rows_per_thread = -(-len(rows) // thread_pool.thread_count)
    chunk_size = max(BLOCK_ROWS, min(CELLS_PER_CALL // max(1, len(mapper.source_columns)), rows_per_thread))

    def bin_chunk(start: int) -> None:
        task = _BinningTask(
            table=table, rows=rows, source_columns=mapper.source_columns, edges=mapper.edges, codes=codes
        )
        task.block_values = np.empty(BLOCK_ROWS)
        task.block_codes = np.empty(BLOCK_ROWS, np.uint8)
        _bin_rows(task, start, min(len(rows), start + chunk_size))

    thread_pool.map(bin_chunk, range(0, len(rows), chunk_size))
    return codes


@kernel
def _bin_rows(task: _BinningTask, start: int, end: int) -> None:
    """Write the codes of `task.rows[start:end]`, one block of rows and one column at a time."""
    block_codes = task.block_codes
    column_count = len(task.source_columns)
    for block_start in range(start, end, BLOCK_ROWS):
        rows = task.rows[block_start : min(end, block_start + BLOCK_ROWS)]
        for column in range(column_count):
            gather_column_values(task.table, task.source_columns[column], rows, task.block_values)
            map_values_to_bins(task.edges[column * EDGE_TABLE_STRIDE :], task.block_values[: len(rows)], block_codes)
            codes = task.codes[block_start * column_count + column :]
            for index in range(len(rows)):
                codes[index * column_count] = block_codes[index]

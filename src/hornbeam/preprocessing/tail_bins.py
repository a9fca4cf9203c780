"""Additional bin edges near both ends of a numeric column, with which a booster can isolate a rare tail."""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.bin_edges import MISSING_CODE
from hornbeam.preprocessing.presort import BINS, FIRST_CODE, PresortedColumns

MIN_TAIL_ROWS = 5
TAIL_WIDTH_IN_BINS = 4  # beyond this many equal-frequency bins, one bin is a small fraction of the tail
MIN_RANK_RATIO = 1.2  # between consecutive edges; any tail then has an edge within 10% of its row count
BINS_PER_TAIL_EDGE = 10  # each end takes at most a tenth of `max_bins`


def compute_tail_ranks(row_count: int, max_bins: int) -> NDArray[np.int64]:
    """Return the number of rows beyond each additional edge of one end, as a geometric series. It may be empty."""
    rows_per_bin, max_edge_count = row_count / max_bins, max_bins // BINS_PER_TAIL_EDGE
    if rows_per_bin <= MIN_TAIL_ROWS or max_edge_count < 2:
        return np.empty(0, np.int64)
    max_rank = TAIL_WIDTH_IN_BINS * rows_per_bin
    edge_count = min(max_edge_count, math.ceil(math.log(max_rank / MIN_TAIL_ROWS, MIN_RANK_RATIO)))
    return np.unique(np.geomspace(MIN_TAIL_ROWS, max_rank, edge_count).round().astype(np.int64))


def refine_tail_bins(presorted: PresortedColumns, tail_ranks: NDArray[np.int64], max_bins: int) -> None:
    """Add the edges at `tail_ranks` to the bin bounds and counts of `presorted`, in place. Its codes become stale.

    `presorted` must have left `2 * len(tail_ranks)` of `max_bins` unused.
    """
    for column in np.flatnonzero(presorted.layouts == BINS).tolist() if len(tail_ranks) else ():
        lower_values, upper_values = _find_edge_neighbors(presorted, column, tail_ranks, max_bins)
        presorted.code_counts[column] = len(lower_values) + 1
        presorted.max_values[column, : len(lower_values)] = lower_values
        presorted.min_values[column, 1 : len(upper_values) + 1] = upper_values


def _find_edge_neighbors(
    presorted: PresortedColumns, column: int, tail_ranks: NDArray[np.int64], max_bins: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the values directly below and directly above each edge of the refined `column`, in ascending order."""
    bin_count = int(presorted.code_counts[column])
    minima, maxima = presorted.min_values[column, :bin_count], presorted.max_values[column, :bin_count]
    codes = np.ascontiguousarray(presorted.codes[:, column])

    def read_sorted_values(is_selected: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows = np.flatnonzero(is_selected & (codes != MISSING_CODE)).astype(np.int32)
        return np.sort(presorted.table.read_column(column, rows))

    if bin_count + np.count_nonzero(minima < maxima) <= max_bins:  # a lower bound on the number of distinct values
        distinct_values = np.unique(read_sorted_values(codes >= FIRST_CODE))
        if len(distinct_values) <= max_bins:
            return distinct_values[:-1], distinct_values[1:]
    low_tail = read_sorted_values(codes < FIRST_CODE + TAIL_WIDTH_IN_BINS)
    high_tail = read_sorted_values(codes >= FIRST_CODE + bin_count - TAIL_WIDTH_IN_BINS)
    below_low, above_low = _split_at_ranks(low_tail, tail_ranks)
    above_high, below_high = np.negative(_split_at_ranks(-high_tail[::-1], tail_ranks))
    lower_values, indices = np.unique(np.concatenate([maxima[:-1], below_low, below_high]), return_index=True)
    return lower_values, np.concatenate([minima[1:], above_low, above_high])[indices]


def _split_at_ranks(values: NDArray[np.float64], ranks: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """Return the sorted `values` at the 1-based `ranks`, and the next larger values. Ranks without one are omitted."""
    ends = np.searchsorted(values, values[ranks[ranks < len(values)] - 1], "right")
    ends = ends[ends < len(values)]
    return values[ends - 1], values[ends]

"""Mapping of numeric values to one-byte bin codes: 0 if missing, otherwise 1 plus the number of smaller bin edges."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.jit import Bytes, Floats, helper, inline
from hornbeam.runtime.jit.intrinsics import copy_buffer, count_set_bits, select
from hornbeam.runtime.jit.simd import LANES, allocate_aligned_zeros, load, mask_to_bits

MISSING_CODE = 0  # the code of a missing value in every byte-coded column; the codes of other values start at 1
MAX_EDGE_COUNT = 254
EDGE_GROUP_SIZE = 2 * LANES
# One column's row of an edge table: its sorted edges, padded with infinity, then the last edge of each group.
EDGE_TABLE_STRIDE = EDGE_GROUP_SIZE * EDGE_GROUP_SIZE + EDGE_GROUP_SIZE


def compute_midpoints(
    low: NDArray[np.float64], high: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Return the edges between adjacent values `low` and `high`, and the margin by which each edge may be rounded."""
    with np.errstate(all="ignore"):
        edges = low / 2 + high / 2
        edges = np.where((low <= edges) & (edges < high), edges, low)
        return edges, np.nan_to_num(np.minimum(edges - low, high - edges) / 2).clip(0, 1e38).astype(np.float32)


def build_edge_table(
    columns: NDArray[np.integer], edges: NDArray[np.float64], column_count: int
) -> NDArray[np.float64]:
    """Return the search table of shape (column_count, EDGE_TABLE_STRIDE).

    `columns` holds the column of each of `edges`. Both must be sorted by column, then by edge.
    """
    table = allocate_aligned_zeros(column_count * EDGE_TABLE_STRIDE).reshape(column_count, EDGE_TABLE_STRIDE)
    table[:] = np.inf
    table[columns, np.arange(len(columns)) - np.searchsorted(columns, columns)] = edges
    table[:, -EDGE_GROUP_SIZE:] = table[:, EDGE_GROUP_SIZE - 1 : -EDGE_GROUP_SIZE : EDGE_GROUP_SIZE]
    return table


@inline
def _count_smaller_edges(edges: Floats, start: int, value: float) -> int:
    """Count the edges less than `value` in the group that begins at `start`."""
    return count_set_bits(
        mask_to_bits(load(edges, start) < value) | mask_to_bits(load(edges, start + LANES) < value) << LANES
    )


@inline
def find_bin_code(edges: Floats, value: float) -> int:
    """Return the bin code of `value` by a two-level SIMD search of `edges`, one row of an edge table."""
    group_start = EDGE_GROUP_SIZE * _count_smaller_edges(edges, EDGE_GROUP_SIZE * EDGE_GROUP_SIZE, value)
    return select(value == value, 1 + group_start + _count_smaller_edges(edges, group_start, value), MISSING_CODE)


@helper
def insert_edge(edges: Floats, edge: float) -> bool:
    """Insert `edge` into one row of an edge table, unless present. Return False if it is new and the row is full."""
    index = find_bin_code(edges, edge) - 1
    if edges[index] == edge:
        return True
    if edges[MAX_EDGE_COUNT - 1] < np.inf:
        return False
    copy_buffer(edges[index:MAX_EDGE_COUNT], edges[index + 1 :])
    edges[index] = edge
    for group in range(EDGE_GROUP_SIZE):
        edges[EDGE_GROUP_SIZE * EDGE_GROUP_SIZE + group] = edges[EDGE_GROUP_SIZE * group + EDGE_GROUP_SIZE - 1]
    return True


@helper
def map_values_to_bins(edges: Floats, values: Floats, codes: Bytes) -> None:
    """Write the bin code of each of `values` to `codes`."""
    if edges[EDGE_GROUP_SIZE - 1] == np.inf:  # all edges are in the first group
        for index in range(len(values)):
            value = values[index]
            codes[index] = select(value == value, 1 + _count_smaller_edges(edges, 0, value), MISSING_CODE)
        return
    for index in range(len(values)):
        codes[index] = find_bin_code(edges, values[index])

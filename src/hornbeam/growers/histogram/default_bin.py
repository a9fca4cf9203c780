"""Histograms of a dense matrix in which most values fall in their column's most frequent bin, as with one-hot columns.

That bin is the column's default bin. A CSR index lists the non-default bins of each row, and only these are
accumulated. The default bin is then the node's total minus the column's other bins.
"""

import numpy as np

from hornbeam.growers.histogram.state import (
    MISSING_BIN_OFFSET,
    PREFETCH_DISTANCE,
    SQUARES_OFFSET,
    TOTAL_GRADIENT_OFFSET,
    TOTAL_HESSIAN_OFFSET,
    BinnedMatrix,
    GrowerState,
    get_histogram,
    get_node,
    get_row_count,
    quantize_row,
)
from hornbeam.preprocessing.presort import BYTE_CODE_COUNT
from hornbeam.runtime.jit import Ints, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import add_int_pair, prefetch
from hornbeam.runtime.jit.simd import LANES, load
from hornbeam.runtime.jit.simd_math import reduce_sum_pairs

SAMPLE_ROWS, CELLS_PER_CALL = 256, 1 << 24
NO_DEFAULT_CODE = -1
# Costs in bin updates: an index entry, which also takes memory, and the mispredicted branch at the end of a row.
ENTRY_COST, ROW_OVERHEAD_COST = 2, 8
BINS_SUMMED_PER_UPDATE = 3  # summing this many bins of a column costs as much as one bin update


def build_non_default_index(binned: BinnedMatrix) -> None:
    """Set `binned.default_codes` from a sample of rows, and build the non-default index if it should save work.

    Both affect only speed, never a result.
    """
    row_count, column_count = binned.row_count, binned.byte_column_count
    sample = binned.codes[:: row_count // SAMPLE_ROWS + 1]
    keys = sample + BYTE_CODE_COUNT * np.arange(column_count)
    code_counts = np.bincount(keys.ravel(), minlength=BYTE_CODE_COUNT * column_count).reshape(column_count, -1)
    modes = code_counts.argmax(axis=1)
    frequencies = code_counts.max(axis=1) / max(len(sample), 1)
    # A category that occurs only in validation rows has no bin.
    bin_counts = binned.bin_counts[:column_count]
    has_default = (frequencies > 1 / 3) & (modes <= bin_counts)
    binned.default_codes = np.full(binned.column_count, NO_DEFAULT_CODE, np.int32)
    binned.default_codes[:column_count] = np.where(has_default, modes, NO_DEFAULT_CODE)
    entries_per_row = column_count - frequencies[has_default].sum()
    if ENTRY_COST * entries_per_row + ROW_OVERHEAD_COST > column_count or binned.histogram_offsets[-1] >= 1 << 31:
        return
    binned.indexed_row_cost = entries_per_row + ROW_OVERHEAD_COST
    binned.default_bin_cost = np.mean((bin_counts + LANES) * has_default) / BINS_SUMMED_PER_UPDATE
    binned.non_default_starts = np.zeros(row_count + 1, np.int64)
    binned.non_default_offsets = np.empty(row_count * column_count // ENTRY_COST + column_count, np.int32)
    chunk_size = CELLS_PER_CALL // column_count + 1
    chunk_starts = range(0, row_count, chunk_size)
    if not all(_index_rows(binned, start, min(row_count, start + chunk_size)) for start in chunk_starts):
        binned.non_default_starts = np.empty(0, np.int64)
        binned.non_default_offsets = np.empty(0, np.int32)


@kernel
def _index_rows(binned: BinnedMatrix, start: int, end: int) -> bool:
    """Append rows `start:end` to the index. Return False if it is full because the sample underestimated its size."""
    offsets = binned.non_default_offsets
    default_codes = binned.default_codes[: binned.byte_column_count]
    stride = binned.histogram_stride
    entry_count = binned.non_default_starts[start]
    for row in range(start, end):
        if entry_count + len(default_codes) > len(offsets):
            return False
        codes = binned.codes[row * len(default_codes) :]
        for column in range(len(default_codes)):
            offsets[entry_count] = column * stride + MISSING_BIN_OFFSET + 2 * codes[column]
            entry_count += codes[column] != default_codes[column]
        binned.non_default_starts[row + 1] = entry_count
    return True


@inline
def is_index_faster(binned: BinnedMatrix, row_count: int, column_count: int) -> bool:
    """Return whether the non-default index exists and is estimated to be faster than reading every code.

    `row_count` is the node's size over all machines, and `column_count` the number of columns that the thread builds.
    """
    local_row_count = row_count * binned.row_count / binned.global_row_count
    saved_cost = local_row_count * (column_count - binned.indexed_row_cost)
    return len(binned.non_default_starts) > 0 and saved_cost > binned.default_bin_cost * column_count


@helper
def accumulate_non_default_bins(
    grower: GrowerState, start: int, end: int, histogram: Ints, column_start: int, column_end: int
) -> None:
    """Add the rows at positions `start:end` to the non-default bins of the columns `column_start:column_end`.

    The rows' totals are added to the first two padding words of `histogram`, for `fill_default_bins`.
    """
    binned, row_indices, gradients = grower.binned, grower.row_indices, grower.gradients
    starts = binned.non_default_starts
    offsets = binned.non_default_offsets
    total_gradient = total_hessian_and_count = 0
    offset_start, offset_end = binned.histogram_offsets[column_start], binned.histogram_offsets[column_end]
    for position in range(start, end):
        # Two-stage prefetch: first a row's pointer, then the entries that it points to.
        far_row = row_indices[position + PREFETCH_DISTANCE]
        near_row = row_indices[position + PREFETCH_DISTANCE // 2]
        row = row_indices[position]
        prefetch(starts, far_row)
        prefetch(gradients, 2 * far_row)
        prefetch(offsets, starts[near_row])
        prefetch(offsets, starts[near_row + 1] - 1)
        entry_start = starts[row]
        entry_end = starts[row + 1]
        gradient, hessian_and_count = quantize_row(grower, row)
        total_gradient += gradient
        total_hessian_and_count += hessian_and_count
        while entry_start < entry_end and offsets[entry_start] < offset_start:
            entry_start += 1
        while entry_start < entry_end and offsets[entry_end - 1] >= offset_end:
            entry_end -= 1
        for entry in range(entry_start, entry_end):
            add_int_pair(histogram, offsets[entry] - offset_start, gradient, hessian_and_count)
    add_int_pair(histogram, TOTAL_GRADIENT_OFFSET, total_gradient, total_hessian_and_count)


@helper
def fill_default_bins(binned: BinnedMatrix, histogram: Ints, column_start: int, column_end: int) -> None:
    """Set each column's default bin to the totals in the first two words of `histogram`, minus its other bins."""
    total_gradient, total_hessian_and_count = histogram[TOTAL_GRADIENT_OFFSET], histogram[TOTAL_HESSIAN_OFFSET]
    histogram[TOTAL_GRADIENT_OFFSET] = histogram[TOTAL_HESSIAN_OFFSET] = 0
    for column in range(column_start, column_end):
        if binned.default_codes[column] != NO_DEFAULT_CODE:
            bins = histogram[(column - column_start) * binned.histogram_stride :]
            lane_sums = load(bins, 0)
            for offset in range(LANES, binned.histogram_sizes[column], LANES):
                lane_sums += load(bins, offset)
            gradient, hessian_and_count = reduce_sum_pairs(lane_sums)
            gradient -= bins[SQUARES_OFFSET]  # the lanes included this padding word
            offset = MISSING_BIN_OFFSET + 2 * binned.default_codes[column]
            add_int_pair(bins, offset, total_gradient - gradient, total_hessian_and_count - hessian_and_count)


@inline
def can_split_column(grower: GrowerState, nodes: Ints, column: int) -> bool:
    """Return False if each of `nodes` has fewer than `min_samples_leaf` rows outside the default bin of `column`."""
    default_code = grower.binned.default_codes[column]
    if default_code == NO_DEFAULT_CODE:
        return True
    can_split = False
    for index in range(len(nodes)):
        node = get_node(grower, nodes[index])
        default_sum = get_histogram(grower, node, column)[MISSING_BIN_OFFSET + 2 * default_code + 1]
        can_split |= get_row_count(grower, node.hessian_and_count - default_sum) >= grower.config.min_samples_leaf
    return can_split

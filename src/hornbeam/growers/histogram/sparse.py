"""Histograms of a sparse matrix. Only the columns that have a stored entry in a node cost any work.

The first two padding words of a column's histogram hold the sums over its stored entries. Bins are cleared lazily:
while the second word is 0, they hold stale data. The bin of zero is the node's total minus those sums, and is written
just before the column is searched.
"""

from hornbeam.growers.histogram.state import (
    MISSING_BIN_OFFSET,
    TOTAL_GRADIENT_OFFSET,
    TOTAL_HESSIAN_OFFSET,
    GrowerState,
    Node,
    get_histogram,
    get_node,
    get_row_count,
    quantize_row,
)
from hornbeam.runtime.barrier import get_receive_buffer, get_send_buffer, wait_at_barrier
from hornbeam.runtime.jit import Bytes, Ints, helper, inline
from hornbeam.runtime.jit.intrinsics import add_int_pair, fill_with_zeros


@inline
def build_sparse_histogram(grower: GrowerState, node: Node) -> None:
    """Accumulate all threads' rows of `node` for this thread's columns. The threads exchange only their row ranges."""
    group = grower.group
    row_range = get_send_buffer(group)
    row_range[0], row_range[1] = node.start, node.end
    for column in range(grower.assignment.column_start, grower.assignment.column_end):
        get_histogram(grower, node, column)[TOTAL_HESSIAN_OFFSET] = 0
    if wait_at_barrier(group):
        for rank in range(group.size):
            row_range = get_receive_buffer(group, rank)
            _accumulate_sparse_rows(grower, node, row_range[0], row_range[1])


@helper
def _accumulate_sparse_rows(grower: GrowerState, node: Node, start: int, end: int) -> None:
    """Add the rows at positions `start:end` to the histogram of `node`, and to its sums if it is the root."""
    binned = grower.binned
    entries = binned.csr_entries
    column_start, column_end = grower.assignment.column_start, grower.assignment.column_end
    node_histogram = get_histogram(grower, node, column_start)
    offsets, base_offset = binned.histogram_offsets, grower.pool.base_offset
    for position in range(start, end):
        row = grower.row_indices[position]
        gradient, hessian_and_count = quantize_row(grower, row)
        if node.depth == 0:
            node.sum_gradients += gradient
            node.hessian_and_count += hessian_and_count
        for entry in range(entries.offsets[row], entries.offsets[row + 1]):
            column = entries.indices[entry]
            if column_start <= column < column_end:
                histogram = node_histogram[offsets[column] - base_offset :]
                if histogram[TOTAL_HESSIAN_OFFSET] == 0:
                    fill_with_zeros(histogram[: binned.histogram_sizes[column]])
                add_int_pair(histogram, TOTAL_GRADIENT_OFFSET, gradient, hessian_and_count)
                code = int(entries.values[entry] - 1)
                add_int_pair(histogram, MISSING_BIN_OFFSET + 2 * code, gradient, hessian_and_count)


@inline
def fill_zero_bins(grower: GrowerState, nodes: Ints, column: int) -> bool:
    """Write the bin of zero of `column` for each of `nodes`, and return True.

    Return False without writing if no node has `min_samples_leaf` stored entries, since no split is then valid.
    """
    can_split = False
    for index in range(len(nodes)):
        stored_sum = get_histogram(grower, get_node(grower, nodes[index]), column)[TOTAL_HESSIAN_OFFSET]
        can_split |= get_row_count(grower, stored_sum) >= grower.config.min_samples_leaf
    if not can_split:
        return False
    zero_offset = MISSING_BIN_OFFSET + 2 * grower.binned.default_codes[column]
    for index in range(len(nodes)):
        node = get_node(grower, nodes[index])
        histogram = get_histogram(grower, node, column)
        if histogram[TOTAL_HESSIAN_OFFSET] == 0:
            fill_with_zeros(histogram[: grower.binned.histogram_sizes[column]])
        histogram[zero_offset] = node.sum_gradients - histogram[TOTAL_GRADIENT_OFFSET]
        histogram[zero_offset + 1] = node.hessian_and_count - histogram[TOTAL_HESSIAN_OFFSET]
    return True


@helper
def densify_column(grower: GrowerState, column: int, start: int, end: int) -> Bytes:
    """Return the codes of `column` indexed by row. Only those of the rows at positions `start:end` are valid."""
    codes = grower.scratch.densified_codes
    entries = grower.binned.csc_entries
    row_indices = grower.row_indices
    row_start, row_end = grower.assignment.row_start, grower.assignment.row_end
    zero_code = grower.binned.default_codes[column]
    for position in range(start, end):
        codes[row_indices[position]] = zero_code
    for entry in range(entries.offsets[column], entries.offsets[column + 1]):
        if row_start <= entries.indices[entry] < row_end:
            codes[entries.indices[entry]] = int(entries.values[entry] - 1)
    return codes
